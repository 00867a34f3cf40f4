package partition

import (
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, code wire.Code) {
	t.Helper()
	if !wire.HasCode(err, code) {
		t.Fatalf("got %v, want %v", err, code)
	}
}

// newBatch returns count records of one value, whose time is their sequence number.
func newBatch(p record.Producer, count int, value []byte) record.Batch {
	var b record.Builder
	for i := range count {
		b.Append(record.Record{Timestamp: time.UnixMilli(int64(p.Sequence) + int64(i)), Value: value})
	}
	return b.Finish(record.None, p)
}

func anyRoom(int) error { return nil }
