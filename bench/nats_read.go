package main

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// replay reads the streams side by side.
func (c *natsCluster) replay(ctx context.Context, t topic) (tally, error) {
	return tallyParts(ctx, c.choices.streams(t), func(ctx context.Context, stream int, part *tally) error {
		var count int64
		err := c.describe(ctx, t, stream, func(info *jetstream.StreamInfo, _ int) error {
			count = int64(info.State.Msgs)
			return nil
		})
		if err != nil || count == 0 {
			return err
		}
		return c.consume(ctx, streamName(t, stream), func(value []byte) bool {
			part.add(value)
			return part.count < count
		})
	})
}

// follow needs a topic of one partition.
func (c *natsCluster) follow(ctx context.Context, t topic, visit func([]byte) bool) error {
	return c.consume(ctx, streamName(t, 0), visit)
}

// consume reads through the cheapest kind of consumer: unreplicated, in memory and without
// acknowledgements, on a connection of its own to the node that hosts it.
func (c *natsCluster) consume(ctx context.Context, stream string, visit func([]byte) bool) error {
	info, err := c.createConsumer(ctx, stream)
	if err != nil {
		return err
	}
	node, err := leaderNumber(info.Cluster.Leader)
	if err != nil {
		return err
	}
	js, err := c.connect(node)
	if err != nil {
		return err
	}
	defer js.Conn().Close()

	done, more := make(chan struct{}), true
	receive := func(value []byte) {
		if more {
			if more = visit(value); !more {
				close(done)
			}
		}
	}
	subscribe := subscribePush
	if c.choices.read() == readPull {
		subscribe = subscribePull
	}
	if err := subscribe(ctx, js, info, receive); err != nil {
		return err
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *natsCluster) createConsumer(ctx context.Context, stream string) (info *jetstream.ConsumerInfo, err error) {
	cfg := jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true, InactiveThreshold: 5 * time.Second}
	err = c.ask(ctx, func(ctx context.Context, js jetstream.JetStream) (err error) {
		var consumer interface {
			CachedInfo() *jetstream.ConsumerInfo
		}
		if c.choices.read() == readPull {
			consumer, err = js.CreateConsumer(ctx, stream, cfg)
		} else {
			cfg.DeliverSubject, cfg.FlowControl, cfg.IdleHeartbeat = nats.NewInbox(), true, 10*time.Second
			consumer, err = js.CreatePushConsumer(ctx, stream, cfg)
		}
		if err == nil {
			info = consumer.CachedInfo()
		}
		return err
	})
	return info, err
}

// subscribePush uses a plain subscription, which does the least work for each record.
func subscribePush(_ context.Context, js jetstream.JetStream, info *jetstream.ConsumerInfo, receive func([]byte)) error {
	_, err := js.Conn().Subscribe(info.Config.DeliverSubject, func(m *nats.Msg) {
		if len(m.Data) > 0 {
			receive(m.Data)
		} else if m.Reply != "" {
			_ = m.Respond(nil) // flow control; this fails only once the connection is closed
		}
	})
	return err
}

func subscribePull(ctx context.Context, js jetstream.JetStream, info *jetstream.ConsumerInfo, receive func([]byte)) error {
	consumer, err := js.Consumer(ctx, info.Stream, info.Name)
	if err != nil {
		return err
	}
	_, err = consumer.Consume(func(m jetstream.Msg) { receive(m.Data()) }, jetstream.PullMaxMessages(4000))
	return err
}
