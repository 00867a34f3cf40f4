package record

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// Builder encodes records into a batch. Its zero value is ready to use.
type Builder struct {
	buf          []byte // once a record is appended: room for the header, then the records
	count        int
	base, latest int64 // timestamps
}

// Reset empties the builder and has it build in buf's capacity, which may be none.
func (b *Builder) Reset(buf []byte) { *b = Builder{buf: buf[:0]} }

// Move copies the batch so far into buf's capacity and carries on there. It returns the former
// buffer, so that a caller can manage the builder's memory.
func (b *Builder) Move(buf []byte) []byte {
	former := b.buf
	b.buf = buf[:0]
	b.buf = append(b.buf, former...)
	return former
}

// Len is the number of records appended.
func (b *Builder) Len() int { return b.count }

// Size is the length of the batch so far, header included. Finish never returns more.
func (b *Builder) Size() int { return max(len(b.buf), HeaderBytes) }

// SizeWith is what Size would be after appending r.
func (b *Builder) SizeWith(r Record) int {
	var timeDelta int64
	if b.count > 0 {
		timeDelta = toMillis(r.Timestamp) - b.base
	}
	n := b.recordBytes(&r, timeDelta)
	return b.Size() + varintBytes(int64(n)) + n
}

// Append copies r into the batch, ignoring its offset.
func (b *Builder) Append(r Record) { b.add(&r, math.MaxInt) }

// TryAppend is Append, unless that would take Size beyond maxBytes.
func (b *Builder) TryAppend(r Record, maxBytes int) bool { return b.add(&r, maxBytes) }

func (b *Builder) add(r *Record, maxBytes int) bool {
	ms := toMillis(r.Timestamp)
	if b.count == 0 {
		b.base, b.latest = ms, ms
	}
	n := b.recordBytes(r, ms-b.base)
	if b.Size()+varintBytes(int64(n))+n > maxBytes {
		return false
	}
	buf := b.buf
	if b.count == 0 {
		buf = append(buf, make([]byte, HeaderBytes)...)
	}
	buf = binary.AppendVarint(buf, int64(n))
	buf = append(buf, 0) // attributes, which are unused
	buf = binary.AppendVarint(buf, ms-b.base)
	buf = binary.AppendVarint(buf, int64(b.count))
	buf = appendField(buf, r.Key)
	buf = appendField(buf, r.Value)
	buf = binary.AppendVarint(buf, int64(len(r.Headers)))
	for _, h := range r.Headers {
		buf = append(binary.AppendVarint(buf, int64(len(h.Key))), h.Key...)
		buf = appendField(buf, h.Value)
	}
	b.buf = buf
	b.count++
	b.latest = max(b.latest, ms)
	return true
}

// Finish returns the batch, which lies in the builder's buffer, and leaves the builder at its
// zero value. Records that c would not shrink stay uncompressed. An empty builder gives nil.
func (b *Builder) Finish(c Compression, p Producer) Batch {
	defer b.Reset(nil)
	if b.count == 0 {
		return nil
	}
	batch := Batch(b.buf)
	if c != None {
		s := scratches.Get().(*scratch)
		if packed, err := s.compress(c, batch[HeaderBytes:]); err == nil && len(packed) < len(batch)-HeaderBytes {
			batch = append(batch[:HeaderBytes], packed...)
			be.PutUint16(batch[atAttributes:], uint16(c))
		}
		scratches.Put(s)
	}
	batch.Place(0, -1)
	be.PutUint32(batch[atLength:], uint32(len(batch)-atLeaderEpoch))
	batch[atMagic] = magic
	be.PutUint32(batch[atLastDelta:], uint32(b.count-1))
	be.PutUint64(batch[atBaseTimestamp:], uint64(b.base))
	be.PutUint64(batch[atMaxTimestamp:], uint64(b.latest))
	be.PutUint32(batch[atCount:], uint32(b.count))
	batch.SetProducer(p)
	return batch
}

// recordBytes is the length of r as the next record, less its own length prefix.
func (b *Builder) recordBytes(r *Record, timeDelta int64) int {
	n := 1 + varintBytes(timeDelta) + varintBytes(int64(b.count)) +
		fieldBytes(len(r.Key)) + fieldBytes(len(r.Value)) + varintBytes(int64(len(r.Headers)))
	for _, h := range r.Headers {
		n += fieldBytes(len(h.Key)) + fieldBytes(len(h.Value))
	}
	return n
}

func appendField(buf, field []byte) []byte {
	if field == nil {
		return append(buf, 1) // -1 in zigzag form
	}
	return append(binary.AppendVarint(buf, int64(len(field))), field...)
}

// fieldBytes holds for null too, whose prefix is as long as that of an empty field.
func fieldBytes(length int) int { return varintBytes(int64(length)) + length }

func varintBytes(v int64) int {
	return int(uint(bits.Len64(uint64(v<<1^v>>63)|1)+6) / 7)
}
