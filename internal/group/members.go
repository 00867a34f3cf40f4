package group

import (
	"cmp"
	"math"
	"path"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
)

func (s *State) heartbeat(g *group, req *wire.GroupHeartbeatRequest) (*wire.GroupHeartbeatResponse, error) {
	m := g.members[req.Member]
	var err error
	switch {
	case m == nil && req.Epoch == 0:
		m, err = s.join(g, req)
	case m == nil:
		err = g.stranger(req)
	case req.Epoch > int32(m.epoch):
		err = invalid("member %q of group %s has epoch %d, and was never given %d", m.id, g.name, m.epoch, req.Epoch)
	case req.Instance != m.spec.Instance:
		err = invalid("member %q of group %s cannot change its instance name; join under a new ID", m.id, g.name)
	case req.Epoch >= int32(m.current):
		err = s.resubscribe(g, m, specOf(req, m.spec.Former))
	}
	if err != nil {
		return nil, err
	}
	m.heard, m.current = s.now, max(m.current, epoch(req.Epoch))
	m.release(epoch(req.Epoch), req.Owned)
	s.settle(g)
	s.due = sooner(s.due, m.deadline())
	return s.Assignment(req)
}

func specOf(req *wire.GroupHeartbeatRequest, former string) *wire.MemberRecord {
	return &wire.MemberRecord{
		Instance: req.Instance, Client: req.Client, Former: former,
		Topics: slices.Compact(slices.Sorted(slices.Values(req.Topics))), Patterns: slices.Compact(slices.Sorted(slices.Values(req.Patterns))),
		SessionMs: cmp.Or(req.SessionMs, defaultSessionMillis), RevokeMs: cmp.Or(req.RevokeMs, defaultRevokeMillis),
	}
}

func (g *group) instance(name string) *member {
	for _, m := range g.members {
		if name != "" && m.spec.Instance == name {
			return m
		}
	}
	return nil
}

// stranger tells the sender of a heartbeat why it is no member.
func (g *group) stranger(req *wire.GroupHeartbeatRequest) error {
	if g.instance(req.Instance) != nil {
		return wire.Errorf(wire.Code_CODE_MEMBER_FENCED, "another member of group %s has taken the instance name %q; give each its own", g.name, req.Instance)
	}
	return g.unknownMember(req.Member)
}

func (g *group) unknownMember(id string) error {
	return wire.Errorf(wire.Code_CODE_UNKNOWN_MEMBER, "%q is not a member of group %s; it has left, timed out or been replaced", id, g.name)
}

func (s *State) join(g *group, req *wire.GroupHeartbeatRequest) (*member, error) {
	former, formerID := g.instance(req.Instance), ""
	if former == nil {
		if err := s.roomFor(g, 1, 0); err != nil {
			return nil, err
		}
	} else if formerID = former.id; former.spec.Former == req.Member {
		return nil, g.stranger(req) // a late copy of the fenced member's own join
	}
	m, spec := newMember(req.Member, s.now), specOf(req, formerID)
	if err := s.subscribe(g, m, spec, former); err != nil {
		return nil, err
	}
	if former != nil {
		for p, c := range former.claims {
			m.set(p, claim{target: c.target})
		}
		g.remove(former)
	}
	g.members[m.id] = m
	return m, nil
}

func (s *State) resubscribe(g *group, m *member, spec *wire.MemberRecord) error {
	if proto.Equal(spec, m.spec) && !g.overfull {
		return nil
	}
	return s.subscribe(g, m, spec, m)
}

// subscribe gives a member its spec, in place of that of replaced, which may be nil.
func (s *State) subscribe(g *group, m *member, spec *wire.MemberRecord, replaced *member) error {
	topics := s.subscribed(spec)
	if n := g.partitionsWith(topics, replaced); n > maxPartitions {
		return overLimit("group %s would read %d partitions, and the limit is %d; share the topics among several groups", g.name, n, maxPartitions)
	}
	m.spec, m.topics, m.current = spec, topics, g.epoch+1
	m.changed, g.reshaped = true, true
	g.put(memberKey(kindMember, g.name, m.id), spec)
	return nil
}

