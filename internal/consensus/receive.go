package consensus

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

// Handle takes a peer's request if it is one of Raft's, and reports whether it was.
// The connection's greeting must have shown that the peer is of this cluster.
func (h *Host) Handle(r *wire.Request) bool {
	conn := r.Conn()
	switch r.Op {
	case wire.Op_OP_APPEND:
		wire.Answer(r, func(ctx context.Context, req *wire.AppendRequest) (*wire.AppendResponse, error) {
			return h.append(ctx, r, req)
		})
	case wire.Op_OP_HEARTBEAT:
		wire.Answer(r, func(ctx context.Context, req *wire.Heartbeats) (*wire.HeartbeatResponse, error) {
			return h.heartbeats(ctx, conn, req), nil
		})
	case wire.Op_OP_VOTE:
		wire.Answer(r, func(ctx context.Context, req *wire.VoteRequest) (*wire.VoteResponse, error) {
			return h.vote(ctx, conn, req)
		})
	case wire.Op_OP_CAMPAIGN:
		wire.Answer(r, func(_ context.Context, req *wire.CampaignRequest) (*wire.Empty, error) {
			return nil, h.takeOver(req)
		})
	case wire.Op_OP_POLL:
		wire.Answer(r, func(_ context.Context, req *wire.PollRequest) (*wire.PollResponse, error) {
			return h.answerPoll(conn, req), nil
		})
	case wire.Op_OP_INSTALL:
		wire.Answer(r, func(ctx context.Context, req *wire.InstallRequest) (*wire.AppendResponse, error) {
			return h.install(ctx, conn, req, r.Body)
		})
	case wire.Op_OP_COPY:
		r.Go(func(context.Context) (wire.Response, error) { return h.copy(r) })
	case wire.Op_OP_BORROW:
		r.Go(func(context.Context) (wire.Response, error) {
			var req wire.BorrowRequest
			if err := r.Decode(&req); err != nil {
				return wire.Response{}, err
			}
			entries, err := h.lend(&req)
			return wire.Response{Body: [][]byte{entries}}, err
		})
	case wire.Op_OP_REBUILD:
		r.Go(func(ctx context.Context) (wire.Response, error) { return wire.Response{}, h.offerSnapshot(ctx, r) })
	default:
		return false
	}
	return true
}

const maxExhaustedBytes = 16 << 10

var (
	errNotRunning = wire.Errorf(wire.Code_CODE_UNAVAILABLE, "the replica is not running")
	errExhausted  = wire.Errorf(wire.Code_CODE_DISK_FULL, "the replica's disk is full")
)

// group returns nil unless the very replica that the route names is here.
func (h *Host) group(route *wire.Route) *Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if g := h.groups[GroupID(route.GetGroup())]; g != nil && g.cfg.Self.Serial == route.GetTo() {
		return g
	}
	return nil
}

// find is group for a replica that is running.
func (h *Host) find(route *wire.Route) *instance {
	if g := h.group(route); g != nil {
		return g.running()
	}
	return nil
}

func sender(conn *wire.Conn, route *wire.Route) Replica {
	return Replica{Disk: conn.Remote().Disk, Serial: route.GetFrom()}
}

// header says who a request is from; the zero Replica is no one.
func header(from Replica) raft.RPCHeader {
	h := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}
	if from != (Replica{}) {
		h.ID = []byte(from.id())
		h.Addr = h.ID
	}
	return h
}

// offer gives Raft's main loop a request unless it is busy, and returns where the answer will come, or nil.
func (i *instance) offer(request any) <-chan raft.RPCResponse {
	answers := make(chan raft.RPCResponse, 1)
	select {
	case i.rpcs <- raft.RPC{Command: request, RespChan: answers}:
		return answers
	default:
		return nil
	}
}

// deliver gives Raft's main loop a request, and waits for the answer.
func (i *instance) deliver(ctx context.Context, request any) (any, error) {
	answers := make(chan raft.RPCResponse, 1)
	select {
	case i.rpcs <- raft.RPC{Command: request, RespChan: answers}:
		return i.await(ctx, answers)
	case <-i.ctx.Done():
	case <-ctx.Done():
	}
	return nil, errNotRunning
}

func (i *instance) await(ctx context.Context, answers <-chan raft.RPCResponse) (any, error) {
	var answer raft.RPCResponse
	select {
	case answer = <-answers:
	case <-i.ctx.Done():
	case <-ctx.Done():
		select {
		case answer = <-answers:
		default:
		}
	}
	if answer.Response == nil || answer.Error != nil || i.ctx.Err() != nil {
		return nil, errNotRunning
	}
	return answer.Response, nil
}

