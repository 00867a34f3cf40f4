package membership

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// node is a list with a cable that can be pulled.
type node struct {
	*List
	notified atomic.Pointer[[]Member] // Members at the last OnChange

	mu    sync.Mutex
	seeds []string
	log   []string // above debug level

	timedOut atomic.Bool // memberlist gave a node up for its silence
}

// cable drops what an unplugged node sends or would receive.
type cable struct{ *transport }

// unplugged holds the addresses of such nodes.
var unplugged sync.Map

func (c cable) cut(addr string) bool {
	_, near := unplugged.Load(c.advertised.String())
	_, far := unplugged.Load(addr)
	return near || far
}

func (c cable) WriteTo(packet []byte, addr string) (time.Time, error) {
	if c.cut(addr) {
		return time.Now(), nil
	}
	return c.transport.WriteTo(packet, addr)
}

func (c cable) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	if c.cut(addr) {
		return nil, os.ErrDeadlineExceeded
	}
	return c.transport.DialTimeout(addr, timeout)
}

func (n *node) unplug() (plug func()) {
	unplugged.Store(n.Addr(), true)
	return func() { unplugged.Delete(n.Addr()) }
}

func (*node) Enabled(_ context.Context, _ slog.Level) bool { return true }
func (n *node) WithAttrs([]slog.Attr) slog.Handler         { return n }
func (n *node) WithGroup(string) slog.Handler              { return n }

func (n *node) Handle(_ context.Context, r slog.Record) error {
	if r.Level == slog.LevelDebug {
		for attr := range r.Attrs {
			if strings.Contains(attr.Value.String(), "suspect timeout reached") {
				n.timedOut.Store(true)
			}
		}
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.log = append(n.log, r.Message)
	return nil
}

func (n *node) logged() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.log)
}

func (n *node) setSeeds(seeds ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seeds = seeds
}

func info(t *testing.T, disk uint64) Info {
	return Info{Name: fmt.Sprint("n", disk), Cluster: t.Name()[4:], Disk: disk}
}

const anyPort = "127.0.0.1:0"

func startNode(t *testing.T, bind string, self Info, seeds ...string) *node {
	t.Helper()
	n := &node{seeds: seeds}
	started := make(chan struct{})
	defer close(started)
	var err error
	n.List, err = start(Config{
		Bind: bind, Self: self, Logger: slog.New(n),
		Seeds: func() []string {
			n.mu.Lock()
			defer n.mu.Unlock()
			return n.seeds
		},
		OnChange: func() {
			<-started
			n.notified.Store(new(n.Members()))
		},
	}, func(network *transport) memberlist.Transport { return cable{network} })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close(false) })
	return n
}

// startThree returns nodes that have met, of which the first has no seeds.
func startThree(t *testing.T) (a, b, c *node) {
	t.Helper()
	a = startNode(t, anyPort, info(t, 1))
	b = startNode(t, anyPort, info(t, 2), a.Addr())
	c = startNode(t, anyPort, info(t, 3), a.Addr())
	agree(t, a, b, c)
	return a, b, c
}

func (n *node) self() Member {
	n.List.mu.Lock()
	defer n.List.mu.Unlock()
	return n.roster.self.member(true)
}

func dead(n *node) Member {
	m := n.self()
	m.Alive = false
	return m
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(20 * time.Second)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (n *node) sees(t *testing.T, want ...Member) {
	t.Helper()
	eventually(t, func() error {
		if got := n.Members(); !slices.Equal(got, want) {
			return fmt.Errorf("%s sees %+v, want %+v", n.name, got, want)
		}
		return nil
	})
}

// agree waits until the nodes, given in order of disk, see each other and nobody else.
func agree(t *testing.T, nodes ...*node) {
	t.Helper()
	var want []Member
	for _, n := range nodes {
		want = append(want, n.self())
	}
	for _, n := range nodes {
		n.sees(t, want...)
	}
}
