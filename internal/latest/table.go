package latest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

var le = binary.LittleEndian

// head precedes a key, in the table and in scratch files.
type head struct {
	mark uint64 // the offset, shifted left over a bit that says "drop"
	form uint32 // the key's length, and the keyless bit
}

const (
	headBytes = 12
	// keyless marks the stand-in for a nil key, so that it equals no real key.
	keyless = 1 << 31
)

func readHead(b []byte) head { return head{mark: le.Uint64(b), form: le.Uint32(b[8:])} }
func (h head) keyBytes() int { return int(h.form &^ keyless) }

func (h head) write(b []byte) {
	le.PutUint64(b, h.mark)
	le.PutUint32(b[8:], h.form)
}

const (
	slotBytes  = 8
	firstSlots = 256
	largeSlots = 1 << 16 // from here on, cache misses matter and huge pages waste little
)

// table holds the last mark of as many keys as fit in one anonymous mapping. Entries grow up from
// the mapping's start and slots down from its end, so only the pages in use take memory. The
// garbage collector, which would let the heap grow to twice their size, never sees them.
type table struct {
	limitBytes int // a multiple of slotBytes; only a first key that is larger by itself exceeds it
	hash       func(key []byte) uint64

	mem   []byte
	used  int      // bytes of entries, each a head and a key
	count int      // of entries
	slots []uint64 // the hash's upper half over one plus the entry's position; 0 if free
	full  bool     // once a key is turned away, all new keys are, so none is both here and elsewhere

	warmth uint64 // never read; it keeps the compiler from removing the loads in warm
}

// reset empties the table, and makes sure that a first key of the given length fits.
func (t *table) reset(keyBytes int) error {
	need := headBytes + keyBytes + firstSlots*slotBytes
	if size := max(t.limitBytes, need+slotBytes-need%slotBytes); size != len(t.mem) {
		if err := t.free(); err != nil {
			return err
		}
		mem, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
		if err != nil {
			return fmt.Errorf("reserve %d bytes of memory for keys: %w", size, err)
		}
		t.mem = mem
	}
	t.used, t.count, t.full = 0, 0, false
	t.index(firstSlots)
	return nil
}

func (t *table) free() error {
	mem := t.mem
	t.mem, t.slots, t.used, t.count = nil, nil, 0, 0
	if mem == nil {
		return nil
	}
	return unix.Munmap(mem)
}

// lookup is a key that is about to be put.
type lookup struct {
	hash uint64
	head
}

// warm pulls what the lookups will need into the processor's cache. Its loads do not wait for each
// other, which makes a large table several times faster.
func (t *table) warm(lookups []lookup) {
	if len(t.slots) < largeSlots {
		return
	}
	mask, sum := uint64(len(t.slots)-1), uint64(0)
	for _, l := range lookups {
		sum += t.slots[l.hash&mask] + t.slots[(l.hash+3)&mask]
	}
	var found [queueLength]uint32
	for n, l := range lookups {
		i := l.hash & mask
		for t.slots[i] != 0 && t.slots[i]>>32 != l.hash>>32 {
			i = (i + 1) & mask
		}
		found[n] = uint32(t.slots[i])
	}
	for n, l := range lookups {
		sum += uint64(t.mem[found[n]] + t.mem[min(int(found[n])+headBytes+l.keyBytes()-2, t.used)])
	}
	t.warmth = sum
}

// put records h as the last word on key, and reports false if the key is new and has no room.
func (t *table) put(hash uint64, h head, key []byte) bool {
	mask := uint64(len(t.slots) - 1)
	for i := hash & mask; t.slots[i] != 0; i = (i + 1) & mask {
		if slot := t.slots[i]; slot>>32 == hash>>32 {
			entry := t.mem[uint32(slot)-1:]
			if readHead(entry).form == h.form && bytes.Equal(entry[headBytes:headBytes+len(key)], key) {
				h.write(entry)
				return true
			}
		}
	}
	slots := len(t.slots)
	if t.count >= slots/4*3 {
		slots *= 2
	}
	if t.full = t.full || headBytes+len(key) > len(t.mem)-t.used-slots*slotBytes; t.full {
		return false
	}
	if slots > len(t.slots) {
		t.index(slots)
	}
	h.write(t.mem[t.used:])
	copy(t.mem[t.used+headBytes:], key)
	t.link(hash, t.used)
	t.used += headBytes + len(key)
	t.count++
	return true
}

// index builds n slots from the entries alone, so growth never needs the old slots beside the new.
func (t *table) index(n int) {
	if n == largeSlots {
		preferHugePages(t.mem)
	}
	tail := t.mem[len(t.mem)-n*slotBytes:]
	t.slots = unsafe.Slice((*uint64)(unsafe.Pointer(&tail[0])), n) //nolint:gosec // aligned, and within the mapping
	clear(t.slots)
	for at := 0; at < t.used; {
		end := at + headBytes + readHead(t.mem[at:]).keyBytes()
		t.link(t.hash(t.mem[at+headBytes:end]), at)
		at = end
	}
}

func (t *table) link(hash uint64, at int) {
	mask := uint64(len(t.slots) - 1)
	i := hash & mask
	for t.slots[i] != 0 {
		i = (i + 1) & mask
	}
	t.slots[i] = hash>>32<<32 | uint64(at+1)
}

// drain empties the table. It returns the offsets to keep, sorted, in memory that is valid until
// the next reset, and one past the highest offset to drop.
func (t *table) drain() (kept []uint64, forgotten int64) {
	kept = t.slots[:0]
	for at := 0; at < t.used; {
		h := readHead(t.mem[at:])
		if h.mark&1 == 0 {
			kept = append(kept, h.mark>>1)
		} else {
			forgotten = max(forgotten, int64(h.mark>>1)+1)
		}
		at += headBytes + h.keyBytes()
	}
	t.slots, t.used, t.count = nil, 0, 0
	slices.Sort(kept)
	return kept, forgotten
}
