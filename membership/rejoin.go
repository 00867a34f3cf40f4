package membership

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	firstRejoinDelay = 100 * time.Millisecond
	maxRejoinDelay   = time.Second
	lookupTimeout    = 5 * time.Second
)

// target is a host:port to join.
type target struct {
	// busy holds a token during an attempt, which owns the other fields.
	busy     chan struct{}
	resolved []string
	warned   bool
}

// rejoin keeps dialling seeds and dead members, since memberlist never
// heals a split by itself. Each has its own goroutine, so none delays another.
func (l *List) rejoin(ctx context.Context, seeds func() []string) {
	targets := map[string]*target{}
	for delay := firstRejoinDelay; ; delay = min(delay*3/2, maxRejoinDelay) {
		wanted, live := map[string]bool{}, map[string]bool{}
		if seeds != nil {
			for _, seed := range seeds() {
				wanted[seed] = true
			}
		}
		for _, m := range l.Members() {
			wanted[m.GossipAddr] = true
			live[m.GossipAddr] = live[m.GossipAddr] || m.Alive
		}
		maps.DeleteFunc(targets, func(addr string, _ *target) bool { return !wanted[addr] })
		for addr := range wanted {
			if live[addr] {
				continue
			}
			if targets[addr] == nil {
				targets[addr] = &target{busy: make(chan struct{}, 1)}
			}
			l.attempt(ctx, addr, targets[addr], live)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (l *List) attempt(ctx context.Context, addr string, t *target, live map[string]bool) {
	select {
	case t.busy <- struct{}{}:
	default:
		return
	}
	l.workers.Go(func() {
		defer func() { <-t.busy }()
		missing := func(addr string) bool { return !live[addr] }
		if len(t.resolved) > 0 && !slices.ContainsFunc(t.resolved, missing) {
			return
		}
		var err error
		if t.resolved, err = resolve(ctx, addr); err != nil && ctx.Err() == nil && !t.warned {
			t.warned = true
			l.logger.Warn("cannot resolve a join address; still trying", "address", addr, "error", err)
		}
		var joins sync.WaitGroup
		defer joins.Wait()
		for _, addr := range t.resolved {
			if missing(addr) {
				joins.Go(func() { _, _ = l.gossip.Join([]string{addr}) }) // memberlist logs the failure
			}
		}
	})
}

// resolve does what memberlist would, but can be cancelled.
func resolve(ctx context.Context, addr string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	var addrs []string
	for _, ip := range ips {
		addrs = append(addrs, netip.AddrPortFrom(ip.Unmap(), uint16(number)).String())
	}
	return addrs, err
}