// partitionsWith counts the partitions of some topics and those of every member but one.
func (g *group) partitionsWith(topics []*catalog.Topic, but *member) (n int) {
	seen := map[*catalog.Topic]bool{}
	count := func(topics []*catalog.Topic) {
		for _, t := range topics {
			if !seen[t] {
				seen[t], n = true, n+len(t.Partitions)
			}
		}
	}
	count(topics)
	for _, m := range g.members {
		if m != but {
			count(m.topics)
		}
	}
	return n
}

func (s *State) subscribed(spec *wire.MemberRecord) (topics []*catalog.Topic) {
	if len(spec.Patterns) == 0 {
		for _, name := range spec.Topics {
			if t := s.catalog.Named(name); t != nil {
				topics = append(topics, t)
			}
		}
		return topics
	}
	for _, t := range s.catalog.Topics {
		_, listed := slices.BinarySearch(spec.Topics, t.Name)
		matches := func(pattern string) bool {
			ok, _ := path.Match(pattern, t.Name) // Check has tried the pattern
			return ok
		}
		if !t.Internal() && (listed || slices.ContainsFunc(spec.Patterns, matches)) {
			topics = append(topics, t)
		}
	}
	return topics
}

// release frees the partitions that the member, as of an epoch, knew to be revoked and had let go of.
func (m *member) release(seen epoch, owned []*wire.TopicPartitions) {
	if len(m.revokedAt) == 0 {
		return
	}
	kept := map[part]bool{}
	for _, t := range owned {
		for _, id := range t.Partitions {
			kept[part{catalog.TopicID(t.TopicId), id}] = true
		}
	}
	for p := range m.revokedAt {
		if c := m.claims[p]; c.revoked <= seen && !kept[p] {
			m.set(p, claim{target: c.target})
		}
	}
}

func (g *group) remove(m *member) {
	delete(g.members, m.id)
	g.reshaped = true
	g.put(memberKey(kindMember, g.name, m.id), nil)
	g.put(memberKey(kindAssignment, g.name, m.id), nil)
}

// settle ends a step: it moves the members toward the target, and makes a Change of all that has happened.
func (s *State) settle(g *group) {
	moved := g.reshaped
	for _, m := range g.members {
		moved = moved || m.changed
	}
	if moved {
		s.reconcile(g)
	}
	if len(g.records) == 0 {
		return
	}
	if s.groups[g.name] = g; len(g.members) == 0 && len(g.offsets) == 0 {
		delete(s.groups, g.name)
		g.put(groupKey(kindGroup, g.name), nil)
	}
	s.changes = append(s.changes, Change{Group: g.name, Records: g.records, Members: moved})
	g.records = nil
}

func (s *State) reconcile(g *group) {
	if g.epoch == math.MaxInt32 { // epochs can start again only once no member has one
		for _, m := range g.sortedMembers() {
			g.remove(m)
		}
		g.epoch = 0
	}
	members, next := g.sortedMembers(), g.epoch+1
	if g.reshaped {
		g.reshaped, g.overfull = false, g.partitionsWith(nil, nil) > maxPartitions
		assign(members, !g.overfull)
	}
	held := map[part]bool{}
	for _, m := range members {
		for p, c := range m.claims {
			held[p] = held[p] || c.held()
		}
	}
	for _, m := range members {
		for p, c := range m.claims {
			if c.target && !held[p] {
				c.since = next
			} else if !c.target && c.assigned() {
				c.revoked, m.revokedAt[p] = next, s.now
			}
			m.set(p, c)
		}
		if m.changed {
			m.epoch, m.changed = next, false
			g.put(memberKey(kindAssignment, g.name, m.id), m.assignmentRecord())
			s.due = sooner(s.due, m.deadline())
		}
	}
	if len(g.records) > 0 {
		g.epoch = next
		g.put(groupKey(kindGroup, g.name), &wire.GroupRecord{Epoch: int32(next)})
	}
}
