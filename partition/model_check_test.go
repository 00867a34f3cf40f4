package partition

import (
	"bytes"
	"fmt"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

// brokenPromise is an error that no fault excuses.
type brokenPromise struct{ error }

func brokenf(format string, args ...any) error { return brokenPromise{fmt.Errorf(format, args...)} }

func (w *write) foundAt(base int64) error {
	if w.base >= 0 && w.base != base {
		return brokenf("sequence %d of producer %d has moved from offset %d to %d", w.batch.BaseSequence(), w.batch.ProducerID(), w.base, base)
	}
	w.base = base
	return nil
}

// verify reads the whole partition. It must hold each producer's batches once and in order, with
// dense offsets, and every batch that an answer or a reader has ever shown, at the offset that it showed.
func (m *model) verify() error {
	offsets, err := m.Offsets(m.t.Context(), &wire.OffsetsRequest{})
	if err != nil {
		return err
	}
	var found [len(m.producers)]int
	var hash uint64
	for offset := int64(0); offset < offsets.End; {
		run, _, err := m.Read(offset, 1<<m.random.IntN(18))
		if err != nil {
			return err
		}
		rest := bytes.Join(run.Pieces, nil)
		for more := true; more; more = len(rest) > 0 {
			var b record.Batch
			if b, rest, err = record.Next(rest); err != nil || b.BaseOffset() != offset {
				return brokenf("no batch begins at offset %d: %w", offset, err)
			}
			id := b.ProducerID()
			if found[id]++; found[id] > len(m.producers[id]) {
				return brokenf("offset %d holds a batch too many", offset)
			}
			w := m.producers[id][found[id]-1]
			want := record.Batch(bytes.Clone(w.batch))
			if want.Place(offset, b.LeaderEpoch()); !bytes.Equal(b, want) {
				return brokenf("offset %d does not hold the next batch of producer %d", offset, id)
			}
			if err := w.foundAt(offset); err != nil {
				return err
			}
			offset, hash = b.EndOffset(), hashBatch(hash, b)
		}
	}
	for id, writes := range m.producers {
		for _, w := range writes[found[id]:] {
			if w.base >= 0 {
				return brokenf("the batch at offset %d is lost; the partition ends at %d", w.base, offsets.End)
			}
		}
	}
	if v := m.view(false); v.End == offsets.End && v.Hash != hash {
		return brokenf("the running hash is %x, but the batches give %x", v.Hash, hash)
	}
	return nil
}
