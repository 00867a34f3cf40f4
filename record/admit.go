package record

import (
	"errors"
	"math"
	"runtime"
)

// ErrNoKey means that a record has a null key where every record needs one.
var ErrNoKey = errors.New("a record has no key")

// decoding bounds how many batches Admit holds decompressed at once.
var decoding = make(chan struct{}, min(runtime.GOMAXPROCS(0), 4))

// Admit makes every check that a server owes a produced batch. b must be exactly one batch of
// well-formed, consecutively numbered records. A wrong MaxTimestamp is corrected in place.
func Admit(b []byte) (Batch, error) { return admit(b, false) }

// AdmitKeyed is Admit, and returns ErrNoKey if a record has a null key. An empty key is a key.
func AdmitKeyed(b []byte) (Batch, error) { return admit(b, true) }

func admit(b []byte, keyed bool) (Batch, error) {
	batch, rest, err := Next(b)
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 {
		return nil, corrupt("%d bytes follow it; send one batch at a time", len(rest))
	}
	if err := batch.checkHeader(); err != nil {
		return nil, err
	}
	data := []byte(batch[HeaderBytes:])
	if c := batch.Compression(); c != None {
		decoding <- struct{}{}
		s := scratches.Get().(*scratch)
		defer func() {
			scratches.Put(s)
			<-decoding
		}()
		if data, err = s.decompress(c, data); err != nil {
			return nil, err
		}
	}
	latest, err := batch.checkRecords(data, keyed)
	if err != nil {
		return nil, err
	}
	if latest != batch.MaxTimestamp() {
		be.PutUint64(batch[atMaxTimestamp:], uint64(latest))
		batch.seal()
	}
	return batch, nil
}

func (b Batch) checkHeader() error {
	if err := b.Verify(); err != nil {
		return err
	}
	switch id := b.ProducerID(); {
	case b.attributes()&^compressionMask != 0:
		return corrupt("attributes %#x: control, transactional and log-append-time batches are not accepted", b.attributes())
	case b.Count() < 1:
		return corrupt("it has no records")
	case b.lastDelta() != b.Count()-1:
		return corrupt("it has %d records, but its last offset delta is %d", b.Count(), b.lastDelta())
	case id < -1, id >= 0 && (b.ProducerEpoch() < 0 || b.BaseSequence() < 0):
		return corrupt("producer %d, epoch %d and sequence %d must not be negative", id, b.ProducerEpoch(), b.BaseSequence())
	}
	return nil
}

// checkRecords returns the latest timestamp in data, the batch's uncompressed records.
func (b Batch) checkRecords(data []byte, keyed bool) (int64, error) {
	base, latest := b.baseTimestamp(), int64(math.MinInt64)
	s := scanner{data: data}
	for i := range b.Count() {
		if !s.next() {
			return 0, errMalformed(i)
		}
		if s.offsetDelta != int64(i) {
			return 0, corrupt("record %d has offset delta %d", i, s.offsetDelta)
		}
		if keyed && s.key.length < 0 {
			return 0, ErrNoKey
		}
		latest = max(latest, base+s.timeDelta)
	}
	return latest, s.finish()
}
