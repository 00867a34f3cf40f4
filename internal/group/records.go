package group

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

// A key is a kind, the group's name, a zero byte, and the rest. A null value deletes the key.
const (
	kindGroup      = 'g' // no rest; a GroupRecord
	kindMember     = 'm' // the member's ID; a MemberRecord
	kindAssignment = 'a' // the member's ID; an AssignmentRecord
	kindOffset     = 'o' // the topic's ID, and the partition in 4 big-endian bytes; an OffsetRecord
)

const topicIDBytes = len(catalog.TopicID{})

func groupKey(kind byte, group string) []byte { return append(append([]byte{kind}, group...), 0) }

func memberKey(kind byte, group, id string) []byte { return append(groupKey(kind, group), id...) }

func offsetKey(group string, p part) []byte {
	return binary.BigEndian.AppendUint32(append(groupKey(kindOffset, group), p.topic[:]...), uint32(p.id))
}

// put records a key's value or, given nil, its deletion.
func (g *group) put(key []byte, value proto.Message) {
	r := record.Record{Key: key}
	if value != nil {
		var err error
		if r.Value, err = (proto.MarshalOptions{}).MarshalAppend([]byte{}, value); err != nil {
			panic(err) // every string in it came out of a message
		}
	}
	g.records = append(g.records, r)
}

func (m *member) assignmentRecord() *wire.AssignmentRecord {
	r := &wire.AssignmentRecord{Epoch: int32(m.epoch)}
	for _, p := range sortedParts(m.claims) {
		c := m.claims[p]
		r.Claims = append(r.Claims, &wire.AssignmentRecord_Claim{TopicId: p.topic[:], Partition: p.id, Target: c.target, Since: int32(c.since), Revoked: int32(c.revoked)})
	}
	return r
}

var errMalformed = errors.New("it is malformed, or from a later version")

// Replay applies a stored record, before the first Tick. Compaction
// drops records, so only the order of those with the same key matters.
func (s *State) Replay(r record.Record) error {
	head, rest, ok := bytes.Cut(r.Key, []byte{0})
	err := errMalformed
	if ok && len(head) > 1 && validName.Match(head[1:]) {
		g := s.group(string(head[1:]))
		err = g.replay(head[0], rest, r.Value)
		if s.groups[g.name] = g; g.epoch == 0 && len(g.members) == 0 && len(g.offsets) == 0 {
			delete(s.groups, g.name)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot read the record at offset %d: %w", r.Offset, err)
	}
	return nil
}

func (g *group) replay(kind byte, rest, value []byte) error {
	switch {
	case kind == kindGroup && len(rest) == 0:
		var r wire.GroupRecord
		err := proto.Unmarshal(value, &r)
		g.epoch = epoch(r.Epoch)
		return err
	case kind == kindOffset && len(rest) == topicIDBytes+4:
		p := part{catalog.TopicID(rest), int32(binary.BigEndian.Uint32(rest[topicIDBytes:]))}
		if delete(g.offsets, p); value == nil {
			return nil
		}
		g.offsets[p] = &wire.OffsetRecord{}
		return proto.Unmarshal(value, g.offsets[p])
	case kind != kindMember && kind != kindAssignment:
		return errMalformed
	case value == nil: // a member's two keys are deleted together
		delete(g.members, string(rest))
		return nil
	}
	m := g.members[string(rest)]
	if m == nil {
		m = newMember(string(rest), time.Time{})
		g.members[m.id] = m
	}
	if kind == kindMember {
		return proto.Unmarshal(value, m.spec)
	}
	return m.replayAssignment(value)
}

func (m *member) replayAssignment(value []byte) error {
	var r wire.AssignmentRecord
	if err := proto.Unmarshal(value, &r); err != nil {
		return err
	}
	m.epoch = epoch(r.Epoch)
	clear(m.claims)
	for _, c := range r.Claims {
		if len(c.TopicId) != topicIDBytes {
			return errMalformed
		}
		m.claims[part{catalog.TopicID(c.TopicId), c.Partition}] = claim{c.Target, epoch(c.Since), epoch(c.Revoked)}
	}
	return nil
}
