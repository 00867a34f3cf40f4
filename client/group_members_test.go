package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/wire"
)

// follower is a member whose loop runs by itself. records is closed when that ends.
type follower struct {
	records chan client.GroupRecord
	leave   func() error
}

func (r *groupRun) follow(g client.Group, topic string) follower {
	g.Name = r.name
	ctx, cancel := context.WithCancel(r.ctx)
	records := make(chan client.GroupRecord, 100)
	var loop sync.WaitGroup
	var last error
	loop.Go(func() {
		defer close(records)
		for rec, err := range r.c.Consume(ctx, g, topic) {
			if last = err; err == nil {
				records <- rec
			}
		}
	})
	leave := func() error {
		cancel()
		loop.Wait()
		return last
	}
	r.t.Cleanup(func() { _ = leave() })
	return follower{records, leave}
}

func (r *groupRun) expect(f follower, want string) {
	r.t.Helper()
	var got []string
	for range strings.FieldsSeq(want) {
		got = append(got, string((<-f.records).Value))
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		r.t.Fatalf("read %q, want %q", got, want)
	}
}

func (r *groupRun) awaitStable(members int) client.GroupState {
	r.t.Helper()
	return r.await("a stable group", func(s client.GroupState) bool {
		return s.Group.Phase == client.GroupStable && len(s.Members) == members
	})
}

// testHandover has commits only at releases, and sessions that outlast the test.
func testHandover(r *groupRun) {
	r.create("a", "a", "a", "a")
	g := client.Group{CommitInterval: time.Hour, SessionTimeout: time.Hour, ReleaseTimeout: time.Hour}
	first := r.follow(g, r.name)
	r.expect(first, "a a a a")
	second := r.follow(g, r.name)
	r.awaitStable(2)
	for p := range 4 {
		r.fill(r.name, p, "b")
	}
	r.expect(first, "b b")
	r.expect(second, "b b")
	if err := first.leave(); !errors.Is(err, context.Canceled) {
		r.t.Errorf("the loop ended with %v", err)
	}
	for p := range 4 {
		r.fill(r.name, p, "c")
	}
	r.expect(second, "c c c c")
}

// testCleanChurnRepeatsNothing has members come and go in the middle of each other's batches.
func testCleanChurnRepeatsNothing(r *groupRun) {
	const partitions, each = 4, 300
	r.create(slices.Repeat([]string{strings.Repeat("x ", each)}, partitions)...)
	var (
		mu      sync.Mutex
		next    [partitions]int64
		members sync.WaitGroup
	)
	stay := func(records int) {
		for rec, err := range r.consume(client.Group{StopAtEnd: true, CommitInterval: time.Hour}) {
			mu.Lock()
			if err != nil || rec.Offset != next[rec.Partition] {
				r.t.Errorf("partition %d gave offset %d and %v; want %d", rec.Partition, rec.Offset, err, next[rec.Partition])
			}
			next[rec.Partition] = rec.Offset + 1
			mu.Unlock()
			if records--; records == 0 {
				rec.Done()
				return
			}
			time.Sleep(time.Millisecond)
		}
	}
	for _, records := range []int{23, 37, 101} {
		members.Go(func() {
			for range 4 {
				stay(records)
			}
		})
	}
	members.Wait()
	stay(partitions * each)
	r.wantLag(strings.TrimSpace(strings.Repeat("300/0/0 ", partitions)))
}

// testStuckMember never finishes a record of the partition that is to move.
func testStuckMember(r *groupRun) {
	r.create("", "a")
	stuck := r.pace(r.consume(client.Group{ReleaseTimeout: 1500 * time.Millisecond}))
	a := stuck.take("a")
	hasty, err := client.Dial(r.ctx, client.Config{Servers: r.Addrs(), Timeout: 100 * time.Millisecond})
	must(r.t, err)
	defer hasty.Close(r.ctx)
	_, err, _ = r.pace(hasty.Consume(r.ctx, client.Group{Name: r.name, StopAtEnd: true, SessionTimeout: time.Second}, r.name)).next()
	if client.ClassOf(err) != client.Retry {
		r.t.Errorf("a member that stops at the end got %v; want it to give up", err)
	}
	r.expect(r.follow(client.Group{}, r.name), "a")
	wantRefusal(r.t, a.Commit(r.ctx), client.ErrRevoked)
}

