package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/wake"
	"github.com/millrace-io/millrace/raftlog"
)

const (
	// A quiet group snapshots early, which keeps a restart short however many groups there are.
	quietAfter         = 10 * time.Second
	quietSnapshotBytes = 256 << 10

	fullDiskPause = 2 * time.Second
)

// applier is how far an instance has applied its log.
type applier struct {
	applying    sync.Mutex // held across calls to the machine
	config      []byte     // the last applied configuration
	configIndex uint64
	applied     atomic.Pointer[raftlog.Point]

	// For the chores alone.
	quietAt    uint64
	quietSince time.Time
}

// replayHint applies what is known to be committed without waiting for a leader, since Raft does not store its commit index.
func (i *instance) replayHint() error {
	snapshot := i.store.Snapshot()
	i.config, i.configIndex = snapshot.Config, snapshot.ConfigIndex
	i.applied.Store(&snapshot.Point)
	hint := i.state.get().Applied
	if hint.Index <= snapshot.Index || !i.store.Holds(hint) {
		return nil
	}
	for index := snapshot.Index + 1; index <= hint.Index; index++ {
		var e raft.Log
		if err := i.store.GetLog(index, &e); err != nil {
			return err
		}
		if err := i.apply(&e, nil); err != nil {
			return err
		}
	}
	i.store.Applied(hint.Index)
	return nil
}

// Remember has the next start replay all that has been applied, if the disk allows. Otherwise the hint may lag a little.
func (g *Group) Remember() {
	i := g.running()
	if i == nil || !i.enter() {
		return
	}
	defer i.tasks.Done()
	i.applying.Lock()
	applied := *i.applied.Load()
	i.applying.Unlock()
	if i.sync(applied) == nil {
		i.state.advance(&i.state.record.Applied, applied)
		_ = i.state.flush() // a full disk must not hold up the deletes that free it
	}
}

func (i *instance) apply(e *raft.Log, lead *Lead) error {
	at := raftlog.Point{Index: e.Index, Term: e.Term}
	ours := lead != nil && e.Term == lead.Term
	switch {
	case e.Type == raft.LogConfiguration:
		i.config, i.configIndex = e.Data, e.Index
		if lead != nil {
			lead.configured()
		}
	case e.Type == raft.LogCommand && len(e.Data) > 0:
		if err := i.group.cfg.Machine.Apply(at, e.Data); err != nil {
			return fmt.Errorf("entry %d in %s is %w: %w", e.Index, i.group.cfg.Dir, raftlog.ErrDamaged, err)
		}
		if ours {
			lead.inFlight.Add(-1)
		}
	}
	i.applied.Store(&at)
	if ours && e.Type == raft.LogCommand && !lead.ready.Load() {
		lead.begin()
	}
	return nil
}

// fsm is the instance as Raft's state machine.
type fsm struct{ *instance }

func (f fsm) ApplyBatch(entries []*raft.Log) []any {
	f.applying.Lock()
	defer f.applying.Unlock()
	lead := f.leading()
	for _, e := range entries {
		// A Raft that is shutting down may skip a batch and deliver the next.
		if f.ctx.Err() == nil && e.Index > f.applied.Load().Index {
			if err := f.apply(e, lead); err != nil {
				_ = f.fail(err)
			}
		}
	}
	applied := *f.applied.Load()
	f.store.Applied(applied.Index)
	f.state.advance(&f.state.record.Applied, applied)
	if lead != nil && f.group.cfg.EagerCommit {
		lead.Announce()
	}
	return make([]any, len(entries))
}

func (f fsm) Apply(e *raft.Log) any               { return f.ApplyBatch([]*raft.Log{e})[0] }
func (f fsm) Snapshot() (raft.FSMSnapshot, error) { return nil, errOutsideRaft }
func (f fsm) Restore(io.ReadCloser) error         { return errOutsideRaft }

// snapshotIfDue goes by bytes as well as entries, since a restart reads all that follows the snapshot. It returns those bytes.
func (i *instance) snapshotIfDue(now time.Time, limit int64) int64 {
	applied := i.applied.Load().Index
	if applied != i.quietAt {
		i.quietAt, i.quietSince = applied, now
	}
	entries, bytes := i.store.Unsnapshotted()
	due := entries >= i.host.cfg.Tuning.SnapshotEntries || bytes >= limit ||
		(bytes >= quietSnapshotBytes && now.Sub(i.quietSince) >= quietAfter)
	if due && applied > i.store.Snapshot().Index {
		i.maintain(&i.snapshotting, i.takeSnapshot)
	}
	return bytes
}

func (i *instance) takeSnapshot() error {
	if !acquire(i.ctx, i.host.snapshotSlots) {
		return context.Cause(i.ctx)
	}
	defer func() { <-i.host.snapshotSlots }()
	i.applying.Lock()
	s := raftlog.Snapshot{Point: *i.applied.Load(), Config: i.config, ConfigIndex: i.configIndex, State: i.group.cfg.Machine.State()}
	i.applying.Unlock()
	return i.store.SaveSnapshot(s, i.oldestNeeded())
}

func (i *instance) oldestNeeded() uint64 {
	if lead := i.leading(); lead != nil {
		return lead.oldestNeeded()
	}
	return math.MaxUint64
}

// maintain runs background work on the store, unless busy says that it is running already.
func (i *instance) maintain(busy *atomic.Bool, work func() error) {
	i.spawnOnce(busy, func() {
		err := work()
		if errors.Is(err, syscall.ENOSPC) && !errors.Is(err, raftlog.ErrSyncFailed) {
			i.group.log.Warn("the disk is too full for upkeep", "cause", err)
			wake.Sleep(i.ctx, fullDiskPause) // what is on disk still serves
		} else if err != nil {
			if _ = i.damaged(err); i.ctx.Err() == nil {
				wake.Sleep(i.ctx, minTolerance) // or the work would meet the same damage again at once
			}
		}
	})
}

// Upkeep is what background work may ask of a running replica.
type Upkeep struct{ i *instance }

// Maintain runs work in the background, unless the replica is down or busy says
// that it is running already. The store stays open until work returns, which it
// must soon after ctx ends. An error restarts or fences the replica.
func (g *Group) Maintain(busy *atomic.Bool, work func(context.Context, Upkeep) error) {
	if i := g.running(); i != nil {
		i.maintain(busy, func() error { return work(i.ctx, Upkeep{i}) })
	}
}

// Snapshot takes a snapshot now.
func (u Upkeep) Snapshot() error { return u.i.takeSnapshot() }

// OldestNeeded returns the first entry that a follower still waits for.
func (u Upkeep) OldestNeeded() uint64 { return u.i.oldestNeeded() }
