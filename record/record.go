package record

import (
	"encoding/binary"
	"iter"
	"math"
	"time"
)

// Header is a named value attached to a record. Keys may repeat.
type Header struct {
	Key   string
	Value []byte
}

// Record is one entry of a partition. A nil key or value differs from an empty one.
type Record struct {
	Offset     int64
	Timestamp  time.Time // kept to the millisecond; the zero time means none
	Key, Value []byte
	Headers    []Header
}

const noTimestamp = -1

func toMillis(t time.Time) int64 {
	if t.IsZero() {
		return noTimestamp
	}
	return t.UnixMilli()
}

func fromMillis(ms int64) time.Time {
	if ms == noTimestamp {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// Records checks the batch's checksum and yields its records, stopping after any error.
// Keys and values point into the batch, or into a decompressed copy that is never reused.
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		data, err := b.verifiedRecords()
		if err != nil {
			yield(Record{}, err)
			return
		}
		offset, ms := b.BaseOffset(), b.baseTimestamp()
		s := scanner{data: data}
		for i := range b.Count() {
			if !s.next() {
				yield(Record{}, errMalformed(i))
				return
			}
			r := Record{
				Offset:    offset + s.offsetDelta,
				Timestamp: fromMillis(ms + s.timeDelta),
				Key:       s.key.of(data),
				Value:     s.value.of(data),
			}
			if s.headerCount > 0 {
				r.Headers = s.headers()
			}
			if !yield(r, nil) {
				return
			}
		}
		if err := s.finish(); err != nil {
			yield(Record{}, err)
		}
	}
}

func (b Batch) verifiedRecords() ([]byte, error) {
	if err := b.Verify(); err != nil {
		return nil, err
	}
	if b.Compression() == None {
		return b[HeaderBytes:], nil
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	data, err := s.decompress(b.Compression(), b[HeaderBytes:])
	return append([]byte(nil), data...), err
}

func errMalformed(index int32) error { return corrupt("record %d is malformed", index) }

// span locates a byte string. Its length is -1 for null.
type span struct{ start, length int }

func (s span) of(data []byte) []byte {
	if s.length < 0 {
		return nil
	}
	end := s.start + s.length
	return data[s.start:end:end]
}

// scanner walks uncompressed records. It holds positions rather than slices, which keeps
// write barriers out of the loop that every record passes through.
type scanner struct {
	data []byte
	pos  int

	// The record that next last found.
	timeDelta, offsetDelta int64
	key, value             span
	headerCount, headersAt int
}

// next checks the whole of the next record, and reports whether it is well formed.
func (s *scanner) next() bool {
	length, pos := varint(s.data, s.pos, binary.MaxVarintLen32)
	if length < 1 || length > int64(len(s.data)-pos) {
		return false
	}
	data := s.data[:pos+int(length)]
	s.timeDelta, pos = varint(data, pos+1, binary.MaxVarintLen64) // the first byte is unused
	s.offsetDelta, pos = varint(data, pos, binary.MaxVarintLen32)
	s.key, pos = field(data, pos)
	s.value, pos = field(data, pos)
	count, pos := varint(data, pos, binary.MaxVarintLen32)
	if count < 0 || count > length {
		return false
	}
	s.headerCount, s.headersAt = int(count), pos
	for range count {
		var key span
		if key, pos = field(data, pos); key.length < 0 {
			return false
		}
		_, pos = field(data, pos)
	}
	s.pos = pos
	return pos == len(data)
}

func (s *scanner) headers() []Header {
	headers := make([]Header, s.headerCount)
	pos := s.headersAt
	for i := range headers {
		var key, value span
		key, pos = field(s.data, pos)
		value, pos = field(s.data, pos)
		headers[i] = Header{Key: string(key.of(s.data)), Value: value.of(s.data)}
	}
	return headers
}

func (s *scanner) finish() error {
	if extra := len(s.data) - s.pos; extra != 0 {
		return corrupt("%d bytes follow the last record", extra)
	}
	return nil
}

// invalid is the position after a failed read. It lies beyond any data, so later reads fail
// too and one check at the end of a record is enough.
const invalid = math.MaxInt32

func field(data []byte, pos int) (span, int) {
	n, pos := varint(data, pos, binary.MaxVarintLen32)
	if n < -1 || n > int64(len(data)-pos) {
		return span{length: -1}, invalid
	}
	return span{start: pos, length: int(n)}, pos + max(int(n), 0)
}

// varint reads a zigzag integer of at most maxBytes. It is small enough to be inlined,
// which binary.Varint is not.
func varint(data []byte, pos, maxBytes int) (int64, int) {
	var u uint64
	for shift := 0; shift < 7*maxBytes && uint(pos) < uint(len(data)); shift += 7 {
		c := data[pos]
		pos++
		u |= uint64(c&0x7f) << (shift & 63)
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), pos
		}
	}
	return 0, invalid
}
