package router

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/wire"
)

// Group has the leader of a partition of the groups' topic carry out a call, and fills in reply.
func (r *Router) Group(ctx context.Context, t Target, call *wire.GroupCall, reply proto.Message) error {
	h, err := r.route(t)
	if err != nil {
		return err
	}
	call = &wire.GroupCall{Partition: t.address(), Revision: call.Revision, Request: call.Request}
	if h.local == nil {
		_, err = h.conn.Do(ctx, wire.Op_OP_GROUP_CALL, call, reply)
		return h.explain(err)
	}
	answer, err := r.cfg.Groups(ctx, call)
	if err == nil {
		proto.Merge(reply, answer)
	}
	return h.explain(err)
}

func (r *Router) serveGroup(ctx context.Context, call *wire.GroupCall) (proto.Message, error) {
	t, err := r.findLocal(call.Partition)
	if err != nil {
		return nil, err
	}
	h, err := r.route(t)
	if err != nil {
		return nil, err
	}
	reply, err := r.cfg.Groups(ctx, call)
	return reply, h.explain(err)
}
