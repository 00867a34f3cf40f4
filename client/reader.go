package client

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// A read holds at most queueBytes, and a window for each of catchUpSlots partitions.
// Partitions that have caught up keep nothing outside the queue.
const (
	queueBytes     = 8 << 20
	minChunkBytes  = 4 << 10 // what a chunk is charged at least, which bounds their number
	catchUpSlots   = 4
	windowBytes    = 4 << 20
	minWindowBytes = 64 << 10
)

// reader merges the partitions of one read.
type reader struct {
	topic  *topic
	follow bool
	queue  chan Chunk // never full, because room runs out first
	room   *semaphore.Weighted
	slots  *semaphore.Weighted
}

func (c Chunk) cost() int64 { return int64(min(max(len(c.batches), minChunkBytes), queueBytes)) }

func (c *Client) read(ctx context.Context, name string, cfg ReadConfig, yield func(Chunk, error) bool) error {
	t, err := c.openTopic(ctx, name)
	if err != nil {
		return err
	}
	for _, p := range cfg.Partitions {
		if err := t.checkPartition(p); err != nil {
			return err
		}
	}
	r := &reader{
		topic: t, follow: cfg.Follow, queue: make(chan Chunk, queueBytes/minChunkBytes),
		room: semaphore.NewWeighted(queueBytes), slots: semaphore.NewWeighted(catchUpSlots),
	}
	running, stop := context.WithCancel(ctx)
	var task errgroup.Group
	task.Go(func() error {
		defer close(r.queue)
		return r.run(running, cfg)
	})
	defer task.Wait() //nolint:errcheck // it only matters if the queue was read to its end
	defer stop()
	for chunk := range r.queue {
		if ctx.Err() != nil {
			return interrupted(ctx, nil)
		}
		r.room.Release(chunk.cost())
		chunk.More = len(r.queue) > 0
		if !yield(chunk, nil) {
			return nil
		}
	}
	return task.Wait()
}

// run gives each partition a goroutine, and stops them all at the first error.
func (r *reader) run(ctx context.Context, cfg ReadConfig) error {
	group, ctx := errgroup.WithContext(ctx)
	start := func(p int, from Origin) {
		s := &subscriber{reader: r, partition: p, watchdog: newWatchdog()}
		group.Go(func() error { return s.run(ctx, from) })
	}
	for _, p := range slices.Compact(slices.Sorted(slices.Values(cfg.Partitions))) {
		start(p, cfg.From)
	}
	started := 0
	startNew := func(from Origin) {
		for ; len(cfg.Partitions) == 0 && started < int(r.topic.partitions.Load()); started++ {
			start(started, from)
		}
	}
	startNew(cfg.From)

	poll := time.NewTicker(metadataMaxAge)
	defer poll.Stop()
	for r.follow && ctx.Err() == nil {
		changes := r.topic.changes()
		startNew(Start())
		select {
		case <-poll.C:
			r.topic.refreshOlderThan(0)
		case <-changes:
		case <-ctx.Done():
		}
	}
	return group.Wait()
}
