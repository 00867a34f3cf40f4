package mirror

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wake"
	"github.com/millrace-io/millrace/internal/wire"
)

const maxRedial = 2 * time.Second

// link runs one link, under one configuration.
type link struct {
	*Config
	config *wire.MirrorLink
	*tracker
	stop    context.CancelFunc
	stopped chan struct{}

	started  atomic.Bool               // the link under the configuration before has stopped
	live     atomic.Pointer[wire.Conn] // once the remote cluster has answered on it
	failures atomic.Int64              // since then
	version  atomic.Uint64             // of the remote cluster's last answer
	outdated chan struct{}             // a probe has seen another
}

// tracker is a link's progress. It outlives connections and changes of configuration.
type tracker struct {
	mu     sync.Mutex
	state  Progress // but for its topics
	topics map[flowID]*topicProgress
	flows  map[flowID]*flow // of the present connection

	samples [2]sample // the older first
}

func (t *tracker) note(change func(*Progress)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.state)
}

func (t *tracker) progress() Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.state
	for _, topic := range t.topics {
		state.Topics = append(state.Topics, topic.get())
	}
	slices.SortFunc(state.Topics, func(a, b Topic) int { return cmp.Compare(a.Source.Name, b.Source.Name) })
	return state
}

// hurry has the flows move their holds now.
func (t *tracker) hurry() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.flows {
		wake.Nudge(f.hurry)
	}
}

// disprove forgets the proofs of a connection that has ended.
func (t *tracker) disprove() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, topic := range t.topics {
		topic.mu.Lock()
		topic.topic.Answered = false
		for _, p := range topic.partitions {
			p.update(func(p *Partition) { p.Proven = false })
		}
		topic.mu.Unlock()
	}
}

// topic is called with mu held.
func (t *tracker) topic(id flowID, source *wire.Source) *topicProgress {
	if t.topics[id] == nil {
		t.topics[id] = &topicProgress{topic: Topic{Pull: id.pull, Source: source}}
	}
	return t.topics[id]
}

// run dials again and again, until ctx ends.
func (l *link) run(ctx context.Context) {
	defer close(l.stopped)
	l.started.Store(true)
	var pinning sync.WaitGroup
	defer pinning.Wait()
	pinning.Go(func() { l.pin(ctx) })
	for attempt, pause := 0, minPause; ctx.Err() == nil && !l.config.Paused; attempt, pause = attempt+1, min(2*pause, maxRedial) {
		began := time.Now()
		conn, err := dial(ctx, l.Dial, l.config, l.config.To[attempt%len(l.config.To)], l.Now)
		if err == nil {
			err = l.serve(ctx, conn)
		}
		l.note(func(p *Progress) {
			if ctx.Err() == nil && (p.Connected || p.Problem == "") {
				l.Logger.Warn("a link is down, and will keep dialling", "link", l.config.Name, "cause", err)
			}
			if p.Connected {
				pause = pauseAfter(time.Since(began), pause)
			}
			if p.Connected = false; ctx.Err() == nil {
				p.Problem = err.Error()
			}
		})
		l.failures.Add(1)
		wake.Sleep(ctx, pause)
	}
}

// pauseAfter shortens the wait to dial once a connection has worked. A line that is up only in brief spells must not be left idle in them.
func pauseAfter(lasted, pause time.Duration) time.Duration {
	if lasted > pause {
		return minPause
	}
	return min(pause, maxRedial/8)
}

// pin gives every partition that the link sends a hold, even while the link is down. That records
// where the link's duty begins, so that whatever is dropped from there on shows as a gap.
func (l *link) pin(ctx context.Context) {
	pinned := map[catalog.TopicID]int{} // how many partitions
	for ctx.Err() == nil {
		changed, state := l.Local.Catalog.Changed(), l.Local.Catalog.State()
		config := state.Link(l.config.Id) // unlike l.config, it knows the remote cluster
		var again <-chan time.Time
		for _, t := range state.Topics {
			if pinned[t.ID] == len(t.Partitions) || !catalog.Sends(config, t) {
				continue
			}
			if l.pinTopic(ctx, t) == nil {
				pinned[t.ID] = len(t.Partitions)
			} else {
				again = time.After(maxStreamPause)
			}
		}
		l.mu.Lock()
		for id := range l.topics {
			if t := state.Topic(id.topic); !id.pull && l.flows[id] == nil && (t == nil || !catalog.Sends(config, t)) {
				delete(l.topics, id)
				delete(pinned, id.topic)
			}
		}
		l.mu.Unlock()
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (l *link) pinTopic(ctx context.Context, t *catalog.Topic) error {
	l.mu.Lock()
	progress := l.topic(flowID{topic: t.ID}, l.Local.Source(t))
	l.mu.Unlock()
	var holds errgroup.Group
	holds.SetLimit(parallelHolds)
	for id := range int32(len(t.Partitions)) {
		holds.Go(func() error {
			held, err := l.Local.Hold(ctx, &wire.HoldRequest{Partition: &wire.Partition{TopicId: t.ID[:], Id: id}, Holder: l.config.Id, Offset: math.MaxInt64, Rewind: true})
			if err == nil {
				progress.partition(id).update(func(p *Partition) {
					if !p.Proven && p.Copied == 0 {
						p.Held = held.Offset
					}
				})
			}
			return err
		})
	}
	return holds.Wait()
}
