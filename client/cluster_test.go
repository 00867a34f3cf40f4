package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/record"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) || client.ClassOf(err) != client.Refused {
		t.Errorf("got %v (%v), want a refusal with %v", err, client.ClassOf(err), cause)
	}
}

func create(t *testing.T, c *client.Client, name string, partitions int) {
	t.Helper()
	_, err := c.CreateTopic(t.Context(), client.TopicSpec{Name: name, Partitions: partitions})
	must(t, err)
}

func readAll(t *testing.T, c *client.Client, topic string, cfg client.ReadConfig) (records []client.Record) {
	t.Helper()
	for r, err := range c.Read(t.Context(), topic, cfg) {
		must(t, err)
		records = append(records, r)
	}
	return records
}

func TestThroughOneAddress(t *testing.T) {
	t.Parallel()
	cluster := clustertest.Start(t, clustertest.Options{})
	c := cluster.Dial(cluster.Nodes[2])
	t.Run("records", func(t *testing.T) { testRecords(t, c) })
	t.Run("admin", func(t *testing.T) { testAdmin(t, c) })
	t.Run("re-created topic", func(t *testing.T) { testRecreation(t, c) })
}

// testRecords has a partition for each codec, so that every node leads some.
func testRecords(t *testing.T, c *client.Client) {
	const codecs = int(record.Zstd) + 1
	ctx, epoch := t.Context(), time.UnixMilli(1e12)
	create(t, c, "records", codecs)
	for p := range codecs {
		w := c.Writer("records", client.WriterConfig{Compression: record.Compression(p)})
		var want []client.Record
		for i := range 500 {
			r := client.Record{Partition: p, Offset: int64(i), Timestamp: epoch.Add(time.Duration(i) * time.Second)}
			switch i % 3 {
			case 0:
				r.Key, r.Value = []byte{}, []byte{}
			case 1:
				r.Key, r.Value, r.Headers = []byte("k"), make([]byte, 10*i), []client.Header{{Key: "h"}}
			}
			want = append(want, r)
			must(t, w.Write(ctx, client.Message{Partition: &p, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: r.Headers}))
		}
		must(t, w.Close(ctx))
		for skip, from := range map[int]client.Origin{
			0: client.Start(), 123: client.AtOffset(123), 321: client.AtTime(want[321].Timestamp), 500: client.End(),
		} {
			got := readAll(t, c, "records", client.ReadConfig{Partitions: []int{p}, From: from})
			if !slices.EqualFunc(want[skip:], got, sameRecord) {
				t.Errorf("partition %d from %d: got %d records, which differ", p, skip, len(got))
			}
		}
		if at, err := c.OffsetAt(ctx, "records", p, want[7].Timestamp); err != nil || at != 7 {
			t.Errorf("OffsetAt gives %d, %v", at, err)
		}
		if v, err := c.Verify(ctx, "records", p); err != nil || !v.Agree || v.End != 500 || len(v.Replicas) != 3 {
			t.Errorf("Verify gives %+v, %v", v, err)
		}
	}
}

func sameRecord(a, b client.Record) bool {
	same := func(a, b []byte) bool { return (a == nil) == (b == nil) && string(a) == string(b) }
	return a.Partition == b.Partition && a.Offset == b.Offset && a.Timestamp.Equal(b.Timestamp) &&
		same(a.Key, b.Key) && same(a.Value, b.Value) && cmp.Equal(a.Headers, b.Headers)
}

func testAdmin(t *testing.T, c *client.Client) {
	ctx := t.Context()
	spec := client.TopicSpec{Name: "admin", Settings: map[string]string{"max.message.bytes": "4096"}}
	created, err := c.CreateTopic(ctx, spec)
	must(t, err)
	if created.Partitions != 1 || created.Replicas != 3 || created.MaxBatchBytes != 4096 {
		t.Errorf("created %+v", created)
	}
	_, err = c.CreateTopic(ctx, spec)
	wantRefusal(t, err, client.ErrTopicExists)
	_, err = c.CreateTopic(ctx, client.TopicSpec{Name: "no/slash"})
	wantRefusal(t, err, client.ErrInvalid)
	_, err = c.Offsets(ctx, "admin", 1)
	wantRefusal(t, err, client.ErrUnknownPartition)

	large := client.Message{Partition: new(0), Value: make([]byte, 5000)}
	_, err = c.Send(ctx, "admin", large)
	wantRefusal(t, err, client.ErrTooLarge)
	altered, err := c.AlterTopic(ctx, "admin", client.TopicChange{Partitions: 2, Unset: []string{"max.message.bytes"}})
	must(t, err)
	for p := range 2 {
		large.Partition = &p
		_, err = c.Send(ctx, "admin", large)
		must(t, err)
	}

	state, err := c.DescribeTopic(ctx, "admin")
	must(t, err)
	if state.Topic.ID != created.ID || len(state.Partitions) != 2 || state.Partitions[1].End != 1 {
		t.Errorf("described %+v", state)
	}
	topics, err := c.Topics(ctx)
	must(t, err)
	if diff := cmp.Diff(altered, topics[0]); diff != "" {
		t.Error(diff)
	}
	if status, err := c.Status(ctx); err != nil || status.Cluster != c.Cluster() || len(status.Nodes) != 3 {
		t.Errorf("Status gives %+v, %v", status, err)
	}
}

