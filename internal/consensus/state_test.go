package consensus

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/raftlog"
)

// stateFixture is a State on a disk of its own.
type stateFixture struct {
	*State
	t    *testing.T
	disk *crashfs.Disk
}

func newState(t *testing.T) *stateFixture {
	t.Parallel()
	f := &stateFixture{t: t, disk: newDisk(t)}
	var err error
	f.State, err = OpenState(f.disk.Mount(), stateFile, 1, true)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func (f *stateFixture) cutPower() {
	f.disk.PowerCut()
	next := f.disk.Mount()
	_ = f.db.Close() // frees the file; Close ends the rest below
	state, err := OpenState(next, stateFile, 1, false)
	must(f.t, err)
	_ = f.Close()
	f.State = state
}

func (f *stateFixture) open(group GroupID) (*replicaState, error) {
	dir := fmt.Sprintf("/%d", group)
	return f.replica(replicaKey{group, 1}, dir, func() (uint64, error) { return 1, vfs.MkdirAll(f.fs, dir) })
}

func (f *stateFixture) mustOpen(group GroupID) *replicaState {
	f.t.Helper()
	r, err := f.open(group)
	must(f.t, err)
	return r
}

func setTerm(r *replicaState, term uint64) error {
	return r.save(func(record *replicaRecord) { record.Term = term })
}

func TestStateSurvivesAPowerCut(t *testing.T) {
	f := newState(t)
	want := replicaRecord{Term: 9, VoteTerm: 8, Vote: Replica{Disk: 7, Serial: 6}, Synced: at(5, 4), Applied: at(3, 2)}
	must(t, f.mustOpen(1).save(func(r *replicaRecord) { *r = want }))
	f.cutPower()
	if got := f.mustOpen(1).get(); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestMarkRisesLazilyAndFallsDurably(t *testing.T) {
	f := newState(t)
	r := f.mustOpen(1)
	r.Raise(at(9, 2))
	r.Raise(at(8, 2))
	k, v := encodeRecord(r.key, replicaRecord{Term: 1, Synced: at(9, 2)})
	eventually(t, "the mark to be written unasked", func() (written bool) {
		must(t, f.db.View(func(tx *bbolt.Tx) error {
			written = bytes.Equal(tx.Bucket(f.bucket).Get(k), v)
			return nil
		}))
		return written
	})
	must(t, r.Lower(at(4, 1)))
	must(t, r.Lower(at(6, 1)))
	f.cutPower()
	if got := f.mustOpen(1).Get(); got != at(4, 1) {
		t.Fatalf("the mark is %v", got)
	}
}

func TestStateWritesShareATransaction(t *testing.T) {
	const groups = 20
	f := newState(t)
	var records []*replicaState
	for group := range GroupID(groups) {
		records = append(records, f.mustOpen(group))
	}
	var commits atomic.Int64
	committing := newGate(t)
	f.disk.SetHook(func(crashfs.Op) error {
		commits.Add(1)
		committing.pass()
		return nil
	})
	var saves []*task
	for _, r := range records {
		saves = append(saves, background(t, func() error { return setTerm(r, 2) }))
		eventually(t, "the write to queue", func() bool { return r.get().Term == 2 })
	}
	saves = append(saves, background(t, func() error { return setTerm(records[0], 2) })) // unchanged, but not yet durable
	never(t, "a write returned before its sync", func() bool { return slices.ContainsFunc(saves, (*task).ended) })

	committing.open()
	for _, save := range saves {
		must(t, save.wait("the write"))
	}
	if n := commits.Load(); n > 2 {
		t.Errorf("%d transactions, want the one that was held and one more", n)
	}
	f.cutPower()
	for group := range GroupID(groups) {
		if term := f.mustOpen(group).get().Term; term != 2 {
			t.Errorf("group %d is in term %d", group, term)
		}
	}
}

func TestStateRetriesAFullDiskButNeverAFailedSync(t *testing.T) {
	f := newState(t)
	r := f.mustOpen(1)
	failOnce := func(term uint64, cause error) (retried error) {
		f.disk.SetHook(func(crashfs.Op) error { return cause })
		if err := setTerm(r, term); !errors.Is(err, cause) {
			t.Fatalf("got %v, want %v", err, cause)
		}
		f.disk.SetHook(nil)
		return setTerm(r, term)
	}
	must(t, failOnce(2, syscall.ENOSPC))
	if err := failOnce(3, syscall.EIO); !errors.Is(err, raftlog.ErrSyncFailed) {
		t.Fatalf("after a failed sync, a write got %v", err)
	}
	f.cutPower()
	if term := f.mustOpen(1).get().Term; term != 2 {
		t.Fatalf("the term is %d, want 2", term)
	}
}

func TestStateReservesItsSpace(t *testing.T) {
	disk := newDisk(t)
	disk.SetCapacity(1 << 20)
	state, err := OpenState(disk.Mount(), stateFile, 1, true)
	if err == nil {
		_ = state.Close()
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("on a disk with no room to spare, got %v", err)
	}
}

func TestDamagedRecordFencesOnlyItsReplica(t *testing.T) {
	for name, damage := range map[string]func(k, v []byte) ([]byte, []byte){
		"term 9 becomes 1": func(k, v []byte) ([]byte, []byte) { v[7] ^= 8; return k, v },
		"a short value":    func(k, v []byte) ([]byte, []byte) { return k, v[:8] },
		"a changed key":    func(k, v []byte) ([]byte, []byte) { k[0] ^= 1; return k, v },
	} {
		t.Run(name, func(t *testing.T) {
			f := newState(t)
			r := f.mustOpen(1)
			must(t, setTerm(r, 9))
			f.mustOpen(2)
			must(t, f.db.Update(func(tx *bbolt.Tx) error {
				k, v := encodeRecord(r.key, r.get())
				b := tx.Bucket(f.bucket)
				return errors.Join(b.Delete(k), b.Put(damage(k, v)))
			}))
			f.cutPower()
			if _, err := f.open(1); !errors.Is(err, raftlog.ErrDamaged) {
				t.Fatalf("got %v", err)
			}
			f.mustOpen(2)
			f.mustOpen(3)
		})
	}
}

func TestStateRefusesAFileThatIsNotItsOwn(t *testing.T) {
	for name, tc := range map[string]struct {
		disk   uint64
		damage func(*crashfs.Disk) error
	}{
		"another disk's": {2, func(*crashfs.Disk) error { return nil }},
		"deleted":        {1, func(d *crashfs.Disk) error { return d.Delete(stateFile) }},
		"emptied":        {1, func(d *crashfs.Disk) error { return d.Truncate(stateFile, 0) }},
	} {
		t.Run(name, func(t *testing.T) {
			disk := newDisk(t)
			state, err := OpenState(disk.Mount(), stateFile, 1, true)
			must(t, err)
			must(t, state.Close())
			must(t, tc.damage(disk))
			if _, err := OpenState(disk.Mount(), stateFile, tc.disk, false); !errors.Is(err, raftlog.ErrDamaged) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func FuzzDecodeRecord(f *testing.F) {
	k, v := encodeRecord(replicaKey{7, 1}, replicaRecord{Term: 9, VoteTerm: 9, Vote: replica(2), Synced: at(5, 9), Applied: at(4, 9)})
	f.Add(k, v, uint16(0))
	f.Add(k, v, uint16(8*len(k)+59))
	f.Add(k[:3], v[:9], uint16(1))
	f.Fuzz(func(t *testing.T, k, v []byte, bit uint16) {
		var key replicaKey
		var record replicaRecord
		if !decodeRecord(k, v, &key, &record) {
			k, v = encodeRecord(key, record)
		}
		var gotKey replicaKey
		var got replicaRecord
		if !decodeRecord(k, v, &gotKey, &got) || gotKey != key || got != record {
			t.Fatalf("%+v %+v came back as %+v %+v", key, record, gotKey, got)
		}
		both := slices.Concat(k, v)
		both[int(bit/8)%len(both)] ^= 1 << (bit % 8)
		if decodeRecord(both[:len(k)], both[len(k):], &key, &record) {
			t.Fatalf("flipping bit %d went unnoticed", bit)
		}
	})
}
