package crashfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs"
)

// expectOutcomes checks that the seeds give all the wanted outcomes, no other, and each the same one twice.
func expectOutcomes(t *testing.T, run func(seed uint64) string, want ...string) {
	t.Helper()
	missing := map[string]bool{}
	for _, outcome := range want {
		missing[outcome] = true
	}
	for seed := range uint64(400) {
		got := run(seed)
		if again := run(seed); !slices.Contains(want, got) || again != got {
			t.Fatalf("seed %d gave %q and then %q, want one of %q", seed, got, again, want)
		}
		delete(missing, got)
	}
	if len(missing) > 0 {
		t.Errorf("no seed gave %q", slices.Sorted(maps.Keys(missing)))
	}
}

func TestUnsyncedSectors(t *testing.T) {
	const head = "synced"
	seen := map[string]bool{}
	for seed := range uint64(1000) {
		d, f := withFile(t, seed, head)
		expect(t, nil, f.WriteAt(int64(len(head)), bytes.Repeat([]byte("a"), 2*sectorBytes-len(head))),
			f.WriteAt(2*sectorBytes, bytes.Repeat([]byte("a"), sectorBytes)))
		d.PowerCut()
		got := read(t, d, "/f")
		if !strings.HasPrefix(got, head) || len(got) > 3*sectorBytes {
			t.Fatalf("seed %d left %q", seed, got)
		}
		var shape []byte
		for sector := range slices.Chunk([]byte(got), sectorBytes) {
			switch sector = bytes.TrimPrefix(sector, []byte(head)); {
			case len(sector) == 0:
			case bytes.Count(sector, sector[:1]) < len(sector):
				shape = append(shape, '?')
			default:
				shape = append(shape, max(sector[0], '0'))
			}
		}
		seen[string(shape)] = true
	}
	for shape, what := range map[string]string{
		"": "nothing", "aaa": "everything", "000": "a length without data", "a": "a length within a write",
		"a0a": "a torn write", "0aa": "a write torn out of order", "00a": "reordered writes", "a?a": "garbage",
	} {
		if !seen[shape] {
			t.Errorf("no seed left %s", what)
		}
	}
}

func TestUnsyncedTruncation(t *testing.T) {
	expectOutcomes(t, func(seed uint64) string {
		d, f := withFile(t, seed, "abc")
		expect(t, nil, f.Truncate(1))
		d.Kill()
		expectFile(t, d, "a")
		d.PowerCut()
		return read(t, d, "/f")
	}, "abc", "a", "a\x00\x00")
}

func TestFailedWriteMayBePartial(t *testing.T) {
	expectOutcomes(t, func(seed uint64) string {
		d, f := withFile(t, seed, "")
		d.SetHook(failing(Write, syscall.EIO))
		expect(t, syscall.EIO, f.WriteAt(0, []byte("a"), []byte("b")))
		return read(t, d, "/f")
	}, "", "a", "ab")
}

func TestSkippedSyncIsNoSync(t *testing.T) {
	for kind, want := range map[Kind][]string{SyncDir: {"old", "new"}, Sync: {"lost", "new"}} {
		expectOutcomes(t, func(seed uint64) string {
			d, _ := withFile(t, seed, "old")
			d.SetHook(failing(kind, Skip))
			expect(t, nil, vfs.WriteAtomic(d.Mount(), "/f", []byte("new")))
			d.PowerCut()
			if got := read(t, d, "/f"); got == "old" || got == "new" {
				return got
			}
			return "lost"
		}, want...)
	}
}

func TestUnsyncedNames(t *testing.T) {
	// An outcome shows what /d/a, /d/b, /d/c and /e/a hold.
	for name, c := range map[string]struct {
		steps func(vfs.FS) []error
		want  []string
	}{
		"removals are independent": {
			func(m vfs.FS) []error { return []error{m.Remove("/d/a"), m.Remove("/d/b")} },
			[]string{"AB--", "-B--", "A---", "----"},
		},
		"a folder is removed piecemeal": {
			func(m vfs.FS) []error { return []error{m.Remove("/d")} },
			[]string{"AB--", "-B--", "A---", "----"},
		},
		"a synced removal holds": {
			func(m vfs.FS) []error { return []error{m.Remove("/d"), m.SyncDir("/")} },
			[]string{"----"},
		},
		"renames are atomic": {
			func(m vfs.FS) []error { return []error{m.Rename("/d/a", "/d/b"), m.Rename("/d/b", "/d/c")} },
			[]string{"AB--", "-A--", "--A-"},
		},
		"a sync covers one folder": {
			func(m vfs.FS) []error {
				return []error{m.Remove("/d/b"), m.Rename("/d/a", "/d/c"), m.Rename("/d/c", "/e/a"), m.SyncDir("/e")}
			},
			[]string{"-B-A", "---A"},
		},
		"a synced name needs its folder": {
			func(m vfs.FS) []error {
				return []error{m.Remove("/e"), m.Mkdir("/e"), vfs.WriteAtomic(m, "/e/a", []byte("E"))}
			},
			[]string{"AB--", "AB-E"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			expectOutcomes(t, func(seed uint64) string {
				d := New(seed, "")
				m := d.Mount()
				expect(t, nil, vfs.MkdirAll(m, "/d"), vfs.MkdirAll(m, "/e"),
					vfs.WriteAtomic(m, "/d/a", []byte("A")), vfs.WriteAtomic(m, "/d/b", []byte("B")))
				expect(t, nil, c.steps(m)...)
				d.PowerCut()
				return read(t, d, "/d/a") + read(t, d, "/d/b") + read(t, d, "/d/c") + read(t, d, "/e/a")
			}, c.want...)
		})
	}
}

// A file must act as a plain slice, and a power cut must spare each byte that is untouched since the last sync.
func TestFileAgainstModel(t *testing.T) {
	const span = 3 * pageBytes
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		d, f := withFile(t, seed, "")
		var model []byte
		resize := func(size int) { model = append(model, make([]byte, max(0, size-len(model)))...)[:size] }
		touched, shortest := make([]bool, 2*span), 0
		touch := func(from, to int) { copy(touched[from:], slices.Repeat([]bool{true}, to-from)) }
		for range 25 {
			switch off := random.IntN(span); random.IntN(6) {
			case 0:
				expect(t, nil, f.Sync())
				clear(touched)
				shortest = len(model)
			case 1:
				expect(t, nil, f.Truncate(int64(off)))
				resize(off)
				shortest = min(shortest, off)
			case 2:
				expect(t, nil, f.DropCache(int64(off)))
			default:
				data := bytes.Repeat([]byte{byte(random.Uint32())}, 1+random.IntN(span)>>random.IntN(8))
				expect(t, nil, f.WriteAt(int64(off), data))
				resize(max(len(model), off+len(data)))
				copy(model[off:], data)
				touch(off, off+len(data))
			}
			if read(t, d, "/f") != string(model) {
				t.Fatalf("seed %d: the file differs from the model", seed)
			}
		}
		d.PowerCut()
		got := read(t, d, "/f")
		for i := range shortest {
			if i >= len(got) || !touched[i] && got[i] != model[i] {
				t.Fatalf("seed %d: synced byte %d is lost", seed, i)
			}
		}
	}
}
