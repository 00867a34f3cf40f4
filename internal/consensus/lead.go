package consensus

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/wire"
)

// inSyncLag is how long ago a follower may last have held the whole log, and still count as keeping up.
const inSyncLag = 2 * time.Second

// Lead is one term of leadership.
type Lead struct {
	Term uint64

	i      *instance
	ctx    context.Context
	cancel context.CancelFunc

	ready     atomic.Bool // the barrier has been applied
	closing   atomic.Bool // leadership is being handed over
	inFlight  atomic.Int64
	withheld  atomic.Bool // and counted in inFlight
	tending   atomic.Bool
	settled   atomic.Pointer[Members]   // the members that the configuration is known to match
	refusedAt atomic.Pointer[time.Time] // when a hand-over last failed; changes of members do not wait for the next

	mu        sync.Mutex
	followers map[raft.ServerID]*follower
}

// follower is a leader's account of another replica.
type follower struct {
	Replica
	lead   *Lead
	peer   *peer
	ctx    context.Context // ends with the term, or when the replica is removed
	cancel context.CancelFunc

	// Guarded by lead.mu.
	match     uint64
	caughtUp  time.Time // when the log last ended at or below match
	answering bool
}

func newLead(i *instance, term uint64) *Lead {
	l := &Lead{Term: term, i: i, followers: map[raft.ServerID]*follower{}}
	l.ctx, l.cancel = context.WithCancel(i.ctx)
	return l
}

// barrier is an empty command. Raft's futures can go unanswered, so nothing here waits on one.
func (l *Lead) barrier() { l.i.raft.Apply(nil, 0) }

// begin follows the barrier. A replica without a vote was elected only to pass on its log, which a majority now holds.
func (l *Lead) begin() {
	g := l.i.group
	if !slices.Contains(l.i.voters(), g.cfg.Self) {
		l.stepDown(l.Term + 1)
		return
	}
	g.cfg.Machine.Lead(l)
	l.ready.Store(true)
	g.host.Elections.Add(1)
}

// Context ends with the term. Proposals that have not been applied by then may still commit.
func (l *Lead) Context() context.Context { return l.ctx }

// Open reports whether new work may be taken on.
func (l *Lead) Open() bool { return !l.closing.Load() && l.ctx.Err() == nil }

// Propose appends an entry after those proposed before it. Either the machine
// applies it in this term, or the term ends. data must not be empty.
func (l *Lead) Propose(data, batches []byte) {
	if l.ctx.Err() == nil {
		l.inFlight.Add(1)
		l.i.raft.ApplyLog(raft.Log{Data: data, Extensions: batches}, 0)
	}
}

// Withhold says whether the machine has an entry that it will propose in a moment. A hand-over waits for that as for one in flight.
func (l *Lead) Withhold(now bool) {
	if was := l.withheld.Swap(now); now && !was {
		l.inFlight.Add(1)
	} else if was && !now {
		l.inFlight.Add(-1)
	}
}

// Drained reports whether no entry is in flight or withheld.
func (l *Lead) Drained() bool { return l.inFlight.Load() <= 0 }

// Confirm returns nil if this replica still led after the call began, by the
// word of a majority of voters. Raft's VerifyLeader counts non-voters and old replies.
func (l *Lead) Confirm(ctx context.Context) error {
	voters := l.i.voters()
	answers := make(chan bool, len(voters))
	for _, voter := range voters {
		if voter == l.i.group.cfg.Self {
			answers <- true
		} else if f := l.follower(voter.id()); f != nil {
			f.beat(true, func(ok bool) { answers <- ok })
		} else {
			answers <- false
		}
	}
	for yes, no := 0, 0; no <= (len(voters)-1)/2 && l.ctx.Err() == nil; {
		if yes > len(voters)/2 {
			return nil
		}
		select {
		case ok := <-answers:
			if ok {
				yes++
			} else {
				no++
			}
		case <-l.ctx.Done():
		case <-ctx.Done():
			return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "a majority of the replicas of %s did not answer in time", l.i.group.cfg.Name)
		}
	}
	return wire.Errorf(wire.Code_CODE_NOT_LEADER, "%s has no leader that a majority of its replicas confirms", l.i.group.cfg.Name)
}

