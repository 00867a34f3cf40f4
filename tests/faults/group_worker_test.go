package faults_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/client"
)

// groupWorker stands for a process that is a member of the group, and has connections of its own.
type groupWorker struct {
	g       *groupRun
	tag     string // a pattern that matches no topic, by which the group's description shows it
	handled atomic.Int64
	kill    func() // ends it with no last commit and no leave

	pausing atomic.Bool
	inHand  atomic.Pointer[client.GroupRecord] // the record that its loop has stopped at
	goOn    chan struct{}
	thawed  atomic.Pointer[chan struct{}] // while it is paused, its traffic waits for this
}

func (g *groupRun) join() *groupWorker {
	g.t.Helper()
	m := &groupWorker{g: g, tag: rand.Text() + "*", goOn: make(chan struct{}, 1)}
	c, err := client.Dial(g.patience(), client.Config{Servers: g.Addrs(), Dialer: m.dial})
	g.must(err)
	wait := g.background(func(ctx context.Context) error {
		group := client.Group{Name: groupName, SessionTimeout: groupSession, CommitInterval: 200 * time.Millisecond}
		for rec, err := range c.Consume(ctx, group, topic, m.tag) {
			if err != nil {
				return err
			}
			m.body(ctx, rec)
		}
		return nil
	})
	m.kill = sync.OnceFunc(func() {
		_ = c.Close(g.t.Context()) // it has no writers
		if err := wait(); !errors.Is(err, client.ErrClosed) && g.t.Context().Err() == nil {
			g.t.Errorf("a member's loop ended with %v", err)
		}
	})
	g.t.Cleanup(m.kill)
	return m
}

func (m *groupWorker) body(ctx context.Context, rec client.GroupRecord) {
	m.g.handle(rec)
	m.handled.Add(1)
	if m.pausing.CompareAndSwap(true, false) {
		m.inHand.Store(&rec)
		select {
		case <-m.goOn:
		case <-ctx.Done():
		}
	}
}

// id is empty while it is no member.
func (m *groupWorker) id() string {
	for _, member := range m.g.describe().Members {
		if slices.Contains(member.Topics, m.tag) {
			return member.ID
		}
	}
	return ""
}

// pause stops its loop at a record, and then its traffic. It returns its ID.
func (m *groupWorker) pause() (id string) {
	m.g.t.Helper()
	m.pausing.Store(true)
	m.g.until("a member to stop at a record", func() bool {
		id = m.id()
		return id != "" && m.inHand.Load() != nil
	})
	m.thawed.Store(new(make(chan struct{})))
	return id
}

// resume has it commit the record in hand, and returns the outcome.
func (m *groupWorker) resume() error {
	close(*m.thawed.Load())
	defer func() { m.goOn <- struct{}{} }()
	return m.inHand.Swap(nil).Commit(m.g.patience())
}

func (m *groupWorker) awaitThaw() {
	if thawed := m.thawed.Load(); thawed != nil {
		select {
		case <-*thawed:
		case <-m.g.t.Context().Done():
		}
	}
}

func (m *groupWorker) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return pausableConn{conn, m}, nil
}

type pausableConn struct {
	net.Conn
	owner *groupWorker
}

func (c pausableConn) Read(p []byte) (int, error) {
	defer c.owner.awaitThaw()
	return c.Conn.Read(p)
}

func (c pausableConn) Write(p []byte) (int, error) {
	c.owner.awaitThaw()
	return c.Conn.Write(p)
}
