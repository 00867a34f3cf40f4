package api

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/router"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

const (
	maxReadBytes   = 1 << 20
	verifyPatience = 5 * time.Second // for a partition to have a leader
)

// Produce checks one batch, whose memory it takes, and appends it. Batches keep
// the order of the calls. done is called once, when a majority has the batch
// on disk or with an error, and must not block.
func (a *API) Produce(ctx context.Context, address *wire.Partition, data []byte, done func(base int64, err error)) {
	t, err := a.target(ctx, address)
	var batch record.Batch
	if err == nil {
		batch, err = a.admit(t, data)
	}
	if err != nil {
		done(0, err)
		return
	}
	a.cfg.Router.Produce(t, batch, done)
}

func (a *API) admit(t router.Target, data []byte) (record.Batch, error) {
	if limit := t.Topic.Settings.MaxBatchBytes(); len(data) > limit {
		return nil, wire.Errorf(wire.Code_CODE_TOO_LARGE, "a batch of %d bytes is over the limit of %d for topic %s; raise its max.message.bytes",
			len(data), limit, t.Topic.Name)
	}
	batch, err := record.Admit(data)
	if errors.Is(err, record.ErrTooLarge) {
		return nil, wire.Errorf(wire.Code_CODE_TOO_LARGE, "%v", err)
	} else if err != nil {
		return nil, wire.Errorf(wire.Code_CODE_CORRUPT_BATCH, "%v", err)
	}
	return batch, nil
}

// Offsets returns a partition's bounds, and looks a time up.
func (a *API) Offsets(ctx context.Context, req *wire.OffsetsRequest) (*wire.OffsetsResponse, error) {
	t, err := a.target(ctx, req.Partition)
	if err != nil {
		return nil, err
	}
	return a.cfg.Router.Offsets(ctx, t, req.TimeMs)
}

// Await waits until a partition has a record at offset, and returns its end.
func (a *API) Await(ctx context.Context, address *wire.Partition, offset int64) (int64, error) {
	records, err := a.fetch(ctx, address, offset, 0)
	return records.End, err
}

// Read returns batches from the one that holds offset: about maxBytes, but at least one unless Await would wait.
func (a *API) Read(ctx context.Context, address *wire.Partition, offset, maxBytes int64) (router.Records, error) {
	return a.fetch(ctx, address, offset, int(min(max(maxBytes, 1), maxReadBytes)))
}

func (a *API) fetch(ctx context.Context, address *wire.Partition, offset int64, maxBytes int) (router.Records, error) {
	t, err := a.target(ctx, address)
	if err != nil {
		return router.Records{}, err
	}
	return a.cfg.Router.Fetch(ctx, t, offset, maxBytes)
}

// Verify has every replica of a partition read its records from disk, and compares what they find.
func (a *API) Verify(ctx context.Context, address *wire.Partition) (*wire.VerifyResponse, error) {
	t, err := a.target(ctx, address)
	if err != nil {
		return nil, err
	}
	t.Forward = true
	offsets, err := router.Persist(ctx, verifyPatience, func() (*wire.OffsetsResponse, error) { return a.cfg.Router.Offsets(ctx, t, nil) })
	if err != nil {
		return nil, err
	}
	replicas := t.Topic.Partitions[t.ID].Replicas
	resp := &wire.VerifyResponse{End: offsets.End, Agree: true, Replicas: make([]*wire.ReplicaDigest, len(replicas))}
	var digesting sync.WaitGroup
	for n, replica := range replicas {
		digesting.Go(func() { resp.Replicas[n] = a.cfg.Router.Digest(ctx, replica.Disk, t, offsets.End) })
	}
	digesting.Wait()
	for _, d := range resp.Replicas {
		resp.Agree = resp.Agree && d.Problem == "" && d.Hash == resp.Replicas[0].Hash && d.Records == resp.Replicas[0].Records
	}
	return resp, nil
}
