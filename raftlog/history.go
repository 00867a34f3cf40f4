package raftlog

import (
	"errors"
	"slices"
	"time"
)

// maxRetiredBytes bounds what a slow copy can keep on the disk after retention or compaction has let it go.
const maxRetiredBytes = 8 << 30

const (
	removeStepBytes = 4 << 20
	removePause     = time.Millisecond
)

// History says how far the segments below the window have been compacted. The
// snapshot file lists them, so replacing that file is what commits any change to them.
type History struct {
	Generation uint64
	Compacted  int64 // below this offset only the last record of each key is left
	Forgotten  int64 // one past the last tombstone that was removed
	Tombstone  int64 // one past the first tombstone that was compacted and kept, or 0
}

// Active returns the segment that is being written, or a zero one.
func (l *Log) Active() Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) == 0 {
		return Segment{}
	}
	return l.segments[len(l.segments)-1].Segment
}

// SegmentEnd returns where the segment that holds an offset ends.
func (l *Log) SegmentEnd(offset int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.segments, func(s *segment) bool { return s.End.Offset > offset }); i >= 0 {
		return l.segments[i].End.Offset
	}
	return offset
}

// BytesFrom returns the size of the segments that reach past an offset, so it leaves out those that only wait to be dropped.
func (l *Log) BytesFrom(offset int64) (bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		if s.End.Offset > offset {
			bytes += s.End.Position
		}
	}
	return bytes
}

// Expire says that the deletion of the records below an offset has committed, and returns the highest such offset so far.
func (l *Log) Expire(start int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start = max(l.start, start)
	return l.start
}

// Expired reports whether a closed segment holds only expired records.
func (l *Log) Expired() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start > 0 && len(l.segments) > 1 && l.segments[0].End.Offset <= l.start
}

// Narrow moves the window up to the snapshot's own segment, but not past the entry keep, so that more becomes history.
func (l *Log) Narrow(keep uint64) {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := &l.snapshot; len(s.Segments) > 0 {
		s.First = max(s.First, windowStart(s.Segments, keep))
	}
}

// history returns the segments that lie wholly below the window.
func (s Snapshot) history() []Segment {
	n := 0
	for n+1 < len(s.Segments) && s.Segments[n+1].Base <= s.First {
		n++
	}
	return s.Segments[:n]
}

// Drop removes the segments of history that hold only expired records. It must not overlap a rewrite.
func (l *Log) Drop() error {
	s, start := l.Snapshot(), l.Expire(0)
	expired := s.history()
	if n := slices.IndexFunc(expired, func(s Segment) bool { return s.End.Offset > start }); n >= 0 {
		expired = expired[:n]
	}
	if len(expired) == 0 {
		return nil
	}
	return l.replace(len(expired), nil, s.History)
}

// replace swaps the first n segments for others, whose files are durable.
func (l *Log) replace(n int, others []Segment, history History) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	s, err := l.snapshot, l.failed
	l.mu.Unlock()
	if err != nil {
		return err
	}
	s.Segments, s.History = slices.Concat(others, s.Segments[n:]), history
	if err := WriteSnapshot(l.opts.FS, l.opts.Dir, s); err != nil {
		// Either snapshot may be the one on disk, so both sets of files stay for Open to sort out.
		return l.fail(err)
	}

	l.cutting.Lock()
	l.mu.Lock()
	segments := make([]*segment, 0, len(others)+len(l.segments)-n)
	for _, other := range others {
		segments = append(segments, &segment{Segment: other})
	}
	l.retired = append(l.retired, l.segments[:n]...)
	l.snapshot, l.segments = s, append(segments, l.segments[n:]...)
	l.countBytes()
	l.evictLocked(s.First - 1) // or a reader would get from memory what the disk no longer has
	l.mu.Unlock()
	l.cutting.Unlock()
	return l.purge()
}

// Pin returns the snapshot, and keeps its segments for LoadHistory until release is called.
func (l *Log) Pin() (s Snapshot, release func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pins++
	return l.snapshot, func() error {
		l.mu.Lock()
		l.pins--
		l.mu.Unlock()
		return l.purge()
	}
}

// purge removes the files of retired segments. Those that a crash leaves, Open removes.
func (l *Log) purge() (err error) {
	l.cutting.Lock()
	l.mu.Lock()
	var bytes int64
	for _, s := range l.retired {
		bytes += s.End.Position
	}
	var retired []*segment
	if l.failed == nil && (l.pins == 0 || bytes > maxRetiredBytes) {
		retired, l.retired = l.retired, nil
	}
	l.mu.Unlock()
	l.cutting.Unlock()
	for _, s := range retired {
		err = errors.Join(err, l.removeSegment(s.Name))
	}
	return err
}

// removeSegment shortens a large file in steps first, on a busy node. Freed at once, its blocks would hold up other partitions' syncs.
func (l *Log) removeSegment(n Name) error {
	if f, err := l.opts.FS.Open(l.path(n, segmentExt)); err == nil {
		size, err := f.Size()
		for ; err == nil && size > removeStepBytes && l.opts.Cache.Traffic.BytesPerSecond() > 0; time.Sleep(removePause) {
			size -= removeStepBytes
			err = f.Truncate(size)
		}
		_ = f.Close() // the removal below is what counts
	}
	return errors.Join(l.opts.FS.Remove(l.path(n, indexExt)), l.opts.FS.Remove(l.path(n, segmentExt)))
}
