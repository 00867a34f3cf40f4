package consensus

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/millrace-io/millrace/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// waitLimit is far below Raft's timers in testTuning, so nothing that a test waits for can be their work.
const waitLimit = 15 * time.Second

func testTuning() Tuning {
	tuning := DefaultTuning()
	tuning.Election, tuning.Tick, tuning.Ping = 2*time.Minute, 5*time.Millisecond, 5*time.Second
	tuning.HungDisk, tuning.Settle = time.Minute, 0
	return tuning
}

const testGroup GroupID = 7

var errRefused = errors.New("refused by the test")

func replica(disk uint64) Replica { return Replica{Disk: disk, Serial: 1} }

func replicas(disks ...uint64) (rs []Replica) {
	for _, disk := range disks {
		rs = append(rs, replica(disk))
	}
	return rs
}

// cluster is one group on loopback. Each disk is a real node, a script, or absent.
type cluster struct {
	t        *testing.T
	tuning   Tuning
	founders []Replica
	nodes    []*node

	mu        sync.Mutex
	addresses map[uint64]string
	conns     map[[2]uint64][]*wire.Conn
	severed   map[[2]uint64]bool
}

// newCluster makes the test parallel.
func newCluster(t *testing.T, founders ...uint64) *cluster {
	t.Parallel()
	return &cluster{
		t: t, tuning: testTuning(), founders: replicas(founders...),
		addresses: map[uint64]string{}, conns: map[[2]uint64][]*wire.Conn{}, severed: map[[2]uint64]bool{},
	}
}

func (c *cluster) listen(disk uint64, handle func(*wire.Request)) (stop func()) {
	listener, err := new(net.ListenConfig).Listen(c.t.Context(), "tcp", "127.0.0.1:0")
	must(c.t, err)
	server := &wire.Server{Peers: true, Handle: handle, Greet: func(*wire.Hello) (*wire.Hello, error) { return &wire.Hello{Disk: disk}, nil }}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, listener) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addresses[disk] = listener.Addr().String()
	return func() {
		c.mu.Lock()
		delete(c.addresses, disk)
		c.mu.Unlock()
		cancel()
		serving.Wait()
	}
}

func pair(a, b uint64) [2]uint64 { return [2]uint64{min(a, b), max(a, b)} }

// dial holds mu, so that no connection outlives sever, and none is made to a port that has been given up.
func (c *cluster) dial(ctx context.Context, from, to uint64) (*wire.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.addresses[to] == "" || c.severed[pair(from, to)] {
		return nil, errRefused
	}
	conn, err := wire.Dial(ctx, nil, c.addresses[to], &wire.Hello{Disk: from, PingMs: uint32(c.tuning.Ping.Milliseconds())})
	if err == nil {
		c.conns[pair(from, to)] = append(c.conns[pair(from, to)], conn)
	}
	return conn, err
}

// sever breaks the connections between two nodes for good.
func (c *cluster) sever(a, b uint64) {
	c.mu.Lock()
	c.severed[pair(a, b)] = true
	conns := c.conns[pair(a, b)]
	c.mu.Unlock()
	for _, conn := range conns {
		conn.Close()
	}
}

// trio starts three real nodes, and returns them once all keep up, the followers in order of disk.
func (c *cluster) trio() (leader, first, second *node) {
	nodes := []*node{c.node(1), c.node(2), c.node(3)}
	leader = leaderOf(c.t, 3, nodes...)
	nodes = slices.DeleteFunc(nodes, func(n *node) bool { return n == leader })
	return leader, nodes[0], nodes[1]
}

// leaderOf waits for a leader that so many voters keep up with.
func leaderOf(t *testing.T, inSync int, nodes ...*node) (leader *node) {
	t.Helper()
	eventually(t, "a leader", func() bool {
		return slices.ContainsFunc(nodes, func(n *node) bool {
			leader = n
			status := n.group.Status()
			if status.Leading && len(status.InSync) < inSync {
				n.beat()
			}
			return status.Leading && len(status.InSync) >= inSync
		})
	})
	return leader
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if !within(waitLimit, condition) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// never watches for something that would follow at once if a guard were missing. A slow machine cannot make it fail.
func never(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if within(200*time.Millisecond, condition) {
		t.Fatal(what)
	}
}

// task is a call that runs beside the test.
type task struct {
	t    *testing.T
	done chan struct{}
	err  error
}

func background(t *testing.T, call func() error) *task {
	k := &task{t: t, done: make(chan struct{})}
	go func() {
		defer close(k.done)
		k.err = call()
	}()
	return k
}

func (k *task) ended() bool { return closed(k.done) }

func (k *task) wait(what string) error {
	k.t.Helper()
	eventually(k.t, what, k.ended)
	return k.err
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// gate holds its callers until it is opened or the test ends.
type gate struct {
	t               *testing.T
	reached, opened context.Context
	reach, open     context.CancelFunc
}

func newGate(t *testing.T) *gate {
	g := &gate{t: t}
	g.reached, g.reach = context.WithCancel(t.Context())
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) pass() {
	g.reach()
	<-g.opened.Done()
}

func (g *gate) awaitCaller() {
	g.t.Helper()
	eventually(g.t, "a call to reach the gate", func() bool { return g.reached.Err() != nil })
}
