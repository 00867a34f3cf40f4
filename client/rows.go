package client

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"iter"
	"slices"
	"time"
)

// row is the latest value of a key in one partition. It shares no memory with a batch.
type row struct {
	data      []byte // the key and then the value; nil in a free slot
	headers   []Header
	offset    int64
	millis    int64
	keyBytes  int32
	partition int32
	next      slot // another row with the same hash, or another free slot
}

func (r *row) key() []byte { return r.data[:r.keyBytes] }

func (r *row) beats(other *row) bool {
	return other == nil || r.millis > other.millis || r.millis == other.millis && r.partition > other.partition
}

func (r *row) set(from *Record) {
	if size := len(from.Key) + len(from.Value); r.data == nil || cap(r.data) < size || cap(r.data) > 2*size+16 {
		r.data = slices.Grow([]byte{}, size)
	}
	r.data, r.headers = append(append(r.data[:0], from.Key...), from.Value...), cloneHeaders(from.Headers)
	r.offset, r.millis, r.keyBytes, r.partition = from.Offset, from.Timestamp.UnixMilli(), int32(len(from.Key)), int32(from.Partition)
}

// record gives the row's own memory away, unless the row is still needed.
func (r *row) record(needed bool) Record {
	data, headers, n := r.data, r.headers, r.keyBytes
	if needed {
		data, headers = bytes.Clone(data), cloneHeaders(headers)
	}
	return Record{int(r.partition), r.offset, time.UnixMilli(r.millis), data[:n:n], data[n:], headers}
}

func cloneHeaders(headers []Header) (clones []Header) {
	for _, h := range headers {
		clones = append(clones, Header{Key: h.Key, Value: bytes.Clone(h.Value)})
	}
	return clones
}

// slot numbers a row, from 1. Numbers, unlike pointers, cost the garbage collector nothing.
type slot uint32

const pageRows = 256

// rows is a table. A record replaces or deletes its key's row in its own partition only. That
// makes the table a function of what compaction keeps, whichever partitions a key is in.
type rows struct {
	hash       func(key []byte) uint64
	chains     map[uint64]slot // by hash
	pages      []*[pageRows]row
	used, free slot  // the highest slot so far, and the first free one
	live       []int // how many rows each partition has
}

func newRows() rows {
	seed := maphash.MakeSeed()
	return rows{hash: func(key []byte) uint64 { return maphash.Bytes(seed, key) }, chains: map[uint64]slot{}}
}

func (t *rows) at(s slot) *row { return &t.pages[s/pageRows][s%pageRows] }

// find searches a chain for a key's row in one partition, and for its best row in the others.
func (t *rows) find(chain slot, key []byte, partition int) (own, rival *row) {
	for s := chain; s != 0; s = t.at(s).next {
		switch r := t.at(s); {
		case !bytes.Equal(r.key(), key):
		case int(r.partition) == partition:
			own = r
		case r.beats(rival):
			rival = r
		}
	}
	return own, rival
}

// effect is what a record did to its key's winning row.
type effect struct {
	existed, changed bool
	winner           *row // nil if the key now has none; valid until the table next changes
}

// apply takes in a record with a key.
func (t *rows) apply(r *Record) effect {
	hash := t.hash(r.Key)
	chain := t.chains[hash]
	own, rival := t.find(chain, r.Key, r.Partition)
	e := effect{existed: own != nil || rival != nil, changed: own != nil && own.beats(rival), winner: rival}
	switch {
	case r.Value != nil:
		if own == nil {
			s := t.allocate()
			own = t.at(s)
			own.next, t.chains[hash] = chain, s
			t.live[r.Partition]++
		}
		if own.set(r); own.beats(rival) {
			e.changed, e.winner = true, own
		}
	case own != nil:
		t.remove(hash, own)
	}
	return e
}

func (t *rows) allocate() slot {
	if s := t.free; s != 0 {
		t.free = t.at(s).next
		return s
	}
	if t.used++; int(t.used/pageRows) == len(t.pages) {
		t.pages = append(t.pages, new([pageRows]row))
	}
	return t.used
}

func (t *rows) remove(hash uint64, r *row) {
	chain := t.chains[hash]
	link := &chain
	for t.at(*link) != r {
		link = &t.at(*link).next
	}
	s := *link
	if *link = r.next; chain == 0 {
		delete(t.chains, hash)
	} else {
		t.chains[hash] = chain
	}
	t.live[r.partition]--
	*r, t.free = row{next: t.free}, s
}

// drop deletes all the rows of a partition.
func (t *rows) drop(partition int) {
	for s := t.used; t.live[partition] > 0; s-- {
		if r := t.at(s); r.data != nil && int(r.partition) == partition {
			t.remove(t.hash(r.key()), r)
		}
	}
}

// all yields the winning row of each key, by partition and offset.
func (t *rows) all() iter.Seq[*row] {
	type entry struct {
		offset int64
		slot   slot
	}
	order, total := make([][]entry, len(t.live)), 0
	for p, n := range t.live {
		order[p], total = make([]entry, 0, n), total+n
	}
	for s := slot(1); s <= t.used; s++ {
		if r := t.at(s); r.data != nil && (total == len(t.chains) || t.wins(r)) {
			order[r.partition] = append(order[r.partition], entry{r.offset, s})
		}
	}
	return func(yield func(*row) bool) {
		for _, entries := range order {
			slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.offset, b.offset) })
			for _, e := range entries {
				if !yield(t.at(e.slot)) {
					return
				}
			}
		}
	}
}

func (t *rows) wins(r *row) bool {
	_, rival := t.find(t.chains[t.hash(r.key())], r.key(), int(r.partition))
	return r.beats(rival)
}
