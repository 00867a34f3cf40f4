package latest

import "container/heap"

// Survivors yields the offsets to keep. It is valid until its Set is closed.
type Survivors struct {
	sorted    []uint64 // if every key fitted in memory
	runs      runs     // otherwise
	forgotten int64
	err       error
}

// Next returns the next offset, in rising order. When ok is false, check Err before taking that to
// mean that no later record is kept.
func (s *Survivors) Next() (offset int64, ok bool) {
	switch {
	case s.err != nil:
		return 0, false
	case len(s.sorted) > 0:
		offset, s.sorted = int64(s.sorted[0]), s.sorted[1:]
		return offset, true
	case len(s.runs) == 0:
		return 0, false
	}
	lowest := s.runs[0]
	offset = lowest.offset
	if lowest.spool.more() {
		s.err = lowest.advance()
		heap.Fix(&s.runs, 0)
	} else {
		s.err = lowest.spool.discard()
		heap.Pop(&s.runs)
	}
	return offset, true
}

// Err is the failure, if any, that ended Next early.
func (s *Survivors) Err() error { return s.err }

// Forgotten is one past the highest offset that was a key's last record and is dropped, or 0.
func (s *Survivors) Forgotten() int64 { return s.forgotten }

// merge yields the offsets of sealed spools that are each in rising order.
func merge(spools []*spool) (*Survivors, error) {
	s := new(Survivors)
	for _, spool := range spools {
		if !spool.more() {
			if err := spool.discard(); err != nil {
				return nil, err
			}
			continue
		}
		r := &run{spool: spool}
		if err := r.advance(); err != nil {
			return nil, err
		}
		heap.Push(&s.runs, r)
	}
	return s, nil
}

// save moves the offsets to a spool, for a later merge.
func (s *Survivors) save(f *folder) (*spool, error) {
	out, err := f.create()
	if err != nil {
		return nil, err
	}
	var b [8]byte
	for offset, ok := s.Next(); ok; offset, ok = s.Next() {
		le.PutUint64(b[:], uint64(offset))
		if err := out.write(b[:]); err != nil {
			return nil, err
		}
	}
	if s.err != nil {
		return nil, s.err
	}
	return out, out.seal()
}

// run is a spool of rising offsets, and the lowest of them that is not yet yielded.
type run struct {
	spool  *spool
	offset int64
}

func (r *run) advance() error {
	var b [8]byte
	err := r.spool.read(b[:])
	r.offset = int64(le.Uint64(b[:]))
	return err
}

// runs is a heap with the lowest offset first.
type runs []*run

func (r runs) Len() int           { return len(r) }
func (r runs) Less(i, j int) bool { return r[i].offset < r[j].offset }
func (r runs) Swap(i, j int)      { r[i], r[j] = r[j], r[i] }
func (r *runs) Push(x any)        { *r = append(*r, x.(*run)) }

func (r *runs) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}
