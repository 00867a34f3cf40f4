package consensus

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/wake"
	"github.com/millrace-io/millrace/internal/wire"
)

const (
	minPollPause = 10 * time.Millisecond
	pollTimeout  = 300 * time.Millisecond
	// electionTime is how long an election is left alone, at the least, before another is started.
	electionTime = 300 * time.Millisecond
	// patience is how long a replica waits for each one that is better placed to campaign.
	patience = time.Second
)

// election is what a replica without a leader remembers between polls.
type election struct {
	quietUntil    time.Time
	own           bool // the election under way is this replica's campaign
	campaigns     int
	eligibleSince time.Time
}

// expectLeader keeps this replica out of polls while an election runs.
func (i *instance) expectLeader(own bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	// An election is four writes of term or vote in a row, however slow the disks are.
	wait := max(electionTime, 8*time.Duration(i.host.cfg.State.lastCommit.Load()))
	if i.election.own = own; own {
		wait <<= min(i.election.campaigns, 4)
		i.election.campaigns++
	}
	i.election.quietUntil = time.Now().Add(min(wait+rand.N(wait/4), i.host.cfg.Tuning.Election))
}

func (i *instance) view(now time.Time) wire.PollAnswer_View {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case i.lead != nil:
		return wire.PollAnswer_VIEW_LEADING
	case i.election.own && now.Before(i.election.quietUntil):
		return wire.PollAnswer_VIEW_CAMPAIGNING
	case i.hasLeader(now) || now.Before(i.election.quietUntil):
		return wire.PollAnswer_VIEW_FOLLOWING
	default:
		return wire.PollAnswer_VIEW_LOST
	}
}

func (i *instance) answer(now time.Time) *wire.PollAnswer {
	last := i.store.Last()
	return &wire.PollAnswer{
		View: i.view(now), Term: i.raft.CurrentTerm(), LastIndex: last.Index, LastTerm: last.Term, Leaving: i.host.leaving.Load() || i.host.full() || i.host.Ailing(),
	}
}

func (h *Host) answerPoll(conn *wire.Conn, req *wire.PollRequest) *wire.PollResponse {
	resp, now := &wire.PollResponse{}, time.Now()
	for _, question := range req.Questions {
		answer := &wire.PollAnswer{}
		if i := h.find(question.Route); i != nil {
			i.mu.Lock()
			// A leader that asks is a leader no longer. One that asked before it won names an earlier term.
			if i.leader.Replica == sender(conn, question.Route) && question.Term >= i.leader.term {
				i.leader = contact{}
				wake.Nudge(h.pollNow)
			}
			if req.Resigned {
				i.resigned = max(i.resigned, question.Term)
			}
			i.mu.Unlock()
			answer = i.answer(now)
		}
		resp.Answers = append(resp.Answers, answer)
	}
	return resp
}

// poll is one replica's round of questions.
type poll struct {
	i       *instance
	own     *wire.PollAnswer
	voters  []Replica
	answers []*wire.PollAnswer // by voter; nil where the node did not answer
}

// runPolls elects leaders without waiting for Raft's timers, which are long so that idle groups cost little.
func (h *Host) runPolls() {
	for pause, orphans := minPollPause, 0; h.ctx.Err() == nil; {
		n := h.pollOnce()
		if pause = min(2*pause, 2*h.cfg.Tuning.Tick); n > orphans {
			pause = minPollPause
		}
		orphans = n
		wake.Sleep(h.ctx, minPollPause/5) // lets a burst of news gather
		select {
		case <-h.pollNow:
			pause = minPollPause
		case <-time.After(pause):
		case <-h.ctx.Done():
		}
	}
}

