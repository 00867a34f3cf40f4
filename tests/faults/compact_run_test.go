package faults_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/vfs"
)

type (
	topicSettings = map[string]string
	rows          map[string]string
)

// keyedRun is a run whose one partition may lose records on purpose, so a model judges it in place
// of a history. Every write must be acknowledged.
type keyedRun struct {
	*run
	log  []client.Message // all that was written, by offset
	made int              // values
}

func openKeyed(t *testing.T, s setup, settings topicSettings) *keyedRun {
	t.Helper()
	k := &keyedRun{run: unstarted(t, s)}
	k.revive()
	k.AwaitHealthy()
	all := topicSettings{"segment.bytes": strconv.Itoa(segmentBytes)}
	maps.Copy(all, settings)
	var err error
	k.info, err = k.Client().CreateTopic(k.patience(), client.TopicSpec{Name: topic, Replicas: s.replicas, Settings: all})
	k.must(err)
	k.writer = k.Client().Writer(topic, client.WriterConfig{})
	k.AwaitHealthy()
	return k
}

// put makes a message whose value is like no other, and which every codec can shrink.
func (k *keyedRun) put(key string, size int) client.Message {
	k.made++
	return client.Message{Key: []byte(key), Value: fmt.Appendf(nil, "<%0*d>", size-2, k.made)}
}

func tombstone(key string) client.Message { return client.Message{Key: []byte(key)} }

// store writes messages, which mostly share a batch, and requires them to get the next offsets.
func (k *keyedRun) store(messages ...client.Message) {
	k.t.Helper()
	for _, m := range messages {
		want := int64(len(k.log))
		k.log = append(k.log, m)
		m.OnAck = func(at client.Position, err error) {
			if err == nil && at.Offset != want {
				k.t.Errorf("a record was acknowledged at offset %d, want %d", at.Offset, want)
			}
		}
		k.must(k.writer.Write(k.patience(), m))
	}
	k.must(k.writer.Flush(k.patience()))
}

// storeSegments writes records that each take a segment, under a few keys in turn.
func (k *keyedRun) storeSegments(count int) {
	k.t.Helper()
	for range count {
		k.store(k.put(fmt.Sprint("large", k.made%2), largeRecord))
	}
}

func (k *keyedRun) compact() {
	k.t.Helper()
	k.must(k.Client().Compact(k.patience(), topic))
}

// forget compacts until no record of a deleted key is left, not even its tombstone.
func (k *keyedRun) forget(ctx context.Context, key string) error {
	k.t.Helper()
	return k.poll(ctx, func(context.Context) error {
		if err := k.Client().Compact(ctx, topic); err != nil {
			return err
		}
		offsets, err := k.scan(ctx, k.Client())
		if slices.ContainsFunc(offsets, func(o int64) bool { return string(k.log[o].Key) == key }) {
			return fmt.Errorf("%s is still among the offsets %v", key, offsets)
		}
		return err
	})
}

func (k *keyedRun) set(ctx context.Context, settings topicSettings) error {
	_, err := k.Client().AlterTopic(ctx, topic, client.TopicChange{Set: settings})
	return err
}

func (k *keyedRun) offsets() client.Offsets {
	k.t.Helper()
	offsets, err := k.Client().Offsets(k.patience(), topic, 0)
	k.must(err)
	if offsets.End != int64(len(k.log)) || offsets.Start > offsets.End {
		k.t.Fatalf("the offsets are %+v after %d records", offsets, len(k.log))
	}
	return offsets
}

// scan returns the offsets that a read finds. Each must hold what was written there, in order.
func (k *keyedRun) scan(ctx context.Context, c *client.Client) (offsets []int64, _ error) {
	k.t.Helper()
	next := int64(0)
	for r, err := range c.Read(ctx, topic, client.ReadConfig{}) {
		if err != nil {
			return nil, err
		}
		if r.Offset < next || r.Offset >= int64(len(k.log)) {
			k.t.Fatalf("read offset %d after %v, of %d written", r.Offset, offsets, len(k.log))
		}
		if m := k.log[r.Offset]; !bytes.Equal(r.Key, m.Key) || !bytes.Equal(r.Value, m.Value) || (r.Value == nil) != (m.Value == nil) {
			k.t.Fatalf("offset %d holds %q = %q, want %q = %q", r.Offset, r.Key, r.Value, m.Key, m.Value)
		}
		offsets, next = append(offsets, r.Offset), r.Offset+1
	}
	return offsets, nil
}

func (k *keyedRun) stored(c *client.Client) []int64 {
	k.t.Helper()
	offsets, err := k.scan(k.patience(), c)
	k.must(err)
	return offsets
}

// from lists the offsets from start to the end.
func (k *keyedRun) from(start int64) (offsets []int64) {
	for ; start < int64(len(k.log)); start++ {
		offsets = append(offsets, start)
	}
	return offsets
}

// latest lists the offset of each key's last record, tombstones included.
func (k *keyedRun) latest() []int64 {
	last := map[string]int64{}
	for offset, m := range k.log {
		last[string(m.Key)] = int64(offset)
	}
	return slices.Sorted(maps.Values(last))
}

