package consensus

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

// script stands in for a node. It agrees to everything, unless its hook blocks or refuses.
type script struct {
	onCall hook[call]
	// following makes it a replica that has a leader, and so gives no support.
	following atomic.Bool

	mu    sync.Mutex
	calls []call
}

// call is a request that a script received.
type call struct {
	op      wire.Op
	term    uint64
	preVote bool
	entries []raft.Log
	bytes   int
}

func (c *cluster) script(id uint64) *script {
	s := &script{}
	c.t.Cleanup(c.listen(id, func(r *wire.Request) {
		r.Go(func(context.Context) (wire.Response, error) {
			received, answer, err := s.answer(r)
			if err != nil {
				c.t.Errorf("script %d received a malformed %v: %v", id, r.Op, err)
			}
			s.mu.Lock()
			s.calls = append(s.calls, received)
			s.mu.Unlock()
			return wire.Response{Header: answer}, s.onCall.call(received)
		})
	}))
	return s
}

// scriptedLeader returns a real node that leads two scripts, which have acknowledged its whole log.
func (c *cluster) scriptedLeader() (leader *node, second, third *script) {
	second, third = c.script(2), c.script(3)
	leader = leaderOf(c.t, 3, c.node(1))
	for _, r := range replicas(2, 3) {
		eventually(c.t, "the scripts to catch up", func() bool {
			match, _, _ := leader.lead.Load().progress(r)
			return match == leader.last().Index
		})
	}
	return leader, second, third
}

func (s *script) answer(r *wire.Request) (c call, answer proto.Message, err error) {
	c = call{op: r.Op, bytes: len(r.Body)}
	switch r.Op {
	case wire.Op_OP_APPEND:
		var req wire.AppendRequest
		err = r.Decode(&req)
		for body := r.Body; len(body) > 0 && err == nil; {
			var e raft.Log
			e, body, err = raftlog.ParseEntry(body)
			c.entries = append(c.entries, e)
		}
		c.term, answer = req.Term, &wire.AppendResponse{Term: req.Term, Success: true}
	case wire.Op_OP_HEARTBEAT:
		var req wire.Heartbeats
		err = r.Decode(&req)
		resp := &wire.HeartbeatResponse{}
		for _, beat := range req.Beats {
			resp.Terms = append(resp.Terms, beat.Term)
		}
		answer = resp
	case wire.Op_OP_VOTE:
		var req wire.VoteRequest
		err = r.Decode(&req)
		c.term, c.preVote, answer = req.Term, req.PreVote, &wire.VoteResponse{Term: req.Term, Granted: !s.following.Load()}
	case wire.Op_OP_POLL:
		view := wire.PollAnswer_VIEW_LOST
		if s.following.Load() {
			view = wire.PollAnswer_VIEW_FOLLOWING
		}
		answer = &wire.PollResponse{Answers: []*wire.PollAnswer{{View: view}}}
	default:
		answer = &wire.Empty{}
	}
	return c, answer, err
}

func (s *script) received(op wire.Op) []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c call) bool { return c.op != op })
}

// wasSent reports whether an append has carried this value.
func (s *script) wasSent(value uint64) bool {
	return slices.ContainsFunc(s.received(wire.Op_OP_APPEND), func(c call) bool {
		return slices.ContainsFunc(c.entries, func(e raft.Log) bool {
			envelope, err := raftlog.ParseEnvelope(e.Data)
			return e.Type == raft.LogCommand && err == nil && envelope.Hash == value
		})
	})
}

// hold makes requests of one kind wait at a gate.
func (s *script) hold(op wire.Op, g *gate) *gate {
	s.onCall.set(func(c call) error {
		if c.op == op {
			g.pass()
		}
		return nil
	})
	return g
}

// refuse fails the requests of one kind.
func (s *script) refuse(op wire.Op) {
	s.onCall.set(func(c call) error {
		if c.op == op {
			return errRefused
		}
		return nil
	})
}

// caller speaks to a real node in another replica's name.
type caller struct {
	n     *node
	conn  *wire.Conn
	route *wire.Route
}

func (n *node) calledBy(id uint64) caller {
	conn, err := n.dial(n.t.Context(), id, n.id)
	must(n.t, err)
	n.t.Cleanup(conn.Close)
	return caller{n, conn, &wire.Route{Group: uint64(testGroup), From: 1, To: 1}}
}

func (c caller) do(op wire.Op, request, reply proto.Message, body ...[]byte) error {
	ctx, cancel := context.WithTimeout(c.n.t.Context(), waitLimit)
	defer cancel()
	_, err := c.conn.Do(ctx, op, request, reply, body...)
	return err
}

func at(index, term uint64) raftlog.Point { return raftlog.Point{Index: index, Term: term} }

// founding is where a founder's log begins.
var founding = at(1, 1)

// encodeEntries encodes one entry for each value, to follow an index.
func encodeEntries(after, term uint64, values ...uint64) (body []byte) {
	for n, v := range values {
		body = append(body, raftlog.EncodeHead(&raft.Log{Index: after + 1 + uint64(n), Term: term, Data: payload(term, v, nil)})...)
	}
	return body
}

// tryAppend returns errRefused if the replica answers no.
func (c caller) tryAppend(term uint64, prev raftlog.Point, commit uint64, body []byte) error {
	var resp wire.AppendResponse
	err := c.do(wire.Op_OP_APPEND, &wire.AppendRequest{Route: c.route, Term: term, PrevIndex: prev.Index, PrevTerm: prev.Term, Commit: commit}, &resp, body)
	if err == nil && !resp.Success {
		return errRefused
	}
	return err
}

func (c caller) append(term uint64, prev raftlog.Point, commit uint64, values ...uint64) {
	c.n.t.Helper()
	must(c.n.t, c.tryAppend(term, prev, commit, encodeEntries(prev.Index, term, values...)))
}

func (c caller) heartbeat(term uint64, commit raftlog.Point) error {
	beat := &wire.Heartbeat{Route: c.route, Term: term, CommitIndex: commit.Index, CommitTerm: commit.Term}
	return c.do(wire.Op_OP_HEARTBEAT, &wire.Heartbeats{Beats: []*wire.Heartbeat{beat}}, nil)
}

// vote returns nil if the vote is granted, and errRefused if the replica answers no.
func (c caller) vote(term uint64, last raftlog.Point) error {
	var resp wire.VoteResponse
	err := c.do(wire.Op_OP_VOTE, &wire.VoteRequest{Route: c.route, Term: term, LastIndex: last.Index, LastTerm: last.Term, Invited: true}, &resp)
	if err == nil && !resp.Granted {
		return errRefused
	}
	return err
}

func (c caller) install(term uint64, s raftlog.Snapshot) error {
	var resp wire.AppendResponse
	err := c.do(wire.Op_OP_INSTALL, &wire.InstallRequest{Route: c.route, Term: term}, &resp, s.Encode())
	if err == nil && !resp.Success {
		return errRefused
	}
	return err
}

// snapshotAt is a snapshot of the node's group with no segments, whose state is a list in JSON.
func (n *node) snapshotAt(p raftlog.Point, state string) raftlog.Snapshot {
	return raftlog.Snapshot{Point: p, Config: n.snapshot().Config, ConfigIndex: 1, State: []byte(state)}.Bare()
}