// pollOnce returns how many replicas had no leader.
func (h *Host) pollOnce() int {
	type batch struct {
		request wire.PollRequest
		slots   []**wire.PollAnswer
	}
	var polls []poll
	batches, now := map[uint64]*batch{}, time.Now()
	for _, i := range h.instances() {
		if i.view(now) != wire.PollAnswer_VIEW_LOST {
			continue
		}
		own, voters := i.answer(now), i.voters()
		if own.View != wire.PollAnswer_VIEW_LOST || len(voters) == 0 {
			continue
		}
		p := poll{i, own, voters, make([]*wire.PollAnswer, len(voters))}
		for n, voter := range voters {
			if voter == i.group.cfg.Self {
				p.answers[n] = own
				continue
			}
			if batches[voter.Disk] == nil {
				batches[voter.Disk] = &batch{}
			}
			b := batches[voter.Disk]
			b.request.Questions = append(b.request.Questions, &wire.CampaignRequest{Route: i.route(voter), Term: own.Term})
			b.slots = append(b.slots, &p.answers[n])
		}
		polls = append(polls, p)
	}
	if len(polls) == 0 {
		return 0
	}

	ctx, cancel := context.WithTimeout(h.ctx, pollTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for disk, b := range batches {
		if conn, _ := h.peer(disk).control.Conn(); conn != nil {
			asking.Go(func() {
				var resp wire.PollResponse
				if _, err := conn.Do(ctx, wire.Op_OP_POLL, &b.request, &resp); err == nil && len(resp.Answers) == len(b.slots) {
					for n, slot := range b.slots {
						*slot = resp.Answers[n]
					}
				}
			})
		}
	}
	asking.Wait()
	for _, p := range polls {
		p.conclude()
	}
	return len(polls)
}

func (p poll) conclude() {
	i, members := p.i, p.i.group.members.Load()
	self := slices.Index(p.voters, i.group.cfg.Self)
	// Voters that the members do not rank are ordered as in the configuration, which is the same for all.
	rank := func(n int) int { return members.rank(p.voters[n])*len(p.voters) + n }
	eligible, ahead, term := judge(p.own, p.answers, self, rank)

	i.mu.Lock()
	now := time.Now()
	if !eligible {
		i.election.eligibleSince = time.Time{}
	} else if i.election.eligibleSince.IsZero() {
		i.election.eligibleSince = now
	}
	due := eligible && now.Sub(i.election.eligibleSince) >= time.Duration(ahead)*patience
	i.mu.Unlock()
	if due && i.view(now) == wire.PollAnswer_VIEW_LOST {
		i.campaign(p.own.Term, term)
	}
}

// judge says whether a majority has lost the leader and would vote for self,
// how many voters are better placed, and the highest term among them all.
// A campaign skips the pre-vote, so one replica's suspicion is never enough.
//
// self is -1 for a replica without a vote. It waits for every voter, since it is needed
// only where one of them still counts on its vote, and its log is too good to give it.
func judge(own *wire.PollAnswer, answers []*wire.PollAnswer, self int, rank func(int) int) (eligible bool, ahead int, term uint64) {
	supporters, term := 0, own.Term
	outranks := func(n int) bool { return self < 0 || rank(n) < rank(self) }
	for n, a := range answers {
		if a == nil {
			continue
		}
		term = max(term, a.Term)
		switch a.View {
		case wire.PollAnswer_VIEW_LEADING:
			if a.Term >= own.Term {
				return false, 0, 0
			}
		case wire.PollAnswer_VIEW_ABSENT:
			// A new group gives its preferred leader a moment to be created.
			if own.Term <= 1 && outranks(n) {
				ahead++
			}
		case wire.PollAnswer_VIEW_LOST:
			byLog := cmp.Or(cmp.Compare(a.LastTerm, own.LastTerm), cmp.Compare(a.LastIndex, own.LastIndex))
			if byLog <= 0 {
				supporters++
			}
			preferred := outranks(n)
			if a.Leaving != own.Leaving {
				preferred = own.Leaving
			}
			if byLog > 0 || (byLog == 0 && preferred) {
				ahead++
			}
		case wire.PollAnswer_VIEW_CAMPAIGNING:
			ahead++
		case wire.PollAnswer_VIEW_FOLLOWING:
		}
	}
	if self < 0 {
		ahead = len(answers)
	}
	return supporters > len(answers)/2, ahead, term
}

// campaign starts an election above term, provided that the replica is still in the term that it was asked in.
func (i *instance) campaign(asked, term uint64) bool {
	state := i.raft.State()
	// The record shows a new term at once, and Raft only after syncing it.
	if state == raft.Leader || i.state.get().Term != asked {
		return false
	}
	i.expectLeader(true)
	if state == raft.Candidate {
		term = max(term, asked+1) // only a later term ends a candidacy before its timer does
	}
	if term > asked && i.offer(&raft.AppendEntriesRequest{RPCHeader: header(Replica{}), Term: term}) == nil {
		return false
	}
	return i.offer(&raft.TimeoutNowRequest{RPCHeader: header(Replica{})}) != nil
}
