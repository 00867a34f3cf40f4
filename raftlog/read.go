package raftlog

import (
	"errors"
	"math"
	"sort"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/bufpool"
	"github.com/millrace-io/millrace/record"
)

// Run is checked bytes from the log, which must not be modified.
type Run struct {
	Pieces [][]byte
	Last   Point // from Load: the last entry
	Next   int64 // from Read: the offset after the last batch

	buf []byte
}

// Release lets the run's memory be used again. Calling it is optional.
func (r Run) Release() { bufpool.Put(r.buf) }

// readSpan visits about maxBytes of s, from a little before the target. The
// visited bytes stay valid until the returned buffer is released. The caller holds l.cutting.
func (l *Log) readSpan(s segment, past func(Cursor) bool, maxBytes int, visit visitor) ([]byte, error) {
	f, err := l.openSegment(s.Segment, segmentExt)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	from, to := s.index.span(s.End, past, maxBytes)
	buf := bufpool.Get(int(to.Position - from.Position))
	if _, err := f.ReadAt(buf, from.Position); err != nil {
		return nil, readFailure(l.path(s.Base, segmentExt), from.Position, err)
	}
	end, err := walk(buf, from, math.MaxUint64, visit)
	if err == nil && end != to {
		err = errOtherEntries
	}
	if err != nil {
		return nil, damaged(l.path(s.Base, segmentExt), end.Position, err)
	}
	return buf, nil
}

// readAt is readSpan for a target that every segment can be searched for in order.
func (l *Log) readAt(past func(Cursor) bool, maxBytes int, visit visitor) (Segment, []byte, error) {
	l.cutting.RLock()
	defer l.cutting.RUnlock()
	s, err := l.locate(past, true)
	if err != nil {
		return Segment{}, nil, err
	}
	buf, err := l.readSpan(s, past, maxBytes, visit)
	return s.Segment, buf, err
}

func pastIndex(index uint64) func(Cursor) bool {
	return func(c Cursor) bool { return c.Index > index }
}

// seek returns the segment that holds the entry before index, as if it ended
// there; or a zero Segment if no segment holds that entry.
func (l *Log) seek(index uint64) (Segment, error) {
	var end Cursor
	s, buf, err := l.readAt(pastIndex(index-1), 0, func(e *raft.Log, encoded []byte, before Cursor) {
		if e.Index == index-1 {
			end, _ = before.after(e, encoded) // walk has checked it
		}
	})
	bufpool.Put(buf)
	if err != nil || end.Index == 0 {
		return Segment{}, err
	}
	s.End = end
	return s, nil
}

// Weigh returns at most how many bytes Load would hold on to, short of one large entry.
func (l *Log) Weigh(from, to uint64, maxBytes int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := l.tailFirst()
	// A read from the disk fills its buffer, however few entries are wanted.
	if from < first || from > to || to > l.last.Index || !l.tail[from-first].whole() {
		return maxBytes
	}
	var bytes int64
	for _, t := range l.tail[from-first : to+1-first] {
		bytes += entryBytes(t.head)
	}
	return min(int(bytes), maxBytes)
}

// Load returns encoded entries of the window, from one index toward another,
// in about maxBytes but at least one. It returns ErrGone if from is not in the window.
func (l *Log) Load(from, to uint64, maxBytes int) (Run, error) {
	l.mu.Lock()
	var run Run
	inWindow := from >= l.snapshot.First && from <= min(to, l.last.Index)
	if first := l.tailFirst(); inWindow && from >= first {
		for _, t := range l.tail[from-first : min(to, l.last.Index)+1-first] {
			if maxBytes -= len(t.head) + len(t.batches); !t.whole() || (maxBytes < 0 && run.Pieces != nil) {
				maxBytes += len(t.head) + len(t.batches)
				break
			}
			e := decodeHead(t.head)
			run.Pieces, run.Last = append(run.Pieces, t.head, t.batches), Point{e.Index, e.Term}
		}
	}
	l.mu.Unlock()
	switch {
	case !inWindow:
		return Run{}, ErrGone
	case run.Pieces != nil:
		return run, nil
	}
	return l.LoadHistory(from, to, maxBytes)
}

