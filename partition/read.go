package partition

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
	"github.com/millrace-io/millrace/record"
)

// view is the partition at one moment. Readers see only applied records.
type view struct {
	position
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
	v := view{position: p.tables.position, log: p.log, changed: p.changed}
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

// Offsets returns the partition's bounds and, if timeMillis is set, the first record at or after that time.
func (p *Partition) Offsets(ctx context.Context, timeMillis *int64) (*wire.OffsetsResponse, error) {
	v, err := p.confirmed(ctx)
	if err != nil {
		return nil, err
	}
	offsets := &wire.OffsetsResponse{End: v.End, AtTime: v.End}
	if timeMillis != nil {
		offsets.AtTime, err = v.log.FindTime(*timeMillis, v.End)
	}
	return offsets, p.readFailure(err)
}

// Await waits until there is a record at offset, and returns the partition's end.
func (p *Partition) Await(ctx context.Context, offset int64) (int64, error) {
	if v := p.view(false); offset < 0 || offset > v.End {
		// A deposed leader's end is stale, and a wrong "out of range" makes readers start over.
		v, err := p.confirmed(ctx)
		if err != nil {
			return 0, err
		}
		if offset < 0 || offset > v.End {
			return 0, wire.Errorf(wire.Code_CODE_OUT_OF_RANGE, "offset %d is out of range: %s starts at 0 and ends at %d", offset, p.cfg.Group.Name, v.End)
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
// partition's end. It does not wait, so the run is empty where Await would.
func (p *Partition) Read(offset int64, maxBytes int) (raftlog.Run, int64, error) {
	v := p.view(false)
	if v.term == nil {
		return raftlog.Run{}, 0, p.notLeader()
	} else if offset < 0 || offset >= v.End {
		return raftlog.Run{Next: offset}, v.End, nil
	}
	run, err := v.log.Read(offset, v.End, maxBytes)
	return run, v.End, p.readFailure(err)
}

// readFailure fences a damaged replica, so that another takes over.
func (p *Partition) readFailure(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raftlog.ErrDamaged):
		p.Fail(err)
		return wire.Errorf(wire.Code_CODE_DAMAGED, "a replica of %s is fenced: %v", p.cfg.Group.Name, err)
	default:
		return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "cannot read %s: %v", p.cfg.Group.Name, err)
	}
}

// Size returns this replica's end offset and its bytes on disk.
func (p *Partition) Size() (end, bytes int64) {
	v := p.view(false)
	if v.log != nil {
		bytes, _ = v.log.Bytes()
	}
	return v.End, bytes
}

// Digest reads this replica's records below end from the disk, checks them, and
// returns their running hash and count. It first waits to have applied them.
func (p *Partition) Digest(ctx context.Context, end int64) (hash uint64, records int64, err error) {
	v := p.view(true)
	for ; v.End < end || v.log == nil; v = p.view(true) {
		if problem := p.Status().Problem; problem != "" {
			return 0, 0, errors.New(problem)
		}
		select {
		case <-v.changed:
		case <-time.After(digestPatience):
			return 0, 0, fmt.Errorf("it has only the first %d of %d records, and is not catching up", v.End, end)
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		}
	}
	for offset := int64(0); offset < end && ctx.Err() == nil; {
		run, err := v.log.ReadDisk(offset, v.End, 1<<20)
		if err != nil {
			return 0, 0, p.readFailure(err)
		}
		for _, rest := range run.Pieces {
			for len(rest) > 0 && offset < end {
				var b record.Batch
				if b, rest, err = record.Next(rest); err == nil {
					err = b.Verify()
				}
				if err != nil || b.BaseOffset() != offset {
					return 0, 0, p.readFailure(errors.Join(fmt.Errorf("the batch at offset %d is %w", offset, raftlog.ErrDamaged), err))
				}
				hash, records, offset = hashBatch(hash, b), records+int64(b.Count()), b.EndOffset()
			}
		}
		run.Release()
	}
	if problem := p.Status().Problem; problem != "" {
		return 0, 0, errors.New(problem)
	}
	return hash, records, ctx.Err()
}

const digestPatience = 30 * time.Second
