package consensus

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"

	"github.com/millrace-io/millrace/raftlog"
)

// Version 2 of Bolt's format, in the machine's byte order. A page is a header (ID, kind,
// count, further pages), that many elements, and then their keys and values, packed in order.
const (
	boltHeaderBytes, boltElementBytes, boltBucketBytes = 16, 16, 16

	boltBranch, boltLeaf, boltFreeList = 0x01, 0x02, 0x10

	boltRootAt, boltFreeListAt = 32, 48 // in a meta page
	boltLongList               = 0xffff // a count that says that the true one follows
)

var native = binary.NativeEndian

// CheckBolt returns raftlog.ErrDamaged unless the pages of a file that is not in use fit together. It goes before any
// opening to write, since Bolt checksums only its meta pages. One wrong bit elsewhere can hide records, bring back old
// ones, have live pages overwritten, or exhaust memory. Bolt's own Check panics in a goroutine that nobody can guard.
func CheckBolt(name, path string) error {
	return inspectBolt(name, path, func(f *boltFile, meta []byte) error {
		f.claim(0)
		f.claim(1)
		f.freeList(native.Uint64(meta[boltFreeListAt:]))
		f.tree(native.Uint64(meta[boltRootAt:]))
		if lost := slices.Index(f.claimed, false); lost >= 0 {
			return fmt.Errorf("%s is %w: page %d is neither in use nor free", name, raftlog.ErrDamaged, lost)
		}
		return nil
	})
}

func inspectBolt(name, path string, inspect func(f *boltFile, meta []byte) error) error {
	content, err := os.ReadFile(path)
	if err != nil || len(content) == 0 {
		return err
	}
	return GuardBolt(name, func() error {
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
		if err != nil && strings.HasPrefix(err.Error(), "file size too small") { // it has no error value
			return fmt.Errorf("%s is %w: %w", name, raftlog.ErrDamaged, err)
		} else if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			size := uint64(db.Info().PageSize)
			f := boltFile{content: slices.Clip(content), pageBytes: size, claimed: make([]bool, uint64(tx.Size())/size)}
			return inspect(&f, content[uint64(tx.ID()%2)*size:])
		})
	})
}

// boltFile walks a file's pages. Like Bolt it panics at damage, be it by a length that is out of bounds.
type boltFile struct {
	content   []byte
	pageBytes uint64
	claimed   []bool // by page
}

func (f *boltFile) claim(id uint64) {
	if id >= uint64(len(f.claimed)) || f.claimed[id] {
		panic(fmt.Sprintf("page %d is beyond the end, or has two uses", id))
	}
	f.claimed[id] = true
}

// page claims a page with those that continue it.
func (f *boltFile) page(id uint64) []byte {
	f.claim(id)
	page := f.content[id*f.pageBytes:]
	if native.Uint64(page) != id {
		panic(fmt.Sprintf("page %d bears another number", id))
	}
	further := uint64(native.Uint32(page[12:]))
	for n := range further {
		f.claim(id + 1 + n)
	}
	return slices.Clip(page[:(1+further)*f.pageBytes])
}

func (f *boltFile) freeList(id uint64) {
	page := f.page(id)
	kind, count, ids := native.Uint16(page[8:]), uint64(native.Uint16(page[10:])), page[boltHeaderBytes:]
	if kind != boltFreeList {
		panic(fmt.Sprintf("page %d is not the list of free pages", id))
	} else if count == boltLongList {
		count, ids = native.Uint64(ids), ids[8:]
	}
	for n := range count {
		f.claim(native.Uint64(ids[8*n:]))
	}
}

// tree walks a page and all below it, and returns its first key.
func (f *boltFile) tree(id uint64) []byte { return f.node(id, f.page(id)) }

func (f *boltFile) node(id uint64, page []byte) (first []byte) {
	kind, count := native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
	next := boltHeaderBytes + count*boltElementBytes
	switch {
	case kind != boltLeaf && (kind != boltBranch || count == 0):
		panic(fmt.Sprintf("page %d is neither a branch nor a leaf", id))
	case count == 0 && len(bytes.Trim(page[next:min(next+boltElementBytes, uint64(len(page)))], "\x00")) > 0:
		panic(fmt.Sprintf("page %d has keys that it does not count", id))
	}
	take := func(length []byte) []byte {
		start := next
		next += uint64(native.Uint32(length))
		return page[start:next:next]
	}
	for n := range count {
		at := boltHeaderBytes + n*boltElementBytes
		element, isBucket := page[at:], false
		if kind == boltLeaf {
			element, isBucket = element[4:], native.Uint32(element)&1 != 0
		}
		if at+uint64(native.Uint32(element)) != next {
			panic(fmt.Sprintf("key %d of page %d is out of place", n, id))
		}
		key := take(element[4:])
		if n == 0 {
			first = key
		}
		if kind == boltBranch {
			if !bytes.Equal(key, f.tree(native.Uint64(element[8:]))) {
				panic(fmt.Sprintf("key %d of page %d is not the first of the page that it leads to", n, id))
			}
		} else if value := take(element[8:]); isBucket {
			f.bucket(id, value)
		}
	}
	return first
}

// bucket walks one that is a value in page id. A small one has no root, and its leaf follows in place.
func (f *boltFile) bucket(id uint64, value []byte) {
	if root := native.Uint64(value); root != 0 {
		f.tree(root)
	} else {
		f.node(id, value[boltBucketBytes:])
	}
}

// loops reports whether any branch leads back to itself, whatever else is damaged. Stale pages alone never do.
func (f *boltFile) loops() bool {
	pages, onPath, cleared := uint64(len(f.content))/f.pageBytes, map[uint64]bool{}, map[uint64]bool{}
	var from func(id uint64) bool
	from = func(id uint64) bool {
		if id >= pages || cleared[id] || onPath[id] {
			return onPath[id]
		}
		onPath[id] = true
		if page := f.content[id*f.pageBytes:]; native.Uint64(page) == id && native.Uint16(page[8:]) == boltBranch {
			for n := range min(max(int(native.Uint16(page[10:])), 1), len(page)/boltElementBytes-1) {
				if from(native.Uint64(page[boltHeaderBytes+n*boltElementBytes+8:])) {
					return true
				}
			}
		}
		onPath[id], cleared[id] = false, true
		return false
	}
	for id := range pages {
		if from(id) {
			return true
		}
	}
	return false
}
