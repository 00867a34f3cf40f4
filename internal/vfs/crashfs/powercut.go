package crashfs

import (
	"maps"
	"math/rand/v2"
)

const sectorBytes = 512

// survivalOdds are the chances that an unsynced step survives. Each power cut
// draws one, so some cuts lose everything and some next to nothing.
var survivalOdds = [...]float64{0, 0.3, 0.6, 0.9}

// cut decides the outcome of one power cut.
type cut struct {
	*rand.Rand
	odds float64
}

func (c cut) survives() bool { return c.Float64() < c.odds }

func (d *Disk) loseUnsynced() {
	c := cut{d.random, survivalOdds[d.random.IntN(len(survivalOdds))]}
	d.tree.persist(func(edit) bool { return c.survives() })
	d.tree.unsynced = nil
	c.visit(d.tree.root)
}

func (c cut) visit(n *node) {
	switch {
	case n.isFolder():
		n.names = maps.Clone(n.durableNames)
		for _, name := range n.sortedNames() {
			c.visit(n.names[name])
		}
	case n.content != nil:
		c.settle(n.content)
	}
}

// settle gives each change its own fate, so a later one may land without an earlier one.
func (c cut) settle(f *content) {
	length := c.length(f)
	for _, pending := range f.unsynced {
		switch {
		case !c.survives():
		case pending.data == nil || c.survives():
			f.platter.apply(pending)
		default:
			c.tear(&f.platter, pending)
		}
	}
	f.platter.resize(length)
	*f = content{platter: f.platter, cache: f.platter.clone()}
}

// length picks a length that the file has had since its last
// sync, or a sector boundary that it passed as it grew.
func (c cut) length(f *content) int64 {
	synced := f.platter.size
	if len(f.lengths) == 0 || !c.survives() {
		return synced
	}
	if c.survives() {
		return f.cache.size
	}
	length := f.lengths[c.IntN(len(f.lengths))]
	if length > synced && c.IntN(2) == 0 {
		return max(synced, (synced+c.Int64N(length-synced))/sectorBytes*sectorBytes)
	}
	return length
}

// tear lands either the first sectors of a write or a scattering of them, now
// and then as garbage. Bytes outside the write are never touched.
func (c cut) tear(platter *image, write change) {
	scattered, garbled := c.IntN(2) == 0, c.IntN(3) == 0
	end := len(write.data)
	if !scattered {
		end = c.IntN(end + 1)
	}
	for done := 0; done < end; {
		off := write.off + int64(done)
		sector := write.data[done:min(len(write.data), done+int(sectorBytes-off%sectorBytes))]
		done += len(sector)
		if scattered && c.IntN(2) == 0 {
			continue
		}
		if garbled && (done >= end || c.IntN(16) == 0) {
			sector = c.garbage(len(sector))
		}
		platter.write(off, sector)
	}
}

func (c cut) garbage(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(c.Uint32())
	}
	return data
}
