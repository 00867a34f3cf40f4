package partition

import (
	"bytes"
	"math"

	"github.com/millrace-io/millrace/internal/consensus"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
	"github.com/millrace-io/millrace/record"
)

const (
	// Batches this large get an entry to themselves and are never copied. Smaller ones share.
	loneBatchBytes   = 32 << 10
	sharedEntryBytes = 256 << 10
	// With this many entries in flight, a part-filled one waits for company.
	eagerEntries = 2
)

// sequencer decides on every write of one term before Raft sees it. It does no I/O.
type sequencer struct {
	term      uint64
	position                     // after all that it has accepted
	producers map[int64]producer // those with accepted batches that are not yet applied
	segment   int64              // bytes in the last segment
	drafts    []*draft           // accepted, and not yet proposed
	inFlight  int
}

type draft struct {
	envelope raftlog.Envelope
	batches  [][]byte
	bytes    int
}

func (d *draft) full() bool {
	return d.envelope.Decision != nil || d.bytes >= sharedEntryBytes || len(d.batches[0]) >= loneBatchBytes
}

// accept gives a batch its offsets, or finds the original of a retry, and
// returns the first offset. room is asked only for a batch that will be written.
func (s *sequencer) accept(b record.Batch, applied *tables, clock int64, room func(bytes int) error) (int64, error) {
	stamp := raftlog.Stamp{Producer: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: b.BaseSequence(), Count: b.Count(), Base: s.End}
	known, pending := s.producers[stamp.Producer]
	if stamp.Producer >= 0 {
		var remembered bool
		if !pending {
			known, remembered = applied.producers[stamp.Producer]
		}
		if original, err := known.judge(stamp); err != nil || original >= 0 {
			return original, err
		}
		// One write a minute is let through, since only an entry moves the clock that forgets producers.
		if !pending && !remembered && len(applied.producers)+len(s.producers) >= maxProducers && clock-s.Clock < 60_000 {
			return 0, wire.Errorf(wire.Code_CODE_UNAVAILABLE, "%d producers have written to this partition in the last %v; reuse writers", maxProducers, crowdedProducerLife)
		}
	}
	if err := room(len(b)); err != nil {
		return 0, err
	}

	b.Place(s.End, int32(min(s.term, math.MaxInt32)))
	n := len(s.drafts)
	if n == 0 || s.drafts[n-1].full() || len(b) >= loneBatchBytes {
		s.drafts = append(s.drafts, &draft{envelope: raftlog.Envelope{Term: s.term, Base: s.End, MaxTime: math.MinInt64}})
	}
	s.position = position{b.EndOffset(), clock, hashBatch(s.Hash, b)}
	d := s.drafts[len(s.drafts)-1]
	d.batches, d.bytes = append(d.batches, b), d.bytes+len(b)
	env := &d.envelope
	env.End, env.Clock, env.Hash, env.MaxTime = s.End, s.Clock, s.Hash, max(env.MaxTime, b.MaxTimestamp())
	if stamp.Producer >= 0 {
		env.AddStamp(stamp)
		s.producers[stamp.Producer] = known.with(stamp, clock)
	}
	return stamp.Base, nil
}

// decide queues an entry without batches behind what has been accepted.
func (s *sequencer) decide(decision []byte, clock int64, roll bool) {
	s.Clock = clock
	s.drafts = append(s.drafts, &draft{envelope: raftlog.Envelope{
		Term: s.term, Base: s.End, End: s.End, Clock: clock, Hash: s.Hash, MaxTime: math.MinInt64, Roll: roll, Decision: decision,
	}})
}

// next returns the entry to propose now, if there is one.
func (s *sequencer) next(segmentBytes int64) (data, batches []byte) {
	if len(s.drafts) == 0 || s.inFlight >= consensus.MaxProposals {
		return nil, nil
	}
	d := s.drafts[0]
	if len(s.drafts) == 1 && !d.full() && s.inFlight >= eagerEntries {
		return nil, nil
	}
	s.drafts[0], s.drafts = nil, s.drafts[1:]
	s.inFlight++
	if len(d.batches) == 1 {
		batches = d.batches[0]
	} else if len(d.batches) > 1 {
		batches = bytes.Join(d.batches, nil)
	}
	size := d.envelope.EntryBytes(batches)
	if d.envelope.Roll || s.segment+size > segmentBytes {
		d.envelope.Roll, s.segment = true, 0
	}
	s.segment += size
	d.envelope.BatchesSum = raftlog.Checksum(batches)
	return d.envelope.Encode(), batches
}

// applied notes that one of its entries has been applied.
func (s *sequencer) applied(env *raftlog.Envelope) {
	s.inFlight--
	for stamp := range env.Stamps() {
		if s.producers[stamp.Producer].Batches[0].Base == stamp.Base {
			delete(s.producers, stamp.Producer)
		}
	}
}
