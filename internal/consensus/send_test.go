package consensus

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/internal/wire"
)

// One follower's success and the leader's unsynced copy are not a majority.
func TestLeaderCountsItselfOnlyOnceSynced(t *testing.T) {
	for name, outcome := range map[string]error{"the sync is slow": nil, "the sync fails": syscall.EIO} {
		t.Run(name, func(t *testing.T) {
			n, follower, absent := newCluster(t, 1, 2, 3).scriptedLeader()
			absent.refuse(wire.Op_OP_APPEND)
			syncing := n.holdDisk(crashfs.Sync, outcome)
			n.propose(1)
			eventually(t, "replication to overlap the sync", func() bool { return follower.wasSent(1) })
			never(t, "an entry was applied with one durable copy", n.hasApplied)

			if syncing.open(); outcome == nil {
				n.expect(1)
				return
			}
			n.expectProblem("fenced")
			if n.hasApplied() {
				t.Fatal("an entry was applied after its sync failed")
			}
		})
	}
}

func TestLoneVoterSyncsBeforeItCommits(t *testing.T) {
	n := newCluster(t, 1).node(1)
	n.leading()
	syncing := n.holdDisk(crashfs.Sync, nil)
	n.propose(1)
	never(t, "an entry was applied with no durable copy", n.hasApplied)
	syncing.open()
	n.expect(1)
}

// The entry that leaves the leader alone commits on the leader's word.
func TestConfigurationIsSyncedBeforeItCounts(t *testing.T) {
	c := newCluster(t, 1, 2)
	c.script(2)
	n := leaderOf(t, 2, c.node(1))
	syncing, i := n.holdDisk(crashfs.Sync, nil), n.group.running()
	n.setMembers(0, 1)
	alone := func() bool { return len(i.voters()) == 1 }
	syncing.awaitCaller()
	never(t, "Raft took up a configuration that is not durable", alone)
	syncing.open()
	eventually(t, "the removal", alone)
}

func TestAppendsKeepToTheirByteBudget(t *testing.T) {
	const entryBytes, entries = 8 << 10, 20
	c := newCluster(t, 1, 2, 3)
	c.tuning.AppendBytes = 4 * entryBytes
	n, follower, absent := c.scriptedLeader()
	absent.refuse(wire.Op_OP_APPEND)
	held := follower.hold(wire.Op_OP_APPEND, newGate(t))
	lead, batches, before := n.leading(), make([]byte, entryBytes), n.last().Index
	for _, v := range numbers(1, entries) {
		lead.Propose(payload(lead.Term, v, batches), batches)
	}
	eventually(t, "a backlog", func() bool { return n.last().Index == before+entries })
	held.open()

	n.expect(numbers(1, entries)...)
	for _, v := range n.values() {
		if !follower.wasSent(v) {
			t.Fatalf("value %d committed without being sent", v)
		}
	}
	for _, call := range follower.received(wire.Op_OP_APPEND) {
		if call.bytes > c.tuning.AppendBytes+entryBytes {
			t.Fatalf("a request carried %d bytes, with a budget of %d", call.bytes, c.tuning.AppendBytes)
		}
	}
}

// The sender stalls after Raft has named the entries, while the log is truncated and refilled.
func TestDeposedSenderSendsNoSplicedRequest(t *testing.T) {
	n, follower, _ := newCluster(t, 1, 2, 3).scriptedLeader()
	loading, term, prev := newGate(t), n.term(), n.last()
	n.onLoad.set(func(uint64) error {
		loading.pass()
		return nil
	})
	n.propose(99)
	loading.awaitCaller()
	n.calledBy(3).append(term+1, prev, 0, 1)

	loading.open()
	never(t, "the new leader's entry went out in the old leader's request", func() bool { return follower.wasSent(1) })
}

