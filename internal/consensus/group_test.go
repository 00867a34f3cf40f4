package consensus

import (
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

// Raft panics if it is told that a term was not written.
func TestFailedTermWriteSilencesTheReplica(t *testing.T) {
	failing := func(t *testing.T, cause error) (*node, caller) {
		n := newCluster(t, 1, 2, 3).node(1)
		n.onDisk(crashfs.Commit, func() error { return cause })
		leader := n.calledBy(2)
		if leader.tryAppend(2, founding, 0, encodeEntries(1, 2, 1)) == nil || n.last() != founding {
			t.Fatal("it took an entry of a term that is not on its disk")
		}
		return n, leader
	}
	t.Run("until there is space", func(t *testing.T) {
		n, leader := failing(t, syscall.ENOSPC)
		n.expectProblem("restarting")
		n.disk.SetHook(nil)
		n.expectRestart(1)
		leader.append(2, founding, 2, 1)
		n.expect(1)
	})
	t.Run("until the node restarts", func(t *testing.T) {
		n, _ := failing(t, syscall.EIO)
		n.expectProblem("fenced")
		n.disk.SetHook(nil)
		n.restart()
		n.calledBy(2).append(2, founding, 2, 1)
		n.expect(1)
	})
}

// NewRaft writes back the term that it has just read, which would be a sync for each group of a node.
func TestStartWritesNoUnchangedTerm(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.group.Stop()
	var commits atomic.Int64
	n.onDisk(crashfs.Commit, func() error {
		commits.Add(1)
		return nil
	})
	n.group = n.host.Start(n.group.cfg)
	if term := n.term(); term != 1 || commits.Load() > 0 {
		t.Fatalf("it started in term %d, with %d writes", term, commits.Load())
	}
}

func TestRestartAppliesWhatWasCommittedWithoutALeader(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.calledBy(2).append(2, founding, 3, 1, 2, 99)
	n.expect(1, 2)
	n.restart()
	n.expect(1, 2)

	n.calledBy(3).append(3, at(3, 2), 4, 3)
	n.expect(1, 2, 3)
}

func TestHintThatTheLogDoesNotHoldIsIgnored(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.calledBy(2).append(2, founding, 0, 98, 99)
	state := n.group.running().state
	state.advance(&state.record.Applied, at(3, 3))
	n.restart()
	n.calledBy(3).append(3, founding, 3, 1, 2)
	n.expect(1, 2)
}

func TestSnapshotsGoByBytes(t *testing.T) {
	c := newCluster(t, 1)
	c.tuning.SnapshotBytes = 64 << 10
	n := c.node(1)
	n.write(1)
	never(t, "a small entry caused a snapshot", func() bool { return n.snapshot().Point != founding })

	lead, batches := n.leading(), make([]byte, c.tuning.SnapshotBytes)
	lead.Propose(payload(lead.Term, 2, batches), batches)
	n.expect(1, 2)
	eventually(t, "a snapshot of the large entry", func() bool { return n.snapshot().Point == n.last() })
	n.restart()
	n.expect(1, 2)
}

// Raft panics on an entry that it cannot read.
func TestDamagedLogIsFencedBeforeRaftStarts(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.calledBy(2).append(2, founding, 0, 1, 2, 3)
	n.stop()
	names, err := n.fs.List(groupDir)
	must(t, err)
	for _, name := range names {
		if !strings.HasPrefix(name, "snapshot") {
			must(t, n.disk.FlipBit(path.Join(groupDir, name), 150))
		}
	}
	n.start()
	n.expectProblem("fenced")
	if n.calledBy(3).vote(3, at(9, 2)) == nil {
		t.Fatal("a fenced replica voted")
	}
}

func TestLogFromALaterTermThanTheRecordIsFenced(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.calledBy(2).append(5, founding, 0, 1)
	must(t, n.group.running().state.save(func(r *replicaRecord) { r.Term = 4 }))
	n.restart()
	n.expectProblem("fenced")
}
