package group

import (
	"cmp"
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/partition"
	"github.com/millrace-io/millrace/record"
)

const (
	// A batch of this size takes no further Change.
	fullBatchBytes   = 256 << 10
	maxQueuedBatches = 16
)

// shard is the groups of one partition during one term. Its state runs ahead of
// the log, so the first write that fails ends it, and the next shard loads afresh.
type shard struct {
	term    partition.Term
	catalog *catalog.Catalog
	loaded  chan struct{}
	work    chan struct{} // the queue has a new batch
	stopped chan struct{}
	cause   error // why it has stopped, for a request that changed nothing

	mu       sync.Mutex
	state    *State
	timer    *time.Timer // for the state's next Tick
	queue    []*batch    // not yet written
	last     *batch      // the latest, written or not
	watchers map[string]chan struct{}
}

// batch is the changes that share one sync.
type batch struct {
	records record.Builder
	sent    bool // guarded by the shard's lock
	durable chan struct{}
}

func newShard(term partition.Term, topics *catalog.Catalog) *shard {
	return &shard{
		term: term, catalog: topics, state: NewState(), timer: time.NewTimer(0), watchers: map[string]chan struct{}{},
		loaded: make(chan struct{}), work: make(chan struct{}, 1), stopped: make(chan struct{}), cause: errNotCoordinator,
	}
}

// run returns when the shard is of no more use, with an error if another would do no better.
func (s *shard) run(ctx context.Context) error {
	defer close(s.stopped)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.term.Context(), cancel)()
	if err := s.term.Scan(ctx, s.state.Replay); err != nil {
		if ctx.Err() == nil && wire.AsError(err).Class != wire.Class_CLASS_RETRY {
			s.cause = wire.Errorf(wire.Code_CODE_UNAVAILABLE, "the coordinator cannot load its groups: %v", err)
			return err
		}
		return nil
	}
	close(s.loaded)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		defer cancel()
		s.write(ctx)
	})
	for ctx.Err() == nil {
		changed := s.catalog.Changed()
		s.step(func() {})
		select {
		case <-changed:
		case <-s.timer.C:
		case <-ctx.Done():
		}
	}
	return nil
}

// write stores one batch at a time, so that none lands after one that failed.
func (s *shard) write(ctx context.Context) {
	result := make(chan error, 1)
	for {
		var b *batch
		s.mu.Lock()
		if len(s.queue) > 0 {
			b, s.queue[0], s.queue = s.queue[0], nil, s.queue[1:]
			b.sent = true
		}
		s.mu.Unlock()
		if b == nil {
			select {
			case <-s.work:
				continue
			case <-ctx.Done():
				return
			}
		}
		s.term.Produce(b.records.Finish(record.None, record.NoProducer), func(_ int64, err error) { result <- err })
		select {
		case err := <-result:
			if err != nil {
				return
			}
			close(b.durable)
		case <-ctx.Done():
			return
		}
	}
}

// basis is what an answer rests on.
type basis struct {
	batch *batch // the last that it may depend on, or nil
	fresh bool   // that batch had yet to be sent, so its commit proves leadership
}

// step brings the state up to date, runs fn on it, and queues the changes.
func (s *shard) step(fn func()) basis {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, due := time.Now(), s.state.Due()
	s.state.Tick(now, s.catalog.State())
	fn()
	for _, change := range s.state.Changes() {
		s.enqueue(change, now)
	}
	if next := s.state.Due(); !next.IsZero() && !next.Equal(due) {
		s.timer.Reset(next.Sub(now))
	}
	return basis{s.last, s.last != nil && !s.last.sent}
}

func (s *shard) enqueue(change Change, now time.Time) {
	if len(s.queue) == 0 || s.last.records.Size() >= fullBatchBytes {
		s.last = &batch{durable: make(chan struct{})}
		s.queue = append(s.queue, s.last)
		select {
		case s.work <- struct{}{}:
		default:
		}
	}
	for _, r := range change.Records {
		r.Timestamp = now
		s.last.records.Append(r)
	}
	if watcher := s.watchers[change.Group]; watcher != nil && change.Members {
		close(watcher)
		delete(s.watchers, change.Group)
	}
}

// vouch returns nil once an answer is durable, and known not to come from a deposed coordinator.
func (s *shard) vouch(ctx context.Context, on basis) error {
	if on.batch != nil {
		select {
		case <-on.batch.durable:
		case <-s.stopped:
			return wire.Errorf(wire.Code_CODE_OUTCOME_UNKNOWN, "the group's coordinator changed, and the request may yet take effect")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if on.fresh {
		return nil
	}
	return s.term.Confirm(ctx)
}

// admit says why the shard cannot take on a call now. Members carry on when the disk is nearly full, but offsets wait.
func (s *shard) admit(call *wire.GroupCall) error {
	if len(s.queue) >= maxQueuedBatches {
		return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "the group's coordinator is overloaded")
	} else if call.GetCommit() != nil || call.GetResetOffsets() != nil {
		return s.term.Room(proto.Size(call))
	}
	return nil
}

func (s *shard) do(ctx context.Context, call *wire.GroupCall) (reply proto.Message, err error) {
	select {
	case <-s.loaded:
	case <-s.stopped:
		return nil, s.cause
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	var changed <-chan struct{}
	var busy error
	beat := call.GetHeartbeat()
	on := s.step(func() {
		if busy = s.admit(call); busy == nil {
			reply, err = s.state.Do(call)
			changed = s.watch(beat, reply)
		}
	})
	if busy != nil {
		return nil, busy
	}
	if changed != nil {
		patience := time.After(millis(min(beat.WaitMs, cmp.Or(beat.SessionMs, defaultSessionMillis)/3)))
		for waiting := true; waiting && changed != nil; {
			select {
			case <-changed:
			case <-patience:
				waiting = false
			case <-s.stopped:
				return nil, s.cause
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			on = s.step(func() {
				reply, err = s.state.Assignment(beat)
				changed = s.watch(beat, reply)
			})
		}
	}
	if doubt := s.vouch(ctx, on); doubt != nil {
		return nil, doubt
	}
	return reply, err
}

// watch returns a channel that closes when a group's members next change, or nil unless reply tells a member nothing new.
func (s *shard) watch(beat *wire.GroupHeartbeatRequest, reply proto.Message) <-chan struct{} {
	if answer, _ := reply.(*wire.GroupHeartbeatResponse); answer == nil || answer.Epoch != beat.Epoch || beat.WaitMs == 0 {
		return nil
	}
	if s.watchers[beat.Group] == nil {
		s.watchers[beat.Group] = make(chan struct{})
	}
	return s.watchers[beat.Group]
}
