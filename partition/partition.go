// Package partition is one replica of one partition: a Raft group whose log is
// the records, with the leader's sequencer and the reads that it serves.
package partition

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/consensus"
	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
	"github.com/millrace-io/millrace/record"
)

// Config describes a replica.
type Config struct {
	Host         *consensus.Host
	Group        consensus.GroupConfig // but for its Machine
	FS           vfs.FS
	Cache        *raftlog.Cache
	Compactor    *Compactor
	SegmentBytes int64
	// Room refuses a write of so many bytes if the disk is too full. It must not block.
	Room func(bytes int) error
}

// Partition is a replica. Only the leader takes writes and serves reads.
type Partition struct {
	*consensus.Group
	cfg          Config
	segmentBytes atomic.Int64

	deciding, cleaning atomic.Bool
	stall              atomic.Pointer[stall]

	mu      sync.Mutex
	log     *raftlog.Log
	tables  tables
	term    *term         // nil unless it leads and is past its barrier
	changed chan struct{} // if anyone waits: closed at the next apply, or the term's end
}

// term is a leader's state.
type term struct {
	*consensus.Lead
	sequencer  sequencer
	clockStart int64
	began      time.Time
	waiters    []waiter // in order of end

	turn chan struct{} // held from planning a decision until it is applied, and guards memo
	memo memo
}

func (t *term) clock() int64 { return t.clockStart + time.Since(t.began).Milliseconds() }

type waiter struct {
	base, end int64 // it is answered with base once the log is applied up to end
	done      func(base int64, err error)
}

// Start runs the replica, creating it the first time.
func Start(cfg Config) *Partition {
	p := &Partition{cfg: cfg}
	p.SetSegmentBytes(cfg.SegmentBytes)
	cfg.Group.Machine = (*machine)(p)
	p.Group = cfg.Host.Start(cfg.Group)
	return p
}

// SetSegmentBytes sets the size at which a segment is closed.
func (p *Partition) SetSegmentBytes(n int64) { p.segmentBytes.Store(n) }

func (p *Partition) notLeader() error {
	return wire.Errorf(wire.Code_CODE_NOT_LEADER, "this node does not lead %s", p.cfg.Group.Name)
}

// Produce appends a batch that has passed [record.Admit], and takes its memory.
// Batches get their offsets in the order of the calls. It does not block, and
// nor may done, which is called once: when a majority has the batch on disk, or with an error.
func (p *Partition) Produce(b record.Batch, done func(base int64, err error)) {
	p.produce(nil, b, p.room, done)
}

// room is called with mu held, in a term.
func (p *Partition) room(bytes int) error {
	if p.term.Cramped() {
		return wire.Errorf(wire.Code_CODE_DISK_FULL, "the disks of %s are nearly full; delete a topic or free some space, and writes resume", p.cfg.Group.Name)
	}
	return p.cfg.Room(bytes)
}

// produce appends in one term only or, given nil, in the present one.
func (p *Partition) produce(only *term, b record.Batch, room func(bytes int) error, done func(base int64, err error)) {
	p.mu.Lock()
	t := p.term
	if t == nil || !t.Open() || (only != nil && t != only) {
		p.mu.Unlock()
		done(0, p.notLeader())
		return
	}
	base, err := t.sequencer.accept(b, &p.tables, t.clock(), room)
	if err != nil || base < p.tables.End {
		p.mu.Unlock()
		done(base, err)
		return
	}
	t.waiters = append(t.waiters, waiter{base, t.sequencer.End, done})
	p.propose(t)
	p.mu.Unlock()
}

func (p *Partition) propose(t *term) {
	for {
		data, batches := t.sequencer.next(p.segmentBytes.Load())
		if data == nil {
			return
		}
		t.Propose(data, batches)
	}
}

func (p *Partition) endTerm(t *term) {
	p.mu.Lock()
	waiters := t.waiters
	t.waiters = nil
	if p.term == t {
		p.term = nil
	}
	p.wake()
	p.mu.Unlock()
	err := wire.Errorf(wire.Code_CODE_OUTCOME_UNKNOWN, "this node lost the lead of %s, and the write may yet commit", p.cfg.Group.Name)
	for _, w := range waiters {
		w.done(0, err)
	}
}

func (p *Partition) wake() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// machine is a Partition as its group sees it.
type machine Partition

func (m *machine) Open(mark raftlog.Mark) (consensus.Store, error) {
	log, err := raftlog.Open(raftlog.Options{FS: m.cfg.FS, Dir: m.cfg.Group.Dir, Group: uint64(m.cfg.Group.ID), Mark: mark, Cache: m.cfg.Cache})
	if err != nil {
		return nil, err
	}
	tables, err := decodeTables(log.Snapshot().State)
	if err != nil {
		_ = log.Close()
		return nil, fmt.Errorf("the snapshot in %s is %w: %w", m.cfg.Group.Dir, raftlog.ErrDamaged, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.log, m.tables, m.term = log, tables, nil
	(*Partition)(m).wake()
	return log, nil
}

func (m *machine) Apply(_ raftlog.Point, data []byte) error {
	env, err := raftlog.ParseEnvelope(data)
	if err != nil {
		return err
	}
	p := (*Partition)(m)
	var acknowledged []waiter
	p.mu.Lock()
	err = p.tables.apply(&env)
	// An entry of another term may fill the same offsets with other records.
	if t := p.term; err == nil && t != nil && t.Term == env.Term {
		t.sequencer.applied(&env)
		p.propose(t)
		n := 0
		for n < len(t.waiters) && t.waiters[n].end <= env.End {
			n++
		}
		acknowledged, t.waiters = t.waiters[:n:n], t.waiters[n:]
	}
	p.wake()
	p.mu.Unlock()
	for _, w := range acknowledged {
		w.done(w.base, nil)
	}
	clear(acknowledged)
	return err
}

func (m *machine) State() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tables.encode()
}

func (m *machine) Lead(lead *consensus.Lead) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, segment := m.log.Bytes()
	t := &term{
		Lead: lead, clockStart: m.tables.Clock, began: time.Now(), turn: make(chan struct{}, 1),
		sequencer: sequencer{term: lead.Term, position: m.tables.position, producers: map[int64]producer{}, segment: segment},
	}
	m.term = t
	context.AfterFunc(lead.Context(), func() { (*Partition)(m).endTerm(t) })
}
