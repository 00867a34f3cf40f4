package consensus

import (
	"testing"

	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/internal/wake"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

func TestBrokenConnectionElectsWithoutRaftsTimers(t *testing.T) {
	leader, first, second := newCluster(t, 1, 2, 3).trio()
	leader.write(1)
	leader.stop()
	successor := leaderOf(t, 2, first, second)
	successor.write(2)
	for _, n := range []*node{first, second} {
		n.expect(1, 2)
		if got := n.group.Leader(); got != successor.id {
			t.Errorf("node %d takes %d for the leader, want %d", n.id, got, successor.id)
		}
	}
}

// The node's connections stay up, so only its resignation can tell the others.
func TestFencedLeaderIsReplacedWithoutRaftsTimers(t *testing.T) {
	leader, first, second := newCluster(t, 1, 2, 3).trio()
	leader.group.Fail(raftlog.ErrSyncFailed)
	leaderOf(t, 2, first, second).write(1)
	leader.expectProblem("fenced")
}

func TestOneNodesSuspicionIsNotEnough(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	leader, suspect, witness := c.trio()
	term, polls := leader.term(), make(chan struct{}, 5)
	witness.onRequest.set(func(op wire.Op) error {
		if op == wire.Op_OP_POLL {
			wake.Nudge(polls)
		}
		return nil
	})
	c.sever(leader.id, suspect.id)
	eventually(t, "several polls, or an election", func() bool { return len(polls) == cap(polls) || suspect.term() != term })
	// Past this, not even a replica that is better placed would hold it back.
	if within(patience*3/2, func() bool { return suspect.term() != term }) {
		t.Fatal("one node's suspicion started an election")
	}
	leader.write(1)
	witness.expect(1)
}

func TestBestLogWins(t *testing.T) {
	for name, logs := range map[string]func(worse, best caller){
		"by index": func(worse, best caller) {
			worse.append(2, founding, 0, 1)
			best.append(2, founding, 0, 1, 2)
		},
		"by term before index": func(worse, best caller) {
			worse.append(2, founding, 0, 1, 98, 99)
			best.append(2, founding, 0, 1)
			best.append(3, at(2, 2), 0, 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1, 2, 3)
			preferred := c.node(1)
			toWorse := preferred.calledBy(3)
			must(t, toWorse.heartbeat(2, founding)) // so that the two do not elect before they have their logs
			best := c.node(2)
			toBest := best.calledBy(3)
			logs(toWorse, toBest)
			asked := best.refuse(wire.Op_OP_VOTE)

			toWorse.conn.Close()
			toBest.conn.Close()
			leaderOf(t, 2, best)
			preferred.expect(1, 2)
			if asked.Load() > 0 {
				t.Fatal("the replica with the worse log campaigned")
			}
		})
	}
}

func TestLateInvitationStartsNoElection(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	old, leader := n.calledBy(2), n.calledBy(3)
	old.append(2, founding, 0)
	invite := func() error {
		return old.do(wire.Op_OP_CAMPAIGN, &wire.CampaignRequest{Route: old.route, Term: 2}, nil)
	}

	writingTerm := n.holdDisk(crashfs.Commit, nil)
	appending := background(t, func() error { return leader.tryAppend(3, founding, 0, nil) })
	writingTerm.awaitCaller()
	during := background(t, invite)
	never(t, "an invitation from term 2 was taken while term 3 was being written", func() bool { return during.ended() && during.err == nil })
	writingTerm.open()
	must(t, appending.wait("the append"))
	if during.wait("the answer") == nil || invite() == nil {
		t.Fatal("an invitation from term 2 was taken in term 3")
	}
	leader.append(3, founding, 0, 1)
}

// Entries and the resignation travel on different connections.
func TestRequestThatFollowsAResignationRestoresNoLeader(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	leader := n.calledBy(2)
	if leader.append(2, founding, 0); n.group.Leader() != 2 {
		t.Fatal("the leader is not known")
	}
	must(t, leader.do(wire.Op_OP_POLL, &wire.PollRequest{Questions: []*wire.CampaignRequest{{Route: leader.route, Term: 2}}, Resigned: true}, nil))
	if leader.append(2, founding, 0, 1); n.group.Leader() != 0 {
		t.Fatal("a leader that has resigned is followed again")
	}
}

