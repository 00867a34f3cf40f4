package consensus

import (
	"slices"
	"sync"
	"time"
)

// diskWatch notices writes and syncs that do not return.
type diskWatch struct {
	mu      sync.Mutex
	waiting []time.Time
}

func (w *diskWatch) begin() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = append(w.waiting, time.Now())
	return w.waiting[len(w.waiting)-1]
}

func (w *diskWatch) end(began time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := slices.IndexFunc(w.waiting, began.Equal)
	w.waiting = slices.Delete(w.waiting, n, n+1)
}

// longest says how long the oldest call has been waiting.
func (w *diskWatch) longest(now time.Time) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		return 0
	}
	return now.Sub(w.waiting[0])
}
