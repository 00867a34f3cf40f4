package api

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/router"
	"github.com/millrace-io/millrace/internal/wire"
)

// How long a change waits for the catalog to have a leader, and then for new partitions to have theirs.
const (
	controlPatience = 2 * time.Second
	leaderPatience  = 3 * time.Second
)

// metadataPatience is short because clients ask for metadata during a failover.
const metadataPatience = 250 * time.Millisecond

// Metadata tells a client the nodes, and where to send requests for some topics.
func (a *API) Metadata(ctx context.Context, req *wire.MetadataRequest) (*wire.MetadataResponse, error) {
	if _, err := a.joined(); err != nil {
		return nil, err
	}
	// A name may have passed to a new topic. Without a quorum, the topics that this node knows still work.
	brief, cancel := context.WithTimeout(ctx, metadataPatience)
	defer cancel()
	state, _ := a.cfg.Router.Refresh(brief)
	var topics []*catalog.Topic
	if req.AllTopics {
		topics = state.ClientTopics()
	} else {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(req.Topics))) {
			topic, err := a.topic(ctx, name)
			if err != nil {
				return nil, err
			}
			topics = append(topics, topic)
		}
	}
	resp := &wire.MetadataResponse{}
	for _, n := range a.cfg.Catalog.State().Nodes {
		resp.Nodes = append(resp.Nodes, a.describeNode(n))
	}
	for _, topic := range topics {
		resp.Topics = append(resp.Topics, a.describeTopic(topic))
	}
	return resp, nil
}

func (a *API) describeNode(n catalog.Node) *wire.Node {
	member, _ := a.cfg.Members.Lookup(n.Disk)
	return &wire.Node{Id: n.ID, Name: n.Name, Rack: n.Rack, Address: member.NativeAddr, Up: a.cfg.Router.Reachable(n.Disk)}
}

func (a *API) describeTopic(t *catalog.Topic) *wire.Topic {
	state := a.cfg.Catalog.State()
	topic := &wire.Topic{
		Name: t.Name, Id: t.ID[:], Replicas: int32(len(t.Partitions[0].Replicas)),
		Settings: t.Settings.All(), MaxBatchBytes: int32(t.Settings.MaxBatchBytes()),
	}
	for n := range t.Partitions {
		disk, _ := a.cfg.Router.Leader(&t.Partitions[n])
		topic.Leaders = append(topic.Leaders, state.Node(disk).ID)
	}
	return topic
}

// CreateTopic makes a topic, and waits a little for its replicas to be running.
func (a *API) CreateTopic(ctx context.Context, req *wire.CreateTopicRequest) (*wire.Topic, error) {
	return a.putTopic(ctx, wire.Op_OP_CREATE_TOPIC, req, req.Id)
}

// AlterTopic changes settings, and adds partitions or replicas.
func (a *API) AlterTopic(ctx context.Context, req *wire.AlterTopicRequest) (*wire.Topic, error) {
	return a.putTopic(ctx, wire.Op_OP_ALTER_TOPIC, req, req.Id)
}

// DeleteTopic deletes a topic and all its records.
func (a *API) DeleteTopic(ctx context.Context, req *wire.DeleteTopicRequest) (*wire.Empty, error) {
	_, err := a.control(ctx, wire.Op_OP_DELETE_TOPIC, req)
	return nil, err
}

func (a *API) control(ctx context.Context, op wire.Op, req proto.Message) (*catalog.State, error) {
	return insist(ctx, func() (*catalog.State, error) {
		if _, err := a.joined(); err != nil {
			return nil, err
		}
		return a.cfg.Router.Control(ctx, op, req)
	})
}

// insist repeats a change for a while, and says that it had no effect only if that is true of every attempt.
func insist[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	var doubt error
	result, err := router.Persist(ctx, controlPatience, func() (T, error) {
		result, err := attempt()
		if err != nil && wire.AsError(err).Class == wire.Class_CLASS_UNKNOWN {
			doubt = err
		}
		return result, err
	})
	if err != nil && doubt != nil && wire.AsError(err).Class == wire.Class_CLASS_RETRY {
		err = doubt
	}
	return result, err
}

func (a *API) putTopic(ctx context.Context, op wire.Op, req proto.Message, rawID []byte) (*wire.Topic, error) {
	state, err := a.control(ctx, op, req)
	if err != nil {
		return nil, err
	}
	topic := state.Topic(catalog.TopicID(rawID)) // the controller has checked the ID
	if topic == nil {
		return nil, wire.Errorf(wire.Code_CODE_UNKNOWN_TOPIC, "the topic was deleted a moment later")
	}
	// Writes would wait for leaders anyway, but a status that follows at once should not find the new replicas behind.
	_, _ = router.Persist(ctx, leaderPatience, func() (struct{}, error) {
		s := a.survey(ctx, state, &topic.ID)
		for _, p := range topic.Partitions {
			for _, r := range p.Replicas {
				if s.leaders[p.Group] == nil || (s.nodes[r.Disk] != nil && !s.inSync(p.Group, r.Disk)) {
					return struct{}{}, wire.Errorf(wire.Code_CODE_UNAVAILABLE, "not ready yet")
				}
			}
		}
		return struct{}{}, nil
	})
	return a.describeTopic(topic), nil
}

// DescribeTopic reports on each partition and replica of a topic.
func (a *API) DescribeTopic(ctx context.Context, req *wire.DescribeTopicRequest) (*wire.TopicState, error) {
	_, _ = a.cfg.Router.Refresh(ctx) // without a quorum, what this node knows is still worth showing
	topic, err := a.topic(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	s := a.survey(ctx, a.cfg.Catalog.State(), &topic.ID)
	resp := &wire.TopicState{Topic: a.describeTopic(topic)}
	for id, p := range topic.Partitions {
		resp.Partitions = append(resp.Partitions, s.partition(id, p))
	}
	return resp, nil
}
