// Package history records what the clients of one topic saw, and judges
// whether the cluster kept its promises. It knows nothing of the cluster's insides.
//
// A record is known by its value, so no two writes may share one. All methods may be called concurrently.
package history

import (
	"fmt"
	"sync"

	"github.com/millrace-io/millrace/client"
)

// moment orders the events of a history. Zero is never.
type moment int64

// History is all that clients saw of one topic. The zero value is empty.
type History struct {
	mu            sync.Mutex
	now           moment
	writes        []*Write // in the order begun
	byValue       map[string]*Write
	readings      []*Reading
	verifications []verification
	healed        moment
}

// tick is called with mu held.
func (h *History) tick() moment {
	h.now++
	return h.now
}

// Write is one record on its way. Until it is told otherwise, its outcome is unknown.
type Write struct {
	h         *History
	producer  string
	partition int
	value     string
	began     moment
	acks      []sighting // more than one if it was sent again
	refused   bool
}

// sighting is a claim that an offset holds a value.
type sighting struct {
	offset int64
	value  string
	at     moment
}

// Begin notes a record that is about to be sent. A producer's records must be begun in the order that it sends them.
func (h *History) Begin(producer string, partition int, value []byte) *Write {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := &Write{h: h, producer: producer, partition: partition, value: string(value), began: h.tick()}
	if h.byValue[w.value] != nil {
		panic(fmt.Sprintf("history: %.40q is written twice", value))
	} else if h.byValue == nil {
		h.byValue = map[string]*Write{}
	}
	h.writes, h.byValue[w.value] = append(h.writes, w), w
	return w
}

// Acked notes that the record was acknowledged at an offset.
func (w *Write) Acked(offset int64) {
	w.h.mu.Lock()
	defer w.h.mu.Unlock()
	w.acks = append(w.acks, sighting{offset, w.value, w.h.tick()})
}

// Refused notes that the client was told that the write had no effect.
func (w *Write) Refused() {
	w.h.mu.Lock()
	defer w.h.mu.Unlock()
	w.refused = true
}

// Done notes the outcome that the Go client gave. It fits client.Message.OnAck.
func (w *Write) Done(at client.Position, err error) {
	if err == nil {
		w.Acked(at.Offset)
	} else if client.ClassOf(err) != client.OutcomeUnknown {
		w.Refused()
	}
}

// Reading is one reader's pass over a partition, from its first offset.
type Reading struct {
	h         *History
	partition int
	began     moment
	saw       []sighting
	complete  bool
}

// BeginReading notes a read that is about to start.
func (h *History) BeginReading(partition int) *Reading {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &Reading{h: h, partition: partition, began: h.tick()}
	h.readings = append(h.readings, r)
	return r
}

// Saw notes the next record that the reader was given.
func (r *Reading) Saw(offset int64, value []byte) {
	r.h.mu.Lock()
	defer r.h.mu.Unlock()
	s := sighting{offset: offset, at: r.h.tick()}
	if w := r.h.byValue[string(value)]; w != nil {
		s.value = w.value // all readers then share one copy
	} else {
		s.value = string(value)
	}
	r.saw = append(r.saw, s)
}

// ReachedEnd notes that the reader was told that the partition holds no more.
func (r *Reading) ReachedEnd() {
	r.h.mu.Lock()
	defer r.h.mu.Unlock()
	r.complete = true
}

type verification struct {
	client.Verification
	partition int
	began     moment
	excused   []string
}

// BeginVerify notes that a partition's replicas are about to be compared, and
// returns the function that takes the result. Only the excused nodes may fail to give a digest.
func (h *History) BeginVerify(partition int, excused ...string) func(client.Verification) {
	h.mu.Lock()
	defer h.mu.Unlock()
	began := h.tick()
	return func(v client.Verification) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.verifications = append(h.verifications, verification{v, partition, began, excused})
	}
}

// Healed notes that the faults have ended. Each partition must acknowledge some write that begins later.
func (h *History) Healed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.healed = h.tick()
}

// Tally counts writes by outcome.
type Tally struct {
	Acked, Refused, Unknown int
}

// Tally counts the writes so far. Those still under way are unknown.
func (h *History) Tally() (t Tally) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.writes {
		switch {
		case len(w.acks) > 0:
			t.Acked++
		case w.refused:
			t.Refused++
		default:
			t.Unknown++
		}
	}
	return t
}
