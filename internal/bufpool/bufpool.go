// Package bufpool recycles large byte buffers, which spares the cost of zeroing and collecting them.
package bufpool

import (
	"math/bits"
	"sync"
)

const (
	minShift = 14 // smaller buffers are cheaper to allocate
	maxShift = 24
)

var pools [maxShift + 1]sync.Pool

// Get returns n bytes with arbitrary contents.
func Get(n int) []byte {
	shift := bits.Len(uint(n - 1))
	if shift < minShift || shift > maxShift {
		return make([]byte, n)
	}
	if b, ok := pools[shift].Get().(*[]byte); ok {
		return (*b)[:n]
	}
	return make([]byte, n, 1<<shift)
}

// Put recycles a buffer from Get. Nothing may refer to it afterwards.
func Put(b []byte) {
	shift := bits.Len(uint(cap(b) - 1))
	if shift >= minShift && shift <= maxShift && cap(b) == 1<<shift {
		pools[shift].Put(&b)
	}
}