// testSlowMember stays in the loop's body for longer than its session, with a record of each partition in turn.
// The same partition moves both times: at once when it is idle, and otherwise after its record.
func testSlowMember(r *groupRun) {
	const session = 800 * time.Millisecond
	var phases []client.GroupPhase
	for busy := range 2 {
		r.name += "er"
		r.create("", "")
		r.fill(r.name, busy, "a")
		slow := r.pace(r.consume(client.Group{SessionTimeout: session}))
		slow.take("a")
		id := r.awaitStable(1).Members[0].ID
		other, joined := r.follow(client.Group{}, r.name), time.Now()
		state := r.await("the session's length", func(client.GroupState) bool { return time.Since(joined) > session*3/2 })
		if p := state.Partitions[busy]; p.Member != id || p.Committed > 0 {
			r.t.Fatalf("the slow member lost its record: %+v", state)
		}
		if phases = append(phases, state.Group.Phase); state.Group.Phase == client.GroupStable {
			continue
		}
		r.fill(r.name, 0, "b")
		r.fill(r.name, 1, "b")
		slow.take("b")
		r.expect(other, "b")
	}
	if !slices.Contains(phases, client.GroupStable) || !slices.Contains(phases, client.GroupReconciling) {
		r.t.Errorf("the groups were %v; want one stable and one waiting", phases)
	}
}

// testFencedMember loses its heartbeats, while records wait in its buffer.
func testFencedMember(r *groupRun) {
	r.create("a b c")
	var cut atomic.Pointer[string]
	heal := r.When(clustertest.Reset, func(f clustertest.Frame) bool {
		var beat wire.GroupHeartbeatRequest
		return f.From == nil && f.Op == wire.Op_OP_GROUP_HEARTBEAT && cut.Load() != nil && f.Decode(&beat) == nil && beat.Member == *cut.Load()
	})
	defer heal()
	stale := r.pace(r.Dial().Consume(r.ctx, client.Group{Name: r.name, Manual: true, SessionTimeout: time.Second}, r.name))
	a := stale.take("a")
	cut.Store(&r.awaitStable(1).Members[0].ID)
	r.await("its removal", func(s client.GroupState) bool { return len(s.Members) == 0 })
	err := a.Commit(r.ctx)
	if wantRefusal(r.t, err, client.ErrRevoked); !wire.HasCode(err, wire.Code_CODE_UNKNOWN_MEMBER) {
		r.t.Errorf("the coordinator did not refuse the commit: %v", err)
	}
	r.drain(client.Group{}, "a b c")
	r.fill(r.name, 0, "d")
	heal()
	stale.take("d")
}

// testLapsedSession has a member that cannot know whether it is still one.
func testLapsedSession(r *groupRun) {
	r.create("a b")
	m := r.pace(r.Dial().Consume(r.ctx, client.Group{Name: r.name, Manual: true, SessionTimeout: time.Second}, r.name))
	m.take("a")
	_, release := holdRequests(r.Cluster, wire.Op_OP_GROUP_HEARTBEAT)
	defer release()
	r.await("its removal", func(s client.GroupState) bool { return len(s.Members) == 0 })
	var released atomic.Bool
	time.AfterFunc(200*time.Millisecond, func() {
		released.Store(true)
		release()
	})
	if m.take("a"); !released.Load() {
		r.t.Error("a record was delivered after the session had run out")
	}
}

func testStaticMembers(r *groupRun) {
	r.create("a")
	g := client.Group{Instance: "pump", SessionTimeout: time.Hour, CommitInterval: 10 * time.Millisecond}
	first := r.follow(g, r.name)
	r.expect(first, "a")
	r.awaitCommitted(1)
	second := r.follow(g, r.name)
	<-first.records
	wantRefusal(r.t, first.leave(), client.ErrReplaced)
	r.fill(r.name, 0, "b")
	r.expect(second, "b")
	_ = second.leave()

	// Its partition waits for it.
	r.fill(r.name, 0, "c")
	r.drain(client.Group{}, "")
	r.drain(g, "c")
}

func testDeletedTopic(r *groupRun) {
	r.create("a b")
	f := r.follow(client.Group{}, r.name)
	r.expect(f, "a b")
	must(r.t, r.c.DeleteTopic(r.ctx, r.name))
	r.create("c")
	r.expect(f, "c")
}

// testFirstPositionPrecedesDelivery guards against a successor that finds no position, and begins past a record that is not done.
func testFirstPositionPrecedesDelivery(r *groupRun) {
	r.create("a b")
	heal := sync.OnceFunc(r.When(clustertest.Reset, func(f clustertest.Frame) bool {
		return f.From == nil && f.Op == wire.Op_OP_GROUP_COMMIT
	}))
	defer heal()
	m := r.pace(r.Dial().Consume(r.ctx, client.Group{Name: r.name, From: client.AtOffset(1)}, r.name))
	time.AfterFunc(500*time.Millisecond, heal)
	m.take("b")
	state, err := r.c.DescribeGroup(r.ctx, r.name)
	if must(r.t, err); !slices.Equal(committed(state), []int64{1}) {
		r.t.Errorf("a record was delivered while the group's position was %v", committed(state))
	}
}
