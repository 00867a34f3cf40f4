// Package latest finds the last offset of every key in a log, exactly and in bounded memory.
//
// Keys go into a hash table until it is full. Those that it then turns away are spread by hash over
// scratch files, and each file is treated in the same way afterwards. Every pass settles at least
// the keys in its table, and whole keys are compared, so a hash collision costs only time.
package latest

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"

	"github.com/millrace-io/millrace/internal/vfs"
)

const (
	minBudgetBytes = 64 << 10
	maxBudgetBytes = math.MaxInt32 // a slot has 32 bits for a position
	// A pass spreads the keys that it turns away over this many files.
	fanOut = 32
	// File buffers get this share of the budget, up to maxBlockBytes each.
	bufferShare   = 8
	maxBlockBytes = 64 << 10
	queueLength   = 64
	queueBytes    = 4 << 10
)

var errFinished = errors.New("the set of keys is finished or closed")

// Set collects the keys of a log. It serves one goroutine, and must be closed.
type Set struct {
	table   table
	folder  folder
	hash    func(maphash.Seed, []byte) uint64
	seed    maphash.Seed   // new for each pass, or the keys of one file would all meet again in one
	spilled [fanOut]*spool // by this pass
	queue   []lookup
	queued  []byte // the queue's keys, end to end

	key       []byte // a buffer
	forgotten int64
	survivors *Survivors
	err       error // the first failure, after which the set is incomplete for good
}

// New returns an empty set that uses at most budgetBytes of memory (64 KiB at least), beyond room
// for its longest key. It makes scratchDir, whose parent must exist, only if the keys need more.
func New(fsys vfs.FS, scratchDir string, budgetBytes int64) *Set {
	const buffers = fanOut + 2 // a merge reads one run more than a pass spills, and writes one
	budget := int(min(max(budgetBytes, minBudgetBytes), maxBudgetBytes))
	block := min(budget/bufferShare/buffers, maxBlockBytes)
	s := &Set{
		folder: folder{fsys: fsys, dir: scratchDir, blockBytes: block},
		hash:   maphash.Bytes,
		seed:   maphash.MakeSeed(),
	}
	s.table.limitBytes = (budget - buffers*block - 2*queueBytes) / slotBytes * slotBytes
	s.table.hash = func(key []byte) uint64 { return s.hash(s.seed, key) }
	return s
}

// Add notes a record, and keeps no reference to key. Offsets must rise from call to call. With
// drop, the record is not kept even if it is the key's last. A record with a nil key is always kept.
// After a failure, every later Add and Finish returns it too.
func (s *Set) Add(key []byte, offset int64, drop bool) error {
	if s.err != nil {
		return s.err
	}
	h := head{mark: uint64(offset) << 1, form: uint32(len(key))}
	if key == nil {
		s.key = le.AppendUint64(s.key[:0], uint64(offset))
		key, h.form = s.key, uint32(len(s.key))|keyless
	} else if drop {
		h.mark |= 1
	}
	s.err = s.add(h, key)
	return s.err
}

// add queues a key, so that the cache misses of several lookups can overlap.
func (s *Set) add(h head, key []byte) error {
	if len(s.queue) == queueLength || len(s.queued)+len(key) > queueBytes {
		if err := s.flush(); err != nil {
			return err
		}
	}
	hash := s.hash(s.seed, key)
	if len(key) > queueBytes {
		return s.place(hash, h, key)
	}
	s.queue, s.queued = append(s.queue, lookup{hash, h}), append(s.queued, key...)
	return nil
}

func (s *Set) flush() error {
	queue, keys := s.queue, s.queued
	s.queue, s.queued = queue[:0], keys[:0]
	s.table.warm(queue)
	for _, l := range queue {
		if err := s.place(l.hash, l.head, keys[:l.keyBytes()]); err != nil {
			return err
		}
		keys = keys[l.keyBytes():]
	}
	return nil
}

// place puts a key in the table or, failing that, in a file.
func (s *Set) place(hash uint64, h head, key []byte) (err error) {
	if s.table.count == 0 {
		if err := s.table.reset(len(key)); err != nil {
			return err
		}
	}
	if s.table.put(hash, h, key) {
		return nil
	}
	file := &s.spilled[hash%fanOut]
	if *file == nil {
		if *file, err = s.folder.create(); err != nil {
			return err
		}
	}
	var b [headBytes]byte
	h.write(b[:])
	if err := (*file).write(b[:]); err != nil {
		return err
	}
	return (*file).write(key)
}

// Finish ends the adding, and works out which records to keep.
func (s *Set) Finish() (*Survivors, error) {
	if s.err != nil {
		return nil, s.err
	}
	if s.survivors, s.err = s.settle(); s.err != nil {
		return nil, s.err
	}
	s.survivors.forgotten, s.err = s.forgotten, errFinished
	return s.survivors, nil
}

// settle ends the current pass, and makes a further one over each file that it spilled.
func (s *Set) settle() (*Survivors, error) {
	if err := s.flush(); err != nil {
		return nil, err
	}
	s.seed = maphash.MakeSeed()
	kept, forgotten := s.table.drain()
	s.forgotten = max(s.forgotten, forgotten)
	resident := &Survivors{sorted: kept}
	files := slices.DeleteFunc(slices.Clone(s.spilled[:]), func(f *spool) bool { return f == nil })
	clear(s.spilled[:])
	if len(files) == 0 {
		return resident, nil
	}
	for _, file := range files {
		if err := file.seal(); err != nil {
			return nil, err
		}
	}
	run, err := resident.save(&s.folder)
	if err != nil {
		return nil, err
	}
	runs := []*spool{run}
	for _, file := range files {
		if err := s.replay(file); err != nil {
			return nil, err
		}
		part, err := s.settle()
		if err != nil {
			return nil, err
		}
		if run, err = part.save(&s.folder); err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	return merge(runs)
}

// replay adds the keys in a spilled file, and removes it.
func (s *Set) replay(file *spool) error {
	for file.more() {
		var b [headBytes]byte
		if err := file.read(b[:]); err != nil {
			return err
		}
		h := readHead(b[:])
		s.key = slices.Grow(s.key[:0], h.keyBytes())[:h.keyBytes()]
		if err := file.read(s.key); err != nil {
			return err
		}
		if err := s.add(h, s.key); err != nil {
			return err
		}
	}
	return file.discard()
}

// Close frees the memory and removes the scratch folder. It may be called at any point, and again.
func (s *Set) Close() error {
	s.err, s.key = errFinished, nil
	if v := s.survivors; v != nil && v.err == nil && len(v.sorted)+len(v.runs) > 0 {
		v.sorted, v.runs, v.err = nil, nil, errFinished
	}
	if err := errors.Join(s.table.free(), s.folder.remove()); err != nil {
		return fmt.Errorf("clean up %s: %w", s.folder.dir, err)
	}
	return nil
}
