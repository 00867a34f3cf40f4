package partition

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

const hour = int64(time.Hour / time.Millisecond)

var (
	keepAll = catalog.Policy{Retention: -1, RetentionBytes: -1}
	table   = catalog.Policy{
		Retention: -1, RetentionBytes: -1, Compact: true, MinLag: hour, MaxLag: math.MaxInt64, TombstoneLife: 24 * hour, DirtyRatio: 0.5, SegmentBytes: 64 << 10,
	}
)

// linked adds the holder 7 to a policy.
func linked(policy catalog.Policy, maxAge int64) catalog.Policy {
	policy.Holders = []catalog.Holder{{ID: 7, MaxAge: maxAge}}
	return policy
}

func (n *node) hold(offset int64) {
	n.t.Helper()
	_, err := n.Hold(n.t.Context(), &wire.HoldRequest{Holder: 7, Offset: offset, Joined: true})
	check(n.t, err)
}

// write stores one batch. "k=v" is a put, and "k" a delete.
func (n *node) write(changes ...string) {
	n.t.Helper()
	var b record.Builder
	for _, change := range changes {
		key, value, put := strings.Cut(change, "=")
		r := record.Record{Key: []byte(key), Timestamp: time.UnixMilli(5)}
		if put {
			r.Value = []byte(value)
		}
		b.Append(r)
	}
	check(n.t, n.await(n.produce(b.Finish(record.None, record.NoProducer))).err)
}

// pass moves the log clock on, and lets the leader decide and carry out what the policy then makes due.
func (n *node) pass(millis int64, policy catalog.Policy) view {
	n.t.Helper()
	v, err := n.decide(n.t.Context(), func(v view, d *decision) (bool, error) {
		v.term.clockStart += millis
		v.term.memo.decidedAt = 0
		return v.term.memo.plan(v, policy, v.term.clock(), d)
	})
	check(n.t, err)
	n.waitFor("the cleaning", func() bool {
		n.Tend(nil)
		return v.compacted() && !v.log.Expired() && !n.cleaning.Load()
	})
	return v
}

// wantRecords compares all that can be read, as "offset:k=v" and "offset:k".
func (n *node) wantRecords(want ...string) {
	n.t.Helper()
	var got []string
	for offset, end, _ := n.Size(); offset < end; {
		run, _, err := n.Read(offset, 1)
		check(n.t, err)
		check(n.t, visitRecords(run.Pieces, offset, func(r record.Record) error {
			got = append(got, strings.TrimSuffix(fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value), "="))
			return nil
		}))
		offset = run.Next
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("the partition holds %v, want %v", got, want)
	}
}

func newLeader(t *testing.T) *node {
	n := newNode(t, 1)
	n.lead()
	return n
}

func TestRecordsExpireByTheLogClock(t *testing.T) {
	n, policy := newLeader(t), keepAll
	n.write("a=1")
	n.pass(1000*hour, policy)
	n.write("a=2")
	policy.Retention = 2000 * hour
	n.pass(999*hour, policy)
	n.wantRecords("0:a=1", "1:a=2")

	n.lead() // the tick has kept the time that passed
	n.pass(2*hour, policy)
	n.wantRecords("1:a=2")
	if _, _, err := n.Read(0, 1); wire.AsError(err).Code != wire.Code_CODE_OUT_OF_RANGE || wire.AsError(err).Start != 1 {
		t.Errorf("a read below the start gave %+v", err)
	}
	if v := n.pass(1000*hour, policy); v.log.BytesBelow(2) > 1000 || v.log.Snapshot().Segments[0].BaseOffset != 2 {
		t.Errorf("expired segments are left: %+v", v.log.Snapshot().Segments)
	}
	n.lead()
	n.write("a=3")
	n.wantRecords("2:a=3")
}

// A backup sizes its files by the cut, and they are only deleted whole.
func TestACutLeavesOutSegmentsThatWaitToBeDropped(t *testing.T) {
	n := newLeader(t)
	for end := int64(1); end <= 10; end++ {
		n.write("k=" + strings.Repeat("x", 10_000))
		_, err := n.Trim(t.Context(), end, keepAll)
		check(t, err)
	}
	n.write("k=" + strings.Repeat("x", 10_000))
	cut, err := n.Cut(t.Context())
	check(t, err)
	if _, _, onDisk := n.Size(); onDisk < 100_000 || cut.Bytes < 10_000 || cut.Bytes > 11_000 {
		t.Errorf("the cut has %d of the %d bytes on disk, want those of the last record", cut.Bytes, onDisk)
	}
}

