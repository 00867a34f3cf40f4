package client

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"strings"
)

// Bookmark is a place in a watch, as opaque text that is safe to store.
type Bookmark string

const bookmarkPrefix = "mr1-"

// scope identifies what a watch covers: one topic ID, and perhaps one key.
type scope [16]byte

func scopeOf(topicID, key []byte) scope {
	h := sha256.New()
	h.Write(topicID)
	if key != nil {
		h.Write([]byte{1})
		h.Write(key)
	}
	return scope(h.Sum(nil))
}

// nothingHeld is the safe offset of a partition from which the watcher holds no row.
const nothingHeld = math.MaxInt64

// cursor is a watcher's place in one partition.
type cursor struct {
	next int64
	// safe is how far tombstones may be forgotten without one that the watcher needs being among them.
	safe int64
}

// place is a parsed Bookmark. Without cursors it stands for a table that was not yet whole.
type place struct {
	scope   scope
	cursors []cursor // by partition
}

func (p place) bookmark() Bookmark {
	b := append([]byte(nil), p.scope[:]...)
	for _, c := range p.cursors {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(c.next)), uint64(c.safe))
	}
	b = binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	return Bookmark(bookmarkPrefix + base64.RawURLEncoding.EncodeToString(b))
}

// parse accepts only what place.bookmark writes, apart from white space around it.
func (b Bookmark) parse() (place, error) {
	text := strings.TrimSpace(string(b))
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(text, bookmarkPrefix))
	var p place
	if err == nil && len(raw) >= len(p.scope)+crc32.Size {
		p.scope = scope(raw)
		for rest := raw[len(p.scope) : len(raw)-crc32.Size]; len(rest) > 0; {
			var c cursor
			c.next, rest = cutOffset(rest)
			c.safe, rest = cutOffset(rest)
			p.cursors = append(p.cursors, c)
		}
		if p.bookmark() == Bookmark(text) {
			return p, nil
		}
	}
	return place{}, fail(Refused, ErrInvalid, "the bookmark is damaged, or is not one; watch without it to get the whole table")
}

// cutOffset gives 0 for a malformed offset, which then does not encode to the same text.
func cutOffset(b []byte) (offset int64, rest []byte) {
	v, n := binary.Uvarint(b)
	if n <= 0 || v > math.MaxInt64 {
		return 0, nil
	}
	return int64(v), b[n:]
}
