package history

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// The promises that a history can break, for errors.Is.
var (
	ErrLost      = errors.New("lost record")
	ErrConflict  = errors.New("two values at one offset")
	ErrDuplicate = errors.New("one record at two offsets")
	ErrRefused   = errors.New("a refused write appeared")
	ErrPhantom   = errors.New("a record that nobody wrote")
	ErrOrder     = errors.New("records out of order")
	ErrGap       = errors.New("a reader skipped or repeated offsets")
	ErrDiverged  = errors.New("replicas disagree")
	ErrStuck     = errors.New("no progress after healing")
	// ErrUnproven means that the history ends too soon to show that nothing was lost.
	ErrUnproven = errors.New("too little evidence")
)

// maxExamples bounds the reports of one promise in one partition, since one fault tends to displace many records.
const maxExamples = 3

// Check returns the promises that were broken, joined, or nil. After the last acknowledgement,
// each partition must have been read to its end and verified, as [History.Audit] does.
func (h *History) Check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	partitions := map[int]*judge{}
	of := func(partition int) *judge {
		if partitions[partition] == nil {
			partitions[partition] = &judge{h: h, partition: partition, values: map[int64]string{}, offsets: map[string]int64{}, counts: map[error]int{}}
		}
		return partitions[partition]
	}
	for _, w := range h.writes {
		j := of(w.partition)
		j.writes = append(j.writes, w)
		j.acks = append(j.acks, w.acks...)
	}
	for _, r := range h.readings {
		j := of(r.partition)
		j.readings = append(j.readings, r)
	}
	for _, v := range h.verifications {
		j := of(v.partition)
		j.verifications = append(j.verifications, v)
	}
	if len(h.writes) == 0 {
		return fmt.Errorf("%w: nothing was written", ErrUnproven)
	}
	var broken []error
	for _, partition := range slices.Sorted(maps.Keys(partitions)) {
		j := partitions[partition]
		j.checkPlaces()
		j.checkReadings()
		j.checkOrder()
		j.checkReplicas()
		j.checkEnding()
		broken = append(broken, j.broken...)
	}
	return errors.Join(broken...)
}

// judge holds one partition's share of a history.
type judge struct {
	h             *History
	partition     int
	writes        []*Write
	acks          []sighting
	readings      []*Reading
	verifications []verification

	sightings []sighting // acknowledgements and reads alike
	values    map[int64]string
	offsets   map[string]int64

	counts map[error]int
	broken []error
}

func (j *judge) report(promise error, format string, args ...any) {
	if j.counts[promise]++; j.counts[promise] <= maxExamples {
		j.broken = append(j.broken, fmt.Errorf("partition %d: %w: %s", j.partition, promise, fmt.Sprintf(format, args...)))
	}
}

// checkPlaces requires that offsets and values pair off, and that each value could have been stored.
func (j *judge) checkPlaces() {
	j.sightings = slices.Clone(j.acks)
	for _, r := range j.readings {
		j.sightings = append(j.sightings, r.saw...)
	}
	for _, s := range j.sightings {
		if value, seen := j.values[s.offset]; !seen {
			j.values[s.offset] = s.value
		} else if value != s.value {
			j.report(ErrConflict, "offset %d held %.40q and %.40q", s.offset, value, s.value)
		}
		if offset, seen := j.offsets[s.value]; !seen {
			j.offsets[s.value] = s.offset
		} else if offset != s.offset {
			j.report(ErrDuplicate, "%.40q is at %d and %d", s.value, offset, s.offset)
		}
		if w := j.h.byValue[s.value]; w == nil || w.partition != j.partition {
			j.report(ErrPhantom, "%.40q is at %d", s.value, s.offset)
		} else if w.refused {
			j.report(ErrRefused, "%.40q is at %d", s.value, s.offset)
		}
	}
}

// checkReadings requires dense offsets, and that an end covers all that anyone saw before the read began.
func (j *judge) checkReadings() {
	for _, r := range j.readings {
		var next int64
		for _, s := range r.saw {
			if s.offset != next {
				j.report(ErrGap, "offset %d came where %d was due", s.offset, next)
			}
			next = s.offset + 1
		}
		if s, found := j.beyond(next, r.began); found && r.complete {
			j.report(ErrLost, "%.40q was at %d, and a later read ended at %d", s.value, s.offset, next)
		}
	}
}

// beyond finds a record at or past end that was seen before a moment.
func (j *judge) beyond(end int64, before moment) (sighting, bool) {
	for _, s := range j.sightings {
		if s.offset >= end && s.at < before {
			return s, true
		}
	}
	return sighting{}, false
}

// checkOrder requires that a record follows its producer's earlier ones, and any that was acknowledged before it began.
func (j *judge) checkOrder() {
	acks := slices.SortedFunc(slices.Values(j.acks), func(a, b sighting) int { return int(a.at - b.at) })
	latest, highest := map[string]sighting{}, sighting{offset: -1}
	for _, w := range j.writes {
		for ; len(acks) > 0 && acks[0].at < w.began; acks = acks[1:] {
			if acks[0].offset > highest.offset {
				highest = acks[0]
			}
		}
		offset, stored := j.offsets[w.value]
		if !stored {
			continue
		}
		earlier, found := latest[w.producer]
		if !found || highest.offset > earlier.offset {
			earlier = highest
		}
		if offset < earlier.offset {
			j.report(ErrOrder, "%.40q is at %d, before the earlier %.40q at %d", w.value, offset, earlier.value, earlier.offset)
		}
		latest[w.producer] = sighting{offset: offset, value: w.value}
	}
}

// checkReplicas compares the digests itself, and takes no one's word that they agree.
func (j *judge) checkReplicas() {
	for _, v := range j.verifications {
		hashes := map[uint64]bool{}
		for _, r := range v.Replicas {
			switch {
			case r.Problem != "" && slices.Contains(v.excused, r.Node):
			case r.Problem != "":
				j.report(ErrDiverged, "%s gave no digest: %s", r.Node, r.Problem)
			case r.Records != v.End:
				j.report(ErrDiverged, "%s holds %d records below offset %d", r.Node, r.Records, v.End)
			default:
				hashes[r.Hash] = true
			}
		}
		if len(hashes) != 1 {
			j.report(ErrDiverged, "the digests are %+v", v.Replicas)
		}
		if s, found := j.beyond(v.End, v.began); found {
			j.report(ErrLost, "%.40q was at %d, and the replicas later ended at %d", s.value, s.offset, v.End)
		}
	}
}

// checkEnding requires progress, and the evidence without which the other checks could not fail.
func (j *judge) checkEnding() {
	if j.h.healed == 0 {
		j.report(ErrUnproven, "the faults never ended")
	} else if !slices.ContainsFunc(j.writes, func(w *Write) bool { return w.began > j.h.healed && len(w.acks) > 0 }) {
		j.report(ErrStuck, "no later write was acknowledged")
	}
	var lastAck moment
	for _, ack := range j.acks {
		lastAck = max(lastAck, ack.at)
	}
	if !slices.ContainsFunc(j.readings, func(r *Reading) bool { return r.complete && r.began > lastAck }) {
		j.report(ErrUnproven, "no read reached the end after the last acknowledgement")
	}
	if !slices.ContainsFunc(j.verifications, func(v verification) bool { return v.began > lastAck }) {
		j.report(ErrUnproven, "the replicas were not compared after the last acknowledgement")
	}
}
