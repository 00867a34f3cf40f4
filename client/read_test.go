package client

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"
)

func readValues(t *testing.T, c *Client, cfg ReadConfig) (values []string) {
	t.Helper()
	for r, err := range c.Read(t.Context(), "t", cfg) {
		must(t, err)
		values = append(values, string(r.Value))
	}
	return values
}

func readError(ctx context.Context, c *Client, cfg ReadConfig) (last error) {
	for _, last = range c.Read(ctx, "t", cfg) { //nolint:revive // only the last error matters
	}
	return last
}

func fill(t *testing.T, c *Client, partition int, values []string) {
	t.Helper()
	w := c.Writer("t", WriterConfig{})
	for _, v := range values {
		must(t, w.Write(t.Context(), Message{Partition: &partition, Value: []byte(v)}))
	}
	must(t, w.Close(t.Context()))
}

func TestReadBounds(t *testing.T) {
	f := newFake(t, 1, 2)
	c, values := f.dial(Config{Timeout: time.Second}), numbered(100, 3)
	fill(t, c, 1, values)
	wantValues(t, readValues(t, c, ReadConfig{}), values)
	wantValues(t, readValues(t, c, ReadConfig{Partitions: []int{0}}), nil)
	wantValues(t, readValues(t, c, ReadConfig{From: End()}), nil)
	wantValues(t, readValues(t, c, ReadConfig{Partitions: []int{1, 1}, From: AtOffset(97)}), values[97:])
	wantError(t, readError(t.Context(), c, ReadConfig{Partitions: []int{1}, From: AtOffset(101)}), ErrOutOfRange, Refused)
	wantError(t, readError(t.Context(), c, ReadConfig{From: AtOffset(-1), Follow: true}), ErrOutOfRange, Refused)
	wantError(t, readError(t.Context(), c, ReadConfig{Partitions: []int{2}}), ErrUnknownPartition, Refused)

	f.locked(func() { f.logs[1].end-- }) // the last batch now reaches past the end
	wantValues(t, readValues(t, c, ReadConfig{}), values[:99])
	f.locked(func() { f.logs[1].batches[0][70] ^= 1 })
	wantError(t, readError(t.Context(), c, ReadConfig{}), ErrCorrupt, Refused)
}

func TestReadResumesAfterAFailover(t *testing.T) {
	f := newFake(t, 2, 1)
	c, values := f.dial(Config{}), numbered(3*(queueBytes+windowBytes)/2/10_000, 10_000)
	fill(t, c, 0, values)
	var kept []Record
	for r, err := range c.Read(t.Context(), "t", ReadConfig{}) {
		must(t, err)
		if kept = append(kept, r); len(kept) == 1 {
			f.stop[0]()
			f.lead(2)
		}
	}
	wantValues(t, convert(kept, func(r Record) string { return string(r.Value) }), values)
}

func TestSlowFollowerOfManyPartitionsMissesNothing(t *testing.T) {
	const partitions = 30
	f := newFake(t, 1, partitions-1)
	c, values := f.dial(Config{}), numbered(8, 100_000)
	fill(t, c, 0, []string{"first"})
	got, total := map[int][]string{}, 0
	for r, err := range c.Read(t.Context(), "t", ReadConfig{Follow: true}) {
		must(t, err)
		if string(r.Value) == "first" {
			f.addPartitions(1)
			f.await("all follow", func() bool { return f.subscriptions == partitions })
			for p := range partitions {
				fill(t, c, p, values)
			}
			f.await("those without room stand back", func() bool { return f.subscriptions < partitions*2/3 })
			continue
		}
		got[r.Partition] = append(got[r.Partition], string(r.Value))
		if total++; total == partitions*len(values) {
			break
		}
	}
	for p := range partitions {
		wantValues(t, got[p], values)
	}
	f.await("the subscriptions end with the loop", func() bool { return f.subscriptions == 0 })
}

func TestFollowEndsWithItsContextOrClient(t *testing.T) {
	c := newFake(t, 1, 1).dial(Config{})
	send(t, c)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, tc := range []struct {
		ctx   context.Context
		end   func()
		cause error
	}{
		{ctx, cancel, context.Canceled},
		{t.Context(), func() { must(t, c.Close(t.Context())) }, ErrClosed},
	} {
		var errs []error
		for chunk, err := range c.ReadChunks(tc.ctx, "t", ReadConfig{Follow: true}) {
			if errs = append(errs, err); chunk.More {
				t.Error("the only chunk promises more")
			}
			tc.end()
		}
		if len(errs) != 2 || errs[0] != nil || !errors.Is(errs[1], tc.cause) {
			t.Errorf("got %v, want a chunk and then %v", errs, tc.cause)
		}
	}
}

func TestTypedReadCarriesOnPastABadRecord(t *testing.T) {
	c := newFake(t, 1, 1).dial(Config{})
	counts := NewTopic("t", String, JSON[int]())
	fill(t, c, 0, []string{"not a number"})
	_, err := counts.Send(t.Context(), c, "k", 7)
	must(t, err)
	var failed []int64
	var got []TypedRecord[string, int]
	for r, err := range counts.Read(t.Context(), c, ReadConfig{}) {
		if err != nil {
			failed = append(failed, r.Offset)
		} else {
			got = append(got, r)
		}
	}
	if !slices.Equal(failed, []int64{0}) || len(got) != 1 || got[0].Key != "k" || got[0].Value != 7 {
		t.Fatal(failed, got)
	}
}
