package partition

import (
	"context"

	"github.com/millrace-io/millrace/internal/wire"
)

// Cut says where the partition stands, with every write that was acknowledged before the call.
func (p *Partition) Cut(ctx context.Context) (*wire.Cut, error) {
	v, err := p.confirmed(ctx)
	if err != nil {
		return nil, err
	}
	return &wire.Cut{
		Start: v.Start, End: v.End, Hash: v.Hash, Bytes: v.log.BytesFrom(v.Start),
		SourceHash: v.Copied.Hash, SourceForgotten: v.Copied.Forgotten, ActivatedMs: v.Copied.Activated,
	}, nil
}
