package kafka

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/creds"
	"github.com/millrace-io/millrace/internal/wire"
)

const (
	readBufferBytes = 16 << 10
	// freeBytes is what a request other than a produce, or a response, may hold outside the budgets.
	freeBytes = 64 << 10
	// giantBytes is twice what most clients put into a produce.
	giantBytes = 2 << 20
	// requestOverheadBytes lets a budget bound tiny produces too.
	requestOverheadBytes = 512

	idleTimeout = 10 * time.Minute // clients drop an idle connection a little sooner
	headTimeout = 30 * time.Second // for the start of a request that has begun to arrive
	watchAfter  = time.Second      // a handler that takes longer makes way for others, and is stopped if its client leaves
)

// conn is one client's connection. One goroutine reads requests and runs their handlers. Only
// produces overlap: a second goroutine answers them, and any other request waits until it has.
type conn struct {
	session
	nc  net.Conn
	in  *bufio.Reader
	out wire.Gather // belongs to the second goroutine while any produce is unanswered

	pipeline   chan *production // nil until the first produce
	room       *wire.Budget     // in the pipeline
	unanswered sync.WaitGroup
	answering  sync.WaitGroup
}

// refusal is a reason to hang up that is the client's doing, and worth logging.
type refusal struct{ error }

func (s *server) serveConn(ctx context.Context, nc net.Conn) {
	defer nc.Close()
	if s.API.NodeID() == 0 {
		return // the protocol cannot say "not yet", and clients try another node
	}
	c := &conn{session: session{api: s.API, server: s}, nc: nc, in: bufio.NewReaderSize(nc, readBufferBytes)}
	c.host, _, _ = net.SplitHostPort(nc.RemoteAddr().String())
	ctx, c.end = context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { _ = nc.Close() })

	var err error
	if c.caller, err = creds.CallerOf(nc); err == nil {
		c.access, err = s.API.Connect(ctx, c.caller, nc.RemoteAddr(), c.end)
	}
	if err == nil {
		defer c.access.Close()
		ctx = auth.With(ctx, c.access)
		if c.meter, err = s.API.Meter(ctx, func(cause error) { c.end(refusal{cause}) }); err != nil {
			err = refusal{err}
		} else {
			defer c.meter.Close()
		}
	}
	for err == nil {
		err = c.serveNext(ctx)
	}
	c.endFetches()
	if c.pipeline != nil {
		close(c.pipeline)
		c.answering.Wait()
	}
	defer c.end(err) // which hangs up, so the reason is in the log first
	if cause, ok := errors.AsType[refusal](cmp.Or(context.Cause(ctx), err)); ok {
		s.complaints.Do(func() {
			s.Logger.Warn("closed a Kafka client's connection", "host", c.host, "client", fmt.Sprintf("%.100s", c.clientID), "reason", cause.error)
		})
	}
}

// holds is a request's share of the budgets.
type holds struct{ frame, decoded wire.Hold }

func (h *holds) release() {
	h.frame.Release()
	h.decoded.Release()
}

func (c *conn) serveRequest(ctx context.Context) error {
	var held holds
	defer held.release()
	r, err := c.readRequest(ctx, &held)
	if err != nil {
		return err
	}
	if r.key == kmsg.Produce {
		return c.enqueue(ctx, &r, &held)
	}
	var resp kmsg.Response = tooNew()
	if r.message != nil {
		c.costly = held != holds{}
		resp = c.serveWatched(ctx, &r, &held)
		resp.SetVersion(r.version)
		c.throttle(resp)
	}
	f, isFetch := resp.(*fetched)
	if isFetch {
		defer f.release()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	} else if isFetch {
		held.release()
		c.out.Add(f.splice(encode(r.correlation, resp))...)
		return c.flush(&f.hold)
	}
	return c.send(ctx, encode(r.correlation, resp), held.release)
}

// peek waits for n bytes, and sets a deadline only if it must read.
func (c *conn) peek(n int, timeout time.Duration) ([]byte, error) {
	if c.in.Buffered() < n {
		_ = c.nc.SetReadDeadline(time.Now().Add(timeout))
	}
	return c.in.Peek(n)
}

// readRequest leaves the message nil if the request is ApiVersions in a version that it cannot read.
func (c *conn) readRequest(ctx context.Context, held *holds) (r request, err error) {
	if _, err = c.peek(1, idleTimeout); err != nil {
		return r, err
	}
	head, err := c.peek(headBytes, headTimeout)
	if err != nil {
		return r, err
	}
	if r, err = parseHead(head); err != nil {
		return r, refusal{err}
	}
	if err = c.vet(ctx, &r); err != nil {
		return r, err
	}
	_, _ = c.in.Discard(headBytes)
	if r.key != kmsg.Produce {
		c.unanswered.Wait() // while it holds nothing, since this waits for the client to read
	}
	if err = c.awaitQuota(ctx, &r); err != nil {
		return r, err
	}
	// A length alone, which costs a client nothing, reserves no memory.
	if _, err = c.peek(min(r.bytes, readBufferBytes), headTimeout); err != nil {
		return r, err
	}
	if r.bytes > readBufferBytes {
		arrived, err := c.meter.Arriving(ctx, r.bytes)
		if err != nil {
			return r, err
		}
		defer arrived()
	}
	shared, free := c.server.others, freeBytes
	if r.key == kmsg.Produce {
		if shared, free = c.server.produces, -1; r.bytes > giantBytes {
			shared.frames = c.server.giants
		}
	}
	if r.bytes > free {
		if held.frame, err = shared.frames.Hold(ctx, r.bytes+requestOverheadBytes); err != nil {
			return r, err
		}
	}
	frame := make([]byte, r.bytes)
	if r.bytes <= readBufferBytes {
		_, err = io.ReadFull(c.in, frame)
	} else {
		err = held.frame.Fill(c.nc, c.in, frame)
	}
	if err != nil || r.version > r.newest {
		return r, err
	}
	if err = r.measure(frame); err == nil && r.cost > free {
		if held.decoded, err = shared.decoded.Hold(ctx, r.cost); err != nil {
			return r, err
		}
	}
	if c.clientID, c.frameBytes = r.clientID, r.bytes; err == nil {
		err = r.decode()
	}
	if err != nil {
		return r, refusal{fmt.Errorf("%s v%d: %w", r.key.Name(), r.version, err)}
	}
	return r, nil
}

// serveWatched runs a handler, and ends its context if the client hangs up meanwhile.
func (c *conn) serveWatched(ctx context.Context, r *request, held *holds) kmsg.Response {
	_ = c.nc.SetReadDeadline(time.Time{})
	watched := make(chan struct{})
	watch := time.AfterFunc(watchAfter, func() {
		defer close(watched)
		held.frame.Yield()
		held.decoded.Yield()
		// Clients send more behind a request that waits, so this looks past what has come.
		if _, err := c.in.Peek(readBufferBytes); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			c.end(err)
		}
	})
	resp := r.serve(&c.session, ctx, r.message)
	if !watch.Stop() {
		_ = c.nc.SetReadDeadline(time.Now())
		<-watched
	}
	return resp
}
