//go:build powercut && linux

package tests

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/history"
)

// creditBytes is the most that one producer writes from one cut to the next, however long an outage lasts.
const creditBytes = 24 << 20

// workload is a topic and what is written to it.
type workload struct {
	topic                           string
	partitions, replicas, producers int
	segment                         string
	burst, maxBytes                 int // a producer writes up to burst records, and pauses
	pause                           time.Duration
}

// Partitions take a snapshot every so many entries or bytes. The first workload gets there by entries, the second by bytes.
var workloads = []workload{
	{topic: "small", partitions: 3, replicas: 3, producers: 2, segment: "64KiB", burst: 6, maxBytes: 200, pause: 2 * time.Millisecond},
	{topic: "large", partitions: 1, replicas: 3, producers: 1, segment: "2MiB", burst: 1, maxBytes: 600 << 10, pause: 30 * time.Millisecond},
	{topic: "single", partitions: 3, replicas: 1, producers: 1, segment: "256KiB", burst: 3, maxBytes: 4 << 10, pause: 4 * time.Millisecond},
}

// producer writes each value once. Only the client retries, and only what is
// not acknowledged, so nothing can put back an acknowledged record that a cut loses.
type producer struct {
	workload
	id      int
	history *history.History
	credit  atomic.Int64
	written atomic.Int64
	acked   []atomic.Int64 // for each partition, the number of the last record acknowledged
	failed  atomic.Pointer[error]
}

func (p *producer) run(ctx context.Context, stop <-chan struct{}, w *client.Writer, random *rand.Rand) {
	noise := rand.NewChaCha8([32]byte{byte(p.id)})
	for {
		for range 1 + random.IntN(p.burst) {
			if p.credit.Load() <= 0 {
				break
			}
			number, partition := p.written.Add(1), random.IntN(p.partitions)
			value := make([]byte, 1+random.IntN(p.maxBytes))
			_, _ = noise.Read(value) // it cannot fail
			p.credit.Add(-int64(len(value)) - 100)
			key := fmt.Appendf(nil, "%d/%d", p.id, number)
			write := p.history.Begin(fmt.Sprint(p.id), partition, fingerprint(key, value))
			onAck := func(at client.Position, err error) {
				if write.Done(at, err); err != nil {
					p.failed.CompareAndSwap(nil, &err)
				} else {
					p.acked[partition].Store(number)
				}
			}
			if err := w.Write(ctx, client.Message{Key: key, Value: value, Partition: &partition, OnAck: onAck}); err != nil {
				onAck(client.Position{}, err)
				return
			}
		}
		select {
		case <-stop:
			return
		case <-time.After(p.pause):
		}
	}
}

// fingerprint stands for a record in the history, which could not hold them whole.
func fingerprint(key, value []byte) []byte {
	return fmt.Appendf(nil, "%s %d %08x", key, len(value), crc32.ChecksumIEEE(value))
}

// load is all the clients. It runs in the test process, so no cut touches its account of acknowledgements.
type load struct {
	cluster
	histories map[string]*history.History // by topic
	producers []*producer
	writers   []*client.Writer
	halt      func()
}

func startLoad(c cluster, random *rand.Rand) *load {
	var running sync.WaitGroup
	active, stop := context.WithCancel(c.t.Context())
	l := &load{cluster: c, histories: map[string]*history.History{}, halt: func() {
		stop()
		running.Wait()
	}}
	c.t.Cleanup(l.halt)
	for _, w := range workloads {
		c.run("topic", "create", w.topic, fmt.Sprint("--partitions=", w.partitions), fmt.Sprint("--replicas=", w.replicas),
			"--set", "segment.bytes="+w.segment)
		l.histories[w.topic] = new(history.History)
	}
	for _, w := range workloads {
		for range w.producers {
			p := &producer{workload: w, id: len(l.producers), history: l.histories[w.topic], acked: make([]atomic.Int64, w.partitions)}
			writer := c.dial().Writer(w.topic, client.WriterConfig{BufferBytes: 4 << 20})
			own := rand.New(rand.NewPCG(random.Uint64(), 0))
			l.producers, l.writers = append(l.producers, p), append(l.writers, writer)
			running.Go(func() { p.run(c.t.Context(), active.Done(), writer, own) })
		}
		// Readers follow throughout, since a record that was once read must last too.
		conn := c.dial()
		for partition := range w.partitions {
			running.Go(func() {
				if err := l.read(active, conn, w.topic, partition, true); active.Err() == nil {
					c.t.Errorf("the reader of partition %d of %s stopped: %v", partition, w.topic, err)
				}
			})
		}
	}
	return l
}

func (l *load) read(ctx context.Context, conn *client.Client, topic string, partition int, follow bool) error {
	reading := l.histories[topic].BeginReading(partition)
	for r, err := range conn.Read(ctx, topic, client.ReadConfig{Partitions: []int{partition}, Follow: follow}) {
		if err != nil {
			return err
		}
		reading.Saw(r.Offset, fingerprint(r.Key, r.Value))
	}
	if !follow {
		reading.ReachedEnd()
	}
	return nil
}

func (c cluster) dial() *client.Client {
	c.t.Helper()
	conn, err := client.Dial(c.t.Context(), client.Config{Servers: c.hosts()})
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close(c.t.Context()) }) // the context has ended, so this gives up what a failed test left
	return conn
}

// awaitProgress waits until every partition has acknowledged a record written after the call.
func (l *load) awaitProgress() {
	l.t.Helper()
	var marks []int64
	for _, p := range l.producers {
		p.credit.Store(creditBytes)
		marks = append(marks, p.written.Load())
	}
	for i, p := range l.producers {
		for partition := range p.acked {
			waitFor(l.t, fmt.Sprintf("partition %d of %s to take writes", partition, p.topic), func() bool {
				if err := p.failed.Load(); err != nil {
					l.t.Fatalf("a write to %s failed: %v", p.topic, *err)
				}
				return p.acked[partition].Load() > marks[i]
			})
		}
	}
}

// finish writes a little more, and waits for the outcome of every write.
func (l *load) finish() {
	l.t.Helper()
	for _, h := range l.histories {
		h.Healed()
	}
	l.awaitProgress()
	l.halt()
	for _, w := range l.writers {
		must(l.t, w.Close(l.t.Context()))
	}
}

// judge reads everything back, compares the replicas, and checks each topic's history.
func (l *load) judge() {
	t, conn := l.t, l.dial()
	for _, w := range workloads {
		h := l.histories[w.topic]
		for partition := range w.partitions {
			must(t, l.read(t.Context(), conn, w.topic, partition, false))
			verified := h.BeginVerify(partition)
			result, err := conn.Verify(t.Context(), w.topic, partition)
			must(t, err)
			verified(result)
		}
		if err := h.Check(); err != nil {
			t.Errorf("topic %s:\n%v", w.topic, err)
			continue
		}
		t.Logf("topic %s: %+v", w.topic, h.Tally())
		l.verify(w.topic, w.replicas, h.Tally().Acked)
	}
}
