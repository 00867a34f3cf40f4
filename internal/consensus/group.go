package consensus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/raftlog"
)

const (
	minRestartPause = 10 * time.Millisecond
	maxRestartPause = 5 * time.Second

	fenced = "fenced: "
)

// GroupConfig describes this node's replica of a group.
type GroupConfig struct {
	ID      GroupID
	Name    string // for logs
	Self    Replica
	Dir     string
	Machine Machine
	// Founders are the group's first voters. A replica that is not among them starts empty, and waits to be added.
	Founders []Replica
	Members  Members
	// EagerCommit tells followers of each commit at once, not with the next append or heartbeat.
	EagerCommit bool
	// Vital lets the group use the last of the disk.
	Vital bool
}

// Group is this node's replica of one Raft group. After an error it restarts
// from what is on disk. After damage or a failed sync it is fenced: it stays
// out of Raft until the node restarts, and for as long as the damage lasts.
type Group struct {
	host *Host
	cfg  GroupConfig
	log  *slog.Logger

	ctx    context.Context // ends at Stop
	cancel context.CancelFunc

	current atomic.Pointer[instance]
	members atomic.Pointer[Members]
	problem atomic.Pointer[string] // why there is no instance

	life  sync.Mutex // held while an instance starts or stops
	pause time.Duration
}

// Start runs a replica, creating it the first time. Trouble shows in [Group.Status].
func (h *Host) Start(cfg GroupConfig) *Group {
	g := &Group{host: h, cfg: cfg, log: h.cfg.Logger.With("group", cfg.Name)}
	g.ctx, g.cancel = context.WithCancel(h.ctx)
	g.SetMembers(cfg.Members)
	g.life.Lock()
	defer g.life.Unlock()
	h.add(g)
	g.start()
	return g
}

// start is called with life held, and no instance.
func (g *Group) start() {
	if g.ctx.Err() != nil {
		return
	}
	i, err := newInstance(g)
	if err != nil {
		g.stopped(err)
		return
	}
	g.problem.Store(nil)
	g.current.Store(i)
	signal(g.host.pollNow)
}

func (g *Group) create() (term uint64, err error) {
	var first raftlog.Snapshot
	if slices.Contains(g.cfg.Founders, g.cfg.Self) {
		var config raft.Configuration
		for _, r := range g.cfg.Founders {
			config.Servers = append(config.Servers, raft.Server{Suffrage: raft.Voter, ID: r.id(), Address: raft.ServerAddress(r.id())})
		}
		first = raftlog.Snapshot{Point: raftlog.Point{Index: 1, Term: 1}, Config: raft.EncodeConfiguration(config), ConfigIndex: 1}
	}
	return first.Term, raftlog.Create(g.host.cfg.State.fs, g.cfg.Dir, first)
}

// stopped fences the replica or tries again later. It is called with life held, and no instance.
func (g *Group) stopped(cause error) {
	if g.ctx.Err() != nil {
		return
	}
	for _, fatal := range []error{raftlog.ErrDamaged, raftlog.ErrSyncFailed, raftlog.ErrNewerFormat} {
		if errors.Is(cause, fatal) {
			g.problem.Store(new(fenced + cause.Error()))
			g.log.Error("replica is fenced", "cause", cause)
			return
		}
	}
	g.problem.Store(new(fmt.Sprintf("restarting: %v", cause)))
	if g.pause < maxRestartPause {
		g.log.Warn("restarting a replica", "cause", cause)
	}
	g.pause = min(max(2*g.pause, minRestartPause), maxRestartPause)
	pause := g.pause
	g.host.tasks.Go(func() {
		if sleep(g.ctx, pause) {
			g.life.Lock()
			defer g.life.Unlock()
			g.start()
		}
	})
}

// replace stops i, lets between work on its store, and starts another instance.
// It reports false if i was no longer the current one.
func (g *Group) replace(i *instance, between func() error) (bool, error) {
	g.life.Lock()
	defer g.life.Unlock()
	if g.current.Load() != i {
		return false, nil
	}
	i.halt()
	err := context.Cause(i.ctx)
	if errors.Is(err, errHalted) {
		err = between()
	}
	_ = i.store.Close() // nothing unsynced is relied on
	g.current.Store(nil)
	if time.Since(i.started) > 2*maxRestartPause {
		g.pause = 0
	}
	if err != nil {
		g.stopped(err)
	} else {
		g.start()
	}
	return true, err
}

// Fail reports trouble that a reader of the log met. Damage fences the replica.
func (g *Group) Fail(err error) {
	if i := g.current.Load(); i != nil {
		_ = i.fail(err)
	}
}

// Stop ends the replica, and waits until its files are closed.
func (g *Group) Stop() {
	g.cancel()
	g.host.remove(g)
	g.life.Lock()
	defer g.life.Unlock()
	if i := g.current.Swap(nil); i != nil {
		i.halt()
		_ = i.store.Close()
	}
}

func (g *Group) key() replicaKey { return replicaKey{g.cfg.ID, g.cfg.Self.Serial} }

// running returns the instance, unless there is none or it has been silenced.
func (g *Group) running() *instance {
	if i := g.current.Load(); i != nil && i.ctx.Err() == nil {
		return i
	}
	return nil
}

// Leader returns the disk of the replica that leads as far as this one knows, or 0.
func (g *Group) Leader() uint64 {
	i := g.running()
	if i == nil {
		return 0
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.lead != nil {
		return g.cfg.Self.Disk
	}
	if i.hasLeader(time.Now()) {
		return i.leader.Disk
	}
	return 0
}

// Status is a replica's view of its group.
type Status struct {
	Problem string // why the replica is not running
	Fenced  bool
	Term    uint64
	Leading bool     // and past its barrier
	InSync  []uint64 // from a leader: the disks of the voters that keep up, its own included
}

// Status reports on the replica.
func (g *Group) Status() Status {
	i := g.running()
	if i == nil {
		if problem := g.problem.Load(); problem != nil {
			return Status{Problem: *problem, Fenced: strings.HasPrefix(*problem, fenced)}
		}
		if i = g.current.Load(); i != nil {
			return Status{Problem: fmt.Sprintf("stopping: %v", context.Cause(i.ctx))}
		}
		return Status{Problem: "starting"}
	}
	s := Status{Term: i.raft.CurrentTerm()}
	if l := i.leading(); l != nil && l.ready.Load() {
		s.Leading = true
		for _, voter := range i.voters() {
			if voter == g.cfg.Self || l.inSync(voter) {
				s.InSync = append(s.InSync, voter.Disk)
			}
		}
	}
	return s
}

// sleep reports whether it slept the whole time.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
