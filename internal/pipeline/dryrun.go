package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/codec"
	"github.com/millrace-io/millrace/streams"
)

// Trial is a dry run: the pipeline's own flow, on real records, with nothing written and no state to begin with.
type Trial struct {
	Sample int            // how many records to read, shared among the partitions
	From   *client.Origin // nil for the latest
	Output func(*client.Record)
	// Rejected hears of each record that would stop the pipeline, or go to its dead letters.
	Rejected func(error)
}

// Tally is what a trial came to.
type Tally struct {
	Read, ReadBytes, Written, WrittenBytes, Rejected int64
	// Blank names the fields that were null in every output that had them, as a misspelt one is.
	Blank []string
}

// bench runs a flow with no cluster.
type bench struct {
	*streams.Driver
	steps int
}

func allRead() time.Time { return time.UnixMilli(maxMillis) }

// newBench gives each topic so many partitions, and sets aside what the flow rejects.
func (p *Pipeline) newBench(s surroundings, partitions int) (*bench, error) {
	s.began = time.Now()
	driver, err := streams.NewDriver(p.build(s), streams.DriverConfig{Partitions: partitions, DeadLetters: benchLetters, Start: s.began})
	return &bench{driver, len(p.steps)}, err
}

const (
	benchLetters   = "_dead_letters"
	maxSampleBytes = 256 << 20
)

// drain closes every window, those that one step's rows open in the next included.
func (b *bench) drain() error {
	for range b.steps {
		if err := b.Advance(3 * maxDuration); err != nil {
			return err
		}
	}
	return nil
}

// Try runs a trial with the client's rights. At the end, it writes the windows that are still open.
func (p *Pipeline) Try(ctx context.Context, cluster *client.Client, trial Trial) (tally Tally, err error) {
	inputs, err := p.findInputs(ctx, cluster)
	if err != nil {
		return tally, err
	}
	s, partitions := survey(inputs), 0
	s.readThrough = allRead
	s.rejected = func(at streams.Meta, cause error) {
		tally.Rejected++
		trial.Rejected(fmt.Errorf("%s: %w", place(at), cause))
	}
	// Whoever may read the inputs may try a pipeline, even without seeing its output.
	width := s.partitions
	output, err := cluster.DescribeTopic(ctx, string(p.To))
	if err == nil {
		err = p.fit(&s, output.Topic)
	} else if errors.Is(err, client.ErrUnknownTopic) || errors.Is(err, client.ErrDenied) {
		err = nil
	}
	if err != nil {
		return tally, err
	} else if err := s.useSchemas(ctx, cluster, p); err != nil {
		return tally, err
	}
	b, err := p.newBench(s, max(width, s.partitions))
	if err != nil {
		return tally, err
	}
	defer b.Close()
	for _, t := range inputs {
		partitions += t.Partitions
	}
	for _, t := range inputs {
		var sample []client.Record // a topic's partitions go in together, as they would from a backlog
		for id := range t.Partitions {
			// What a short partition leaves over goes to the rest.
			share := (int64(trial.Sample) - tally.Read + int64(partitions) - 1) / int64(partitions)
			partitions--
			if err := sampleOf(ctx, cluster, t.Name, id, trial.From, share, func(r client.Record) error {
				sample = append(sample, r)
				if tally.Read, tally.ReadBytes = tally.Read+1, tally.ReadBytes+int64(len(r.Key)+len(r.Value)); tally.ReadBytes > maxSampleBytes {
					return errors.New("the sample is over 256 MiB; ask for fewer records")
				}
				return nil
			}); err != nil {
				return tally, err
			}
		}
		if err := b.Feed(t.Name, sample...); err != nil {
			return tally, explain(err)
		}
	}
	err = b.drain()
	written := b.Take(string(p.To))
	tally.Blank = s.blankFields(string(p.To), written)
	for _, r := range written {
		tally.Written, tally.WrittenBytes = tally.Written+1, tally.WrittenBytes+int64(len(r.Key)+len(r.Value))
		trial.Output(&r)
	}
	return tally, explain(err)
}

func (s *surroundings) blankFields(topic string, records []client.Record) []string {
	filled := map[string]bool{}
	for _, r := range records {
		value := r.Value
		if codec.Framed(value) {
			value, _ = s.decode(topic, value) // what cannot be decoded has no fields
		}
		var fields map[string]json.RawMessage
		if _ = json.Unmarshal(value, &fields); fields == nil && value != nil { // no object, so all of it is one field
			fields = map[string]json.RawMessage{"value": value}
		}
		for name, field := range fields {
			filled[name] = filled[name] || string(field) != "null"
		}
	}
	maps.DeleteFunc(filled, func(_ string, is bool) bool { return is })
	return slices.Sorted(maps.Keys(filled))
}

func sampleOf(ctx context.Context, cluster *client.Client, topic string, partition int, from *client.Origin, count int64, feed func(client.Record) error) error {
	if count == 0 {
		return nil
	} else if from == nil {
		bounds, err := cluster.Offsets(ctx, topic, partition)
		if err != nil {
			return err
		}
		// Markers and compaction leave offsets without records, so it may take more of them than count.
		back := count
		for ; bounds.Stable-back > bounds.Start; back *= 2 {
			if lag, err := cluster.Lag(ctx, topic, partition, bounds.Stable-back); err != nil {
				return err
			} else if lag.Records >= count {
				break
			}
		}
		from = new(client.AtOffset(max(bounds.Stable-back, bounds.Start)))
	}
	for r, err := range cluster.Read(ctx, topic, client.ReadConfig{Partitions: []int{partition}, From: *from}) {
		if err == nil {
			err = feed(r)
		}
		if count--; err != nil || count == 0 {
			return err
		}
	}
	return nil
}
