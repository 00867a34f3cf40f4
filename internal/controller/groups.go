package controller

import (
	"context"
	"crypto/rand"
	"strconv"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

const groupsPartitions = 8

// planGroupsTopic makes the topic that holds consumer groups, or gives it the replicas that it lacks.
func planGroupsTopic(state *catalog.State, up func(uint64) bool) (*catalog.Command, error) {
	topic := catalog.Topic{Name: catalog.GroupsTopic, Settings: catalog.Settings{
		"cleanup.policy":        "compact",
		"min.compaction.lag.ms": "10000",
		"segment.bytes":         strconv.Itoa(8 << 20), // small, as a new coordinator reads all that is not compacted
		"max.message.bytes":     strconv.Itoa(record.MaxBatchBytes),
	}}
	if old := state.Named(catalog.GroupsTopic); old == nil {
		_, _ = rand.Read(topic.ID[:]) // it never fails
	} else if topic = *old; !groupsLackReplicas(state) {
		return nil, nil
	}
	return grow(state, &topic, groupsPartitions, min(defaultReplicas, len(state.Nodes)), up)
}

func groupsLackReplicas(state *catalog.State) bool {
	topic := state.Named(catalog.GroupsTopic)
	return topic != nil && len(topic.Partitions[0].Replicas) < min(defaultReplicas, len(state.Nodes))
}

// spreadGroups has the groups' topic keep up with a small cluster that grows, since no client can alter it.
func (c *Controller) spreadGroups(ctx context.Context) {
	if groupsLackReplicas(c.Catalog.State()) {
		_, _ = c.Do(ctx, &wire.CreateGroupsTopicRequest{}) // it fails on all nodes but the leader
	}
}

// clientTopic returns the topic with an ID, or nil if there is none that a client may change.
func clientTopic(state *catalog.State, id catalog.TopicID) *catalog.Topic {
	if topic := state.Topic(id); topic != nil && !topic.Internal() {
		return topic
	}
	return nil
}
