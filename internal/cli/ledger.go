package cli

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/millrace-io/millrace/client"
)

// ledgerLines bounds how far produce reads past the oldest line that is not acknowledged.
const ledgerLines = 1 << 17

type outcome = uint32

const (
	written outcome = iota
	pending
	notWritten
	unknown
)

// ledger knows what became of every line of input. It is a ring whose entries,
// callbacks included, are reused, so that a line costs no allocation. An entry
// is reused only once its line is written: all lines before the ring are.
type ledger struct {
	entries []ledgerEntry
	last    int64 // the latest line entered
	onAck   func(line int64, pos client.Position, err error)
}

type ledgerEntry struct {
	outcome atomic.Uint32
	line    int64
	settle  func(client.Position, error)
}

func newLedger(size int, onAck func(line int64, pos client.Position, err error)) *ledger {
	return &ledger{entries: make([]ledgerEntry, size), onAck: onAck}
}

// entry needs the size of the ring to be a power of two.
func (l *ledger) entry(line int64) *ledgerEntry { return &l.entries[line&int64(len(l.entries)-1)] }

func (l *ledger) full() bool { return l.entry(l.last+1).outcome.Load() != written }

// skip enters the next line as one that holds no record. The ledger must not be full.
func (l *ledger) skip() { l.last++ }

// add enters the next line, and returns the callback for its outcome. The ledger must not be full.
func (l *ledger) add() func(client.Position, error) {
	l.last++
	e := l.entry(l.last)
	e.line = l.last
	e.outcome.Store(pending)
	if e.settle == nil {
		e.settle = func(pos client.Position, err error) {
			l.onAck(e.line, pos, err)
			switch {
			case err == nil:
				e.outcome.Store(written)
			case client.ClassOf(err) == client.OutcomeUnknown:
				e.outcome.Store(unknown)
			default:
				e.outcome.Store(notWritten)
			}
		}
	}
	return e.settle
}

// retract takes back the latest add, for a line that the writer refused.
func (l *ledger) retract() {
	l.entry(l.last).outcome.Store(written)
	l.last--
}

type lineRange struct{ first, last int64 }

// account says which lines are written. The writer must be closed.
func (l *ledger) account() string {
	ranges := map[outcome][]lineRange{}
	oldest := max(1, l.last-int64(len(l.entries))+1)
	if oldest > 1 {
		ranges[written] = []lineRange{{1, oldest - 1}}
	}
	for line := oldest; line <= l.last; line++ {
		o := l.entry(line).outcome.Load()
		if o == pending {
			o = unknown
		}
		if n := len(ranges[o]); n > 0 && ranges[o][n-1].last == line-1 {
			ranges[o][n-1].last = line
		} else {
			ranges[o] = append(ranges[o], lineRange{line, line})
		}
	}
	switch sure, unsure := ranges[written], ranges[unknown]; {
	case len(unsure) > 0:
		return fmt.Sprintf("Written: %s. Perhaps written: %s. No other line was written.", listLines(sure), listLines(unsure))
	case len(sure) > 0:
		return fmt.Sprintf("Written: %s. No other line was written.", listLines(sure))
	}
	return "No line was written."
}

func listLines(ranges []lineRange) string {
	if len(ranges) == 0 {
		return "none for certain"
	}
	var total int64
	parts := make([]string, len(ranges))
	for i, r := range ranges {
		total += r.last - r.first + 1
		if parts[i] = fmt.Sprint(r.first); r.last > r.first {
			parts[i] += fmt.Sprint("-", r.last)
		}
	}
	return fmt.Sprintf("%s (%s)", plural(total, "line"), strings.Join(parts, ", "))
}