// Announce tells the followers what has been applied, ahead of the next heartbeat.
func (l *Lead) Announce() {
	for _, server := range l.i.servers() {
		if f := l.follower(server.ID); f != nil {
			f.beat(true, func(bool) {})
		}
	}
}

// follower returns nil for this replica itself, and for one that is not in the group.
func (l *Lead) follower(id raft.ServerID) *follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.followers[id]
	if f == nil && replicaOf(id) != l.i.group.cfg.Self && l.includes(id) {
		f = &follower{Replica: replicaOf(id), lead: l}
		f.peer = l.i.host.peer(f.Disk)
		f.ctx, f.cancel = context.WithCancel(l.ctx)
		l.followers[id] = f
	}
	return f
}

func (l *Lead) includes(id raft.ServerID) bool {
	return slices.ContainsFunc(l.i.servers(), func(s raft.Server) bool { return s.ID == id })
}

// configured ends the calls that are being held for replicas that have left.
func (l *Lead) configured() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, f := range l.followers {
		if !l.includes(id) {
			f.cancel()
			delete(l.followers, id)
		}
	}
}

func (f *follower) noteAnswer(answered bool) {
	f.lead.mu.Lock()
	defer f.lead.mu.Unlock()
	if f.answering = answered; !answered {
		f.caughtUp = time.Time{}
	}
}

// noteMatch records an append that began when the leader's log ended at last.
func (f *follower) noteMatch(match, last uint64, began time.Time) {
	f.lead.mu.Lock()
	defer f.lead.mu.Unlock()
	f.answering, f.match = true, max(f.match, match)
	if match >= last {
		f.caughtUp = began
	}
}

// progress returns what a replica is known to hold, and whether it is answering.
func (l *Lead) progress(r Replica) (match uint64, caughtUp time.Time, answering bool) {
	f := l.follower(r.id())
	if f == nil {
		return 0, time.Time{}, false
	}
	conn, _ := f.peer.control.Conn()
	l.mu.Lock()
	defer l.mu.Unlock()
	return f.match, f.caughtUp, f.answering && conn != nil
}

func (l *Lead) inSync(r Replica) bool {
	match, caughtUp, answering := l.progress(r)
	return answering && (match >= l.i.applied.Load().Index || time.Since(caughtUp) < inSyncLag)
}

// oldestNeeded pins the window for followers that are catching up, who would otherwise chase it for ever. One without room is not catching up.
func (l *Lead) oldestNeeded() uint64 {
	oldest := uint64(math.MaxUint64)
	for _, server := range l.i.servers() {
		if match, _, answering := l.progress(replicaOf(server.ID)); answering && !l.i.host.peer(replicaOf(server.ID).Disk).full.Load() {
			oldest = min(oldest, match+1)
		}
	}
	return oldest
}

// stepDown makes Raft a follower in a later term. Raft itself ignores the term in a heartbeat's reply.
func (l *Lead) stepDown(term uint64) {
	l.cancel()
	i := l.i
	i.mu.Lock()
	defer i.mu.Unlock()
	i.spawnLocked(func() { _, _ = i.deliver(i.ctx, &raft.AppendEntriesRequest{RPCHeader: header(Replica{}), Term: term}) })
}

// resign tells the other voters not to wait for a leader that has been silenced.
func (l *Lead) resign() {
	for _, voter := range l.i.voters() {
		if f := l.follower(voter.id()); f != nil {
			if conn, _ := f.peer.control.Conn(); conn != nil {
				question := &wire.CampaignRequest{Route: l.i.route(voter), Term: l.Term}
				_, _ = conn.Begin(wire.Call{Op: wire.Op_OP_POLL, Header: &wire.PollRequest{Questions: []*wire.CampaignRequest{question}, Resigned: true}})
			}
		}
	}
}
