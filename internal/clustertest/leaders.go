package clustertest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/wire"
)

// steerTime is how long one attempt at an election is given.
const steerTime = 6 * time.Second

// Describe returns a partition's state as this node sees it.
func (n *Node) Describe(ctx context.Context, topic string, partition int) (*wire.PartitionState, error) {
	var state wire.TopicState
	if err := n.ask(ctx, wire.Op_OP_DESCRIBE_TOPIC, &wire.DescribeTopicRequest{Name: topic}, &state); err != nil {
		return nil, err
	}
	return state.Partitions[partition], nil
}

// Leader waits until one of some nodes leads a partition. Given none, any node will do.
func (c *Cluster) Leader(topic string, partition int, among ...*Node) (leader *Node) {
	c.t.Helper()
	if len(among) == 0 {
		among = c.Nodes
	}
	turn := 0
	c.Await(fmt.Sprintf("one of %v to lead %s/%d", among, topic, partition), func(ctx context.Context) error {
		turn++
		state, err := among[turn%len(among)].Describe(ctx, topic, partition)
		if leader = c.Named(state.GetLeader()); err == nil && !slices.Contains(among, leader) {
			err = fmt.Errorf("the partition is %v", state)
		}
		return err
	})
	return leader
}

// InSync returns nil if the node's replica of a partition votes and keeps up.
func (n *Node) InSync(ctx context.Context, topic string, partition int) error {
	state, err := n.Describe(ctx, topic, partition)
	if err == nil && !slices.ContainsFunc(state.Replicas, func(r *wire.ReplicaState) bool { return r.Node == n.Name && r.InSync }) {
		err = fmt.Errorf("the partition is %v", state)
	}
	return err
}

// Steer makes a node lead a partition, by letting no other node call anyone until it does.
// That disturbs every group. The preferred leader takes over again after Tuning.Settle.
func (c *Cluster) Steer(topic string, partition int, to *Node) {
	c.t.Helper()
	c.Await(fmt.Sprintf("%s to lead %s/%d", to, topic, partition), func(ctx context.Context) error {
		if err := to.InSync(ctx, topic, partition); err != nil {
			return err
		}
		state, err := to.Describe(ctx, topic, partition)
		if err != nil || state.Leader == to.Name {
			return err
		}
		to.note("steer")
		defer c.When(Reset, func(f Frame) bool { return f.From != nil && f.From != to && !f.Back })()
		for began := time.Now(); time.Since(began) < steerTime && ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
			if state, _ = to.Describe(ctx, topic, partition); state.GetLeader() == to.Name {
				return nil
			}
		}
		return fmt.Errorf("the partition is %v", state)
	})
}
