package membership

import (
	"maps"
	"slices"
	"time"
)

const (
	maxRefusals = 256
	// refusalLife is how long a refusal is kept after the node was last heard of.
	refusalLife = 5 * time.Minute
)

type refusal struct {
	disk     uint64 // 0 if unknown
	namesake bool
	last     time.Time
}

// refusals holds the nodes lately refused, by the message that says why.
type refusals map[string]refusal

// note reports whether the message is news. When full it takes
// no more, since making room would log the same nodes over and over.
func (r refusals) note(message string, disk uint64, namesake bool, now time.Time) bool {
	r.expire(now)
	_, known := r[message]
	if !known && len(r) >= maxRefusals {
		return false
	}
	r[message] = refusal{disk, namesake, now}
	return !known
}

func (r refusals) expire(now time.Time) {
	maps.DeleteFunc(r, func(_ string, old refusal) bool { return now.Sub(old.last) > refusalLife })
}

func (r refusals) forgive(disk uint64) {
	maps.DeleteFunc(r, func(_ string, old refusal) bool { return old.disk == disk })
}

func (r refusals) recent(now time.Time) []string {
	r.expire(now)
	return slices.Sorted(maps.Keys(r))
}
