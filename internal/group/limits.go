package group

import (
	"cmp"
	"path"
	"regexp"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
)

const (
	defaultSessionMillis = 10_000
	defaultRevokeMillis  = 60_000
	minTimeoutMillis     = 100
	maxTimeoutMillis     = 3_600_000

	maxRequestBytes      = 1000 << 10 // so that it can still be passed on
	maxLabelBytes        = 128        // a member's ID, instance name or description
	maxMetadataBytes     = 1 << 10
	maxPatterns          = 32
	maxPatternBytes      = 249
	maxSubscriptionBytes = 16 << 10

	// Of a group. They keep its largest Change well inside one batch.
	maxMembers    = 1_000
	maxPartitions = 10_000 // subscribed to, and with offsets

	// Of a State.
	maxGroups       = 2_000
	maxTotalMembers = 5_000
	maxTotalOffsets = 250_000
)

var (
	validName    = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
	errNoRequest = wire.Errorf(wire.Code_CODE_UNSUPPORTED, "this node knows no such request for a group")
)

func invalid(format string, args ...any) error {
	return wire.Errorf(wire.Code_CODE_INVALID, format, args...)
}

func overLimit(format string, args ...any) error {
	return wire.Errorf(wire.Code_CODE_GROUP_LIMIT, format, args...)
}

// roomFor says why a group cannot have so many more members and offsets.
func (s *State) roomFor(g *group, members, offsets int) error {
	if members == 0 && offsets == 0 {
		return nil
	}
	allMembers, allOffsets := members, offsets
	for _, other := range s.groups {
		allMembers, allOffsets = allMembers+len(other.members), allOffsets+len(other.offsets)
	}
	switch {
	case s.groups[g.name] == nil && len(s.groups) >= maxGroups:
		return overLimit("the coordinator of group %s has its limit of %d groups; delete some that are unused", g.name, maxGroups)
	case len(g.members)+members > maxMembers:
		return overLimit("group %s has its limit of %d members", g.name, maxMembers)
	case len(g.offsets)+offsets > maxPartitions:
		return overLimit("group %s would have more than its limit of %d offsets; share the topics among several groups", g.name, maxPartitions)
	case allMembers > maxTotalMembers:
		return overLimit("the coordinator of group %s has its limit of %d members in all; stop some", g.name, maxTotalMembers)
	case allOffsets > maxTotalOffsets:
		return overLimit("the coordinator of group %s would have more than its limit of %d offsets in all; delete some unused groups", g.name, maxTotalOffsets)
	}
	return nil
}

// Name returns the group that a call is for, or "" if it is for all.
func Name(call *wire.GroupCall) string {
	return cmp.Or(call.GetHeartbeat().GetGroup(), call.GetLeave().GetGroup(), call.GetCommit().GetGroup(),
		call.GetDescribe().GetGroup(), call.GetResetOffsets().GetGroup(), call.GetDelete().GetGroup())
}

// Check says why a call is not valid, whatever the state of its group.
func Check(call *wire.GroupCall) error {
	if size := proto.Size(call); size > maxRequestBytes {
		return wire.Errorf(wire.Code_CODE_TOO_LARGE, "a request of %d bytes is over the limit of %d for a group; name fewer partitions at once", size, maxRequestBytes)
	}
	if name := Name(call); call.GetList() == nil && !validName.MatchString(name) {
		return invalid("%.300q is not a valid group name; use 1 to 249 letters, digits, '.', '_' or '-'", name)
	}
	switch req := call.Request.(type) {
	case *wire.GroupCall_Heartbeat:
		return cmp.Or(checkID(req.Heartbeat.Member), checkHeartbeat(req.Heartbeat), checkSubscription(req.Heartbeat))
	case *wire.GroupCall_Leave:
		return checkID(req.Leave.Member)
	case *wire.GroupCall_Commit:
		return cmp.Or(checkID(req.Commit.Member), checkOffsets(req.Commit.Offsets, 0))
	case *wire.GroupCall_ResetOffsets:
		return checkOffsets(req.ResetOffsets.Offsets, noOffset)
	}
	return nil
}

func checkID(member string) error {
	if member == "" || len(member) > maxLabelBytes {
		return invalid("a member ID has from 1 to %d bytes, not %d", maxLabelBytes, len(member))
	}
	return nil
}

func checkHeartbeat(req *wire.GroupHeartbeatRequest) error {
	if max(len(req.Instance), len(req.Client)) > maxLabelBytes {
		return invalid("a member's instance name and description have at most %d bytes each", maxLabelBytes)
	} else if req.Epoch < 0 || req.WaitMs < 0 {
		return invalid("a heartbeat's epoch and wait cannot be negative")
	}
	for _, ms := range []int32{req.SessionMs, req.RevokeMs} {
		if ms != 0 && (ms < minTimeoutMillis || ms > maxTimeoutMillis) {
			return invalid("session and revocation time-outs are from %v to %v, not %v", millis(minTimeoutMillis), millis(maxTimeoutMillis), millis(ms))
		}
	}
	for _, t := range req.Owned {
		if _, err := catalog.ParseTopicID(t.TopicId); err != nil {
			return err
		}
	}
	return nil
}

func checkSubscription(req *wire.GroupHeartbeatRequest) error {
	size := 0
	for _, name := range req.Topics {
		if err := catalog.CheckName(name); err != nil {
			return err
		}
		size += len(name)
	}
	for _, pattern := range req.Patterns {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" || len(pattern) > maxPatternBytes {
			return invalid("%.300q is not a valid topic pattern; use up to %d bytes, with *, ? and [a-z] as wildcards", pattern, maxPatternBytes)
		}
		size += len(pattern)
	}
	switch {
	case size == 0:
		return invalid("a member must subscribe to a topic or a pattern")
	case len(req.Patterns) > maxPatterns:
		return invalid("a member has at most %d patterns, not %d", maxPatterns, len(req.Patterns))
	case size > maxSubscriptionBytes:
		return invalid("a member's topic names and patterns have at most %d bytes in all, not %d; use a pattern for many topics", maxSubscriptionBytes, size)
	}
	return nil
}

func checkOffsets(topics []*wire.TopicOffsets, lowest int64) error {
	for _, t := range topics {
		if _, err := catalog.ParseTopicID(t.TopicId); err != nil {
			return err
		}
		for _, p := range t.Partitions {
			if p.Offset < lowest {
				return invalid("the offset of partition %d must be %d or more, not %d", p.Partition, lowest, p.Offset)
			} else if len(p.Metadata) > maxMetadataBytes {
				return invalid("an offset's metadata has at most %d bytes, not %d", maxMetadataBytes, len(p.Metadata))
			}
		}
	}
	return nil
}
