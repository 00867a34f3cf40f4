package consensus

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/raftlog"
)

const testPageBytes = 1024

func editBolt(t *testing.T, path string, edit func(*bbolt.Bucket)) {
	t.Helper()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, PageSize: testPageBytes})
	must(t, err)
	defer db.Close()
	must(t, db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte("replicas of 0000000000000001"))
		if err == nil {
			edit(b)
		}
		return err
	}))
}

func TestCheckBoltPassesWhateverBoltWrites(t *testing.T) {
	t.Parallel()
	path, random := filepath.Join(t.TempDir(), "db"), rand.New(rand.NewPCG(1, 2))
	for round := range 300 {
		editBolt(t, path, func(b *bbolt.Bucket) {
			from, count, removes := random.IntN(2000), random.IntN(400), random.IntN(2) == 0
			if round%100 == 99 {
				from, count, removes = 0, 2400, true
			}
			for n := range count {
				if key := binary.BigEndian.AppendUint64(nil, uint64(from+n)); removes {
					must(t, b.Delete(key))
				} else {
					must(t, b.Put(key, make([]byte, random.IntN(1<<random.IntN(13)))))
				}
			}
		})
		if err := CheckBolt("db", path); err != nil {
			t.Fatalf("after round %d: %v", round, err)
		}
		must(t, inspectBolt("db", path, func(f *boltFile, _ []byte) error {
			if f.loops() {
				t.Fatalf("after round %d, it seems to loop", round)
			}
			return nil
		}))
	}
}

// usedState returns a state file with a branch, leaves, and free pages that hold older terms, and the terms that count.
func usedState(t *testing.T) (path string, content []byte, terms map[replicaKey]uint64) {
	path, terms = filepath.Join(t.TempDir(), "state.db"), map[replicaKey]uint64{}
	for term := range uint64(3) {
		editBolt(t, path, func(b *bbolt.Bucket) {
			for group := range GroupID(12) {
				key := replicaKey{group, 1}
				terms[key] = term
				must(t, b.Put(encodeRecord(key, replicaRecord{Term: term})))
			}
		})
	}
	content, err := os.ReadFile(path)
	must(t, err)
	return path, content, terms
}

// unsynced spares a test the syncs that are not Bolt's own.
type unsynced struct{ vfs.FS }

func (unsynced) Database(name string, _ int64) (string, error) { return name, nil }

func TestAWrongBitInTheStateIsNoticedOrHarmless(t *testing.T) {
	t.Parallel()
	path, sound, want := usedState(t)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	// intact reports whether the file opens with no sign of damage.
	intact := func(at, bit int, then func(*State)) bool {
		s, err := OpenState(unsynced{vfs.OS}, path, 1, false)
		if errors.Is(err, raftlog.ErrDamaged) {
			return false
		}
		must(t, err)
		defer s.Close()
		got := map[replicaKey]uint64{}
		for key, r := range s.replicas {
			got[key] = r.record.Term
		}
		if !s.Suspect() && !maps.Equal(got, want) {
			t.Fatalf("with bit %d of byte %d wrong, the terms are %v", bit, at, got)
		}
		then(s)
		return !s.Suspect()
	}
	noticed := 0
	for page := 2 * testPageBytes; page < len(sound); page += testPageBytes {
		if bytes.Count(sound[page:page+boltHeaderBytes], []byte{0}) == boltHeaderBytes {
			break
		}
		for _, offset := range []int{0, 8, 10, 12, 15, 16, 20, 24, 40, 60} {
			for bit := range 3 {
				at, content := page+offset, bytes.Clone(sound)
				content[at] ^= 1 << bit
				_, err := file.WriteAt(content, 0)
				must(t, err)
				rewrite := func(s *State) {
					must(t, s.update(func(tx *bbolt.Tx) error {
						return tx.Bucket(s.bucket).Put(encodeRecord(replicaKey{0, 1}, replicaRecord{Term: want[replicaKey{0, 1}]}))
					}))
				}
				if !intact(at, bit, rewrite) {
					noticed++
				} else if !intact(at, bit, func(*State) {}) {
					t.Fatalf("bit %d of byte %d passed, and a write then damaged the file", bit, at)
				}
			}
		}
	}
	if noticed == 0 {
		t.Fatal("no bit was in a page that is in use")
	}
}

func TestAStateThatIsCutShortIsDamaged(t *testing.T) {
	t.Parallel()
	path, sound, _ := usedState(t)
	for _, size := range []int{1, 1500, 4096, 6000} {
		must(t, os.WriteFile(path, sound[:size], 0o600))
		if _, err := OpenState(unsynced{vfs.OS}, path, 1, false); !errors.Is(err, raftlog.ErrDamaged) {
			t.Errorf("at %d bytes: %v", size, err)
		}
	}
}

func TestSalvageReadsADamagedFileUnlessItLoops(t *testing.T) {
	t.Parallel()
	path, sound, _ := usedState(t)
	var root uint64
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	must(t, err)
	must(t, errors.Join(db.View(func(tx *bbolt.Tx) error {
		root = uint64(tx.Bucket([]byte("replicas of 0000000000000001")).Root())
		return nil
	}), db.Close()))
	branch := root * testPageBytes
	if native.Uint16(sound[branch+8:]) != boltBranch {
		t.Fatal("the bucket has no branch")
	}
	for name, c := range map[string]struct {
		damage func(page []byte)
		marks  func(int) bool
	}{
		"a hidden leaf": {func(page []byte) { native.PutUint16(page[10:], native.Uint16(page[10:])-1) }, func(n int) bool { return n > 0 && n < 12 }},
		"a loop":        {func(page []byte) { native.PutUint64(page[boltHeaderBytes+8:], root) }, func(n int) bool { return n == 0 }},
		"a loop behind other damage": {func(page []byte) {
			page[boltHeaderBytes] ^= 1
			native.PutUint64(page[boltHeaderBytes+8:], root)
		}, func(n int) bool { return n == 0 }},
		"one leaf twice": {func(page []byte) {
			copy(page[boltHeaderBytes+8:][:8], page[boltHeaderBytes+boltElementBytes+8:])
		}, func(n int) bool { return n > 0 && n < 12 }},
	} {
		content := bytes.Clone(sound)
		c.damage(content[branch:])
		must(t, os.WriteFile(path, content, 0o600))
		if err := SalvageBolt(unsynced{vfs.OS}, path, func(string) error { return nil }); !errors.Is(err, raftlog.ErrDamaged) {
			t.Errorf("%s gives %v", name, err)
		}
		if marks := ReadMarks(unsynced{vfs.OS}, path); !c.marks(len(marks)) {
			t.Errorf("%s leaves %d marks", name, len(marks))
		}
	}
}
