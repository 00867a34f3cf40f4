package partition

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
	"github.com/millrace-io/millrace/record"
)

const (
	rememberedBatches = 5

	// A producer is forgotten after a week without a write, or much sooner in a
	// crowded partition, but always later than any client retries.
	producerLife        = 7 * 24 * time.Hour
	crowdedProducerLife = 15 * time.Minute
	crowdedProducers    = 10_000
	// The tables travel in a snapshot, which must fit in one frame with its list of segments.
	maxProducers = 50_000
)

// tables is the state that applying the log builds, the same on every replica.
type tables struct {
	position
	producers map[int64]producer
}

// position is where a log stands after some entry.
type position struct {
	End   int64 // for applied entries, the high watermark
	Clock int64
	Hash  uint64
}

// producer is what a partition remembers of one writer.
type producer struct {
	Epoch   int16
	Seen    int64                         // on the log clock
	Batches [rememberedBatches]remembered // the latest first; a Count of 0 is none
}

type remembered struct {
	Sequence, Count int32
	Base            int64
}

func (p producer) with(s raftlog.Stamp, clock int64) producer {
	next := producer{Epoch: s.Epoch, Seen: clock}
	if s.Epoch == p.Epoch {
		copy(next.Batches[1:], p.Batches[:])
	}
	next.Batches[0] = remembered{s.Sequence, s.Count, s.Base}
	return next
}

// judge decides on a batch. For a retry it returns the offset of the original, else -1.
func (p producer) judge(s raftlog.Stamp) (original int64, err error) {
	latest := p.Batches[0]
	switch {
	case latest.Count == 0 && s.Sequence != 0:
		// Accepting it would let it overtake a first batch that was refused.
		return -1, wire.Errorf(wire.Code_CODE_UNKNOWN_PRODUCER, "producer %d must begin with sequence 0, not %d", s.Producer, s.Sequence)
	case latest.Count == 0 || (s.Epoch > p.Epoch && s.Sequence == 0):
		return -1, nil
	case s.Epoch < p.Epoch:
		return -1, wire.Errorf(wire.Code_CODE_PRODUCER_FENCED, "producer %d has moved from epoch %d to %d", s.Producer, s.Epoch, p.Epoch)
	case s.Epoch > p.Epoch:
		return -1, wire.Errorf(wire.Code_CODE_OUT_OF_ORDER, "epoch %d of producer %d must begin with sequence 0, not %d", s.Epoch, s.Producer, s.Sequence)
	}
	for _, b := range p.Batches {
		if b.Sequence == s.Sequence && b.Count == s.Count {
			return b.Base, nil
		}
	}
	expected := (latest.Sequence + latest.Count) & math.MaxInt32
	switch ahead := (s.Sequence - expected) & math.MaxInt32; {
	case ahead == 0:
		return -1, nil
	case ahead < math.MaxInt32/2:
		return -1, wire.Errorf(wire.Code_CODE_OUT_OF_ORDER, "producer %d sent sequence %d before %d", s.Producer, s.Sequence, expected)
	default:
		return -1, wire.Errorf(wire.Code_CODE_STALE_SEQUENCE, "sequence %d of producer %d is none of its last %d batches", s.Sequence, s.Producer, rememberedBatches)
	}
}

func (t *tables) apply(env *raftlog.Envelope) error {
	if env.Base != t.End {
		return fmt.Errorf("it begins at offset %d, but the partition ends at %d", env.Base, t.End)
	}
	if minute := time.Minute.Milliseconds(); env.Clock/minute != t.Clock/minute {
		life := producerLife
		if len(t.producers) > crowdedProducers {
			life = crowdedProducerLife
		}
		maps.DeleteFunc(t.producers, func(_ int64, p producer) bool { return env.Clock-p.Seen > life.Milliseconds() })
	}
	for s := range env.Stamps() {
		t.producers[s.Producer] = t.producers[s.Producer].with(s, env.Clock)
	}
	t.position = position{env.End, env.Clock, env.Hash}
	return nil
}

// hashBatch extends the running hash. It goes batch by batch, so how batches are grouped into entries does not matter.
func hashBatch(hash uint64, b record.Batch) uint64 {
	for _, v := range [...]uint64{uint64(b.BaseOffset()), uint64(len(b))<<32 | uint64(b.Checksum())} {
		hash = bits.RotateLeft64((hash^v)*0x9e3779b97f4a7c15, 29) + 1
	}
	return hash
}

type producerRow struct {
	ID       int64
	Producer producer
}

func (t *tables) encode() []byte {
	rows := make([]producerRow, 0, len(t.producers))
	for _, id := range slices.Sorted(maps.Keys(t.producers)) {
		rows = append(rows, producerRow{id, t.producers[id]})
	}
	b, _ := binary.Append(nil, binary.BigEndian, t.position) // both are of fixed size
	b, _ = binary.Append(b, binary.BigEndian, rows)
	return b
}

func decodeTables(b []byte) (tables, error) {
	t := tables{producers: map[int64]producer{}}
	if len(b) == 0 {
		return t, nil
	}
	n, err := binary.Decode(b, binary.BigEndian, &t.position)
	rowBytes := binary.Size(producerRow{})
	if err != nil || (len(b)-n)%rowBytes != 0 {
		return t, errors.New("the partition's tables are malformed")
	}
	rows := make([]producerRow, (len(b)-n)/rowBytes)
	_, err = binary.Decode(b[n:], binary.BigEndian, rows)
	for _, row := range rows {
		t.producers[row.ID] = row.Producer
	}
	return t, err
}
