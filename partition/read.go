package partition

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
)

// view is the partition at one moment. Readers see only applied records.
type view struct {
	position
	decided
	held    int64 // the lowest hold, or the highest offset
	log     *raftlog.Log
	term    *term // nil unless it leads
	changed <-chan struct{}
}

func (p *Partition) view(watch bool) view {
	p.mu.Lock()
	defer p.mu.Unlock()
	if watch && p.changed == nil {
		p.changed = make(chan struct{})
	}
	v := view{position: p.tables.position, decided: p.tables.decided, held: math.MaxInt64, log: p.log, changed: p.changed}
	for _, offset := range p.tables.holds {
		v.held = min(v.held, offset)
	}
	if p.term != nil && p.term.Context().Err() == nil {
		v.term = p.term
	}
	return v
}

// confirmed returns a view that holds every write acknowledged, by any leader, before the call.
func (p *Partition) confirmed(ctx context.Context) (view, error) {
	t := p.view(false).term
	if t == nil {
		return view{}, p.notLeader()
	}
	if err := t.Confirm(ctx); err != nil {
		return view{}, err
	}
	v := p.view(false)
	if v.term != t {
		return view{}, p.notLeader()
	}
	return v, nil
}

// Offsets returns the partition's bounds, and answers the request's questions about a time and a reader's lag.
func (p *Partition) Offsets(ctx context.Context, req *wire.OffsetsRequest) (*wire.OffsetsResponse, error) {
	v, err := p.confirmed(ctx)
	if err != nil {
		return nil, err
	}
	offsets := &wire.OffsetsResponse{Start: v.Start, End: v.End, AtTime: v.End}
	if req.TimeMs != nil {
		offsets.AtTime, err = v.log.FindTime(*req.TimeMs, v.Start, v.End)
	}
	if from := max(req.GetLagFrom(), v.Start); err == nil && req.LagFrom != nil && from < v.End {
		var written int64
		if offsets.LagRecords, written, err = v.log.Backlog(from, v.End); offsets.LagRecords > 0 {
			offsets.LagMs = v.term.clock() - written
		}
	}
	return offsets, p.readFailure(err)
}

func (p *Partition) outOfRange(offset int64, v view) error {
	err := wire.Errorf(wire.Code_CODE_OUT_OF_RANGE, "offset %d is out of range: %s starts at %d and ends at %d", offset, p.cfg.Group.Name, v.Start, v.End)
	err.Start = v.Start
	return err
}

// Await waits until the partition ends above offset, and returns its end.
func (p *Partition) Await(ctx context.Context, offset int64) (int64, error) {
	if v := p.view(false); offset < v.Start || offset > v.End {
		// A deposed leader's end is stale, and a wrong "out of range" makes readers start over.
		v, err := p.confirmed(ctx)
		if err != nil {
			return 0, err
		}
		if offset < v.Start || offset > v.End {
			return 0, p.outOfRange(offset, v)
		}
	}
	for {
		v := p.view(true)
		if v.term == nil {
			return 0, p.notLeader()
		} else if v.End > offset {
			return v.End, nil
		}
		select {
		case <-v.changed:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// Read returns about maxBytes of batches from the one that holds offset, and the
// partition's end. It does not wait, so the run is empty where Await would. It may
// also be empty where compaction has left a gap, but then it still leads on.
func (p *Partition) Read(offset int64, maxBytes int) (raftlog.Run, int64, error) {
	v := p.view(false)
	switch {
	case v.term == nil:
		return raftlog.Run{}, 0, p.notLeader()
	case offset < v.Start:
		return raftlog.Run{}, 0, p.outOfRange(offset, v)
	case offset >= v.End:
		return raftlog.Run{Next: offset, History: v.log.Snapshot().History}, v.End, nil
	}
	run, err := v.log.Read(offset, v.End, maxBytes)
	if errors.Is(err, raftlog.ErrGone) {
		if now := p.view(false); offset < now.Start {
			return raftlog.Run{}, 0, p.outOfRange(offset, now)
		}
	}
	return run, max(v.End, run.Next), p.readFailure(err)
}

// readFailure fences a damaged replica, so that another takes over.
func (p *Partition) readFailure(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raftlog.ErrDamaged):
		p.Fail(err)
		return wire.Errorf(wire.Code_CODE_DAMAGED, "a replica of %s is fenced: %v", p.cfg.Group.Name, err)
	case errors.Is(err, fs.ErrClosed):
		return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "a replica of %s is not running: %s", p.cfg.Group.Name, cmp.Or(p.Status().Problem, "it has just restarted"))
	default:
		return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "cannot read %s: %v", p.cfg.Group.Name, err)
	}
}

// Size returns this replica's offsets and its bytes on disk.
func (p *Partition) Size() (start, end, bytes int64) {
	v := p.view(false)
	if v.log != nil {
		bytes, _ = v.log.Bytes()
	}
	return v.Start, v.End, bytes
}
