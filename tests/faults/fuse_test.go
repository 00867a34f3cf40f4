package faults_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

const (
	maxSteps    = 300
	stepsAtOnce = 2
)

// A cut just before any other kind of call leaves the same disk as one before the next of these.
var changesTheDisk = []crashfs.Kind{
	crashfs.Create, crashfs.Mkdir, crashfs.Remove, crashfs.Rename, crashfs.SyncDir,
	crashfs.Database, crashfs.Commit, crashfs.Write, crashfs.Truncate, crashfs.Sync,
}

// fuse cuts the power at one step of an operation.
type fuse struct {
	t       *testing.T
	step    int
	counted []crashfs.Kind

	mu    sync.Mutex
	armed bool
	at    *crashfs.Op // where it blew
}

// during runs an operation, and unplugs the victims as soon as any watched node is about to make
// its step'th change to a path that holds within. With no victims, that node alone is unplugged.
func (f *fuse) during(watched, victims []*clustertest.Node, within string, operation func(context.Context) error) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), clustertest.Patience)
	defer cancel()
	f.armed = true
	for _, n := range watched {
		steps := 0
		n.Disk.SetHook(func(op crashfs.Op) error {
			if !slices.Contains(f.counted, op.Kind) || !strings.Contains(op.Name, within) {
				return nil
			}
			f.mu.Lock()
			defer f.mu.Unlock()
			if steps++; f.armed && steps == f.step {
				f.armed, f.at = false, &op
				for _, victim := range slices.Concat(victims, nodes(n)) {
					victim.Unplug()
				}
				cancel()
			}
			return nil
		})
	}
	err := operation(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.armed = false; err != nil && f.at == nil {
		f.t.Fatalf("with the power on: %v", err)
	}
}

// everyStep plays a round for each step, until they end with the power on. Each has a
// cluster of its own, so that the steps are the same. The cuts must have fallen on each of the kinds.
func everyStep(t *testing.T, kinds []crashfs.Kind, round func(*testing.T, *fuse)) {
	t.Helper()
	t.Parallel()
	for first := 1; first <= maxSteps; first += stepsAtOnce {
		var rounds sync.WaitGroup
		fuses := make([]fuse, stepsAtOnce)
		for n := range fuses {
			f := &fuses[n]
			f.step, f.counted = first+n, changesTheDisk
			rounds.Go(func() {
				t.Run(strconv.Itoa(f.step), func(t *testing.T) {
					defer func() { t.Log("the cut fell on", f.at) }()
					f.t = t
					round(t, f)
				})
			})
		}
		rounds.Wait()
		blown := false
		for n := range fuses {
			if f := &fuses[n]; f.t == nil || t.Failed() { // the first if -run has left the step out
				return
			} else if f.at != nil {
				blown, kinds = true, slices.DeleteFunc(kinds, func(kind crashfs.Kind) bool { return kind == f.at.Kind })
			}
		}
		if !blown && len(kinds) > 0 {
			t.Fatalf("no cut fell on a call of the kinds %v", kinds)
		} else if !blown {
			return
		}
	}
	t.Fatalf("the operation takes more than %d steps", maxSteps)
}

// poll is Await for an operation that a power cut may end.
func (r *run) poll(ctx context.Context, check func(context.Context) error) error {
	r.t.Helper()
	r.Await("the operation to end", func(context.Context) error {
		if err := check(ctx); !errors.Is(ctx.Err(), context.Canceled) {
			return err
		}
		return nil
	})
	return ctx.Err()
}

func nodes(list ...*clustertest.Node) []*clustertest.Node { return list }

// everyStepByKind sweeps each kind of call by itself. It is for operations whose
// calls interleave differently each time, where one count for all would miss some.
func everyStepByKind(t *testing.T, kinds []crashfs.Kind, round func(*testing.T, *fuse)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			everyStep(t, []crashfs.Kind{kind}, func(t *testing.T, f *fuse) {
				f.counted = []crashfs.Kind{kind}
				round(t, f)
			})
		})
	}
}
