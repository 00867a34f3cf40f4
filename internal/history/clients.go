package history

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/millrace-io/millrace/client"
)

// Producer makes records with values of their own, and notes them in a history. It is for one goroutine.
type Producer struct {
	h     *History
	name  string
	count int
}

// Producer returns a producer whose name is new to the history. Its records must all go through one writer.
func (h *History) Producer() *Producer {
	h.mu.Lock()
	defer h.mu.Unlock()
	return &Producer{h: h, name: fmt.Sprintf("p%d", h.tick())}
}

// Next begins a write whose value is padded to at least size bytes.
func (p *Producer) Next(partition, size int) ([]byte, *Write) {
	p.count++
	value := fmt.Appendf(nil, "%s#%d", p.name, p.count)
	value = append(value, bytes.Repeat([]byte{'.'}, max(0, size-len(value)))...)
	return value, p.h.Begin(p.name, partition, value)
}

// Send writes the next record and waits for its outcome.
func (p *Producer) Send(ctx context.Context, w *client.Writer, partition, size int) error {
	value, write := p.Next(partition, size)
	at, err := w.Send(ctx, client.Message{Value: value, Partition: &partition})
	write.Done(at, err)
	return err
}

// Write buffers the next record. Its outcome is noted when it comes.
func (p *Producer) Write(ctx context.Context, w *client.Writer, partition, size int) error {
	value, write := p.Next(partition, size)
	err := w.Write(ctx, client.Message{Value: value, Partition: &partition, OnAck: write.Done})
	if err != nil {
		write.Refused()
	}
	return err
}

// Read reads a partition from its start to its present end.
func (h *History) Read(ctx context.Context, c *client.Client, topic string, partition int) error {
	return h.read(ctx, c, topic, partition, false)
}

// Follow reads a partition from its start until ctx ends, which is no error.
func (h *History) Follow(ctx context.Context, c *client.Client, topic string, partition int) error {
	if err := h.read(ctx, c, topic, partition, true); ctx.Err() == nil {
		return err
	}
	return nil
}

func (h *History) read(ctx context.Context, c *client.Client, topic string, partition int, follow bool) error {
	reading := h.BeginReading(partition)
	for r, err := range c.Read(ctx, topic, client.ReadConfig{Partitions: []int{partition}, Follow: follow}) {
		if err != nil {
			return fmt.Errorf("read %s/%d: %w", topic, partition, err)
		}
		reading.Saw(r.Offset, r.Value)
	}
	if !follow {
		reading.ReachedEnd()
	}
	return nil
}

// Audit ends a run whose faults have healed and whose writers have stopped. It reads each
// partition, writes to it, reads it again, compares its replicas, and returns what Check does.
// The excused nodes are those whose replicas are known to be down or fenced.
func (h *History) Audit(ctx context.Context, c *client.Client, topic string, excused ...string) error {
	h.Healed()
	return errors.Join(h.gather(ctx, c, topic, excused), h.Check())
}

func (h *History) gather(ctx context.Context, c *client.Client, topic string, excused []string) error {
	state, err := c.DescribeTopic(ctx, topic)
	if err != nil {
		return fmt.Errorf("describe %s: %w", topic, err)
	}
	producer, writer := h.Producer(), c.Writer(topic, client.WriterConfig{})
	defer writer.Close(ctx) // each Send has reported its own outcome
	for partition := range state.Partitions {
		// First with no new write, which would hide a leader that does not know what is committed.
		if err := h.Read(ctx, c, topic, partition); err != nil {
			return err
		}
		if err := producer.Send(ctx, writer, partition, 0); err != nil {
			return err
		}
		if err := h.Read(ctx, c, topic, partition); err != nil {
			return err
		}
		verified := h.BeginVerify(partition, excused...)
		v, err := c.Verify(ctx, topic, partition)
		if err != nil {
			return fmt.Errorf("verify %s/%d: %w", topic, partition, err)
		}
		verified(v)
	}
	return nil
}