func testRecreation(t *testing.T, c *client.Client) {
	ctx := t.Context()
	create(t, c, "again", 1)
	w := c.Writer("again", client.WriterConfig{})
	_, err := w.Send(ctx, client.Message{})
	must(t, err)
	_, err = c.Send(ctx, "again", client.Message{})
	must(t, err)
	var ended error
	for r, err := range c.Read(ctx, "again", client.ReadConfig{Follow: true}) {
		if ended = err; err == nil && r.Offset == 1 {
			must(t, c.DeleteTopic(ctx, "again"))
		}
	}
	wantRefusal(t, ended, client.ErrUnknownTopic)
	wantRefusal(t, c.DeleteTopic(ctx, "again"), client.ErrUnknownTopic)

	create(t, c, "again", 1)
	_, err = w.Send(ctx, client.Message{})
	wantRefusal(t, err, client.ErrUnknownTopic)
	if pos, err := c.Send(ctx, "again", client.Message{}); err != nil || pos.Offset != 0 {
		t.Errorf("Send gives %v, %v", pos, err)
	}
}

func TestWriterAndFollowerOutlastTheLeader(t *testing.T) {
	t.Parallel()
	kill := func(_ *clustertest.Cluster, n *clustertest.Node) { n.Kill() }
	for name, tc := range map[string]struct {
		oneAddress bool
		fault      func(*clustertest.Cluster, *clustertest.Node)
	}{
		"killed":              {false, kill},
		"killed, one address": {true, kill},
		"stopped":             {false, func(_ *clustertest.Cluster, n *clustertest.Node) { n.Stop() }},
		"paused":              {false, func(c *clustertest.Cluster, n *clustertest.Node) { c.Pause(n) }},
		"isolated":            {false, func(c *clustertest.Cluster, n *clustertest.Node) { c.Isolate(clustertest.Hold, n) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := clustertest.Start(t, clustertest.Options{})
			c := cluster.Client()
			create(t, c, "t", 1)
			cluster.AwaitHealthy()
			state, err := c.DescribeTopic(t.Context(), "t")
			must(t, err)
			leader := cluster.Named(state.Partitions[0].Leader)
			if tc.oneAddress {
				c = cluster.Dial(cluster.Others(leader)[0])
			}
			countAcross(t, c, func() { tc.fault(cluster, leader) })
		})
	}
}

// countAcross writes and follows a series of numbers, with a fault in the middle.
func countAcross(t *testing.T, c *client.Client, fault func()) {
	const total = 20_000
	ctx, cancel := context.WithTimeout(t.Context(), clustertest.Patience)
	defer cancel()
	var follower errgroup.Group
	follower.Go(func() error {
		next := 0
		for r, err := range c.Read(ctx, "t", client.ReadConfig{Follow: true}) {
			if err != nil || r.Offset != int64(next) || string(r.Value) != strconv.Itoa(next) {
				return errors.Join(err, fmt.Errorf("record %d is %q at offset %d", next, r.Value, r.Offset))
			}
			if next++; next == total {
				break
			}
		}
		return nil
	})
	w := c.Writer("t", client.WriterConfig{BufferBytes: 16 << 10})
	for i := range total {
		must(t, w.Write(ctx, client.Message{Value: []byte(strconv.Itoa(i))}))
		if i == total/2 {
			fault()
		}
	}
	must(t, w.Close(ctx))
	must(t, follower.Wait())
	if offsets, err := c.Offsets(ctx, "t", 0); err != nil || offsets.End != total {
		t.Errorf("Offsets gives %+v, %v", offsets, err)
	}
}