// LoadHistory is Load from the disk, for any entry that the segments hold.
func (l *Log) LoadHistory(from, to uint64, maxBytes int) (run Run, err error) {
	var skip, length int
	_, run.buf, err = l.readAt(pastIndex(from), maxBytes, func(e *raft.Log, encoded []byte, _ Cursor) {
		if e.Index < from {
			skip += len(encoded)
		} else if e.Index <= to {
			length += len(encoded)
			run.Last = Point{e.Index, e.Term}
		}
	})
	if err == nil && (length == 0 || be.Uint64(run.buf[skip+16:]) != from) {
		err = ErrGone
	}
	if err != nil {
		return Run{}, err
	}
	run.Pieces = [][]byte{run.buf[skip : skip+length]}
	return run, nil
}

// Read returns the batches from the one that holds offset, in about maxBytes
// but at least one. It stops at end, which must be the end of an applied entry above offset.
func (l *Log) Read(offset, end int64, maxBytes int) (Run, error) {
	l.mu.Lock()
	var run Run
	i := sort.Search(len(l.tail), func(i int) bool { return l.tail[i].end > offset })
	if i < len(l.tail) && len(l.tail[i].batches) > 0 && record.Batch(l.tail[i].batches).BaseOffset() <= offset {
		for left := maxBytes; i < len(l.tail) && l.tail[i].end <= end && l.tail[i].whole(); i++ {
			t := l.tail[i]
			if left -= len(t.batches); left < 0 && run.Pieces != nil {
				break
			}
			run.add(t.batches, offset, t.end)
		}
	}
	l.mu.Unlock()
	if run.Pieces != nil {
		return run, nil
	}
	return l.ReadDisk(offset, end, maxBytes)
}

// ReadDisk is Read past the cache.
func (l *Log) ReadDisk(offset, end int64, maxBytes int) (run Run, err error) {
	_, run.buf, err = l.readAt(func(c Cursor) bool { return c.Offset > offset }, maxBytes, func(e *raft.Log, _ []byte, _ Cursor) {
		if env, _ := ParseEnvelope(e.Data); e.Extensions != nil && env.End > offset && env.End <= end {
			run.add(e.Extensions, offset, env.End)
		}
	})
	if err != nil {
		return Run{}, err
	}
	return run, nil
}

// add takes an entry's batches, but for those that end at or before offset.
func (r *Run) add(batches []byte, offset, end int64) {
	for r.Pieces == nil && len(batches) > 0 {
		batch, rest, err := record.Next(batches)
		if err != nil || batch.EndOffset() > offset {
			break
		}
		batches = rest
	}
	if len(batches) > 0 {
		r.Pieces, r.Next = append(r.Pieces, batches), end
	}
}

// FindTime returns the offset of the first record below end whose timestamp is millis or later, else end.
func (l *Log) FindTime(millis, end int64) (int64, error) {
	l.cutting.RLock()
	defer l.cutting.RUnlock()
	// Times may be out of order, but the latest so far only rises within a segment.
	past := func(c Cursor) bool { return c.MaxTime >= millis && c.MaxTime != noTime }
	s, err := l.locate(past, false)
	if errors.Is(err, ErrGone) {
		return end, nil
	} else if err != nil {
		return 0, err
	}
	var found record.Batch
	buf, err := l.readSpan(s, past, 0, func(e *raft.Log, _ []byte, _ Cursor) {
		for rest := e.Extensions; found == nil && len(rest) > 0; {
			batch, after, err := record.Next(rest)
			if err != nil {
				return
			}
			if rest = after; batch.MaxTimestamp() >= millis {
				found = batch
			}
		}
	})
	defer bufpool.Put(buf)
	if err != nil || found == nil {
		return end, err
	}
	for r, err := range found.Records() {
		if err != nil || storedMillis(r) >= millis {
			return min(r.Offset, end), err
		}
	}
	return end, nil
}

// storedMillis is a record's time as its batch counts it, where none is -1.
func storedMillis(r record.Record) int64 {
	if r.Timestamp.IsZero() {
		return -1
	}
	return r.Timestamp.UnixMilli()
}
