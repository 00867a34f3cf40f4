package faults_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/node"
	"github.com/millrace-io/millrace/record"
)

// With the default minimum lag, these are compacted only on request.
var (
	compacted = topicSettings{"cleanup.policy": "compact"}
	forgetful = topicSettings{"cleanup.policy": "compact", "delete.retention.ms": "1"}
)

func TestCompactedTableMatchesTheModelEverywhere(t *testing.T) {
	t.Parallel()
	const keys, keyBytes = 150, 1000 // more than twice what fits in the memory
	k := openKeyed(t, setup{tune: oftenSnapshot, configure: func(cfg *node.Config) { cfg.CompactionMemoryBytes = 64 << 10 }}, topicSettings{
		"cleanup.policy": "compact", "min.compaction.lag.ms": "20", "max.compaction.lag.ms": "200", "delete.retention.ms": "100",
	})
	var spilled atomic.Bool
	for _, n := range k.Nodes {
		n.Disk.SetHook(func(op crashfs.Op) error {
			spilled.CompareAndSwap(false, op.Kind == crashfs.Create && strings.Contains(op.Name, "scratch"))
			return nil
		})
	}
	random := rand.New(rand.NewPCG(seed, 1))
	var writers []*client.Writer
	for _, codec := range []record.Compression{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		writers = append(writers, k.Client().Writer(topic, client.WriterConfig{Compression: codec}))
	}
	change := func() {
		for _, w := range random.Perm(len(writers)) {
			messages := make([]client.Message, 1+random.IntN(20))
			for i := range messages {
				key := fmt.Sprint(random.IntN(keys), strings.Repeat(".", keyBytes))
				if messages[i] = k.put(key, 20); random.IntN(4) == 0 {
					messages[i] = tombstone(key)
				}
			}
			k.writer = writers[w]
			k.store(messages...)
		}
	}
	interrupt := func(victims ...*clustertest.Node) {
		ctx, cancel := context.WithCancel(t.Context())
		c := k.Client()
		wait := k.background(func(context.Context) error { return c.Compact(ctx, topic) })
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond) // where the cut falls is part of the mix
		clustertest.PowerCut(victims...)
		cancel()
		_ = wait()
	}

	steady, fitful := k.tableReader(), k.tableReader()
	steady.watch(k.Dial())
	for round := range setting("ROUNDS", 6) {
		change()
		n := k.Nodes[random.IntN(len(k.Nodes))]
		switch fault := random.IntN(4); fault {
		case 0:
			t.Logf("round %d: kill %s", round, n)
			n.Kill()
		case 1:
			t.Logf("round %d: isolate %s", round, n)
			k.Isolate(clustertest.Reset, n)
		case 2:
			t.Logf("round %d: cut the power of %s during a compaction", round, n)
			interrupt(n)
		case 3:
			t.Logf("round %d: cut the power of all during a compaction, and leave %s off", round, n)
			interrupt(k.Nodes...)
			k.revive(n)
		}
		for range 1 + random.IntN(2) {
			if change(); random.IntN(3) > 0 {
				k.compact()
			}
		}
		k.Heal()
		k.revive()
		if random.IntN(3) == 0 {
			k.Steer(topic, 0, n)
		}
		k.requireTable(k.Client())
		if random.IntN(2) == 0 {
			stop := fitful.watch(k.Client())
			fitful.await()
			stop()
		}
	}
	k.conclude(k.requireTable, k.Nodes...)
	fitful.watch(k.Client())
	late := k.tableReader()
	late.watch(k.Client())
	for _, reader := range []*tableReader{steady, fitful, late} {
		reader.await()
	}
	k.compact()
	if left := len(k.stored(k.Client())); left > keys {
		t.Errorf("%d records are left of %d keys", left, keys)
	}
	if !spilled.Load() {
		t.Error("no compaction ran out of memory for its keys")
	}
}

func TestDeletedKeyStaysDeletedForThoseWhoMissedItsTombstone(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*keyedRun, *clustertest.Node){
		"stopped":  func(_ *keyedRun, c *clustertest.Node) { c.Stop() },
		"isolated": func(k *keyedRun, c *clustertest.Node) { k.Isolate(clustertest.Reset, c) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := openKeyed(t, setup{}, forgetful)
			_, _, c := k.roles()
			k.store(k.put("doomed", smallRecord), k.put("kept", smallRecord))
			k.storeSegments(3)
			k.compact() // the key is now in history, which an install might be tempted to reuse
			k.until(c.Name+" to hold the last record", func() bool { return k.holds(c, k.log[len(k.log)-1].Value) })

			stranded, resumed := k.tableReader(), k.tableReader()
			stranded.watch(k.Dial(c))
			stop := resumed.watch(k.Client())
			stranded.await()
			resumed.await()
			stop()

			leave(k, c)
			k.store(tombstone("doomed"))
			k.must(k.forget(k.patience(), "doomed"))
			k.Heal()
			k.revive()
			k.Steer(topic, 0, c)
			k.requireTable(k.Dial(c))

			stop = resumed.watch(k.Dial(c))
			stranded.await()
			resumed.await()
			if stop(); resumed.resets != 1 {
				t.Errorf("the resumed reader was reset %d times, want once", resumed.resets)
			}
			k.conclude(k.requireTable)
			k.Await("the deleted value to leave every disk", k.erased(0))
		})
	}
}

