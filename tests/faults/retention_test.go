package faults_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

// requireStart returns a check that a partition holds every record from start on, and no other.
func (k *keyedRun) requireStart(start int64) func(*client.Client) {
	return func(c *client.Client) {
		k.t.Helper()
		if got := k.offsets().Start; got != start {
			k.t.Fatalf("the partition starts at %d, want %d", got, start)
		}
		k.requireOnly(c, k.from(start))
	}
}

func (k *keyedRun) expired() bool { return k.offsets().Start == int64(len(k.log)) }

func TestQuietTopicExpiresByTheLogClockAlone(t *testing.T) {
	t.Parallel()
	const retention = 3 * time.Second
	for name, downtime := range map[string]time.Duration{"always up": 0, "down for longer than retention": retention + time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := openKeyed(t, setup{}, topicSettings{"retention.ms": millis(retention)})
			began := time.Now()
			for _, year := range []int{1970, 9999, 1971} {
				m := k.put("a", largeRecord)
				m.Timestamp = time.Date(year, time.June, 1, 0, 0, 0, 0, time.UTC)
				k.store(m)
			}
			if downtime > 0 {
				clustertest.PowerCut(k.Nodes...)
				time.Sleep(downtime) // the passing of time is the fault
				began = began.Add(downtime)
				k.revive()
			}
			k.until("every record to expire", func() bool {
				start := k.offsets().Start
				if uptime := time.Since(began); start > 0 && uptime < retention {
					t.Fatalf("%d records expired after %v of uptime", start, uptime)
				}
				return k.expired()
			})
			k.Await("the last record to leave every disk", k.erased(2))

			k.must(k.set(k.patience(), topicSettings{"retention.ms": "-1"}))
			clustertest.PowerCut(k.Nodes...)
			k.revive()
			k.requireStart(3)(k.Client())
			k.storeSegments(1)
			k.conclude(k.requireStart(3))
		})
	}
}

func TestRetentionBySizeAlsoOnAnAbsentReplica(t *testing.T) {
	t.Parallel()
	const limit = 5 * largeRecord
	k := openKeyed(t, setup{}, topicSettings{"retention.bytes": strconv.Itoa(limit)})
	_, _, absent := k.roles()
	k.storeSegments(3)
	absent.Kill()
	k.storeSegments(12)
	k.until("the partition to shrink", func() bool { return len(k.from(k.offsets().Start))*largeRecord <= limit+segmentBytes })
	k.must(k.set(k.patience(), topicSettings{"retention.bytes": "-1"}))
	k.conclude(func(c *client.Client) {
		start := k.offsets().Start
		if kept := len(k.from(start)) * largeRecord; kept < limit-segmentBytes || kept > limit+segmentBytes {
			t.Fatalf("%d bytes are kept, and the limit is %d", kept, limit)
		}
		k.requireOnly(c, k.from(start))
	}, absent)
	k.Await("the first record to leave every disk", k.erased(0))
}

func TestTrimHoldsThroughAnAbsenceAndAPowerCut(t *testing.T) {
	t.Parallel()
	k := openKeyed(t, setup{}, nil)
	_, _, c := k.roles()
	k.storeSegments(3)
	k.store(k.put("a", smallRecord), k.put("b", smallRecord), k.put("c", smallRecord))
	c.Kill()
	trim := func(before int64) error {
		_, err := k.Client().Trim(k.patience(), topic, 0, before)
		return err
	}
	const start = 5 // within a batch
	k.must(errors.Join(trim(start), trim(1)))
	if err := trim(7); client.ClassOf(err) != client.Refused {
		t.Errorf("a trim past the end: %v", err)
	}
	clustertest.PowerCut(k.Nodes...)
	k.conclude(k.requireStart(start), c)
	k.Await("the first record to leave every disk", k.erased(0))

	var err error
	for _, err = range k.Client().Read(k.patience(), topic, client.ReadConfig{From: client.AtOffset(start - 1)}) {
		break
	}
	if !errors.Is(err, client.ErrOutOfRange) {
		t.Errorf("a read from below the start: %v", err)
	}
}

func TestCompactAndDeleteTogether(t *testing.T) {
	t.Parallel()
	k := openKeyed(t, setup{}, topicSettings{"cleanup.policy": "compact,delete", "retention.ms": millis(time.Hour)})
	k.store(k.put("quiet", smallRecord))
	k.storeSegments(5)
	k.compact()
	k.requireOnly(k.Client(), k.latest())

	k.must(k.set(k.patience(), topicSettings{"retention.ms": "1"}))
	k.until("the last values to expire", k.expired)
	k.Await("the quiet key to leave every disk", k.erased(0))
	k.must(k.set(k.patience(), topicSettings{"retention.ms": millis(time.Hour)}))
	clustertest.PowerCut(k.Nodes...)
	k.revive()
	k.storeSegments(3)
	k.compact()
	k.requireOnly(k.Client(), k.from(7))
	k.conclude(func(c *client.Client) { k.must(k.table(k.stored(c)).match(k.table(k.from(6)))) })
}

func TestPowerCutAtEveryStepOfARetentionDelete(t *testing.T) {
	t.Parallel()
	const records = 3
	for name, c := range map[string]struct {
		start int64
		ask   func(context.Context, *keyedRun) error
	}{
		"a trim": {2, func(ctx context.Context, k *keyedRun) error {
			_, err := k.Client().Trim(ctx, topic, 0, 2)
			return err
		}},
		"everything expires": {records, func(ctx context.Context, k *keyedRun) error { return k.set(ctx, topicSettings{"retention.ms": "1"}) }},
	} {
		t.Run(name, func(t *testing.T) {
			everyStep(t, []crashfs.Kind{crashfs.Write, crashfs.Sync, crashfs.Rename, crashfs.Remove}, func(t *testing.T, f *fuse) {
				k := openKeyed(t, setup{nodes: 1}, nil)
				k.storeSegments(records)
				var seen int64 // the highest start that a client was told of
				remove := func(ctx context.Context) error {
					if err := c.ask(ctx, k); err != nil {
						return err
					}
					return k.poll(ctx, func(context.Context) error {
						offsets, err := k.Client().Offsets(ctx, topic, 0)
						if seen = max(seen, offsets.Start); err == nil && seen < c.start {
							err = fmt.Errorf("the partition starts at %d", seen)
						}
						return errors.Join(err, k.erased(0)(ctx), k.erased(c.start-1)(ctx))
					})
				}
				f.during(k.Nodes, nil, k.info.ID, remove)
				clustertest.PowerCut(k.Nodes...)
				k.revive()
				if start := k.offsets().Start; start < seen || start > c.start {
					t.Fatalf("the partition starts at %d; it had reached %d on its way to %d", start, seen, c.start)
				}
				k.must(remove(k.patience()))
				k.requireStart(c.start)(k.Client())
				k.storeSegments(1)
			})
		})
	}
}
