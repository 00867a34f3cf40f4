package raftlog

import (
	"bytes"
	"cmp"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

// newPair returns a follower that holds the first of its leader's four segments, which begin at 2, 5, 8 and 11.
func newPair(t *testing.T) (leader, follower *rig) {
	leader, follower = newRig(t), newRig(t)
	leader.addSegments(4, 3, 100)
	leader.save(13, keepNone)
	follower.store(leader.entries.through(4))
	return leader, follower
}

func TestAResumedCopyFetchesOnlyWhatIsMissing(t *testing.T) {
	leader, follower := newPair(t)
	var fetched []uint64
	upTo := func(last uint64) Source {
		return func(n Name, from, _ uint64) ([]byte, error) {
			if from > last {
				return nil, errLinkLost
			}
			fetched = append(fetched, from)
			return sourceOf(leader.Log, 0)(n, from, from)
		}
	}
	s := leader.Snapshot()
	wantError(t, follower.Stage(s, upTo(9)), errLinkLost)
	follower.disk.Kill()
	check(t, follower.reopen())
	follower.wantEntries()
	check(t, follower.Stage(s, upTo(13)))
	if want := []uint64{5, 6, 7, 8, 9, 10, 11, 12, 13}; !slices.Equal(fetched, want) {
		t.Fatalf("fetched entries %v, want %v", fetched, want)
	}

	check(t, follower.Adopt(s))
	check(t, follower.reopen())
	follower.entries = leader.entries
	follower.wantEntries()
	if !maps.EqualFunc(follower.files(), leader.files(), bytes.Equal) {
		t.Fatal("the replicas' files differ")
	}
}

func TestAnAbandonedCopyIsRemovedByTheNext(t *testing.T) {
	leader, follower := newPair(t)
	abandoned := follower.path(Name{Base: 2, Edition: 7}, stagedExt)
	follower.writeFile(abandoned, []byte("an earlier generation"))
	check(t, follower.Stage(leader.Snapshot(), sourceOf(leader.Log, 0)))
	_, err := follower.opts.FS.Open(abandoned)
	wantError(t, err, fs.ErrNotExist)
}

func TestStageRefusesWhatTheSnapshotDoesNotList(t *testing.T) {
	leader, other := newRig(t), newRig(t)
	other.term++
	for _, r := range []*rig{leader, other} {
		r.addSegments(1, 3, 100)
		r.save(4, keepNone)
	}
	entry := leader.entries.at(2).encoded()
	flipped := bytes.Clone(entry)
	flipped[len(flipped)-1] ^= 1
	always := func(b []byte) Source { return func(Name, uint64, uint64) ([]byte, error) { return b, nil } }
	for name, source := range map[string]Source{
		"nothing":       always(nil),
		"half an entry": always(entry[:len(entry)/2]),
		"a flipped bit": always(flipped),
		"a repeat":      always(entry),
		"other entries": sourceOf(other.Log, 0),
	} {
		follower := newRig(t)
		if follower.Stage(leader.Snapshot(), source) == nil {
			t.Fatalf("%s was accepted", name)
		}
		check(t, follower.Stage(leader.Snapshot(), sourceOf(leader.Log, 0)))
	}
}

func TestAdoptRefusesToLoseEntries(t *testing.T) {
	leader, follower := newPair(t)
	s := leader.Snapshot()
	if follower.Adopt(s) == nil {
		t.Fatal("a snapshot that was never staged was adopted")
	}
	check(t, follower.reopen())
	follower.wantEntries()

	follower.store(leader.draft(2, 100, true))
	if follower.Adopt(s) == nil {
		t.Fatal("a snapshot that the log has passed was adopted")
	}
	check(t, follower.reopen())
	follower.wantEntries()
}

// The model seldom meets two crashes this close together.
func TestAnInstallIsWholeOrNotAtAll(t *testing.T) {
	leader, _ := newPair(t)
	s, adopted := leader.Snapshot(), map[bool]int{}
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newSeededRig(t, seed)
		r.term++ // so that its entries conflict with the leader's
		r.addSegments(2, 3, 100)
		check(t, r.Stage(s, sourceOf(leader.Log, 0)))

		crashAfter := func(calls int, crash func()) {
			r.disk.SetHook(func(crashfs.Op) error {
				if calls--; calls == -1 {
					crash()
				}
				return nil
			})
		}
		crashAfter(random.IntN(8), []func(){r.disk.Kill, r.disk.PowerCut}[seed%2])
		committed := r.Adopt(s) == nil
		crashAfter(random.IntN(16), r.disk.PowerCut)
		_ = r.reopen()
		r.disk.SetHook(nil)
		r.disk.PowerCut()

		err := r.reopen()
		whole := committed || r.Snapshot().Point == s.Point
		if adopted[whole]++; whole {
			r.entries = leader.entries
		}
		if err = cmp.Or(err, r.entries.readAll(r.Log)); err != nil || r.Last() != r.entries.last() {
			t.Fatalf("seed %d: the log ends at %v: %v", seed, r.Last(), err)
		}
	}
	if len(adopted) != 2 {
		t.Fatalf("only one outcome was seen: %v", adopted)
	}
}
