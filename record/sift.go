package record

import (
	"fmt"
	"math"

	"github.com/klauspost/compress/zstd"
)

// Sifter reads the keys of batches and removes records from them. It leaves checksums to its
// caller and reuses its buffers, so it serves one goroutine. Its zero value is ready to use.
type Sifter struct {
	codecs scratch
	kept   []byte // records that wait to be compressed
}

// Keys calls visit for each record, in order. The key is nil if null, and valid only during the call.
func (s *Sifter) Keys(b Batch, visit func(offset int64, key []byte, tombstone bool)) error {
	data, err := s.records(b)
	if err != nil {
		return err
	}
	base, scan := b.BaseOffset(), scanner{data: data}
	for i := range b.Count() {
		if !scan.next() {
			return errMalformed(i)
		}
		visit(base+scan.offsetDelta, scan.key.of(data), scan.value.length < 0)
	}
	return scan.finish()
}

// Filter appends to dst a copy of b with only the records that keep, called once for each in
// order, accepts. It appends nothing if there are none, or on an error. dst must not overlap b.
//
// The copy covers the same offsets and has the same producer, so a retry of b is still recognised.
// It has the same codec too, unless only zstd can bring it within MaxBatchBytes.
func (s *Sifter) Filter(dst []byte, b Batch, keep func(offset int64) bool) ([]byte, error) {
	data, err := s.records(b)
	if err != nil {
		return dst, err
	}
	s.kept = s.kept[:0]
	base, scan := b.BaseOffset(), scanner{data: data}
	count, latest := int32(0), int64(math.MinInt64)
	run := 0 // where the kept records that are not yet copied begin
	for i := range b.Count() {
		start := scan.pos
		if !scan.next() {
			return dst, errMalformed(i)
		}
		if keep(base + scan.offsetDelta) {
			count++
			latest = max(latest, b.baseTimestamp()+scan.timeDelta)
			continue
		}
		s.kept = append(s.kept, data[run:start]...)
		run = scan.pos
	}
	if err := scan.finish(); err != nil || count == 0 {
		return dst, err
	}
	if count == b.Count() {
		return append(dst, b...), nil
	}
	s.kept = append(s.kept, data[run:]...)
	body, codec, err := s.pack(b.Compression())
	if err != nil {
		return dst, err
	}
	start := len(dst)
	dst = append(append(dst, b[:HeaderBytes]...), body...)
	out := Batch(dst[start:])
	be.PutUint32(out[atLength:], uint32(len(out)-atLeaderEpoch))
	be.PutUint16(out[atAttributes:], b.attributes()&^compressionMask|uint16(codec))
	be.PutUint64(out[atMaxTimestamp:], uint64(latest))
	be.PutUint32(out[atCount:], uint32(count))
	out.seal()
	return dst, nil
}

func (s *Sifter) records(b Batch) ([]byte, error) {
	if b.Compression() == None {
		return b[HeaderBytes:], nil
	}
	return s.codecs.decompress(b.Compression(), b[HeaderBytes:])
}

// pack compresses the kept records. Their producer may have compressed harder than our fast
// settings do, so fewer records can come out larger, and then the strongest setting is tried.
func (s *Sifter) pack(c Compression) ([]byte, Compression, error) {
	const room = MaxBatchBytes - HeaderBytes
	if c == None {
		return s.kept, c, nil
	}
	body, err := s.codecs.compress(c, s.kept)
	if err != nil || len(body) <= room {
		return body, c, err
	}
	strongest, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
		zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(MaxDecodedBytes))
	if err != nil {
		return nil, c, err
	}
	if body = strongest.EncodeAll(s.kept, body[:0]); len(body) > room {
		return nil, c, fmt.Errorf("%w: the records that remain compress to %d bytes, and the limit is %d", ErrTooLarge, len(body), room)
	}
	return body, Zstd, nil
}
