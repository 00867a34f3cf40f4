package raftlog

import (
	"fmt"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/record"
)

const benchSegmentBytes = 128 << 20

// benchLog is a follower's log on the real disk. Each entry is one record.
type benchLog struct {
	*Log
	b     *testing.B
	batch record.Batch
	end   int64
}

func newBenchLog(b *testing.B, valueBytes int) *benchLog {
	dir := b.TempDir()
	check(b, Create(vfs.OS, dir, founding))
	l, err := Open(Options{FS: vfs.OS, Dir: dir, Mark: &laggingMark{}, Cache: NewCache(0)})
	check(b, err)
	b.Cleanup(func() { check(b, l.Close()) })
	return &benchLog{Log: l, b: b, batch: script{}.withData(2, false, []record.Record{{Value: noise[:valueBytes]}})[0].batches[0]}
}

func (l *benchLog) add() {
	l.batch.Place(l.end, 2)
	_, active := l.Bytes()
	env := Envelope{BatchesSum: Checksum(l.batch), Roll: active >= benchSegmentBytes, Term: 2, Base: l.end, End: l.end + 1}
	index := l.Last().Index + 1
	check(l.b, l.StoreLog(&raft.Log{Index: index, Term: 2, Data: env.Encode(), Extensions: l.batch}))
	l.Applied(index)
	l.end++
}

func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct{ bytes, perSync int }{{200, 1}, {200, 64}, {256 << 10, 8}} {
		b.Run(fmt.Sprintf("bytes=%d/perSync=%d", c.bytes, c.perSync), func(b *testing.B) {
			l := newBenchLog(b, c.bytes)
			b.SetBytes(int64(c.bytes * c.perSync))
			for b.Loop() {
				for range c.perSync {
					l.add()
				}
				check(b, l.Sync(l.Last()))
			}
		})
	}
}

// BenchmarkRead reads 32 MiB through, from the page cache.
func BenchmarkRead(b *testing.B) {
	for _, bytes := range []int{200, 256 << 10} {
		b.Run(fmt.Sprintf("bytes=%d", bytes), func(b *testing.B) {
			l := newBenchLog(b, bytes)
			for l.end*int64(bytes) < 32<<20 {
				l.add()
			}
			b.SetBytes(l.end * int64(bytes))
			for b.Loop() {
				for offset := int64(0); offset < l.end; {
					run, err := l.ReadDisk(offset, l.end, 1<<20)
					check(b, err)
					offset = run.Next
					run.Release()
				}
			}
		})
	}
}
