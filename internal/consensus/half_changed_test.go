package consensus

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

// In these tests a change of members has reached some replicas and not others, and its leader is lost to them for good.

// configure sends a configuration as the entry after prev.
func (c caller) configure(term uint64, prev raftlog.Point, commit uint64, voters []uint64, nonVoters ...uint64) {
	c.n.t.Helper()
	var config raft.Configuration
	for suffrage, disks := range [][]uint64{raft.Voter: voters, raft.Nonvoter: nonVoters} {
		for _, r := range replicas(disks...) {
			config.Servers = append(config.Servers, raft.Server{Suffrage: raft.ServerSuffrage(suffrage), ID: r.id(), Address: raft.ServerAddress(r.id())})
		}
	}
	entry := &raft.Log{Index: prev.Index + 1, Term: term, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(config)}
	must(c.n.t, c.tryAppend(term, prev, commit, raftlog.EncodeHead(entry)))
}

// followersOf starts nodes that follow a scripted leader in term 2, until its connections close.
func (c *cluster) followersOf(leader uint64, disks ...uint64) (nodes []*node, callers []caller) {
	for _, disk := range disks {
		n := c.node(disk)
		to := n.calledBy(leader)
		must(c.t, to.heartbeat(2, founding))
		nodes, callers = append(nodes, n), append(callers, to)
	}
	return nodes, callers
}

func hangUp(callers []caller) {
	for _, c := range callers {
		c.conn.Close()
	}
}

func TestPromotedReplicaGetsTheVoteOfOneThatMissedItsPromotion(t *testing.T) {
	for name, missed := range map[string]uint64{"its promotion": 1, "its addition too": 2} {
		t.Run(name, func(t *testing.T) {
			nodes, to := newCluster(t, 1, 2, 3).followersOf(3, 1, 2, 4)
			current, behind, promoted := to[0], to[1], to[2]
			must(t, promoted.install(2, nodes[0].snapshotAt(founding, "[]")))
			for _, c := range []caller{current, promoted} {
				c.configure(2, founding, 0, []uint64{1, 2, 3}, 4)
				c.configure(2, at(2, 2), 0, []uint64{1, 2, 3, 4})
			}
			if missed == 1 {
				behind.configure(2, founding, 0, []uint64{1, 2, 3}, 4)
			}
			promoted.append(2, at(3, 2), 0, 1)
			hangUp(to)

			leaderOf(t, 3, nodes...).write(2)
			behind.n.expect(1, 2)
		})
	}
}

func TestReplicaWithoutAVotePassesOnTheLogThatBlocksAnElection(t *testing.T) {
	three, four := []uint64{1, 2, 3}, []uint64{1, 2, 3, 4}
	for name, tell := range map[string]func(first, second, voteless caller){
		"only it knows of its demotion": func(first, second, voteless caller) {
			for _, c := range []caller{first, second, voteless} {
				c.configure(2, at(2, 2), 0, four)
			}
			voteless.configure(2, at(3, 2), 3, three, 4)
		},
		"only it knows of its removal": func(first, second, voteless caller) {
			for _, c := range []caller{first, second, voteless} {
				c.configure(2, at(2, 2), 0, four)
			}
			voteless.configure(2, at(3, 2), 3, three)
		},
		"its promotion was overtaken by a later term": func(first, second, voteless caller) {
			for _, c := range []caller{first, second, voteless} {
				c.configure(2, at(2, 2), 3, three, 4)
			}
			first.configure(2, at(3, 2), 3, four)
			must(voteless.n.t, voteless.tryAppend(3, at(3, 2), 3, raftlog.EncodeHead(&raft.Log{Index: 4, Term: 3, Type: raft.LogNoop})))
		},
	} {
		t.Run(name, func(t *testing.T) {
			nodes, to := newCluster(t, 1, 2, 3).followersOf(3, 1, 2, 4)
			must(t, to[2].install(2, nodes[0].snapshotAt(founding, "[]")))
			for _, c := range to {
				c.append(2, founding, 0, 1)
			}
			tell(to[0], to[1], to[2])
			hangUp(to)

			leaderOf(t, 2, nodes[:2]...).write(2)
			nodes[0].expect(1, 2)
			if nodes[2].lead.Load() != nil {
				t.Fatal("a replica without a vote took work")
			}
		})
	}
}

func TestReplicaWithoutAVoteLeavesAHealthyLeaderAlone(t *testing.T) {
	for name, nonVoters := range map[string][]uint64{"demoted": {1}, "removed": nil} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1, 2, 3)
			voter := c.script(2)
			voter.following.Store(true)
			nodes, to := c.followersOf(3, 1)
			to[0].configure(2, founding, 0, []uint64{2}, nonVoters...)
			hangUp(to)

			eventually(t, "a poll", func() bool { return len(voter.received(wire.Op_OP_POLL)) > 0 })
			time.Sleep(2 * patience)
			if asked := voter.received(wire.Op_OP_VOTE); len(asked) > 0 || nodes[0].term() != 2 {
				t.Fatalf("it asked for %d votes, and is in term %d", len(asked), nodes[0].term())
			}
			voter.following.Store(false)
			eventually(t, "a campaign, once the leader is lost", func() bool { return len(voter.received(wire.Op_OP_VOTE)) > 0 })
		})
	}
}

func TestPreVoteIsOnlyForVoters(t *testing.T) {
	n := newCluster(t, 1, 2, 3).node(1)
	for disk, want := range map[uint64]bool{2: true, 4: false} {
		candidate := n.calledBy(disk)
		var resp wire.VoteResponse
		must(t, candidate.do(wire.Op_OP_VOTE, &wire.VoteRequest{Route: candidate.route, Term: 2, LastIndex: 1, LastTerm: 1, PreVote: true}, &resp))
		if resp.Granted != want {
			t.Errorf("disk %d: granted is %v, want %v", disk, resp.Granted, want)
		}
	}
}
