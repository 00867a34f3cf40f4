package bufpool

import "testing"

func TestGetReturnsTheLengthAskedFor(t *testing.T) {
	Put(nil)
	Put(make([]byte, 1<<minShift+1)) // not one of ours, and too small for its class
	for _, n := range []int{0, 1, 1 << (minShift - 1), 1 << minShift, 1<<minShift + 1, 1 << (minShift + 1), 1<<maxShift + 1} {
		b := Get(n)
		if len(b) != n {
			t.Errorf("Get(%d) has length %d", n, len(b))
		}
		Put(b)
	}
}
