package group

import (
	"cmp"
	"slices"

	"github.com/millrace-io/millrace/internal/catalog"
)

// seat is a member's share while a target is worked out.
type seat struct {
	*member
	load  int
	share map[*pool][]int32 // those that it is already reading come first
}

// pool is a topic and the members that may read it.
type pool struct {
	*catalog.Topic
	seats []*seat
	taken []bool // by partition
}

func (s *seat) take(t *pool, id int32) {
	if s.claims[part{t.ID, id}].assigned() {
		s.share[t] = slices.Insert(s.share[t], 0, id)
	} else {
		s.share[t] = append(s.share[t], id)
	}
	s.load++
	t.taken[id] = true
}

// lightest returns the subscriber with the least to do and, among equals, with the least of this topic.
func (t *pool) lightest() *seat {
	return slices.MinFunc(t.seats, func(a, b *seat) int {
		if a.load != b.load {
			return a.load - b.load
		}
		return len(a.share[t]) - len(b.share[t])
	})
}

// assign sets the members' targets. It keeps those that it can, hands out the other partitions if it may, and then
// moves one at a time until no member has a partition that another with at least two fewer could read.
func assign(members []*member, handOut bool) {
	seats, pools := keep(members)
	if handOut {
		// Topics with few readers first, while those still have room.
		slices.SortStableFunc(pools, func(a, b *pool) int { return len(a.seats) - len(b.seats) })
		for _, t := range pools {
			for id, taken := range t.taken {
				if !taken {
					t.lightest().take(t, int32(id))
				}
			}
		}
	}
	for level(seats) {
	}
	for _, s := range seats {
		s.retarget()
	}
}

// keep returns the present target, without what its members no longer subscribe to.
func keep(members []*member) (seats []*seat, pools []*pool) {
	byID := map[catalog.TopicID]*pool{}
	for _, m := range members {
		s := &seat{member: m, share: map[*pool][]int32{}}
		seats = append(seats, s)
		for _, topic := range m.topics {
			if byID[topic.ID] == nil {
				byID[topic.ID] = &pool{Topic: topic, taken: make([]bool, len(topic.Partitions))}
				pools = append(pools, byID[topic.ID])
			}
			byID[topic.ID].seats = append(byID[topic.ID].seats, s)
		}
		for _, p := range slices.Backward(sortedParts(m.claims)) {
			if t := byID[p.topic]; m.claims[p].target && t != nil && t.seats[len(t.seats)-1] == s {
				s.take(t, p.id)
			}
		}
	}
	return seats, pools
}

// level has the busiest members give partitions away until each has run out of takers, and reports whether any did.
func level(seats []*seat) (moved bool) {
	for givers := slices.Clone(seats); len(givers) > 0; {
		giver := slices.MaxFunc(givers, func(a, b *seat) int { return a.load - b.load })
		if giver.give() {
			moved = true
		} else {
			givers = slices.DeleteFunc(givers, func(s *seat) bool { return s == giver })
		}
	}
	return moved
}

// offer is a move of the last partition in a seat's share of a topic.
type offer struct {
	topic   *pool
	to      *seat
	reading int // 1 if it interrupts the giver
	excess  int // how much more of the topic the giver has
}

func (a offer) better(b offer) bool {
	if order := cmp.Or(a.to.load-b.to.load, a.reading-b.reading, b.excess-a.excess); order != 0 {
		return order < 0
	}
	return a.topic.Name < b.topic.Name
}

// give makes the best move from a seat, if any would improve the balance.
func (s *seat) give() bool {
	var best offer
	for t, ids := range s.share {
		to := t.lightest()
		if to.load+2 > s.load {
			continue
		}
		o := offer{topic: t, to: to, excess: len(ids) - len(to.share[t])}
		if s.claims[part{t.ID, ids[len(ids)-1]}].assigned() {
			o.reading = 1
		}
		if best.to == nil || o.better(best) {
			best = o
		}
	}
	if best.to == nil {
		return false
	}
	ids := s.share[best.topic]
	best.to.take(best.topic, ids[len(ids)-1])
	if s.share[best.topic], s.load = ids[:len(ids)-1], s.load-1; len(ids) == 1 {
		delete(s.share, best.topic)
	}
	return true
}

func (s *seat) retarget() {
	target := make(map[part]bool, s.load)
	for t, ids := range s.share {
		for _, id := range ids {
			target[part{t.ID, id}] = true
		}
	}
	for p := range s.claims {
		if !target[p] {
			target[p] = false
		}
	}
	for p, is := range target {
		c := s.claims[p]
		c.target = is
		s.set(p, c)
	}
}
