// Package idle runs long computations on the processor time that nothing else wants.
package idle

import "runtime"

// Run calls work on a thread that gives way to every other at once, and waits for it. work should hold no shared lock for long.
func Run(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Never unlocked, so the thread ends with the goroutine: only root could raise its priority again.
		runtime.LockOSThread()
		if !lowerPriority() {
			// The main thread cannot end, and while it is locked here no other goroutine can land on it.
			Run(work)
			runtime.UnlockOSThread()
			return
		}
		work()
	}()
	<-done
}
