package router

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/partition"
	"github.com/millrace-io/millrace/raftlog"
	"github.com/millrace-io/millrace/record"
)

const forwardTimeout = 30 * time.Second

// Target is a partition that exists.
type Target struct {
	Topic *catalog.Topic
	ID    int32
	// Forward passes a request on to the leader. Without it, a node that does not lead only says who does.
	Forward bool
}

func (t Target) placed() *catalog.Partition { return &t.Topic.Partitions[t.ID] }

func (t Target) address() *wire.Partition { return &wire.Partition{TopicId: t.Topic.ID[:], Id: t.ID} }

// Find looks a partition up in a catalog.
func Find(state *catalog.State, address *wire.Partition) (Target, error) {
	id, err := catalog.ParseTopicID(address.GetTopicId())
	if err != nil {
		return Target{}, err
	}
	topic := state.Topic(id)
	if topic == nil {
		return Target{}, wire.Errorf(wire.Code_CODE_UNKNOWN_TOPIC, "the topic does not exist; it may have been deleted")
	}
	if address.Id < 0 || int(address.Id) >= len(topic.Partitions) {
		return Target{}, wire.Errorf(wire.Code_CODE_UNKNOWN_PARTITION, "topic %s has partitions 0 to %d, and no %d", topic.Name, len(topic.Partitions)-1, address.Id)
	}
	return Target{topic, address.Id, address.Forward}, nil
}

// hop is where one request goes: to a replica here, or over a connection.
type hop struct {
	r      *Router
	target Target
	disk   uint64
	local  *partition.Partition
	conn   *wire.Conn
}

func (r *Router) route(t Target) (hop, error) {
	h := hop{r: r, target: t, disk: r.cfg.Disk}
	if t.Forward {
		h.disk, _ = r.Leader(t.placed())
	}
	if h.disk == r.cfg.Disk {
		h.local = r.cfg.Replicas.Get(t.placed().Group)
	} else {
		h.conn, _ = r.conn(h.disk)
	}
	if h.local == nil && h.conn == nil {
		return h, h.explain(wire.Errorf(wire.Code_CODE_NOT_LEADER, "no leader of %s/%d can be reached from this node", t.Topic.Name, t.ID))
	}
	return h, nil
}

// explain adds the leader to an error that says it is elsewhere.
func (h hop) explain(err error) error {
	if !wire.HasCode(err, wire.Code_CODE_NOT_LEADER) {
		return err
	}
	e, placed := wire.AsError(err), h.target.placed()
	_, replica := placed.On(h.r.cfg.Disk)
	if h.target.Forward || replica {
		h.r.misrouted(placed, h.disk, e.Leader)
	}
	disk, known := h.r.Leader(placed)
	switch {
	case disk != h.r.cfg.Disk && (known || !replica):
		e.Leader = h.r.cfg.Catalog.State().Node(disk).ID
	case h.local != nil:
		e.Message = fmt.Sprintf("%s/%d has no leader; a majority of its replicas must be up", h.target.Topic.Name, h.target.ID)
		if problem := h.local.Status().Problem; problem != "" {
			e.Message += ", and the one on this node is " + problem
		}
	}
	return e
}

// Produce is [partition.Partition.Produce], wherever the leader is. Order is kept while the leader stays.
func (r *Router) Produce(t Target, batch record.Batch, done func(base int64, err error)) {
	h, err := r.route(t)
	switch {
	case err != nil:
	case h.local != nil:
		h.local.Produce(batch, func(base int64, err error) { done(base, h.explain(err)) })
	default:
		_, err = h.conn.Start(wire.Call{
			Op: wire.Op_OP_PRODUCE, Header: &wire.ProduceRequest{Partition: t.address()}, Body: [][]byte{batch}, Timeout: forwardTimeout,
			Done: func(m wire.Message, err error) {
				var resp wire.ProduceResponse
				if err == nil && m.Decode(&resp) != nil {
					err = wire.Errorf(wire.Code_CODE_OUTCOME_UNKNOWN, "the leader's reply is malformed")
				}
				done(resp.BaseOffset, h.explain(err))
			},
		})
	}
	if err != nil {
		done(0, err)
	}
}

// Offsets is [partition.Partition.Offsets], wherever the leader is.
func (r *Router) Offsets(ctx context.Context, t Target, timeMillis *int64) (*wire.OffsetsResponse, error) {
	h, err := r.route(t)
	if err != nil {
		return nil, err
	}
	resp := &wire.OffsetsResponse{}
	if h.local != nil {
		resp, err = h.local.Offsets(ctx, timeMillis)
	} else {
		_, err = h.conn.Do(ctx, wire.Op_OP_OFFSETS, &wire.OffsetsRequest{Partition: t.address(), TimeMs: timeMillis}, resp)
	}
	return resp, h.explain(err)
}

// Records is what one read returns.
type Records struct {
	Batches   [][]byte // each piece is one or more whole batches
	Next, End int64
	Release   func() // may be called once Batches is no longer needed
}

// Fetch reads about maxBytes from offset without waiting. If maxBytes is 0, it
// instead waits for a record at offset and returns only the end, so a reader holds no memory while it waits.
func (r *Router) Fetch(ctx context.Context, t Target, offset int64, maxBytes int) (Records, error) {
	h, err := r.route(t)
	if err != nil {
		return Records{}, err
	}
	records := Records{Next: offset, Release: func() {}}
	switch {
	case h.local == nil:
		var resp wire.Records
		var body []byte
		body, err = h.conn.Do(ctx, wire.Op_OP_FETCH, &wire.FetchRequest{Partition: t.address(), Offset: offset, MaxBytes: int32(maxBytes)}, &resp)
		records.Batches, records.Next, records.End = [][]byte{body}, resp.Next, resp.End
	case maxBytes == 0:
		records.End, err = h.local.Await(ctx, offset)
	default:
		var run raftlog.Run
		run, records.End, err = h.local.Read(offset, maxBytes)
		records.Batches, records.Next, records.Release = run.Pieces, run.Next, run.Release
	}
	return records, h.explain(err)
}

// Digest has the replica on a disk hash its records below end. Any failure is in the result.
func (r *Router) Digest(ctx context.Context, disk uint64, t Target, end int64) *wire.ReplicaDigest {
	digest := &wire.ReplicaDigest{}
	var err error
	if disk != r.cfg.Disk {
		_, err = r.call(ctx, disk, wire.Op_OP_DIGEST, &wire.DigestRequest{Partition: t.address(), End: end}, digest)
	} else if local := r.cfg.Replicas.Get(t.placed().Group); local != nil {
		digest.Hash, digest.Records, err = local.Digest(ctx, end)
	} else {
		digest.Problem = "starting"
	}
	if err != nil {
		digest.Problem = err.Error()
	}
	digest.Node = r.cfg.Catalog.State().Node(disk).Name
	return digest
}
