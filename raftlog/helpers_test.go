package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/record"
)

const (
	testDir   = "/log"
	testGroup = 7
	keepNone  = math.MaxUint64
)

// founding is where every test log starts, as a group's first voters do.
var founding = Snapshot{Point: Point{1, 1}, Config: []byte("founders"), ConfigIndex: 1}

// noise is what records are cut from.
var noise = func() []byte {
	b := make([]byte, MaxEntryBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// laggingMark is durable only after a flush, or when it is lowered.
type laggingMark struct {
	fs vfs.FS

	mu           sync.Mutex
	now, durable Point
}

func (m *laggingMark) Get() Point {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now
}

func (m *laggingMark) Raise(p Point) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.Index > m.now.Index {
		m.now = p
	}
}

func (m *laggingMark) Lower(p Point) error {
	m.mu.Lock()
	if p.Index < m.now.Index {
		m.now = p
	}
	m.mu.Unlock()
	return m.fs.Commit("mark", func() error { m.flush(); return nil })
}

func (m *laggingMark) flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.durable = m.now
}

// written is an entry, and what a reader should find in it.
type written struct {
	raft.Log
	end     int64 // the log end after it
	batches []record.Batch
	times   []int64 // of its records
}

func (w *written) encoded() []byte { return append(EncodeHead(&w.Log), w.Extensions...) }

// script is the entries that follow the founding snapshot.
type script []*written

func (s script) at(index uint64) *written { return s[index-founding.Index-1] }

func (s script) through(index uint64) script { return slices.Clip(s[:index-founding.Index]) }

func (s script) after(index uint64) script { return s[index-founding.Index:] }

func (s script) last() Point {
	if len(s) == 0 {
		return founding.Point
	}
	return Point{s[len(s)-1].Index, s[len(s)-1].Term}
}

func (s script) end() int64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].end
}

func (s script) withBare(term uint64, kind raft.LogType, data []byte) script {
	return append(s, &written{Log: raft.Log{Index: s.last().Index + 1, Term: term, Type: kind, Data: data}, end: s.end()})
}

// withData adds an entry with one batch for each list of records.
func (s script) withData(term uint64, roll bool, batches ...[]record.Record) script {
	w := &written{Log: raft.Log{Index: s.last().Index + 1, Term: term, Type: raft.LogCommand}, end: s.end()}
	env := Envelope{Roll: roll, Term: term, Base: w.end, MaxTime: noTime}
	for _, records := range batches {
		var builder record.Builder
		for _, r := range records {
			builder.Append(r)
			w.times = append(w.times, storedMillis(r))
		}
		b := builder.Finish(record.None, record.NoProducer)
		b.Place(w.end, int32(term))
		env.AddStamp(Stamp{Producer: 1, Count: b.Count(), Base: w.end})
		w.end, w.batches, w.Extensions = b.EndOffset(), append(w.batches, b), append(w.Extensions, b...)
	}
	env.End, env.MaxTime, env.BatchesSum = w.end, slices.Max(w.times), Checksum(w.Extensions)
	w.Data = env.Encode()
	return append(s, w)
}

// logs returns the entries as Raft hands them to a leader's or a follower's store.
func (s script) logs(leader bool) []*raft.Log {
	logs := make([]*raft.Log, len(s))
	for i, w := range s {
		logs[i] = new(w.Log)
		if leader {
			logs[i].AppendedAt = time.Unix(1, 0)
		} else {
			logs[i].Data, logs[i].Extensions = bytes.Clone(w.Data), bytes.Clone(w.Extensions)
		}
	}
	return logs
}

// matchEntries compares what Load returned with the entries from one index on.
func (s script) matchEntries(run Run, from uint64) error {
	if run.Last.Index < from || run.Last.Index > s.last().Index || run.Last != s.through(run.Last.Index).last() {
		return fmt.Errorf("a load from %d ends at %v", from, run.Last)
	}
	var ok bool
	rest := bytes.Join(run.Pieces, nil)
	for _, w := range s.through(run.Last.Index).after(from - 1) {
		for _, part := range [][]byte{EncodeHead(&w.Log), w.Extensions} {
			if rest, ok = bytes.CutPrefix(rest, part); !ok {
				return fmt.Errorf("entry %d has changed", w.Index)
			}
		}
	}
	if len(rest) > 0 {
		return fmt.Errorf("%d bytes follow entry %d", len(rest), run.Last.Index)
	}
	return nil
}

// matchBatches compares what Read returned with the batches from the one that holds offset.
func (s script) matchBatches(run Run, offset int64) error {
	var ok bool
	rest, next := bytes.Join(run.Pieces, nil), offset
	for _, w := range s {
		for _, b := range w.batches {
			if b.EndOffset() > offset && len(rest) > 0 {
				if rest, ok = bytes.CutPrefix(rest, b); !ok {
					return fmt.Errorf("the batch at offset %d has changed", b.BaseOffset())
				}
				next = b.EndOffset()
			}
		}
	}
	if len(rest) > 0 || next == offset || run.Next != next {
		return fmt.Errorf("a read at offset %d came to %d, claims %d and has %d bytes over", offset, next, run.Next, len(rest))
	}
	return nil
}

// readAll reads every entry and every record of s from l.
func (s script) readAll(l *Log) error {
	for from := founding.Index + 1; from <= s.last().Index; {
		run, err := l.LoadHistory(segmentOf(l, from), from, s.last().Index, 256<<10)
		if err == nil {
			err = s.matchEntries(run, from)
		}
		if err != nil {
			return err
		}
		run.Release()
		from = run.Last.Index + 1
	}
	for offset := int64(0); offset < s.end(); {
		run, err := l.Read(offset, s.end(), 256<<10)
		if err == nil {
			err = s.matchBatches(run, offset)
		}
		if err != nil {
			return err
		}
		run.Release()
		offset = run.Next
	}
	return nil
}

func segmentOf(l *Log, index uint64) (n Name) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		if s.Base <= index {
			n = s.Name
		}
	}
	return n
}

// snapshotAt returns the snapshot that a state machine would take at an entry.
func (s script) snapshotAt(index uint64) Snapshot {
	p := s.through(index).last()
	return Snapshot{Point: p, Config: founding.Config, ConfigIndex: 1, State: fmt.Append(nil, p)}
}

// sourceOf serves l's entries to a peer, in about maxBytes at a time.
func sourceOf(l *Log, maxBytes int) Source {
	return func(n Name, from, to uint64) ([]byte, error) {
		run, err := l.LoadHistory(n, from, to, maxBytes)
		return bytes.Join(run.Pieces, nil), err
	}
}