// The backlog is many requests long, and nothing is written after the follower returns.
func TestBacklogDrainsWithoutFurtherWrites(t *testing.T) {
	leader, behind, _ := newCluster(t, 1, 2, 3).trio()
	behind.stop()
	values := numbers(1, 10*MaxProposals)
	leader.write(values...)
	behind.start()
	eventually(t, "the backlog to drain", func() bool { return behind.last() == leader.last() })
	behind.expect(values...)
}

// Had Raft seen the failures, it would back off, and then wait for another write.
func TestAppendIsHeldUntilThePeerIsBack(t *testing.T) {
	n, follower, absent := newCluster(t, 1, 2, 3).scriptedLeader()
	absent.refuse(wire.Op_OP_APPEND)
	follower.refuse(wire.Op_OP_APPEND)
	before := len(follower.received(wire.Op_OP_APPEND))
	n.propose(1)
	eventually(t, "several attempts", func() bool { return len(follower.received(wire.Op_OP_APPEND)) >= before+4 })
	follower.onCall.clear()
	n.expect(1)
}

func TestHeldAppendEnds(t *testing.T) {
	for name, end := range map[string]func(*node){
		"with the term":            func(n *node) { n.calledBy(2).append(n.term()+1, n.last(), 0) },
		"when the peer is removed": func(n *node) { n.setMembers(0, 1, 2) },
		"when the group stops":     func(n *node) { n.group.Stop() },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1, 2, 3)
			c.script(2)
			n := leaderOf(t, 2, c.node(1))
			req := &raft.AppendEntriesRequest{Term: n.term(), PrevLogEntry: 1, PrevLogTerm: 1}
			raftSide := transport{n.group.running()}
			held := background(t, func() error { return raftSide.AppendEntries(replica(3).id(), "", req, &raft.AppendEntriesResponse{}) })
			never(t, "a call to an absent peer returned", held.ended)
			end(n)
			if err := held.wait("the held call to end"); !errors.Is(err, errTermOver) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestStopDoesNotWaitForPeers(t *testing.T) {
	stop := func(t *testing.T, n *node) {
		_ = background(t, func() error {
			n.group.Stop()
			return nil
		}).wait("Stop to return")
	}
	t.Run("as a leader", func(t *testing.T) {
		n, second, third := newCluster(t, 1, 2, 3).scriptedLeader()
		lead := n.leading()
		appending, beating := second.hold(wire.Op_OP_APPEND, newGate(t)), newGate(t)
		third.refuse(wire.Op_OP_APPEND)
		n.propose(1)
		appending.awaitCaller()
		second.hold(wire.Op_OP_HEARTBEAT, beating)
		third.hold(wire.Op_OP_HEARTBEAT, beating)
		confirming := background(t, func() error { return lead.Confirm(t.Context()) })
		beating.awaitCaller()

		stop(t, n)
		if err := confirming.wait("Confirm to return"); !wire.HasCode(err, wire.Code_CODE_NOT_LEADER) || lead.Context().Err() == nil {
			t.Fatalf("Confirm returned %v, and the term's context %v", err, lead.Context().Err())
		}
	})
	t.Run("as a candidate", func(t *testing.T) {
		c := newCluster(t, 1, 2, 3)
		voting := c.script(2).hold(wire.Op_OP_VOTE, newGate(t))
		n := c.node(1)
		voting.awaitCaller()
		stop(t, n)
	})
}

// Raft's own timer fires again and again on a replica whose peers have a leader.
func TestLoneSuspectKeepsItsTerm(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.tuning.Election = 40 * time.Millisecond
	peer := c.script(2)
	peer.following.Store(true)
	n := c.node(1)
	eventually(t, "three rounds", func() bool { return len(peer.received(wire.Op_OP_VOTE)) >= 3 })
	if slices.ContainsFunc(peer.received(wire.Op_OP_VOTE), func(c call) bool { return !c.preVote }) || n.term() != 1 {
		t.Fatalf("it campaigned without a pre-vote, and is in term %d", n.term())
	}
}
