package group

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/consensus"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/partition"
)

const (
	// adoptInterval is how soon a new leader starts its groups' timers if no request comes.
	adoptInterval = 250 * time.Millisecond
	// catalogPatience is how long a request waits for this node to have the catalog that its sender had.
	catalogPatience = time.Second
	reloadPause     = 5 * time.Second // after records turn out to be unreadable
)

// Config is what a Coordinator needs from its node.
type Config struct {
	Disk    uint64
	Catalog *catalog.Catalog
	Replica func(consensus.GroupID) *partition.Partition // nil if this node has none
	Logger  *slog.Logger
}

// Coordinator serves the groups in the partitions of [catalog.GroupsTopic] that its node leads.
type Coordinator struct {
	cfg     Config
	running sync.WaitGroup

	mu     sync.Mutex
	ctx    context.Context // nil unless it runs
	shards map[int32]*shard
}

// NewCoordinator returns a coordinator that serves nothing until Run.
func NewCoordinator(cfg Config) *Coordinator {
	return &Coordinator{cfg: cfg, shards: map[int32]*shard{}}
}

// Run takes up the partitions that this node comes to lead, until ctx ends.
func (c *Coordinator) Run(ctx context.Context) {
	c.mu.Lock()
	c.ctx = ctx
	c.mu.Unlock()
	for ctx.Err() == nil {
		changed := c.cfg.Catalog.Changed()
		var again <-chan time.Time
		if topic := c.cfg.Catalog.State().Named(catalog.GroupsTopic); topic != nil {
			for id := range topic.Partitions {
				c.shard(int32(id))
			}
			again = time.After(adoptInterval)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	c.ctx = nil
	c.mu.Unlock()
	c.running.Wait()
}

var errNotCoordinator = wire.Errorf(wire.Code_CODE_NOT_LEADER, "this node is not the group's coordinator")

// shard returns the shard of a partition that this node leads, or nil.
func (c *Coordinator) shard(id int32) *shard {
	topic := c.cfg.Catalog.State().Named(catalog.GroupsTopic)
	if topic == nil || id < 0 || int(id) >= len(topic.Partitions) {
		return nil
	}
	replica := c.cfg.Replica(topic.Partitions[id].Group)
	if replica == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// One at a time, so that a shard loads only when its forerunner's last write is decided.
	if s := c.shards[id]; s != nil || c.ctx == nil {
		return s
	}
	term, leads := replica.Term()
	if !leads {
		return nil
	}
	ctx, s := c.ctx, newShard(term, c.cfg.Catalog)
	c.shards[id] = s
	c.running.Go(func() {
		if err := s.run(ctx); err != nil {
			c.cfg.Logger.Error("cannot load consumer groups", "partition", id, "cause", err)
			select {
			case <-time.After(reloadPause):
			case <-term.Context().Done():
			case <-ctx.Done():
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.shards, id)
	})
	return s
}

// Do carries out a call that has passed [Check].
func (c *Coordinator) Do(ctx context.Context, call *wire.GroupCall) (proto.Message, error) {
	s := c.shard(call.Partition.GetId())
	if s == nil {
		return nil, errNotCoordinator
	}
	if c.cfg.Catalog.State().Revision < call.Revision {
		soon, cancel := context.WithTimeout(ctx, catalogPatience)
		_ = c.cfg.Catalog.Await(soon, call.Revision) // if it cannot, the topics that it knows still work
		cancel()
	}
	reply, err := s.do(ctx, call)
	if state, ok := reply.(*wire.GroupState); ok && err == nil {
		state.Coordinator = c.cfg.Catalog.State().Node(c.cfg.Disk).Name
	}
	return reply, err
}