func TestRetentionBySizeKeepsAtLeastThatMuch(t *testing.T) {
	n, policy := newLeader(t), keepAll
	for range 100 {
		n.write("k=" + strings.Repeat("x", 840)) // about 1,000 bytes on disk
	}
	for _, limit := range []int64{1 << 30, 50_000, 10_000, 0} {
		policy.RetentionBytes = limit
		want := min(limit/1000, 100)
		if v := n.pass(0, policy); v.End-v.Start < max(want-2, 0) || v.End-v.Start > want+1 {
			t.Errorf("a limit of %d bytes keeps %d records", limit, v.End-v.Start)
		}
	}
}

func TestTicksDoNotCountAsData(t *testing.T) {
	n, policy := newLeader(t), keepAll
	policy.Retention, policy.RetentionBytes = 1000*hour, 1000
	n.write("a=1")
	for range 20 {
		n.pass(hour, policy)
	}
	n.write("a=2")
	n.pass(hour, policy)
	n.wantRecords("0:a=1", "1:a=2")
}

func TestAQuietTopicIsCompactedToItsEnd(t *testing.T) {
	n := newLeader(t)
	n.write(slices.Repeat([]string{"a=1"}, 1000)...)
	n.pass(hour/2, table)
	n.write(slices.Repeat([]string{"a=2"}, 100)...)
	n.hold(1000)
	n.pass(3*hour, linked(table, -1))
	n.pass(hour, table)
	n.wantRecords("1099:a=2")
}

func TestRewritesKeepNoRecordYoung(t *testing.T) {
	n, policy := newLeader(t), keepAll
	n.write("quiet=1")
	for range 20 {
		n.pass(500, keepAll)
		n.write("hot=1")
		check(t, n.Compact(t.Context(), table))
	}
	policy.Retention = 8000
	n.pass(0, policy)
	n.wantRecords("20:hot=1")
}

func TestCompactionKeepsItsLags(t *testing.T) {
	n := newLeader(t)
	n.write("a=1", "b=1", "c=1")
	n.write("a=2", "b")
	n.pass(hour-1000, table)
	n.write("c=2")
	n.wantRecords("0:a=1", "1:b=1", "2:c=1", "3:a=2", "4:b", "5:c=2")

	eager := table
	eager.MaxLag = hour
	n.pass(hour/4+2000, eager)
	n.wantRecords("2:c=1", "3:a=2", "4:b", "5:c=2")

	n.pass(21*hour, eager)
	n.wantRecords("3:a=2", "4:b", "5:c=2")
	if v := n.pass(8*hour, table); v.log.Snapshot().History.Forgotten != 5 {
		t.Errorf("the history is %+v", v.log.Snapshot().History)
	}
	n.wantRecords("3:a=2", "5:c=2")
	if before := n.view(false).Compaction; n.pass(1000*hour, table).Compaction != before {
		t.Error("a partition with nothing to remove was compacted again")
	}
	for from, want := range []int64{2, 2, 2, 2, 1, 1, 0} {
		got, err := n.Offsets(t.Context(), &wire.OffsetsRequest{LagFrom: new(int64(from))})
		if err != nil || got.LagRecords != want || (got.LagMs > 1000*hour) != (want > 0) {
			t.Errorf("from offset %d: %v, %v; want %d records", from, got, err, want)
		}
	}
}

func TestCompactionReadsDeadStretchesOnlyOnce(t *testing.T) {
	n := newLeader(t)
	n.SetSegmentBytes(1 << 30)
	filler := "hot=" + strings.Repeat("x", 50<<10)
	for round := range 2 {
		n.write(fmt.Sprint("quiet", round, "=1"))
		for range 20 {
			n.write(filler)
		}
	}
	n.write("hot=last")
	var reads atomic.Int64
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Open && strings.HasSuffix(op.Name, "2.seg") {
			reads.Add(1)
		}
		return nil
	})
	check(t, n.Compact(t.Context(), table))
	if reads.Load() > 30 {
		t.Errorf("20 stretches, of which 3 hold a survivor, took %d reads", reads.Load())
	}
	n.lead()
	n.wantRecords("0:quiet0=1", "21:quiet1=1", "42:hot=last")
	if got, err := n.Offsets(t.Context(), &wire.OffsetsRequest{LagFrom: new(int64(1))}); err != nil || got.LagRecords != 2 {
		t.Errorf("got %v, %v; want a lag of 2", got, err)
	}
}