// table is what the records at some offsets add up to.
func (k *keyedRun) table(offsets []int64) rows {
	table := rows{}
	for _, offset := range offsets {
		if m := k.log[offset]; m.Value == nil {
			delete(table, string(m.Key))
		} else {
			table[string(m.Key)] = string(m.Value)
		}
	}
	return table
}

func (got rows) match(want rows) (err error) {
	all := maps.Clone(got)
	maps.Copy(all, want)
	for key := range all {
		if got[key] != want[key] {
			err = errors.Join(err, fmt.Errorf("key %.20q has %q, want %q", key, got[key], want[key]))
		}
	}
	return err
}

func (k *keyedRun) requireTable(c *client.Client) {
	k.t.Helper()
	k.must(k.table(k.stored(c)).match(k.table(k.from(0))))
}

func (k *keyedRun) requireOnly(c *client.Client, want []int64) {
	k.t.Helper()
	if got := k.stored(c); !slices.Equal(got, want) {
		k.t.Fatalf("the partition holds the offsets %v, want %v", got, want)
	}
}

// conclude ends all faults and runs a check, again as each of some nodes leads, and compares all replicas.
func (k *keyedRun) conclude(check func(*client.Client), leaders ...*clustertest.Node) {
	k.t.Helper()
	k.Heal()
	k.revive()
	k.AwaitHealthy()
	check(k.Client())
	for _, n := range leaders {
		k.Steer(topic, 0, n)
		check(k.Dial(n))
	}
	k.offsets()
	k.Await("a digest from every replica", func(ctx context.Context) error {
		v, err := k.Client().Verify(ctx, topic, 0)
		if err != nil || slices.ContainsFunc(v.Replicas, func(d client.ReplicaDigest) bool { return d.Problem != "" }) {
			return errors.Join(fmt.Errorf("%+v", v), err)
		}
		if !v.Agree || len(v.Replicas) != len(k.Nodes) {
			k.t.Fatalf("the replicas disagree: %+v", v)
		}
		return nil
	})
}

// erased fails while some node still has the value at an offset on its disk.
func (k *keyedRun) erased(offset int64) func(context.Context) error {
	return func(context.Context) error {
		for _, n := range k.Nodes {
			if k.holdsAnywhere(n, k.log[offset].Value) {
				return fmt.Errorf("%s has offset %d among %v", n, offset, k.files(n, ""))
			}
		}
		return nil
	}
}

// tableReader keeps a copy of the table from the changes of one watch after another.
type tableReader struct {
	k *keyedRun

	mu       sync.Mutex
	rows     rows
	bookmark client.Bookmark
	whole    bool // it has caught up since it last started or was reset
	resets   int
}

func (k *keyedRun) tableReader() *tableReader { return &tableReader{k: k, rows: rows{}} }

// watch resumes from where the reader last stopped.
func (w *tableReader) watch(c *client.Client) (stop func()) {
	ctx, cancel := context.WithCancel(w.k.t.Context())
	w.whole = false
	resume := w.bookmark
	wait := w.k.background(func(context.Context) error {
		for change, err := range c.Watch(ctx, topic, client.WatchConfig{Resume: resume}) {
			if err == nil {
				w.apply(change, resume != "")
			} else if ctx.Err() == nil {
				w.k.t.Errorf("a watch gave up: %v", err)
			}
		}
		return nil
	})
	return func() {
		cancel()
		_ = wait()
	}
}

func (w *tableReader) apply(change client.Change, resumed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := string(change.Key)
	_, held := w.rows[key]
	fits := true
	switch change.Kind {
	case client.Current, client.Created:
		w.rows[key], fits = string(change.Value), !held
	case client.Updated:
		w.rows[key], fits = string(change.Value), held || resumed
	case client.Deleted:
		delete(w.rows, key)
		fits = held || resumed
	case client.Reset:
		clear(w.rows)
		w.whole = false
		w.resets++
	case client.CaughtUp:
		w.whole = true
	}
	if !fits {
		w.k.t.Errorf("the watch says %v of key %.20q at offset %d; the reader held it: %v", change.Kind, key, change.Offset, held)
	}
	w.bookmark = change.Bookmark()
}

// await waits until the reader's copy is the model's table.
func (w *tableReader) await() {
	w.k.t.Helper()
	want := w.k.table(w.k.from(0))
	w.k.Await("a reader to have the table", func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.whole {
			return errors.New("it has not caught up")
		}
		return w.rows.match(want)
	})
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// holdsAnywhere looks in all of a replica's files, so that a forgotten temporary one counts too.
func (k *keyedRun) holdsAnywhere(n *clustertest.Node, value []byte) bool {
	return slices.ContainsFunc(k.files(n, ""), func(name string) bool {
		content, _ := vfs.ReadFile(n.Disk.Mount(), name) // it may have been removed since
		return bytes.Contains(content, value)
	})
}
