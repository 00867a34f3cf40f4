package raftlog

import (
	"sync"
	"time"
)

const trafficWindow = time.Second

// Traffic measures the records that all the logs of a node take in, so that background work can make way for them.
type Traffic struct {
	mu                sync.Mutex
	began             time.Time // the present window
	present, previous int64
}

func (t *Traffic) add(bytes int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if age := time.Since(t.began); age >= 2*trafficWindow {
		t.began, t.previous, t.present = time.Now(), 0, 0
	} else if age >= trafficWindow {
		t.began, t.previous, t.present = t.began.Add(trafficWindow), t.present, 0
	}
	t.present += bytes
	return max(t.present, t.previous)
}

// BytesPerSecond is 0 once no record has come for a second or two.
func (t *Traffic) BytesPerSecond() int64 { return t.add(0) }
