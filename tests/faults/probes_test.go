package faults_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/history"
	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/raftlog"
	"github.com/millrace-io/millrace/record"
)

// The probes here prove that a test reached the state that it is about. They pass no verdict on records.

// traffic counts the requests between nodes, and fails the test if two of them ever lead one group in one term.
type traffic struct {
	mu       sync.Mutex
	requests map[request]int
	leaders  map[[2]uint64]*clustertest.Node
}

type request struct {
	op   wire.Op
	from *clustertest.Node
}

func watchTraffic(t *testing.T, c *clustertest.Cluster) *traffic {
	w := &traffic{requests: map[request]int{}, leaders: map[[2]uint64]*clustertest.Node{}}
	c.Watch(func(f clustertest.Frame) {
		if f.Back || f.From == nil {
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.requests[request{f.Op, f.From}]++
		if req := new(wire.AppendRequest); f.Op == wire.Op_OP_APPEND && f.Decode(req) == nil {
			term := [2]uint64{req.Route.GetGroup(), req.Term}
			if other := w.leaders[term]; other != nil && other != f.From {
				t.Errorf("%s and %s both led group %d in term %d", other, f.From, term[0], term[1])
			}
			w.leaders[term] = f.From
		}
	})
	return w
}

func (w *traffic) sent(op wire.Op, from *clustertest.Node) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.requests[request{op, from}]
}

// folder is where a node keeps partition 0.
func (r *run) folder(n *clustertest.Node) string { return path.Join(n.Data, "topics", r.info.ID, "0") }

// files returns the paths in a replica's folder that have a suffix, oldest first.
func (r *run) files(n *clustertest.Node, suffix string) (paths []string) {
	names, _ := n.Disk.Mount().List(r.folder(n)) // a missing folder has none
	for _, name := range names {
		if strings.HasSuffix(name, suffix) {
			paths = append(paths, path.Join(r.folder(n), name))
		}
	}
	return paths
}

func (r *run) holds(n *clustertest.Node, value []byte) bool {
	return slices.ContainsFunc(r.files(n, ".seg"), func(name string) bool {
		content, _ := vfs.ReadFile(n.Disk.Mount(), name) // it may have been cut off since
		return bytes.Contains(content, value)
	})
}

func (r *run) snapshot(n *clustertest.Node) raftlog.Snapshot {
	s, _ := raftlog.ReadSnapshot(n.Disk.Mount(), r.folder(n)) // with no power, it covers nothing
	return s
}

// outrun writes until the windows of some nodes begin after all that was written before, so that only an install can bridge the gap.
func (r *run) outrun(nodes ...*clustertest.Node) {
	r.t.Helper()
	offsets, err := r.Client().Offsets(r.patience(), topic, 0)
	r.must(err)
	r.until("the window to move", func() bool {
		r.write(1, largeRecord)
		return !slices.ContainsFunc(nodes, func(n *clustertest.Node) bool {
			s := r.snapshot(n)
			return !slices.ContainsFunc(s.Segments, func(seg raftlog.Segment) bool { return seg.Base == s.First && seg.BaseOffset > offsets.End })
		})
	})
}

// requireInstall waits for a node to copy a segment, which only an install makes it do.
func (r *run) requireInstall(n *clustertest.Node) {
	r.t.Helper()
	r.until(n.Name+" to copy a segment", func() bool { return r.traffic.sent(wire.Op_OP_COPY, n) > 0 })
}

// awaitProblem waits until the status has a line that holds all the given words.
func (r *run) awaitProblem(words ...string) {
	r.t.Helper()
	r.AwaitStatus("a problem that says "+strings.Join(words, " and "), func(s client.Status) bool {
		return slices.ContainsFunc(s.Problems, func(problem string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(problem, word) })
		})
	})
}

func (r *run) awaitFenced(n *clustertest.Node) {
	r.t.Helper()
	r.awaitProblem(topic+"/0 on "+n.Name, "fenced")
}

// rawWrite is a batch of one record that a test can send as often as it likes.
type rawWrite struct {
	*history.Write
	value []byte
	batch record.Batch
}

func (r *run) raw(stamp record.Producer) rawWrite {
	value, write := r.h.Producer().Next(0, smallRecord)
	var b record.Builder
	b.Append(record.Record{Timestamp: time.Now(), Value: value})
	return rawWrite{write, value, b.Finish(record.None, stamp)}
}

// attempt sends a batch once, through a node that may forward it.
func (r *run) attempt(ctx context.Context, via *clustertest.Node, w rawWrite) error {
	offset, err := r.produce(ctx, via, w.batch)
	if err == nil {
		w.Acked(offset)
	}
	return err
}

func (r *run) produce(ctx context.Context, via *clustertest.Node, batch record.Batch) (offset int64, err error) {
	conn, err := via.Connect(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	id, _ := hex.DecodeString(r.info.ID) // the client encoded it
	var reply wire.ProduceResponse
	_, err = conn.Do(ctx, wire.Op_OP_PRODUCE, &wire.ProduceRequest{Partition: &wire.Partition{TopicId: id, Forward: true}}, &reply, batch)
	return reply.BaseOffset, err
}

func (r *run) deliver(via *clustertest.Node, w rawWrite) {
	r.t.Helper()
	r.Await("an acknowledgement", func(ctx context.Context) error { return r.attempt(ctx, via, w) })
}

// strand cuts the leader off with a record in its log that no other replica has. outcome waits for the client's answer.
func (r *run) strand(leader *clustertest.Node) (w rawWrite, outcome func() error) {
	r.t.Helper()
	r.Isolate(clustertest.Lose, leader)
	w = r.raw(record.Producer{ID: 1})
	outcome = r.background(func(context.Context) error { return r.attempt(r.patience(), leader, w) })
	r.until("the leader to store the record", func() bool { return r.holds(leader, w.value) })
	return w, outcome
}
