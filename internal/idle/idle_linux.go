package idle

import "golang.org/x/sys/unix"

// lowerPriority reports false on the main thread, which it leaves alone.
func lowerPriority() bool {
	if unix.Gettid() == unix.Getpid() {
		return false
	}
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_IDLE}, 0) // a sandbox may forbid it, and the work is the same
	return true
}
