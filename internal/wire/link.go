package wire

import (
	"context"
	"sync"
	"time"
)

const (
	linkDialTimeout = 2 * time.Second
	minRedial       = 10 * time.Millisecond
	maxRedial       = 200 * time.Millisecond
)

// Link keeps a connection to one node, dialling again whenever it ends.
type Link struct {
	dial    func(context.Context) (*Conn, error)
	changed func()

	mu    sync.Mutex
	conn  *Conn
	since time.Time
	up    chan struct{} // closed while conn is set
}

// NewLink returns a link that is down until Run. It calls changed, if set, on going up or down.
func NewLink(dial func(context.Context) (*Conn, error), changed func()) *Link {
	if changed == nil {
		changed = func() {}
	}
	return &Link{dial: dial, changed: changed, up: make(chan struct{})}
}

// Run keeps the link up until ctx ends.
func (l *Link) Run(ctx context.Context) {
	for pause := minRedial; ctx.Err() == nil; pause = min(2*pause, maxRedial) {
		dialCtx, cancel := context.WithTimeout(ctx, linkDialTimeout)
		conn, err := l.dial(dialCtx)
		cancel()
		if err == nil {
			l.set(conn)
			select {
			case <-conn.Done():
			case <-ctx.Done():
			}
			l.set(nil)
			conn.Close()
			pause = minRedial
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (l *Link) set(conn *Conn) {
	l.mu.Lock()
	l.conn, l.since = conn, time.Now()
	if conn != nil {
		close(l.up)
	} else {
		l.up = make(chan struct{})
	}
	l.mu.Unlock()
	l.changed()
}

// Conn returns the connection and when it was made, or nil while the link is down.
func (l *Link) Conn() (*Conn, time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn, l.since
}

// Await waits until the link is up.
func (l *Link) Await(ctx context.Context) (*Conn, error) {
	for {
		l.mu.Lock()
		conn, up := l.conn, l.up
		l.mu.Unlock()
		if conn != nil {
			return conn, nil
		}
		select {
		case <-up:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
