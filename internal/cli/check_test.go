package cli

import (
	"bufio"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/client"
)

func TestBenchCatchesWrongRecords(t *testing.T) {
	for name, test := range map[string]struct {
		offsets, values []int64
		want            string
	}{
		"intact":     {[]int64{0, 1, 2}, []int64{0, 1, 2}, ""},
		"swapped":    {[]int64{0, 1, 2}, []int64{0, 2, 1}, "at offset 1"},
		"read twice": {[]int64{0, 1, 1}, []int64{0, 1, 1}, "at offset 2"},
		"cut short":  {[]int64{0, 1}, []int64{0, 1}, "read 2 records, but 3"},
	} {
		l := &load{size: 16, noise: make([]byte, 32), topic: client.TopicInfo{Partitions: 1}}
		l.written.Store(3)
		err := l.check(func(yield func(client.Record, error) bool) {
			for i, offset := range test.offsets {
				if !yield(client.Record{Offset: offset, Value: l.appendValue(nil, test.values[i])}, nil) {
					return
				}
			}
		})
		if (err == nil) != (test.want == "") || (err != nil && !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%s: got %v; want %q", name, err, test.want)
		}
	}
}

func TestVerifyFailsUnlessAllAgree(t *testing.T) {
	var out strings.Builder
	a := &app{stdout: bufio.NewWriter(&out)}
	err := a.showVerdicts([]verdictJSON{
		{Topic: "t", Agree: true},
		{Topic: "t", Partition: 1, Replicas: []digestJSON{{Node: "n1", Hash: "aa", Records: 2}, {Node: "n2", Problem: "down"}}},
	})
	if flushErr := a.stdout.Flush(); flushErr != nil || !strings.Contains(out.String(), "FAILED: n1: 2 records, hash aa; n2: down") {
		t.Errorf("printed %q, %v", out.String(), flushErr)
	}
	if err == nil || !strings.Contains(err.Error(), "1 of 2 partitions") {
		t.Errorf("got %v", err)
	}
}
