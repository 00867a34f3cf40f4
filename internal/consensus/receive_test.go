package consensus

import (
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

// Off the main loop, the term would change in the middle of the old leader's append.
func TestHeartbeatsWaitForTheMainLoop(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	old, next := n.calledBy(2), n.calledBy(3)
	writing := n.holdDisk(crashfs.Write, nil)
	appending := background(t, func() error { return old.tryAppend(2, founding, 0, encodeEntries(1, 2, 1)) })
	writing.awaitCaller()

	beating := background(t, func() error { return next.heartbeat(3, founding) })
	never(t, "the term changed during an append", func() bool { return n.term() != 2 })
	writing.open()
	must(t, appending.wait("the append"))
	must(t, beating.wait("the heartbeat"))
	if term := n.term(); term != 3 {
		t.Fatalf("the term is %d after a heartbeat of term 3", term)
	}
}

func TestStaleTailIsNotCommitted(t *testing.T) {
	for name, announce := range map[string]func(caller) error{
		"by an append":   func(c caller) error { return c.tryAppend(3, at(2, 2), 4, nil) },
		"by a heartbeat": func(c caller) error { return c.heartbeat(3, at(4, 3)) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newCluster(t, 1, 2, 3).node(1)
			n.calledBy(2).append(2, founding, 0, 1, 98, 99)
			leader := n.calledBy(3)
			must(t, announce(leader))

			leader.append(3, at(2, 2), 0, 2, 3)
			must(t, leader.heartbeat(3, at(4, 3)))
			n.expect(1, 2, 3)
		})
	}
}

// The power goes at each write of a vote in turn. The candidate of the vote before, now stale, then asks in the new term.
func TestVoteSurvivesAPowerCutWhole(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	for cutAt, granted := int64(1), false; !granted; cutAt++ {
		if cutAt > 4 {
			t.Fatal("no vote was granted, even with the power on")
		}
		term, stale := uint64(10*cutAt), n.last()
		must(t, n.calledBy(2).vote(term, stale))
		n.calledBy(3).append(term+1, stale, 0, 1)
		n.restart() // leaves no lazy write to be counted

		var commits atomic.Int64
		n.onDisk(crashfs.Commit, func() error {
			if commits.Add(1) == cutAt {
				n.disk.PowerCut()
			}
			return nil
		})
		granted = n.calledBy(3).vote(term+2, n.last()) == nil
		n.disk.SetHook(nil)
		n.disk.PowerCut()
		n.restart()

		if err := n.calledBy(2).vote(term+2, stale); !errors.Is(err, errRefused) {
			t.Fatalf("after a cut at write %d, the stale candidate got %v, want a refusal", cutAt, err)
		}
		if err := n.calledBy(2).vote(term+2, n.last()); errors.Is(err, errRefused) != granted {
			t.Fatalf("after a cut at write %d, with the first vote granted: %v, a second candidate got %v", cutAt, granted, err)
		}
	}
}

func TestWipedReplicaCannotVoteAsItsFormerSelf(t *testing.T) {
	voted := func(t *testing.T) *node {
		n := newCluster(t, 1, 2, 3).node(1)
		must(t, n.calledBy(2).vote(2, founding))
		n.calledBy(2).append(2, founding, 0, 1)
		return n
	}
	for name, lost := range map[string]string{"its folder is lost": groupDir, "its term and vote are lost": stateFile} {
		t.Run(name, func(t *testing.T) {
			n := voted(t)
			n.stop()
			must(t, n.disk.Delete(lost))
			n.start()
			if n.calledBy(3).vote(3, founding) == nil {
				t.Fatal("it voted for a candidate that lacks an acknowledged entry")
			}
			n.expectProblem("fenced")
		})
	}
	t.Run("a request names another replica", func(t *testing.T) {
		candidate := voted(t).calledBy(3)
		candidate.route.To++
		if err := candidate.vote(3, at(2, 2)); !wire.HasCode(err, wire.Code_CODE_UNAVAILABLE) {
			t.Fatalf("got %v, want no answer from the replica", err)
		}
	})
	t.Run("a candidate has a new disk", func(t *testing.T) {
		candidate := voted(t).calledBy(4)
		if err := candidate.vote(2, at(2, 2)); !errors.Is(err, errRefused) {
			t.Fatalf("asking again for its former self's vote got %v, want a refusal", err)
		}
		if err := candidate.vote(3, founding); !errors.Is(err, errRefused) {
			t.Fatalf("asking without the entry that it lost got %v, want a refusal", err)
		}
	})
}

// Raft's cached last entry is the one that it has just deleted.
func TestFailedStoreAfterATruncationAcknowledgesNothing(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	n.calledBy(2).append(2, founding, 0, 1, 98, 99)
	n.onStore.set(func([]*raft.Log) error { return syscall.ENOSPC })
	leader := n.calledBy(3)
	if leader.tryAppend(3, at(2, 2), 0, encodeEntries(2, 3, 2)) == nil {
		t.Fatal("an entry that was not stored was acknowledged")
	}
	n.onStore.clear()

	n.expectRestart(1)
	if err := leader.tryAppend(3, at(4, 2), 4, nil); !errors.Is(err, errRefused) {
		t.Fatalf("an append after a deleted entry got %v, want a refusal", err)
	}
	leader.append(3, at(2, 2), 3, 2)
	n.expect(1, 2)
}

