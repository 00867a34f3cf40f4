package idle

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyTheWorkRunsAtIdlePriority(t *testing.T) {
	policy := func() uint32 {
		attr, err := unix.SchedGetAttr(0, 0)
		if err != nil {
			t.Error(err)
			return 0
		}
		return attr.Policy
	}
	for range 50 {
		var during uint32
		Run(func() { during = policy() })
		after := make(chan uint32)
		go func() { after <- policy() }()
		if other := <-after; during != unix.SCHED_IDLE || other == unix.SCHED_IDLE {
			t.Fatalf("the work ran under policy %d, and the next goroutine under %d", during, other)
		}
	}
}
