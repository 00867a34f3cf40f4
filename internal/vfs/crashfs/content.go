package crashfs

import "maps"

const pageBytes = 4096

// image is a sparse run of bytes. A page never changes once stored,
// so the cache, the platter and unsynced writes share their memory.
type image struct {
	pages map[int64][]byte // zero beyond size
	size  int64
}

var zeroPage [pageBytes]byte

func (m *image) page(index int64) []byte {
	if page, ok := m.pages[index]; ok {
		return page
	}
	return zeroPage[:]
}

func (m *image) clone() image { return image{pages: maps.Clone(m.pages), size: m.size} }

func (m *image) read(off int64, into []byte) int {
	into = into[:max(0, min(int64(len(into)), m.size-off))]
	for done := 0; done < len(into); {
		at := off + int64(done)
		done += copy(into[done:], m.page(at / pageBytes)[at%pageBytes:])
	}
	return len(into)
}

// write keeps data, which must not change afterwards.
func (m *image) write(off int64, data []byte) {
	if m.pages == nil {
		m.pages = map[int64][]byte{}
	}
	for len(data) > 0 {
		index, start := off/pageBytes, off%pageBytes
		n := min(len(data), int(pageBytes-start))
		page := data[:n]
		if n < pageBytes {
			page = append([]byte(nil), m.page(index)...)
			copy(page[start:], data[:n])
		}
		m.pages[index] = page
		off, data = off+int64(n), data[n:]
		m.size = max(m.size, off)
	}
}

func (m *image) resize(size int64) {
	if size < m.size {
		maps.DeleteFunc(m.pages, func(index int64, _ []byte) bool { return index*pageBytes >= size })
		if used := size % pageBytes; used > 0 {
			m.write(size, zeroPage[used:])
		}
	}
	m.size = size
}

// change is a write of data at off or, without data, a truncation at off.
type change struct {
	off  int64
	data []byte
}

func (m *image) apply(changes ...change) {
	for _, c := range changes {
		if c.data == nil {
			m.resize(c.off)
		} else {
			m.write(c.off, c.data)
		}
	}
}

// content is a file as readers see it, as the disk holds it, and what lies between.
type content struct {
	cache, platter image
	unsynced       []change
	lengths        []int64 // every length since the last sync
}

func (c *content) change(next change) {
	c.cache.apply(next)
	c.unsynced = append(c.unsynced, next)
	c.lengths = append(c.lengths, c.cache.size)
}

func (c *content) sync() {
	c.platter.apply(c.unsynced...)
	c.platter.resize(c.cache.size)
	c.unsynced, c.lengths = nil, nil
}

// failSync does as Linux does: it marks dirty bytes clean without writing them.
// The length is metadata and stays, so the lost bytes leave a hole.
func (c *content) failSync() {
	var truncations []change
	for _, pending := range c.unsynced {
		if pending.data == nil {
			truncations = append(truncations, pending)
		}
	}
	c.unsynced = truncations
}

// dropCache forgets the bytes from off onward that a failed sync left only in memory.
func (c *content) dropCache(off int64) {
	fresh := c.platter.clone()
	fresh.apply(c.unsynced...)
	fresh.resize(c.cache.size)
	for index, page := range c.cache.pages {
		if start := index * pageBytes; start < off {
			fresh.write(start, page[:min(pageBytes, off-start, c.cache.size-start)])
		}
	}
	c.cache = fresh
}
