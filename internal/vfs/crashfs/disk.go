// Package crashfs is an in-memory disk for tests. It loses power, fills up,
// hangs and fails, and keeps no more than package vfs promises.
//
// The same seed and the same sequence of calls give the same outcome.
package crashfs

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/vfs"
)

// ErrPowerOff is the answer to any call on a mount or file from before a power cut or kill.
var ErrPowerOff = errors.New("the power is off")

// Skip is what a hook returns to make a [Sync] or [SyncDir] succeed and do
// nothing. To any other call it is an error like the rest.
var Skip = errors.New("skip this sync") //nolint:revive,staticcheck // an instruction, like fs.SkipDir

// Kind says which method was called.
type Kind string

// There is a kind for every method of vfs.FS and vfs.File except Close.
const (
	Create    Kind = "create"
	Open      Kind = "open"
	Mkdir     Kind = "mkdir"
	Remove    Kind = "remove"
	Rename    Kind = "rename"
	List      Kind = "list"
	SyncDir   Kind = "syncdir"
	Lock      Kind = "lock"
	Space     Kind = "space"
	Database  Kind = "database"
	Commit    Kind = "commit"
	Read      Kind = "read"
	Write     Kind = "write"
	Truncate  Kind = "truncate"
	Size      Kind = "size"
	Sync      Kind = "sync"
	DropCache Kind = "dropcache"
)

// Op is a call that is about to happen.
type Op struct {
	Kind Kind
	// Name is the path as the caller gave it. An open file keeps
	// the name that it was opened by, and a rename has its target.
	Name string
}

func (op Op) wrap(err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(op.Kind), Path: op.Name, Err: err}
}

// defaultCapacityBytes is the size that a disk reports until one is set.
const defaultCapacityBytes = 1 << 40

// Disk outlives the processes that mount it. Its methods may be called concurrently, and from a hook.
type Disk struct {
	hostDir string
	hook    atomic.Pointer[func(Op) error]
	boot    atomic.Uint64 // a mount is alive while this is unchanged; written under both locks

	commits sync.RWMutex // read-locked by each Commit in progress; taken before mu

	mu            sync.Mutex
	random        *rand.Rand
	tree          tree
	locks         map[*node]bool
	capacityBytes int64
}

// New returns a disk that holds only the folder "/", where relative names start too.
// Databases are kept as real files in hostDir, which must exist if any is made.
func New(seed uint64, hostDir string) *Disk {
	return &Disk{
		hostDir:       hostDir,
		random:        rand.New(rand.NewPCG(seed, 0)),
		tree:          tree{root: newFolder()},
		locks:         map[*node]bool{},
		capacityBytes: defaultCapacityBytes,
	}
}

// Mount returns a view of the disk that works until the next PowerCut or Kill.
func (d *Disk) Mount() vfs.FS { return &mount{disk: d, boot: d.boot.Load()} }

// SetHook has hook called before every call on a live mount, on the caller's
// goroutine and with no lock held, so it may block or cut the power. An error
// fails the call: a write may then be partial, and a sync forgets its dirty
// bytes, which stay readable until DropCache or a power cut.
// The hook outlasts a power cut; nil removes it.
func (d *Disk) SetHook(hook func(Op) error) { d.hook.Store(&hook) }

// SetCapacity sets the size of the disk. Files count by their length and
// databases by their reservation. Zero means no limit.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacityBytes = bytes
	if bytes == 0 {
		d.capacityBytes = defaultCapacityBytes
	}
}

// Kill ends all mounts, as kill -9 ends a process. What
// was unsynced stays readable, and a power cut can still take it.
func (d *Disk) Kill() { d.halt(func() {}) }

// PowerCut ends all mounts, and lets the seed decide what is left of all that was unsynced.
func (d *Disk) PowerCut() { d.halt(d.loseUnsynced) }

func (d *Disk) halt(then func()) {
	d.commits.Lock()
	defer d.commits.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.boot.Add(1)
	clear(d.locks)
	then()
}

func (d *Disk) freeBytes() int64 { return max(0, d.capacityBytes-d.tree.root.usedBytes()) }

// room returns how many of the wanted bytes fit.
func (d *Disk) room(wanted int64) int64 {
	if wanted <= 0 || d.capacityBytes == defaultCapacityBytes {
		return wanted // spares most writes a walk of the tree
	}
	return min(wanted, d.freeBytes())
}
