package group

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
)

const noOffset = -1

func offsetsIn(topics []*wire.TopicOffsets) iter.Seq2[part, *wire.OffsetRecord] {
	return func(yield func(part, *wire.OffsetRecord) bool) {
		for _, t := range topics {
			for _, p := range t.Partitions {
				if !yield(part{catalog.TopicID(t.TopicId), p.Partition}, &wire.OffsetRecord{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata}) {
					return
				}
			}
		}
	}
}

// putOffset stores an offset, or removes it if o is nil.
func (g *group) putOffset(p part, o *wire.OffsetRecord) {
	switch {
	case proto.Equal(o, g.offsets[p]):
	case o == nil:
		delete(g.offsets, p)
		g.put(offsetKey(g.name, p), nil)
	default:
		g.offsets[p] = o
		g.put(offsetKey(g.name, p), o)
	}
}

// putOffsets stores all or, past a limit, none.
func (s *State) putOffsets(g *group, offsets map[part]*wire.OffsetRecord) error {
	added := 0
	for p, o := range offsets {
		if o != nil && g.offsets[p] == nil {
			added++
		}
	}
	if err := s.roomFor(g, 0, added); err != nil {
		return err
	}
	for _, p := range sortedParts(offsets) {
		g.putOffset(p, offsets[p])
	}
	return nil
}

func (s *State) commit(g *group, req *wire.GroupCommitRequest) (*wire.GroupCommitResponse, error) {
	m := g.members[req.Member]
	if m == nil {
		return nil, g.unknownMember(req.Member)
	}
	resp, accepted := &wire.GroupCommitResponse{}, map[part]*wire.OffsetRecord{}
	var refused *wire.TopicPartitions
	for p, o := range offsetsIn(req.Offsets) {
		// A commit from before the member was last given the partition may have missed another member's turn.
		if c := m.claims[p]; !c.held() || c.since > epoch(req.Epoch) || epoch(req.Epoch) > m.epoch {
			if refused == nil || catalog.TopicID(refused.TopicId) != p.topic {
				refused = &wire.TopicPartitions{TopicId: p.topic[:]}
				resp.Refused = append(resp.Refused, refused)
			}
			refused.Partitions = append(refused.Partitions, p.id)
		} else if o.Offset >= max(g.offsets[p].GetOffset(), accepted[p].GetOffset()) {
			accepted[p] = o
		}
	}
	return resp, s.putOffsets(g, accepted)
}

func (g *group) mustBeEmpty() error {
	if len(g.members) > 0 {
		return wire.Errorf(wire.Code_CODE_GROUP_NOT_EMPTY, "group %s has members (%d); stop them, and let the sessions of any that did not leave time out", g.name, len(g.members))
	}
	return nil
}

func (s *State) reset(g *group, req *wire.GroupResetRequest) error {
	if err := g.mustBeEmpty(); err != nil {
		return err
	}
	offsets := map[part]*wire.OffsetRecord{}
	for p, o := range offsetsIn(req.Offsets) {
		if s.catalog.Deleted[p.topic] {
			return wire.Errorf(wire.Code_CODE_UNKNOWN_TOPIC, "topic %s has been deleted", p.topic)
		} else if !s.exists(p) {
			return errBehind
		}
		if offsets[p] = o; o.Offset == noOffset {
			offsets[p] = nil
		}
	}
	return s.putOffsets(g, offsets)
}

func (g *group) clear() error {
	if err := g.mustBeEmpty(); err != nil {
		return err
	}
	for _, p := range sortedParts(g.offsets) {
		g.putOffset(p, nil)
	}
	return nil
}