func TestRetryAfterCompactionIsOneCopyAtTheSameOffset(t *testing.T) {
	t.Parallel()
	k := openKeyed(t, setup{}, compacted)
	leader, b, _ := k.roles()
	// Compaction leaves all of the first batch, half of the second and none of the third.
	var retries []func(via *clustertest.Node)
	for producer, keys := range [][]string{{"a"}, {"large0", "b"}, {"large1"}} {
		var builder record.Builder
		base := int64(len(k.log))
		for _, key := range keys {
			m := k.put(key, smallRecord)
			k.log = append(k.log, m)
			builder.Append(record.Record{Timestamp: time.Now(), Key: m.Key, Value: m.Value})
		}
		batch := builder.Finish(record.Zstd, record.Producer{ID: int64(producer)})
		deliver := func(via *clustertest.Node) {
			k.Await("an acknowledgement", func(ctx context.Context) error {
				offset, err := k.produce(ctx, via, batch)
				if err == nil && offset != base {
					t.Fatalf("the batch at offset %d was acknowledged at %d", base, offset)
				}
				return err
			})
		}
		deliver(leader)
		retries = append(retries, deliver)
	}
	k.storeSegments(4)
	k.compact()
	k.requireOnly(k.Client(), k.latest())
	for _, retry := range retries {
		retry(leader)
	}
	k.Await("every replica to compact", k.erased(4))
	clustertest.PowerCut(k.Nodes...)
	k.revive(leader)
	for _, retry := range retries {
		retry(b)
	}
	k.requireOnly(k.Client(), k.latest())
	k.conclude(k.requireTable)
}

func TestPowerCutAtEveryStepOfACompaction(t *testing.T) {
	kinds := []crashfs.Kind{crashfs.Create, crashfs.Write, crashfs.Sync, crashfs.Rename, crashfs.SyncDir, crashfs.Remove}
	everyStep(t, kinds, func(t *testing.T, f *fuse) {
		k := openKeyed(t, setup{nodes: 1}, forgetful)
		k.store(k.put("doomed", largeRecord), k.put("kept", smallRecord))
		k.storeSegments(3)
		k.store(tombstone("doomed"))
		f.during(k.Nodes, nil, k.info.ID, func(ctx context.Context) error {
			if err := k.forget(ctx, "doomed"); err != nil {
				return err
			}
			return k.poll(ctx, k.erased(0))
		})
		clustertest.PowerCut(k.Nodes...)
		k.revive()
		k.requireTable(k.Client())
		k.storeSegments(1)
		k.must(k.forget(k.patience(), "doomed"))
		k.requireOnly(k.Client(), slices.DeleteFunc(k.latest(), func(o int64) bool { return k.log[o].Value == nil }))
		k.Await("the deleted value to leave the disk", k.erased(0))
	})
}

func TestNewReplicaCopiesHistoryWhileCompactionGoesOn(t *testing.T) {
	t.Parallel()
	k := openKeyed(t, setup{replicas: 2}, forgetful)
	for i := range 6 {
		k.store(k.put(fmt.Sprint(i), largeRecord))
	}
	k.storeSegments(4)
	k.compact()
	newcomer := k.Nodes[slices.IndexFunc(k.Nodes, func(n *clustertest.Node) bool { return len(k.files(n, "")) == 0 })]

	// The new replica gets the first piece of this generation, with a key that is about to be deleted.
	var begun atomic.Bool
	copying, release := k.trap(clustertest.Hold, func(f clustertest.Frame) bool {
		if f.Op == wire.Op_OP_COPY && f.Back {
			begun.Store(true)
		}
		return f.Op == wire.Op_OP_COPY && !f.Back && begun.Load()
	})
	_, err := k.Client().AlterTopic(k.patience(), topic, client.TopicChange{Replicas: 3})
	k.must(err)
	copying()
	k.store(tombstone("0"), k.put("5", largeRecord))
	k.must(k.forget(k.patience(), "0"))
	release()
	k.until("the new replica to catch up", func() bool {
		k.storeSegments(1)
		k.compact()
		return k.Healthy(k.patience()) == nil
	})
	k.conclude(k.requireTable, newcomer)
	k.Await("the deleted value to leave every disk", k.erased(0))
}

func TestQuietTopicIsCompactedBetweenItsLagsAndKeepsYoungTombstones(t *testing.T) {
	t.Parallel()
	const lag = time.Second
	k := openKeyed(t, setup{}, topicSettings{
		"cleanup.policy": "compact", "min.compaction.lag.ms": millis(lag), "max.compaction.lag.ms": millis(lag),
	})
	began := time.Now()
	messages := []client.Message{k.put("a", smallRecord), k.put("b", smallRecord), k.put("a", smallRecord), tombstone("b")}
	for i := range messages {
		messages[i].Timestamp = time.UnixMilli(1)
	}
	k.store(messages...)
	k.until("a compaction that nobody asked for", func() bool {
		left := k.stored(k.Client())
		if age := time.Since(began); len(left) < len(k.log) && age < lag {
			t.Fatalf("only the offsets %v are left after %v", left, age)
		}
		return slices.Equal(left, k.latest())
	})
	k.compact()
	k.requireOnly(k.Client(), k.latest())
}

func TestCompactedTopicRefusesWhatWouldBreakItsTable(t *testing.T) {
	t.Parallel()
	k := openKeyed(t, setup{nodes: 1}, compacted)
	if _, err := k.Client().Send(k.patience(), topic, client.Message{Value: []byte("no key")}); client.ClassOf(err) != client.Refused {
		t.Errorf("a record without a key: %v", err)
	}
	if _, err := k.Client().AlterTopic(k.patience(), topic, client.TopicChange{Partitions: 2}); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("adding a partition: %v", err)
	}
	k.store(k.put("", smallRecord), k.put("", smallRecord))
	k.compact()
	k.requireOnly(k.Client(), k.latest())
}