// heard takes Raft's answer to a leader's request.
func (i *instance) heard(answer any, from Replica, term uint64, conn *wire.Conn) *wire.AppendResponse {
	resp, _ := answer.(*raft.AppendEntriesResponse)
	if resp.Term == term {
		i.mu.Lock()
		if term >= i.leader.term && term > i.resigned {
			i.leader, i.election = contact{from, term, time.Now(), conn}, election{}
		}
		i.mu.Unlock()
	}
	return &wire.AppendResponse{Term: resp.Term, LastIndex: resp.LastLog, Success: resp.Success}
}

func (h *Host) append(ctx context.Context, r *wire.Request, req *wire.AppendRequest) (*wire.AppendResponse, error) {
	i := h.find(req.Route)
	if i == nil {
		return nil, errNotRunning
	}
	// Elections and deletes take only small entries.
	if len(r.Body) > maxExhaustedBytes && !i.group.cfg.Vital && h.cfg.Pressure() == Exhausted {
		return nil, errExhausted
	}
	from := sender(r.Conn(), req.Route)
	request, proven, err := appendRequest(req, r.Body, i.store.Snapshot().Point)
	if err != nil {
		return nil, err
	}
	request.RPCHeader = header(from)
	answer, err := i.deliver(ctx, request)
	if err != nil {
		return nil, err
	}
	r.Recycle()
	resp := i.heard(answer, from, req.Term, r.Conn())
	if resp.Success {
		err = i.sync(proven)
	}
	return resp, err
}

// appendRequest decodes a request, and returns the last entry that accepting it proves the log to hold.
func appendRequest(req *wire.AppendRequest, body []byte, snapshot raftlog.Point) (*raft.AppendEntriesRequest, raftlog.Point, error) {
	proven := raftlog.Point{Index: req.PrevIndex, Term: req.PrevTerm}
	request := &raft.AppendEntriesRequest{Term: req.Term, PrevLogEntry: req.PrevIndex, PrevLogTerm: req.PrevTerm}
	// What the snapshot covers is committed, so it matches, though Raft may no longer be able to look it up.
	if req.PrevIndex < snapshot.Index {
		request.PrevLogEntry, request.PrevLogTerm = snapshot.Index, snapshot.Term
	}
	for len(body) > 0 {
		e, rest, err := raftlog.ParseEntry(body)
		if err == nil && e.Type == raft.LogConfiguration {
			err = checkConfiguration(e.Data)
		}
		if err != nil || e.Index != proven.Index+1 || e.Term > req.Term {
			return nil, proven, wire.Errorf(wire.Code_CODE_CORRUPT_BATCH, "entry %d did not arrive whole: %v", proven.Index+1, err)
		}
		if e.Index > snapshot.Index {
			request.Entries = append(request.Entries, &e)
		}
		body, proven = rest, raftlog.Point{Index: e.Index, Term: e.Term}
	}
	// Raft would commit up to its own last index, a stale tail included.
	request.LeaderCommitIndex = min(req.Commit, proven.Index)
	return request, proven, nil
}

// checkConfiguration refuses what would make Raft panic, now and at every start.
func checkConfiguration(encoded []byte) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	raft.DecodeConfiguration(encoded)
	return nil
}

func (h *Host) vote(ctx context.Context, conn *wire.Conn, req *wire.VoteRequest) (*wire.VoteResponse, error) {
	i := h.find(req.Route)
	if i == nil {
		return nil, errNotRunning
	}
	from := header(sender(conn, req.Route))
	// Given an ID, Raft refuses a candidate that has no vote in this replica's configuration, which may be the older one.
	var request any = &raft.RequestVoteRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: from.ProtocolVersion, Addr: from.Addr},
		Term:      req.Term, LastLogIndex: req.LastIndex, LastLogTerm: req.LastTerm, LeadershipTransfer: req.Invited,
	}
	if req.PreVote {
		request = &raft.RequestPreVoteRequest{RPCHeader: from, Term: req.Term, LastLogIndex: req.LastIndex, LastLogTerm: req.LastTerm}
	} else if req.Term > i.raft.CurrentTerm() {
		i.expectLeader(false)
	}
	answer, err := i.deliver(ctx, request)
	switch resp := answer.(type) {
	case *raft.RequestVoteResponse:
		return &wire.VoteResponse{Term: resp.Term, Granted: resp.Granted}, nil
	case *raft.RequestPreVoteResponse:
		return &wire.VoteResponse{Term: resp.Term, Granted: resp.Granted}, nil
	}
	return nil, err
}

// takeOver campaigns at the word of the current term's leader.
func (h *Host) takeOver(req *wire.CampaignRequest) error {
	if i := h.find(req.Route); i == nil || h.leaving.Load() || !i.campaign(req.Term, req.Term) {
		return errNotRunning
	}
	return nil
}
