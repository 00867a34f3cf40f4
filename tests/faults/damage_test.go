package faults_test

import (
	"context"
	"path"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

// inRecord is a position among the bytes of the large record that begins a segment.
const inRecord = largeRecord / 2

func flip(d *crashfs.Disk, name string) error     { return d.FlipBit(name, inRecord) }
func truncate(d *crashfs.Disk, name string) error { return d.Truncate(name, inRecord) }
func empty(d *crashfs.Disk, name string) error    { return d.Truncate(name, 0) }

var remove = (*crashfs.Disk).Delete

func oldSegment(r *run, n *clustertest.Node) string { return r.files(n, ".seg")[1] }
func oldIndex(r *run, n *clustertest.Node) string   { return r.files(n, ".idx")[1] }
func snapshotFile(r *run, n *clustertest.Node) string {
	return r.files(n, "snapshot")[0]
}

func lastSegment(r *run, n *clustertest.Node) string {
	segments := r.files(n, ".seg")
	return segments[len(segments)-1]
}

// damaged returns a run whose first leader is down, with history behind its window and one file harmed.
func damaged(t *testing.T, file func(*run, *clustertest.Node) string, harm func(*crashfs.Disk, string) error) (*run, *clustertest.Node) {
	r := begin(t, setup{tune: oftenSnapshot})
	victim := r.Leader(topic, 0)
	r.write(3, largeRecord)
	r.outrun(victim)
	victim.Stop()
	r.must(harm(victim.Disk, file(r, victim)))
	return r, victim
}

func TestDamagedReplicaIsFenced(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		file func(*run, *clustertest.Node) string
		harm func(*crashfs.Disk, string) error
		// hidden damage lies where a start does not read, so it is met only once the replica leads and serves it.
		hidden bool
	}{
		"a flipped bit in an old segment": {oldSegment, flip, true},
		"a truncated old segment":         {oldSegment, truncate, true},
		"a deleted old segment":           {oldSegment, remove, false},
		"a truncated last segment":        {lastSegment, truncate, false},
		"a deleted last segment":          {lastSegment, remove, false},
		"an emptied snapshot":             {snapshotFile, empty, false},
		"a vanished folder":               {(*run).folder, remove, false},
	} {
		t.Run(name, func(t *testing.T) {
			r, victim := damaged(t, test.file, test.harm)
			victim.Start()
			if test.hidden {
				r.Steer(topic, 0, victim)
			}
			r.must(r.h.Read(r.patience(), r.Dial(victim), topic, 0))
			r.awaitFenced(victim)
			r.finish(victim)
		})
	}
}

func TestDamagedIndexIsRebuilt(t *testing.T) {
	r, victim := damaged(t, oldIndex, empty)
	victim.Start()
	r.Steer(topic, 0, victim)
	r.finish()
}

func TestNodeThatLostItsVotesDoesNotStart(t *testing.T) {
	r, victim := damaged(t, func(_ *run, n *clustertest.Node) string { return path.Join(n.Data, "state.db") }, remove)
	if err := victim.TryStart(); err == nil || !strings.Contains(err.Error(), "state.db") {
		t.Errorf("starting gave %v; want an error that names the file", err)
	}
	r.finish(victim)
}

func TestDamageIsNotSpreadByAnInstall(t *testing.T) {
	r := begin(t, setup{tune: oftenSnapshot})
	leader, b, c := r.roles()
	c.Kill()
	r.write(3, largeRecord)
	r.outrun(leader, b)
	r.must(flip(leader.Disk, oldSegment(r, leader)))
	c.Start()
	r.awaitFenced(leader)
	r.finish(leader)
}

// The leader and B hold records that C lacks. With the leader down and B's copy gone, B and C must not carry on without them.
func TestClusterWaitsForTheOnlySoundCopy(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*run, *clustertest.Node){
		"a flipped bit":     func(r *run, b *clustertest.Node) { r.must(flip(b.Disk, lastSegment(r, b))) },
		"a vanished folder": func(r *run, b *clustertest.Node) { r.must(remove(b.Disk, r.folder(b))) },
		"a wiped node":      func(_ *run, b *clustertest.Node) { b.Wipe() },
	} {
		t.Run(name, func(t *testing.T) {
			r := begin(t, setup{})
			leader, b, c := r.roles()
			c.Kill()
			r.write(3, largeRecord)
			b.Stop()
			leader.Kill()
			lose(r, b)
			b.Start()
			c.Start()
			r.awaitProblem(b.Name, "fenced")
			r.staysUnavailable()
			leader.Start()
			r.finish(b)
		})
	}
}

func TestVerifyFindsDamageOnAFollower(t *testing.T) {
	r := begin(t, setup{tune: oftenSnapshot})
	_, b, _ := r.roles()
	r.write(3, largeRecord)
	r.outrun(b)
	r.must(flip(b.Disk, oldSegment(r, b)))
	r.Await("a verdict", func(ctx context.Context) error {
		v, err := r.Client().Verify(ctx, topic, 0)
		if v.Agree {
			t.Errorf("the replicas are said to agree: %+v", v)
		}
		return err
	})
	r.awaitFenced(b)
	r.finish(b)
}
