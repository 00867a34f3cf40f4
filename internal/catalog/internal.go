package catalog

import "slices"

// GroupsTopic holds the consumer groups. The leader of each of its partitions coordinates the groups stored there.
const GroupsTopic = "__groups"

// Internal reports whether the topic is the cluster's own, which clients can neither see nor use.
func (t *Topic) Internal() bool { return t.Name == GroupsTopic }

// ClientTopics returns the topics that are not internal.
func (s *State) ClientTopics() []*Topic {
	return slices.DeleteFunc(slices.Clone(s.Topics), (*Topic).Internal)
}