func TestALittleDirtIsNotWorthARewrite(t *testing.T) {
	n := newLeader(t)
	for k := range 50 {
		n.write(fmt.Sprint(k, "=", strings.Repeat("x", 500)))
	}
	if v := n.pass(3*hour, table); v.Compaction.Below != 50 || len(v.log.Snapshot().Segments) != 2 {
		t.Fatalf("%+v left the segments %+v", v.Compaction, v.log.Snapshot().Segments)
	}
	n.write("0=new")
	if v := n.pass(3*hour, table); v.Compaction.Generation != 1 {
		t.Errorf("one record in fifty led to %+v", v.Compaction)
	}
}

func TestAHoldStopsEveryKindOfDeletion(t *testing.T) {
	n, policy := newLeader(t), linked(table, -1)
	n.write("a=1", "a=2", "b=1")
	n.write("b", "a=3")
	n.hold(3)
	n.lead()
	policy.MaxLag = hour
	n.pass(100*hour, policy)
	n.wantRecords("1:a=2", "2:b=1", "3:b", "4:a=3")
	policy.Retention = hour
	n.pass(100*hour, policy)
	n.wantRecords("3:b", "4:a=3")
	_, err := n.Trim(t.Context(), 4, policy)
	wantCode(t, err, wire.Code_CODE_INVALID)
	wantCode(t, n.Compact(t.Context(), policy), wire.Code_CODE_INVALID)

	check(t, n.Compact(t.Context(), table))
	n.wantRecords("4:a=3")
}

func TestTrimInsideABatch(t *testing.T) {
	n := newLeader(t)
	n.write("a=1", "b=1", "c=1")
	for _, before := range []int64{2, 1} {
		if got, err := n.Trim(t.Context(), before, keepAll); err != nil || got.Start != 2 {
			t.Fatalf("a trim before %d gave %v, %v", before, got, err)
		}
	}
	_, err := n.Trim(t.Context(), 4, keepAll)
	wantCode(t, err, wire.Code_CODE_OUT_OF_RANGE)
	got, err := n.Offsets(t.Context(), &wire.OffsetsRequest{TimeMs: new(int64(0)), LagFrom: new(int64(0))})
	if err != nil || got.AtTime != 2 || got.LagRecords != 1 {
		t.Errorf("got %v, %v", got, err)
	}
	n.wantRecords("2:c=1")
}

func TestCompactionWithoutRoomLosesNothing(t *testing.T) {
	n := newLeader(t)
	const capacity = 1 << 30
	n.disk.SetCapacity(capacity)
	value := strings.Repeat("x", 100<<10)
	for k := range 20 {
		n.write(fmt.Sprint(k%10, "=", value))
	}
	free, _, err := n.cfg.FS.Space("/")
	check(t, err)
	n.disk.SetCapacity(capacity - free + 500<<10)
	if err := n.Compact(t.Context(), table); err == nil || !strings.Contains(err.Error(), "no room") {
		t.Fatalf("compacting gave %v", err)
	}
	wantRecords := func(want int64) {
		t.Helper()
		if got, err := n.Offsets(t.Context(), &wire.OffsetsRequest{LagFrom: new(int64(0))}); err != nil || got.LagRecords != want {
			t.Fatalf("got %v, %v; want %d records", got, err, want)
		}
	}
	wantRecords(20)
	n.disk.SetCapacity(0)
	n.lead()
	check(t, n.Compact(t.Context(), table))
	wantRecords(10)
}

func TestCompactionMakesWayForWritersButKeepsUp(t *testing.T) {
	for written, want := range map[int64]int64{0: 800, 1: 50, 50: 300, 500: 800} {
		if got := compactionRate(800, written); got != want {
			t.Errorf("beside %d bytes a second it goes at %d, want %d", written, got, want)
		}
	}
}
