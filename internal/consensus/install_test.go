package consensus

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

// The replica has a snapshot at 9 and an uncommitted entry 10. A new leader has a snapshot at 6.
func TestOldSnapshotDoesNotRollAFollowerBack(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	old, leader := n.calledBy(2), n.calledBy(3)
	must(t, old.install(2, n.snapshotAt(at(9, 2), "[6,7,8,9]")))
	old.append(2, at(9, 2), 9, 99)

	must(t, leader.tryAppend(3, at(9, 2), 0, nil))
	must(t, leader.install(3, n.snapshotAt(at(6, 2), "[6]")))
	if last := n.last(); last != at(10, 2) {
		t.Fatalf("the log ends at %v after an old snapshot", last)
	}

	// The leader carries on from its own snapshot, below the replica's.
	must(t, leader.tryAppend(3, at(6, 2), 10, append(encodeEntries(6, 2, 7, 8, 9), encodeEntries(9, 3, 11)...)))
	n.expect(6, 7, 8, 9, 11)
}

func TestInstallKeepsALogThatHoldsTheSnapshot(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	leader := n.calledBy(2)
	leader.append(2, founding, 0, 2, 3, 4)
	must(t, leader.install(2, n.snapshotAt(at(3, 2), "[2,3]")))
	leader.append(2, at(4, 2), 4)
	n.expect(2, 3, 4)
}

// A Raft that lived through the install would still take entry 9 for its last, refuse the next append, and be sent the snapshot again.
func TestAppendsFollowAnInstallOverALongerLog(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.calledBy(2).append(2, founding, 0, numbers(92, 99)...)
	leader := n.calledBy(3)
	must(t, leader.install(3, n.snapshotAt(at(5, 3), "[1]")))
	leader.append(3, at(5, 3), 6, 2)
	n.expect(1, 2)
}

func TestDeposedLeaderCannotInstall(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.calledBy(3).append(3, founding, 0, 1)
	if err := n.calledBy(2).install(2, n.snapshotAt(at(5, 2), "[99]")); !errors.Is(err, errRefused) || n.last() != at(2, 3) {
		t.Fatalf("got %v, and the log ends at %v", err, n.last())
	}
}

// While the follower copies, the leader writes and snapshots on. Its window must wait, or the follower chases it.
func TestFollowerBehindTheWindowInstallsOnce(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.tuning.SnapshotEntries = 10
	leader, behind, _ := c.trio()
	behind.stop()
	eventually(t, "the leader to miss the follower", func() bool { return len(leader.group.Status().InSync) == 2 })
	leader.write(numbers(1, 50)...)
	eventually(t, "the window to pass the follower", func() bool { return leader.snapshot().First > behind.last().Index+1 })

	var installs atomic.Int64
	behind.onRequest.set(func(op wire.Op) error {
		if op == wire.Op_OP_INSTALL {
			installs.Add(1)
		}
		return nil
	})
	// Only the follower's own calls to the leader wait, since Handle holds up one connection.
	copying := newGate(t)
	leader.onRequest.set(func(op wire.Op) error {
		if op == wire.Op_OP_COPY {
			copying.pass()
		}
		return nil
	})
	behind.start()
	copying.awaitCaller()
	lead := leader.leading()
	eventually(t, "the follower to answer a heartbeat", func() bool {
		leader.beat()
		_, _, answering := lead.progress(replica(behind.id))
		return answering
	})
	leader.write(numbers(51, 100)...)
	eventually(t, "a later snapshot", func() bool { return leader.snapshot().Index > 90 })

	copying.open()
	eventually(t, "the follower to catch up", func() bool { return behind.last() == leader.last() })
	behind.expect(numbers(1, 100)...)
	if n := installs.Load(); n != 1 {
		t.Errorf("%d installs, want 1", n)
	}
	if _, err := behind.log.Load().LoadHistory(raftlog.Name{Base: 2}, 2, 50, 1<<20); err != nil {
		t.Errorf("the follower lacks the history: %v", err)
	}
}