// The truncation arrives as DeleteRange(10, 10), which also reads as a trim of the window's head.
func TestConflictingTailThatIsTheWholeWindow(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	old := n.calledBy(2)
	must(t, old.install(2, n.snapshotAt(at(9, 2), "[1]")))
	old.append(2, at(9, 2), 9, 99)

	n.calledBy(3).append(3, at(9, 2), 10, 2)
	n.expect(1, 2)
	n.disk.PowerCut()
	n.restart()
	n.calledBy(3).append(3, at(10, 3), 10)
	n.expect(1, 2)
}

func TestFollowerAcknowledgesOnlyWhatIsSynced(t *testing.T) {
	for name, outcome := range map[string]error{"the sync is slow": nil, "the sync fails": syscall.EIO} {
		t.Run(name, func(t *testing.T) {
			n := newCluster(t, 1, 2, 3).node(1)
			leader, syncing := n.calledBy(2), n.holdDisk(crashfs.Sync, outcome)
			send := func() error { return leader.tryAppend(2, founding, 0, encodeEntries(1, 2, 1)) }
			first := background(t, send)
			syncing.awaitCaller()
			repeated := background(t, send) // stores nothing, but promises as much
			never(t, "an append was answered before its sync", func() bool { return first.ended() || repeated.ended() })

			syncing.open()
			for _, k := range []*task{first, repeated} {
				if err := k.wait("the answer"); (err == nil) != (outcome == nil) {
					t.Fatalf("the sync returned %v, and the append %v", outcome, err)
				}
			}
			if outcome != nil {
				n.expectProblem("fenced")
			}
		})
	}
}

func TestMalformedRequestsChangeNothing(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	leader, good := n.calledBy(2), encodeEntries(1, 2, 1)
	flipped := slices.Clone(good)
	flipped[len(flipped)-1] ^= 1
	for name, body := range map[string][]byte{
		"a torn entry":             good[:len(good)-1],
		"a flipped bit":            flipped,
		"a gap":                    encodeEntries(2, 2, 1),
		"an entry of a later term": encodeEntries(1, 3, 1),
		"a bad configuration":      raftlog.EncodeHead(&raft.Log{Index: 2, Term: 2, Type: raft.LogConfiguration, Data: []byte{0xc1}}),
	} {
		if err := leader.tryAppend(2, founding, 2, body); !wire.HasCode(err, wire.Code_CODE_CORRUPT_BATCH) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	snapshot := n.snapshotAt(at(5, 2), "[]")
	snapshot.Config = []byte{0xc1}
	if leader.install(2, snapshot) == nil {
		t.Error("a snapshot with a bad configuration was installed")
	}
	if last := n.last(); last != founding {
		t.Fatalf("the log ends at %v", last)
	}
	leader.append(2, founding, 2, 1)
	n.expect(1)
}

func FuzzAppendRequest(f *testing.F) {
	f.Add(uint32(2), uint32(1), uint32(9), uint32(0), encodeEntries(1, 2, 1, 2, 3))
	f.Add(uint32(2), uint32(1), uint32(3), uint32(3), encodeEntries(1, 2, 1, 2, 3))
	f.Add(uint32(2), uint32(1), uint32(9), uint32(7), encodeEntries(1, 2, 1))
	f.Add(uint32(1), uint32(4), uint32(9), uint32(0), encodeEntries(4, 2, 1))
	f.Add(uint32(3), uint32(5), uint32(9), uint32(2), []byte{})
	f.Fuzz(func(t *testing.T, term, prev, commit, snapshot uint32, body []byte) {
		req := &wire.AppendRequest{Term: uint64(term), PrevIndex: uint64(prev), PrevTerm: 1, Commit: uint64(commit)}
		request, proven, err := appendRequest(req, body, at(uint64(snapshot), 1))
		if err != nil {
			if !wire.HasCode(err, wire.Code_CODE_CORRUPT_BATCH) {
				t.Fatal(err)
			}
			return
		}
		if request.LeaderCommitIndex > proven.Index || request.LeaderCommitIndex > req.Commit {
			t.Fatalf("commits %d, where the leader said %d and the request proves %d", request.LeaderCommitIndex, commit, proven.Index)
		}
		end := request.PrevLogEntry
		if end != uint64(max(prev, snapshot)) {
			t.Fatalf("follows %d, want the later of %d and the snapshot at %d", end, prev, snapshot)
		}
		for _, e := range request.Entries {
			if end++; e.Index != end || e.Term > req.Term {
				t.Fatalf("entry %d of term %d stands at %d in a request of term %d", e.Index, e.Term, end, term)
			}
		}
		if end != max(proven.Index, uint64(snapshot)) {
			t.Fatalf("ends at %d, but claims to prove %d", end, proven.Index)
		}
	})
}