func TestJudge(t *testing.T) {
	type answers = []*wire.PollAnswer
	says := func(view wire.PollAnswer_View, term uint64) *wire.PollAnswer {
		return &wire.PollAnswer{View: view, Term: term}
	}
	lost := func(lastIndex, lastTerm uint64) *wire.PollAnswer {
		return &wire.PollAnswer{View: wire.PollAnswer_VIEW_LOST, Term: 5, LastIndex: lastIndex, LastTerm: lastTerm}
	}
	own, leaving := lost(10, 4), lost(10, 4)
	leaving.Leaving = true
	following, absent, fresh := says(wire.PollAnswer_VIEW_FOLLOWING, 5), says(wire.PollAnswer_VIEW_ABSENT, 0), says(wire.PollAnswer_VIEW_LOST, 1)
	type verdict struct {
		eligible bool
		ahead    int
		term     uint64
	}
	for name, tc := range map[string]struct {
		answers answers // in order of preference
		self    int
		want    verdict
	}{
		"the only voter":                 {answers{own}, 0, verdict{true, 0, 5}},
		"no one answers":                 {answers{own, nil, nil}, 0, verdict{false, 0, 5}},
		"the others have a leader":       {answers{own, following, following}, 0, verdict{false, 0, 5}},
		"the others are not running":     {answers{own, absent, absent}, 0, verdict{false, 0, 5}},
		"a majority is lost":             {answers{own, own, nil}, 0, verdict{true, 0, 5}},
		"half is no majority":            {answers{own, own, nil, following}, 0, verdict{false, 0, 5}},
		"a leader answers":               {answers{own, own, says(wire.PollAnswer_VIEW_LEADING, 5)}, 0, verdict{}},
		"a deposed leader answers":       {answers{own, own, says(wire.PollAnswer_VIEW_LEADING, 4)}, 0, verdict{true, 0, 5}},
		"another is campaigning":         {answers{own, own, says(wire.PollAnswer_VIEW_CAMPAIGNING, 6)}, 0, verdict{true, 1, 6}},
		"a tie goes to the preferred":    {answers{own, own, own}, 2, verdict{true, 2, 5}},
		"a longer log gives no support":  {answers{own, lost(11, 4), nil}, 0, verdict{false, 1, 5}},
		"a later term beats length":      {answers{own, lost(3, 5), lost(99, 3)}, 0, verdict{true, 1, 5}},
		"the log beats preference":       {answers{lost(9, 4), own, nil}, 1, verdict{true, 0, 5}},
		"another is leaving":             {answers{leaving, own, nil}, 1, verdict{true, 0, 5}},
		"this one is leaving":            {answers{leaving, own, nil}, 0, verdict{true, 1, 5}},
		"the highest term counts":        {answers{own, own, says(wire.PollAnswer_VIEW_FOLLOWING, 8)}, 0, verdict{true, 0, 8}},
		"a new group waits for its own":  {answers{absent, fresh, fresh}, 1, verdict{true, 1, 1}},
		"a non-voter waits for them all": {answers{lost(9, 4), lost(9, 4), nil}, -1, verdict{true, 3, 5}},
		"a non-voter is no supporter":    {answers{lost(9, 4), nil, nil}, -1, verdict{false, 3, 5}},
		"an old group does not":          {answers{absent, own, own}, 1, verdict{true, 0, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			var got verdict
			asker := own
			if tc.self >= 0 {
				asker = tc.answers[tc.self]
			}
			if got.eligible, got.ahead, got.term = judge(asker, tc.answers, tc.self, func(n int) int { return n }); got != tc.want {
				t.Fatalf("got %+v, want %+v", got, tc.want)
			}
		})
	}
}
