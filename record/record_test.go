package record

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

var codecs = []Compression{None, Gzip, Snappy, LZ4, Zstd}

func build(c Compression, p Producer, records ...Record) Batch {
	var b Builder
	for _, r := range records {
		b.Append(r)
	}
	return b.Finish(c, p)
}

func collect(b Batch) (records []Record, err error) {
	for r, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, nil
}

// telemetry returns n similar records, which every codec can shrink.
func telemetry(n int) []Record {
	records := make([]Record, n)
	for i := range records {
		value := binary.BigEndian.AppendUint32(bytes.Repeat([]byte("rpm=12; "), 12), uint32(i))
		records[i] = Record{Offset: int64(i), Timestamp: time.UnixMilli(1e12 + int64(i)), Value: value}
	}
	return records
}

func drawRecords(t *rapid.T) []Record {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 200))
	records := make([]Record, rapid.IntRange(1, 80).Draw(t, "count"))
	for i := range records {
		r := Record{Offset: int64(i), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
		r.Timestamp = fromMillis(rapid.Int64Range(-1, 1<<42).Draw(t, "ms"))
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			r.Headers = append(r.Headers, Header{rapid.String().Draw(t, "name"), field.Draw(t, "header")})
		}
		records[i] = r
	}
	return records
}

func encodeWithKmsg(p Producer, records []Record) []byte {
	base := toMillis(records[0].Timestamp)
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: base, MaxTimestamp: base,
		LastOffsetDelta: int32(len(records) - 1), NumRecords: int32(len(records)),
		ProducerID: p.ID, ProducerEpoch: p.Epoch, FirstSequence: p.Sequence,
	}
	for i, r := range records {
		k := kmsg.Record{TimestampDelta64: toMillis(r.Timestamp) - base, OffsetDelta: int32(i), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			k.Headers = append(k.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		k.Length = int32(len(k.AppendTo(nil)) - 1)
		batch.Records = k.AppendTo(batch.Records)
		batch.MaxTimestamp = max(batch.MaxTimestamp, toMillis(r.Timestamp))
	}
	unsealed := batch.AppendTo(nil)
	batch.Length = int32(len(unsealed) - 12)
	batch.CRC = int32(crc32.Checksum(unsealed[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}

func TestEncodingMatchesKmsg(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records, p := drawRecords(t), Producer{ID: 1 << 40, Epoch: 3, Sequence: 77}
		var b Builder
		for _, r := range records {
			size := b.SizeWith(r)
			if b.TryAppend(r, size-1) || !b.TryAppend(r, size) || b.Size() != size {
				t.Fatalf("SizeWith gave %d, and Size %d", size, b.Size())
			}
		}
		if got, want := b.Finish(None, p), encodeWithKmsg(p, records); !bytes.Equal(got, want) {
			t.Fatalf("got  %x\nwant %x", got, want)
		}
	})
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawRecords(t)
		batch, err := Admit(build(rapid.SampledFrom(codecs).Draw(t, "codec"), NoProducer, want...))
		if err != nil {
			t.Fatal(err)
		}
		got, err := collect(batch)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Fatal(err, diff)
		}
	})
}

func TestHeaderFields(t *testing.T) {
	b := build(Zstd, NoProducer, telemetry(10)...)
	b.SetProducer(Producer{ID: 9, Epoch: 2, Sequence: 40})
	b.Place(100, 7)
	got := []int64{
		b.BaseOffset(), b.EndOffset(), int64(b.LeaderEpoch()), int64(b.Count()), b.MaxTimestamp(),
		int64(b.Compression()), b.ProducerID(), int64(b.ProducerEpoch()), int64(b.BaseSequence()),
	}
	if diff := cmp.Diff([]int64{100, 110, 7, 10, 1e12 + 9, 4, 9, 2, 40}, got); diff != "" {
		t.Error(diff)
	}
	if records, err := collect(b); err != nil || records[9].Offset != 109 {
		t.Error(records, err)
	}
}

func TestPartitionForMatchesKafka(t *testing.T) {
	// Hashes given by Kafka's Java client.
	for key, hash := range map[string]int32{
		"21": -973932308, "abc": 479470107, "foobar": -790332482,
		"a-little-bit-long-string": -985981536, "a-little-bit-longer-string": -1486304829,
	} {
		if got, want := PartitionFor([]byte(key), 1009), int(hash&0x7fffffff)%1009; got != want {
			t.Errorf("%q goes to %d, want %d", key, got, want)
		}
	}
}

func BenchmarkBatch(b *testing.B) {
	records := telemetry(5000)
	size := len(build(None, NoProducer, records...))
	run := func(name string, f func()) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				f()
			}
		})
	}
	for _, c := range codecs {
		batch, buf := build(c, NoProducer, records...), make([]byte, size)
		run("build/"+c.String(), func() {
			var builder Builder
			builder.Reset(buf)
			for _, r := range records {
				builder.Append(r)
			}
			builder.Finish(c, NoProducer)
		})
		run("admit/"+c.String(), func() {
			if _, err := Admit(batch); err != nil {
				b.Fatal(err)
			}
		})
		run("read/"+c.String(), func() {
			for _, err := range batch.Records() {
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
