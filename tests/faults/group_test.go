package faults_test

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/wire"
)

const (
	groupName       = "crew"
	groupPartitions = 32
	groupSize       = 5
	groupSession    = time.Second
)

// groupRun is a group under load, and the account of what its members have handled.
type groupRun struct {
	*run
	random  *rand.Rand
	topicID []byte
	members []*groupWorker

	mu         sync.Mutex
	handled    [groupPartitions]int64 // every offset below has been through some member's loop
	committed  [groupPartitions]int64 // the highest seen
	values     map[string]bool
	deliveries int
}

func TestGroupMissesNothingWhileMembersAndNodesDie(t *testing.T) {
	t.Parallel()
	g := &groupRun{run: unstarted(t, setup{}), random: rand.New(rand.NewPCG(seed, 1)), values: map[string]bool{}}
	g.revive()
	g.AwaitHealthy()
	info, err := g.Client().CreateTopic(g.patience(), client.TopicSpec{Name: topic, Partitions: groupPartitions})
	g.must(err)
	g.topicID, err = hex.DecodeString(info.ID)
	g.must(err)
	g.AwaitHealthy()
	for range groupSize {
		g.members = append(g.members, g.join())
	}
	stopWriting := g.writeNumbers()
	g.settle()
	g.watchOffsets()

	const rounds = 4
	for round := range rounds {
		order := g.random.Perm(groupSize)
		killed, paused := g.members[order[0]], g.members[order[1]]
		node := g.Nodes[g.random.IntN(len(g.Nodes))]
		if round%2 == 0 {
			node = g.Named(g.describe().Coordinator)
		}
		stale := paused.pause()
		faults := []func(){killed.kill, node.Kill, func() { g.members[order[0]] = g.join() }}
		for _, i := range g.random.Perm(len(faults)) {
			faults[i]()
			time.Sleep(time.Duration(g.random.Int64N(int64(groupSession / 4))))
		}
		g.until("the paused member's removal", func() bool { return paused.id() == "" })
		node.Start()
		g.refuseStaleCommits(paused, stale)
		g.settle()
		g.AwaitHealthy()
	}

	written := stopWriting()
	g.Await("the lag to reach 0", func(ctx context.Context) error {
		lags, err := g.Client().GroupLag(ctx, groupName)
		for _, l := range lags {
			if l.Records != 0 || l.Age != 0 || l.Committed != l.End {
				return fmt.Errorf("%+v", l)
			}
		}
		return err
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	for n := range written {
		if !g.values[strconv.Itoa(n)] {
			t.Fatalf("record %d of %d was missed", n, written)
		}
	}
	t.Logf("%d records, %d deliveries, %d stale commits refused", written, g.deliveries, 2*rounds)
}

// writeNumbers writes 0, 1 and so on to each partition in turn. Stopping it returns how many, all acknowledged.
func (g *groupRun) writeNumbers() (stop func() int) {
	w := g.Dial().Writer(topic, client.WriterConfig{})
	stopped, written := make(chan struct{}), 0
	wait := g.background(func(ctx context.Context) error {
		for written < maxLoad {
			if err := w.Write(ctx, client.Message{Partition: new(written % groupPartitions), Value: []byte(strconv.Itoa(written))}); err != nil {
				return err
			}
			written++
			select {
			case <-time.After(15 * time.Millisecond):
			case <-stopped:
				return w.Close(ctx)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return errors.New("the load ran out")
	})
	return func() int {
		close(stopped)
		g.must(wait())
		return written
	}
}

// handle is the body of every member's loop.
func (g *groupRun) handle(rec client.GroupRecord) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if next := g.handled[rec.Partition]; rec.Offset > next {
		g.t.Errorf("partition %d delivered offset %d before anyone had handled %d", rec.Partition, rec.Offset, next)
	}
	g.handled[rec.Partition] = max(g.handled[rec.Partition], rec.Offset+1)
	g.values[string(rec.Value)] = true
	g.deliveries++
}

func (g *groupRun) describe() client.GroupState {
	g.t.Helper()
	state, err := g.Client().DescribeGroup(g.patience(), groupName)
	g.must(err)
	return state
}

// settle waits until the members share all partitions, and each has handled more.
func (g *groupRun) settle() {
	g.t.Helper()
	g.Await("a stable group", func(ctx context.Context) error {
		state, err := g.Client().DescribeGroup(ctx, groupName)
		if err == nil && (state.Group.Phase != client.GroupStable || len(state.Members) != groupSize) {
			err = fmt.Errorf("it is %+v", state.Group)
		}
		return err
	})
	before := map[*groupWorker]int64{}
	for _, m := range g.members {
		before[m] = m.handled.Load()
	}
	g.until("every member to make progress", func() bool {
		return !slices.ContainsFunc(g.members, func(m *groupWorker) bool { return m.handled.Load() == before[m] })
	})
}

func (g *groupRun) watchOffsets() {
	c := g.Dial()
	g.background(func(ctx context.Context) error {
		for ctx.Err() == nil {
			g.mu.Lock()
			floor := g.committed
			g.mu.Unlock()
			state, err := c.DescribeGroup(ctx, groupName)
			if err == nil {
				g.judgeOffsets(state, floor)
			} else if client.ClassOf(err) == client.Refused && ctx.Err() == nil {
				g.t.Errorf("describe the group: %v", err)
			}
			time.Sleep(25 * time.Millisecond)
		}
		return nil
	})
}

// judgeOffsets requires each committed offset to cover only handled records, and to be no lower than it was seen before.
func (g *groupRun) judgeOffsets(state client.GroupState, before [groupPartitions]int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var now [groupPartitions]int64
	for _, p := range state.Partitions {
		now[p.Partition] = max(p.Committed, 0)
	}
	for p, offset := range now {
		if offset < before[p] || offset > g.handled[p] {
			g.t.Errorf("partition %d is committed at %d; it was at %d, and is handled to %d", p, offset, before[p], g.handled[p])
		}
		g.committed[p] = max(g.committed[p], offset)
	}
}

// refuseStaleCommits resumes a member that was removed while it was paused. Its commit of the record in
// hand must be refused by the coordinator, and so must one in its name of offsets that no one has reached.
func (g *groupRun) refuseStaleCommits(m *groupWorker, id string) {
	g.t.Helper()
	through := g.Nodes[g.random.IntN(len(g.Nodes))]
	forged := &wire.TopicOffsets{TopicId: g.topicID}
	for p := range int32(groupPartitions) {
		forged.Partitions = append(forged.Partitions, &wire.PartitionOffset{Partition: p, Offset: maxLoad})
	}
	g.Await("the refusal of a commit in a stale member's name", func(ctx context.Context) error {
		conn, err := through.Connect(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Do(ctx, wire.Op_OP_GROUP_COMMIT, &wire.GroupCommitRequest{
			Group: groupName, Member: id, Epoch: math.MaxInt32, Offsets: []*wire.TopicOffsets{forged},
		}, nil)
		if err == nil {
			g.t.Fatal("a commit in a stale member's name was accepted")
		}
		if wire.HasCode(err, wire.Code_CODE_UNKNOWN_MEMBER) {
			return nil
		}
		return err
	})
	if err := m.resume(); !errors.Is(err, client.ErrRevoked) || !wire.HasCode(err, wire.Code_CODE_UNKNOWN_MEMBER) {
		g.t.Errorf("a stale member's commit got %v, not the coordinator's refusal", err)
	}
}
