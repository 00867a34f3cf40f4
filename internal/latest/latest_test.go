package latest

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs"
)

type input struct {
	key    []byte
	offset int64
	drop   bool
}

func randomInputs(r *rand.Rand, records, keys, longest int) []input {
	inputs := make([]input, records)
	offset := r.Int64N(2)<<40 + r.Int64N(2)<<31
	for i := range inputs {
		k := r.IntN(keys)
		var key []byte
		switch n := r.IntN(100); {
		case n == 0:
		case n == 1:
			key = []byte{}
		case n == 2: // looks like the stand-in for a nil key
			key = le.AppendUint64(nil, uint64(inputs[r.IntN(i+1)].offset))
		case k%500 == 0:
			key = fmt.Appendf(bytes.Repeat([]byte{'x'}, longest), "%d", k)
		default:
			key = fmt.Appendf(bytes.Repeat([]byte{'k'}, k%40), "%d", k)
		}
		inputs[i] = input{key, offset, r.IntN(4) == 0}
		offset += 1 + r.Int64N(3)
	}
	return inputs
}

func model(inputs []input) (kept []int64, forgotten int64) {
	last := map[string]input{}
	for _, in := range inputs {
		if in.key == nil {
			kept = append(kept, in.offset)
		} else {
			last[string(in.key)] = in
		}
	}
	for _, in := range last {
		if in.drop {
			forgotten = max(forgotten, in.offset+1)
		} else {
			kept = append(kept, in.offset)
		}
	}
	slices.Sort(kept)
	return kept, forgotten
}

// fill ignores the errors of Add, which Finish must repeat.
func fill(s *Set, inputs []input) {
	for _, in := range inputs {
		lent := bytes.Clone(in.key)
		_ = s.Add(lent, in.offset, in.drop)
		clear(lent)
	}
}

func collect(s *Set) (kept []int64, forgotten int64, err error) {
	survivors, err := s.Finish()
	if err != nil {
		return nil, 0, err
	}
	for offset, ok := survivors.Next(); ok; offset, ok = survivors.Next() {
		kept = append(kept, offset)
	}
	return kept, survivors.Forgotten(), survivors.Err()
}

func seeded(t *testing.T) *rand.Rand {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func TestAgainstModel(t *testing.T) {
	for _, c := range []struct {
		name                   string
		budget                 int64
		records, keys, longest int
		hashMask               uint64
		spills                 bool
	}{
		{"empty", 1 << 20, 0, 1, 0, ^uint64(0), false},
		{"in memory", 8 << 20, 60_000, 50_000, 100, ^uint64(0), false},
		{"spilled", 64 << 10, 30_000, 10_000, 100, ^uint64(0), true},
		{"spilled from a large table", 2 << 20, 70_000, 200_000, 100, ^uint64(0), true},
		{"spilled twice", 0, 80_000, 200_000, 100, ^uint64(0), true},
		{"keys beyond the budget", 64 << 10, 3000, 2000, 100 << 10, ^uint64(0), true},
		{"longest keys", 64 << 10, 3, 1, 8 << 20, ^uint64(0), false},
		{"few hashes", 64 << 10, 6000, 4000, 100, 0x1_0000_0303, true},
		{"one hash", 64 << 10, 3000, 1500, 30 << 10, 0, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			inputs := randomInputs(seeded(t), c.records, c.keys, c.longest)
			dir := filepath.Join(t.TempDir(), "scratch")
			s := New(vfs.OS, dir, c.budget)
			s.hash = func(seed maphash.Seed, key []byte) uint64 { return maphash.Bytes(seed, key) & c.hashMask }
			fill(s, inputs)
			kept, forgotten, err := collect(s)
			wantKept, wantForgotten := model(inputs)
			if err != nil || !slices.Equal(kept, wantKept) || forgotten != wantForgotten {
				t.Errorf("kept %d, forgot up to %d, error %v; want %d and %d", len(kept), forgotten, err, len(wantKept), wantForgotten)
			}
			if left, err := os.ReadDir(dir); len(left) > 0 || c.spills && err != nil {
				t.Errorf("after reading, the scratch folder has %d files, error %v", len(left), err)
			}
			if err := s.Close(); err != nil {
				t.Error(err)
			}
			if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the scratch folder outlived the set: %v", err)
			}
		})
	}
}

func TestDamagedScratchFileIsAnError(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"flipped":   func(b []byte) []byte { b[3] ^= 1; return b },
		"truncated": func(b []byte) []byte { return b[:len(b)/2] },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := New(vfs.OS, dir, 0)
			defer s.Close()
			fill(s, randomInputs(seeded(t), 10_000, 10_000, 10))
			file := filepath.Join(dir, "1")
			b, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(file, damage(b), 0o600); err != nil {
				t.Fatal(err)
			}
			if _, _, err := collect(s); err == nil {
				t.Error("the damage went unnoticed")
			}
		})
	}
}

func TestFinishRepeatsTheFailureOfAdd(t *testing.T) {
	s := New(vfs.OS, filepath.Join(t.TempDir(), "no", "parent"), 0)
	defer s.Close()
	fill(s, randomInputs(seeded(t), 10_000, 10_000, 10))
	if _, err := s.Finish(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Finish returned %v", err)
	}
}

func TestCloseEndsSurvivorsWithAnError(t *testing.T) {
	s := New(vfs.OS, t.TempDir(), 0)
	fill(s, []input{{key: []byte("a")}})
	survivors, err := s.Finish()
	if err := errors.Join(err, s.Close(), s.Close()); err != nil {
		t.Fatal(err)
	}
	if _, ok := survivors.Next(); ok || survivors.Err() == nil {
		t.Errorf("Next gave %v, with error %v", ok, survivors.Err())
	}
}

func BenchmarkSet(b *testing.B) {
	const adds = 20_000_000
	for _, keys := range []uint64{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			key := []byte("turbine-00000000")
			for b.Loop() {
				s := New(vfs.OS, b.TempDir(), 128<<20)
				for i := range int64(adds) {
					le.PutUint64(key[8:], rand.Uint64N(keys))
					_ = s.Add(key, i, false)
				}
				survivors, err := s.Finish()
				for ok := err == nil; ok; {
					_, ok = survivors.Next()
				}
				if err := errors.Join(err, s.Close()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
