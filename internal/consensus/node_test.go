package consensus

import (
	"context"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

const (
	stateFile = "/state.db"
	groupDir  = "/group"
)

func newDisk(t *testing.T) *crashfs.Disk {
	seed := rand.Uint64()
	t.Logf("disk seed %d", seed)
	return crashfs.New(seed, t.TempDir())
}

// hook is a function that a test sets while other goroutines call it.
type hook[T any] struct{ fn atomic.Pointer[func(T) error] }

func (h *hook[T]) set(fn func(T) error) { h.fn.Store(&fn) }
func (h *hook[T]) clear()               { h.fn.Store(nil) }

func (h *hook[T]) call(arg T) error {
	if fn := h.fn.Load(); fn != nil {
		return (*fn)(arg)
	}
	return nil
}

// node is a real Host with one replica, whose machine is a list of numbers.
type node struct {
	*cluster
	id   uint64
	disk *crashfs.Disk

	onRequest hook[wire.Op]
	onStore   hook[[]*raft.Log]
	onLoad    hook[uint64]

	// These change with each start.
	fs    vfs.FS
	host  *Host
	group *Group
	stop  func()

	opens   atomic.Int64
	log     atomic.Pointer[raftlog.Log]
	lead    atomic.Pointer[Lead]
	applied atomic.Pointer[[]uint64]
}

func (c *cluster) node(id uint64) *node {
	n := &node{cluster: c, id: id, disk: newDisk(c.t)}
	n.start()
	c.nodes = append(c.nodes, n)
	c.t.Cleanup(func() { n.stop() })
	return n
}

func (n *node) start() {
	n.fs = n.disk.Mount()
	state, err := OpenState(n.fs, stateFile, n.id, true)
	must(n.t, err)
	host := NewHost(HostConfig{
		State: state, Logger: slog.New(slog.NewTextHandler(n.t.Output(), nil)).With("node", n.id),
		Tuning: n.tuning, CatchUpBytesPerSecond: 1 << 30,
		Dial: func(ctx context.Context, to uint64, _ time.Duration) (*wire.Conn, error) {
			return n.dial(ctx, n.id, to)
		},
	})
	n.host = host
	n.group = host.Start(GroupConfig{
		ID: testGroup, Name: "test", Self: replica(n.id), Dir: groupDir, Machine: n, Founders: n.founders, EagerCommit: true,
	})
	unlisten := n.listen(n.id, func(r *wire.Request) {
		if err := n.onRequest.call(r.Op); err != nil || !host.Handle(r) {
			r.Reply(wire.Response{}, errRefused)
		}
	})
	n.stop = sync.OnceFunc(func() {
		unlisten()
		host.Close()
		_ = state.Close()
	})
}

func (n *node) restart() {
	n.stop()
	n.start()
}

func (n *node) Open(mark raftlog.Mark) (Store, error) {
	log, err := raftlog.Open(raftlog.Options{FS: n.fs, Dir: groupDir, Group: uint64(testGroup), Mark: mark, Cache: raftlog.NewCache(1 << 20)})
	if err != nil {
		return nil, err
	}
	var values []uint64
	if state := log.Snapshot().State; len(state) > 0 {
		err = json.Unmarshal(state, &values)
	}
	n.applied.Store(&values)
	n.log.Store(log)
	n.opens.Add(1)
	return hookedStore{log, n}, err
}

func (n *node) Apply(_ raftlog.Point, data []byte) error {
	envelope, err := raftlog.ParseEnvelope(data)
	n.applied.Store(new(append(n.values(), envelope.Hash)))
	return err
}

func (n *node) State() []byte {
	state, _ := json.Marshal(n.values())
	return state
}

func (n *node) Lead(l *Lead) { n.lead.Store(l) }

type hookedStore struct {
	*raftlog.Log
	n *node
}

func (s hookedStore) StoreLogs(entries []*raft.Log) error {
	if err := s.n.onStore.call(entries); err != nil {
		return err
	}
	return s.Log.StoreLogs(entries)
}

func (s hookedStore) Load(from, to uint64, maxBytes int) (raftlog.Run, error) {
	if err := s.n.onLoad.call(from); err != nil {
		return raftlog.Run{}, err
	}
	return s.Log.Load(from, to, maxBytes)
}

// payload encodes a value. Every tenth starts a segment, so that windows move.
func payload(term, value uint64, batches []byte) []byte {
	return (&raftlog.Envelope{Term: term, Hash: value, Roll: value%10 == 0, BatchesSum: raftlog.Checksum(batches)}).Encode()
}

func numbers(from, to uint64) (values []uint64) {
	for v := from; v <= to; v++ {
		values = append(values, v)
	}
	return values
}

func (n *node) values() []uint64           { return *n.applied.Load() }
func (n *node) hasApplied() bool           { return len(n.values()) > 0 }
func (n *node) term() uint64               { return n.group.Status().Term }
func (n *node) last() raftlog.Point        { return n.log.Load().Last() }
func (n *node) snapshot() raftlog.Snapshot { return n.log.Load().Snapshot() }

// beat stands in for a leader's next heartbeat, which testTuning puts off with Raft's other timers.
func (n *node) beat() {
	if lead := n.lead.Load(); lead != nil {
		lead.Announce()
	}
}

// leading waits until the node leads.
func (n *node) leading() *Lead {
	n.t.Helper()
	return leaderOf(n.t, 1, n).lead.Load()
}

func (n *node) propose(values ...uint64) {
	n.t.Helper()
	lead := n.leading()
	for _, v := range values {
		lead.Propose(payload(lead.Term, v, nil), nil)
	}
}

// write proposes values, and waits until they are applied.
func (n *node) write(values ...uint64) {
	n.t.Helper()
	want := slices.Concat(n.values(), values)
	n.propose(values...)
	n.expect(want...)
}

// expect waits until so many values are applied, and checks that they are these.
func (n *node) expect(want ...uint64) {
	n.t.Helper()
	within(waitLimit, func() bool {
		for _, other := range n.nodes {
			if other != n {
				other.beat()
			}
		}
		return len(n.values()) >= len(want)
	})
	if got := n.values(); !slices.Equal(got, want) {
		n.t.Fatalf("node %d applied %v, want %v; its status is %+v", n.id, got, want, n.group.Status())
	}
}

func (n *node) expectProblem(words string) {
	n.t.Helper()
	if !within(waitLimit, func() bool { return strings.Contains(n.group.Status().Problem, words) }) {
		n.t.Fatalf("status is %+v, want a problem with %q", n.group.Status(), words)
	}
}

// expectRestart waits until the replica runs again, after the log was opened so many times.
func (n *node) expectRestart(opens int64) {
	n.t.Helper()
	eventually(n.t, "the replica to restart", func() bool { return n.opens.Load() > opens && n.group.running() != nil })
}

func (n *node) setMembers(voters int, disks ...uint64) {
	n.group.SetMembers(Members{Replicas: replicas(disks...), Voters: voters, Revision: 1})
}

// onDisk calls fn before each call of one kind.
func (n *node) onDisk(kind crashfs.Kind, fn func() error) {
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == kind {
			return fn()
		}
		return nil
	})
}

// holdDisk makes calls of one kind wait at a gate, and then return err.
func (n *node) holdDisk(kind crashfs.Kind, err error) *gate {
	g := newGate(n.t)
	n.onDisk(kind, func() error {
		g.pass()
		return err
	})
	return g
}

// refuse fails the requests of some kinds, and counts them.
func (n *node) refuse(ops ...wire.Op) *atomic.Int64 {
	var refused atomic.Int64
	n.onRequest.set(func(op wire.Op) error {
		if !slices.Contains(ops, op) {
			return nil
		}
		refused.Add(1)
		return errRefused
	})
	return &refused
}
