package partition

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs/crashfs"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
	"github.com/millrace-io/millrace/record"
)

const (
	modelSeeds = 40
	modelBoots = 6
	bootRounds = 12
)

// TestModel runs more seeds if MILLRACE_SEEDS says so. A seed fixes the odds and
// the choices, but not how goroutines interleave, so repeat a failing one with -count.
func TestModel(t *testing.T) {
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("MILLRACE_SEEDS"), strconv.Itoa(modelSeeds)))
	check(t, err)
	ran, seen := 0, map[string]int{}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			ran++
			check(t, newModel(t, seed, "", seen).run())
		})
	}
	t.Log(seen)
	for _, event := range []string{"unknown outcome", "retry of a stored batch", "retry of a batch in the snapshot"} {
		if ran >= modelSeeds && seen[event] == 0 {
			t.Errorf("no seed reached %q", event)
		}
	}
}

func TestModelFailsWithoutSyncs(t *testing.T) {
	for _, skipped := range []crashfs.Kind{crashfs.Sync, crashfs.SyncDir} {
		t.Run(string(skipped), func(t *testing.T) {
			for seed := range uint64(modelSeeds) {
				if err := newModel(t, seed, skipped, map[string]int{}).run(); err != nil {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Fatal("no seed noticed")
		})
	}
}

// write is one batch of an idempotent producer.
type write struct {
	batch        record.Batch // never placed
	base         int64        // -1 until an answer or a reader has shown it
	acknowledged bool
}

// model has producers write through crashes, and knows what the partition must hold.
type model struct {
	*node
	random    *rand.Rand
	seen      map[string]int
	skipped   crashfs.Kind
	producers [3][]*write

	mu      sync.Mutex // for the hook, which runs on the node's goroutines
	faults  *rand.Rand
	odds    float64
	crashed bool
	failed  bool // a call has failed since the boot
}

func newModel(t *testing.T, seed uint64, skipped crashfs.Kind, seen map[string]int) *model {
	m := &model{node: newNode(t, seed), random: rand.New(rand.NewPCG(seed, 1)), faults: rand.New(rand.NewPCG(seed, 2)), seen: seen, skipped: skipped}
	m.tuning.SnapshotEntries = 1 << m.random.IntN(6)
	m.cfg.SegmentBytes = 1 << (10 + m.random.IntN(8))
	m.disk.SetHook(m.hook)
	return m
}

func (m *model) hook(op crashfs.Op) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch n := m.faults.IntN(10); {
	case op.Kind == m.skipped:
		return crashfs.Skip
	case m.crashed || m.faults.Float64() >= m.odds:
		return nil
	case n < 7:
		m.crashLocked()
		return nil
	case n < 8 && op.Kind == crashfs.Sync:
		m.failed = true
		return syscall.EIO
	default:
		m.failed = true
		return syscall.ENOSPC
	}
}

func (m *model) crashLocked() {
	if m.crashed = true; m.faults.IntN(4) == 0 {
		m.disk.Kill()
	} else {
		m.disk.PowerCut()
	}
}

func (m *model) trouble() (crashed, failed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.crashed, m.failed
}

// excuse drops an error that a fault explains. None of them damages anything.
func (m *model) excuse(err error) error {
	crashed, failed := m.trouble()
	if err == nil || errors.As(err, new(brokenPromise)) || strings.Contains(err.Error(), raftlog.ErrDamaged.Error()) || (!crashed && !failed) {
		return err
	}
	return nil
}

// run ends with a boot that has no faults, in which every write must get through.
func (m *model) run() error {
	defer m.stop()
	for boot := range modelBoots + 1 {
		m.mu.Lock()
		m.crashLocked()
		m.mu.Unlock()
		m.stop()

		m.mu.Lock()
		m.crashed, m.failed, m.odds = false, false, []float64{0.003, 0.01, 0.04}[m.random.IntN(3)]
		if boot == modelBoots {
			m.odds = 0
		}
		m.mu.Unlock()
		if err := m.excuse(m.boot()); err != nil {
			return fmt.Errorf("boot %d: %w", boot, err)
		}
	}
	for id, writes := range m.producers {
		if slices.ContainsFunc(writes, func(w *write) bool { return !w.acknowledged }) {
			return fmt.Errorf("producer %d is stuck on a sound disk", id)
		}
	}
	return nil
}

// boot writes until the node stops or the rounds are over.
func (m *model) boot() error {
	if err := m.start(); err != nil {
		return err
	}
	for round := range bootRounds {
		var problem string
		var crashed bool
		m.waitFor("the lead", func() bool {
			status := m.Status()
			problem = status.Problem
			crashed, _ = m.trouble()
			return status.Leading || crashed || strings.HasPrefix(problem, "fenced")
		})
		if crashed || problem != "" {
			return fmt.Errorf("the replica stopped: %s", problem)
		}
		if round == 0 {
			if err := m.verify(); err != nil {
				return err
			}
		}
		if err := m.round(); err != nil {
			return err
		}
	}
	return m.verify()
}

// round has each producer send again all that is unacknowledged, and then new batches.
func (m *model) round() error {
	_, stored, _ := m.Size()
	snapshot, err := decodeTables(m.view(false).log.Snapshot().State)
	check(m.t, err)
	var sent []*write
	var answers []<-chan answer
	for id := range m.producers {
		for _, w := range m.nextWrites(id) {
			if w.base >= 0 && w.base < snapshot.End {
				m.seen["retry of a batch in the snapshot"]++
			} else if w.base >= 0 && w.base < stored {
				m.seen["retry of a stored batch"]++
			}
			sent, answers = append(sent, w), append(answers, m.produce(bytes.Clone(w.batch)))
		}
	}
	for i, w := range sent {
		switch a := m.await(answers[i]); {
		case a.err == nil:
			// Now and then the answer is lost on its way, and the producer must try again.
			w.acknowledged = w.acknowledged || m.odds == 0 || m.random.IntN(8) > 0
			err = cmp.Or(err, w.foundAt(a.base))
		case wire.HasCode(a.err, wire.Code_CODE_OUTCOME_UNKNOWN):
			m.seen["unknown outcome"]++
			err = cmp.Or(err, m.excuse(a.err))
		case wire.AsError(a.err).Class == wire.Class_CLASS_RETRY:
			err = cmp.Or(err, m.excuse(a.err))
		default:
			err = cmp.Or(err, brokenf("a retry was turned away: %w", a.err))
		}
	}
	return err
}

// nextWrites keeps a producer within the batches that a partition remembers.
func (m *model) nextWrites(id int) []*write {
	writes := m.producers[id]
	first := slices.IndexFunc(writes, func(w *write) bool { return !w.acknowledged })
	if first < 0 {
		first = len(writes)
	}
	for n := m.random.IntN(4); n > 0 && len(writes)-first < rememberedBatches; n-- {
		p := record.Producer{ID: int64(id)}
		if len(writes) > 0 {
			last := writes[len(writes)-1].batch
			p.Sequence = last.BaseSequence() + last.Count()
		}
		value := fmt.Append(nil, m.random.Uint64())
		if m.random.IntN(40) == 0 {
			value = append(value, make([]byte, loneBatchBytes)...)
		}
		writes = append(writes, &write{batch: newBatch(p, 1+m.random.IntN(3), value), base: -1})
	}
	m.producers[id] = writes
	return writes[first:]
}
