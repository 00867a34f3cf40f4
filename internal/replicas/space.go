package replicas

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/wire"
)

const (
	spaceInterval   = 250 * time.Millisecond
	maxReserveBytes = 1 << 30
)

// Space refuses writes before the disk is full, which leaves room for elections, snapshots and deletes.
type Space struct {
	fs         vfs.FS
	dir        string
	free, room atomic.Int64
}

// NewSpace watches the disk that holds dir.
func NewSpace(fsys vfs.FS, dir string) (*Space, error) {
	s := &Space{fs: fsys, dir: dir}
	return s, s.measure()
}

func (s *Space) measure() error {
	free, total, err := s.fs.Space(s.dir)
	if err == nil {
		s.free.Store(free)
		s.room.Store(free - min(total/20, maxReserveBytes))
	}
	return err
}

// Run keeps the figures fresh until ctx ends.
func (s *Space) Run(ctx context.Context) {
	for {
		select {
		case <-time.After(spaceInterval):
			_ = s.measure() // the last figures stand
		case <-ctx.Done():
			return
		}
	}
}

// Free returns the disk's free bytes.
func (s *Space) Free() int64 { return s.free.Load() }

// Take counts a write against the room that is left, or refuses it.
func (s *Space) Take(bytes int) error {
	if s.room.Add(-int64(bytes)) <= 0 {
		return wire.Errorf(wire.Code_CODE_DISK_FULL, "the leader's disk is nearly full; delete a topic or free some space, and writes resume")
	}
	return nil
}
