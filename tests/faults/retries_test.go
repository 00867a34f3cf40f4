package faults_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

// trap applies a verdict to the frames that match, and returns a function that waits for the first.
func (r *run) trap(verdict clustertest.Verdict, match func(clustertest.Frame) bool) (await, release func()) {
	var caught atomic.Bool
	release = r.When(verdict, func(f clustertest.Frame) bool {
		matches := match(f)
		caught.CompareAndSwap(false, matches)
		return matches
	})
	return func() { r.until("the frame that is to be trapped", caught.Load) }, release
}

func carrying(value []byte) func(clustertest.Frame) bool {
	return func(f clustertest.Frame) bool { return f.Op == wire.Op_OP_PRODUCE && bytes.Contains(f.Body, value) }
}

func TestClientRetriesALostAcknowledgementAtTheNextLeader(t *testing.T) {
	r := begin(t, setup{})
	leader, _, _ := r.roles()
	committed, _ := r.trap(clustertest.Lose, func(f clustertest.Frame) bool { return f.Op == wire.Op_OP_PRODUCE && f.Back && f.From == leader })
	outcome := r.background(func(context.Context) error { return r.send(r.patience(), 1, smallRecord) })
	committed()
	leader.Kill()
	r.must(outcome())
	r.finish()
}

func TestRetryAfterASnapshotAndAPowerCut(t *testing.T) {
	r := begin(t, setup{tune: oftenSnapshot})
	leader, b, _ := r.roles()
	w := r.raw(record.Producer{ID: 1})
	r.deliver(leader, w)
	r.outrun(r.Nodes...)
	clustertest.PowerCut(r.Nodes...)
	r.revive(leader)
	r.deliver(b, w)
	r.finish()
}

func TestRetryAtALeaderThatHasTheOriginalOnlyFromAnInstall(t *testing.T) {
	r := begin(t, setup{tune: oftenSnapshot})
	leader, b, c := r.roles()
	c.Kill()
	w := r.raw(record.Producer{ID: 1})
	r.deliver(leader, w)
	r.outrun(leader, b)
	c.Start()
	r.Steer(topic, 0, c)
	r.requireInstall(c)
	r.deliver(c, w)
	r.finish()
}

func TestRetryOfAnUncommittedWriteIsNotAcknowledged(t *testing.T) {
	r := begin(t, setup{})
	leader, b, _ := r.roles()
	w, _ := r.strand(leader)
	if r.attempt(r.patience(), leader, w) == nil {
		t.Error("a leader without a majority acknowledged a retry")
	}
	r.write(2, smallRecord)
	r.deliver(b, w)
	r.finish()
}

func TestDelayedProduceIsFencedByANewEpoch(t *testing.T) {
	t.Parallel()
	for name, failover := range map[string]bool{"at the same leader": false, "at the next leader": true} {
		t.Run(name, func(t *testing.T) {
			r := begin(t, setup{})
			leader, b, c := r.roles()
			r.deliver(b, r.raw(record.Producer{ID: 1}))
			delayed := r.raw(record.Producer{ID: 1, Sequence: 1})
			held, release := r.trap(clustertest.Hold, carrying(delayed.value))
			outcome := r.background(func(context.Context) error { return r.attempt(r.patience(), b, delayed) })
			held()
			r.deliver(b, r.raw(record.Producer{ID: 1, Epoch: 1}))
			if failover {
				leader.Kill()
				r.Leader(topic, 0, b, c)
				r.deliver(b, r.raw(record.Producer{ID: 2}))
			}
			release()
			if err := outcome(); !wire.HasCode(err, wire.Code_CODE_PRODUCER_FENCED) {
				t.Fatalf("the delayed batch got %v; want it fenced", err)
			}
			delayed.Refused()
			r.finish()
		})
	}
}

func TestWriteThatTheClientGaveUpOnDoesNotLandBehindItsNext(t *testing.T) {
	r := begin(t, setup{})
	producer, writer := r.h.Producer(), r.Dial().Writer(topic, client.WriterConfig{DeliveryTimeout: outage})
	send := func() bool { return producer.Send(r.patience(), writer, 0, smallRecord) == nil }
	r.until("the first write", send)

	value, write := producer.Next(0, smallRecord)
	_, release := r.trap(clustertest.Hold, carrying(value))
	at, err := writer.Send(r.patience(), client.Message{Value: value})
	if write.Done(at, err); client.ClassOf(err) != client.OutcomeUnknown {
		t.Fatalf("the held write got %v; want an unknown outcome", err)
	}
	r.until("the next write", send)
	release()
	time.Sleep(outage / 4) // the client has hung up, so nothing tells when the node has seen the frame
	r.finish()
}
