package client

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/record"
)

func FuzzBookmark(f *testing.F) {
	f.Add(string(place{}.bookmark()), int64(0), int64(nothingHeld))
	f.Add(string(place{scope{1}, []cursor{{7, 9}, {0, nothingHeld}}}.bookmark())+"\n", int64(7), int64(300))
	f.Add(bookmarkPrefix+strings.Repeat("_", 60), int64(-1), int64(1))
	f.Fuzz(func(t *testing.T, text string, next, safe int64) {
		if p, err := Bookmark(text).parse(); err != nil && !errors.Is(err, ErrInvalid) {
			t.Fatal(err)
		} else if slices.ContainsFunc(p.cursors, func(c cursor) bool { return c.next < 0 || c.safe < 0 }) {
			t.Fatalf("accepted %+v", p)
		}
		want := place{scopeOf([]byte(text), nil), []cursor{{next, safe}, {safe, next}}}
		whole := want.bookmark()
		if got, err := whole.parse(); (err == nil) != (min(next, safe) >= 0) || err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("%+v came back as %+v, %v", want, got, err)
		}
		if _, err := whole[:len(text)%len(whole)].parse(); err == nil {
			t.Fatalf("accepted a part of %s", whole)
		}
	})
}

// chunkOf covers offsets from..to, and has one record at each of the first: "k=v", or "k" for a tombstone.
func chunkOf(from, to, forgotten int64, records ...string) Chunk {
	var b record.Builder
	for _, text := range records {
		key, value, found := strings.Cut(text, "=")
		r := record.Record{Key: []byte(key)}
		if found {
			r.Value = []byte(value)
		}
		b.Append(r)
	}
	batch := b.Finish(record.None, record.NoProducer)
	if batch != nil {
		batch.Place(from, 1)
	}
	return Chunk{batches: batch, from: from, to: to, forgotten: forgotten, caughtUp: true}
}

func TestWhenDeletesMayHaveBeenMissed(t *testing.T) {
	missed := Chunk{from: 2, to: 50, missed: true}
	for name, tc := range map[string]struct {
		chunks []Chunk
		stale  bool // at the last
	}{
		"nothing held yet":            {[]Chunk{chunkOf(0, 2, 90, "a=1")}, false},
		"within one generation":       {[]Chunk{chunkOf(0, 2, 90, "a=1"), chunkOf(2, 4, 90, "b=1")}, false},
		"a later generation":          {[]Chunk{chunkOf(0, 2, 90, "a=1"), chunkOf(2, 4, 91, "b=1")}, true},
		"an earlier one and back":     {[]Chunk{chunkOf(0, 2, 90, "a=1"), chunkOf(2, 4, 0, "b=1"), chunkOf(4, 6, 90)}, true},
		"forgotten only what it read": {[]Chunk{chunkOf(0, 2, 0, "a=1"), chunkOf(2, 4, 2)}, false},
		"forgotten one more":          {[]Chunk{chunkOf(0, 2, 0, "a=1"), chunkOf(2, 4, 3)}, true},
		"an empty push advances":      {[]Chunk{chunkOf(0, 2, 0, "a=1"), chunkOf(2, 9, 0), chunkOf(9, 12, 9)}, false},
		"all its rows were deleted":   {[]Chunk{chunkOf(0, 2, 0, "a=1", "a"), chunkOf(2, 4, 90)}, false},
		"overtaken":                   {[]Chunk{chunkOf(0, 2, 0, "a=1"), missed}, true},
		"overtaken with no rows":      {[]Chunk{chunkOf(0, 2, 0, "a"), missed}, false},
	} {
		for _, resumes := range []bool{false, true} {
			one := &topic{}
			one.partitions.Store(1)
			w := &watch{yield: func(Change) bool { return true }}
			p := w.newPass(one, place{})
			var err error
			for _, chunk := range tc.chunks {
				must(t, err)
				if resumes && !p.loading {
					saved, err := p.place.bookmark().parse()
					must(t, err)
					p = w.newPass(one, saved)
				}
				err = p.take(chunk)
			}
			if errors.Is(err, errStale) != tc.stale {
				t.Errorf("%s, resuming %v: got %v", name, resumes, err)
			}
		}
	}
}

func TestRowsMatchAModelAndForgetHistory(t *testing.T) {
	const partitions, keys = 3, 20
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	table := newRows()
	table.live = make([]int, partitions)
	table.hash = func(key []byte) uint64 { return uint64(key[0]) } // so that keys collide
	var model [partitions][keys]Record
	for offset := range int64(3000) {
		p, k := random.IntN(partitions), random.IntN(keys)
		r := Record{Partition: p, Offset: offset, Key: []byte(strconv.Itoa(k)), Timestamp: time.UnixMilli(random.Int64N(4))}
		if random.IntN(3) > 0 {
			r.Value = []byte{}
		}
		model[p][k] = r
		if table.apply(&r); random.IntN(500) == 0 {
			model[p] = [keys]Record{}
			table.drop(p)
		}
		var want, got []int64
		for k := range keys {
			var best Record
			for p := range partitions {
				if r := model[p][k]; r.Value != nil && !r.Timestamp.Before(best.Timestamp) {
					best = r
				}
			}
			if best.Value != nil {
				want = append(want, int64(best.Partition)<<32+best.Offset)
			}
		}
		for r := range table.all() {
			got = append(got, int64(r.partition)<<32+r.offset)
		}
		if slices.Sort(want); !slices.Equal(got, want) || table.used > partitions*keys {
			t.Fatalf("after offset %d: got %x, want %x, with %d rows kept", offset, got, want, table.used)
		}
	}
}

func TestTableReadsOnToWhereCompactionReached(t *testing.T) {
	f := newFake(t, 1, 1)
	c := f.dial(Config{})
	for i := range 3 {
		_, err := c.Send(t.Context(), "t", Message{Key: fmt.Append(nil, i%2), Value: fmt.Append(nil, i)})
		must(t, err)
	}
	// The reader learns of an end of 2, and then offset 0 is compacted away in favour of offset 2.
	f.locked(func() { l := f.logs[0]; l.batches, l.end, l.compacted = l.batches[1:], 2, 3 })
	var values []string
	for r, err := range c.Table(t.Context(), "t") {
		must(t, err)
		values = append(values, string(r.Value))
	}
	wantValues(t, values, []string{"1", "2"})
	wantValues(t, readValues(t, c, ReadConfig{}), []string{"1"})
}
