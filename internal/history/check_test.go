package history_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/history"
)

// run is a history of partition 0 whose values are single letters.
type run struct{ history.History }

func (r *run) begin(producer, value string) *history.Write {
	return r.Begin(producer, 0, []byte(value))
}

func (r *run) glimpse(log string) *history.Reading {
	reading := r.BeginReading(0)
	for offset, value := range strings.Split(log, "") {
		reading.Saw(int64(offset), []byte(value))
	}
	return reading
}

func (r *run) verify(end int, change func(*client.ReplicaDigest), excused ...string) {
	v := client.Verification{End: int64(end), Agree: true}
	for _, node := range []string{"n1", "n2", "n3"} {
		v.Replicas = append(v.Replicas, client.ReplicaDigest{Node: node, Hash: 7, Records: v.End})
	}
	if change != nil {
		change(&v.Replicas[2])
	}
	r.BeginVerify(0, excused...)(v)
}

// finish ends a run in which the partition turns out to hold log.
func (r *run) finish(log string) {
	r.Healed()
	r.begin("last", "z").Acked(int64(len(log)))
	r.glimpse(log + "z").ReachedEnd()
	r.verify(len(log)+1, nil)
}

var promises = []error{
	history.ErrLost, history.ErrConflict, history.ErrDuplicate, history.ErrRefused, history.ErrPhantom,
	history.ErrOrder, history.ErrGap, history.ErrDiverged, history.ErrStuck, history.ErrUnproven,
}

// Each run starts with "a" acknowledged at offset 0.
var runs = []struct {
	name string
	want error
	play func(*run)
}{
	{"nothing goes wrong", nil, func(r *run) { r.finish("a") }},
	{"unknown writes land or not", nil, func(r *run) { r.begin("p", "b"); r.begin("p", "c"); r.finish("ac") }},
	{"a refused write stays out", nil, func(r *run) { r.begin("p", "b").Refused(); r.finish("a") }},
	{"a retry gets the same offset", nil, func(r *run) { w := r.begin("p", "b"); w.Acked(1); w.Acked(1); r.finish("ab") }},
	{"concurrent producers swap", nil, func(r *run) { w := r.begin("p", "b"); r.begin("q", "c").Acked(1); w.Acked(2); r.finish("acb") }},
	{"a read misses a later write", nil, func(r *run) {
		reading := r.glimpse("a")
		r.begin("p", "b").Acked(1)
		reading.ReachedEnd()
		r.finish("ab")
	}},
	{"an excused replica is silent", nil, func(r *run) {
		r.finish("a")
		r.verify(2, func(d *client.ReplicaDigest) { *d = client.ReplicaDigest{Node: d.Node, Problem: "down"} }, "n3")
	}},

	{"an acknowledged record is missing for a while", history.ErrLost, func(r *run) { r.glimpse("").ReachedEnd(); r.finish("a") }},
	{"a record that was read is missing for a while", history.ErrLost, func(r *run) {
		r.begin("p", "b")
		r.glimpse("ab")
		r.glimpse("a").ReachedEnd()
		r.finish("ab")
	}},
	{"all replicas lack the end", history.ErrLost, func(r *run) { r.finish("a"); r.verify(1, nil) }},
	{"an acknowledged record is replaced", history.ErrConflict, func(r *run) { r.begin("p", "b").Acked(1); r.finish("a") }},
	{"an uncommitted tail is read", history.ErrConflict, func(r *run) { r.begin("p", "b"); r.glimpse("ab"); r.finish("a") }},
	{"an acknowledged record is stored twice", history.ErrDuplicate, func(r *run) { r.finish("aa") }},
	{"an unknown record is stored twice", history.ErrDuplicate, func(r *run) { r.begin("p", "b"); r.finish("abb") }},
	{"a retry gets another offset", history.ErrDuplicate, func(r *run) { w := r.begin("p", "b"); w.Acked(1); w.Acked(2); r.finish("abb") }},
	{"a refused write lands", history.ErrRefused, func(r *run) { r.begin("p", "b").Refused(); r.finish("ab") }},
	{"a value is garbled", history.ErrPhantom, func(r *run) { r.finish("a?") }},
	{"a record lands in another partition", history.ErrPhantom, func(r *run) {
		r.Begin("p", 1, []byte("b"))
		r.finish("ab")
		r.Begin("p", 1, []byte("c")).Acked(0)
		reading := r.BeginReading(1)
		reading.Saw(0, []byte("c"))
		reading.ReachedEnd()
		r.BeginVerify(1)(client.Verification{End: 1, Replicas: []client.ReplicaDigest{{Records: 1}}})
	}},
	{"a producer's records swap", history.ErrOrder, func(r *run) { r.begin("p", "b"); r.begin("p", "c"); r.finish("acb") }},
	{"a record overtakes an acknowledged one", history.ErrOrder, func(r *run) { r.begin("p", "b").Acked(2); r.begin("q", "c"); r.finish("acb") }},
	{"a reader skips", history.ErrGap, func(r *run) { r.finish("a"); r.BeginReading(0).Saw(1, []byte("z")) }},
	{"a reader repeats", history.ErrGap, func(r *run) { r.glimpse("a").Saw(0, []byte("a")); r.finish("a") }},
	{"a replica has other bytes", history.ErrDiverged, func(r *run) { r.finish("a"); r.verify(2, func(d *client.ReplicaDigest) { d.Hash++ }, "n3") }},
	{"a replica has fewer records", history.ErrDiverged, func(r *run) { r.finish("a"); r.verify(2, func(d *client.ReplicaDigest) { d.Records-- }) }},
	{"a replica is silent", history.ErrDiverged, func(r *run) { r.finish("a"); r.verify(2, func(d *client.ReplicaDigest) { d.Problem = "down" }, "n1") }},
	{"writes do not resume", history.ErrStuck, func(r *run) { r.finish("a"); r.Healed(); r.begin("p", "b") }},
	{"the faults go on", history.ErrUnproven, func(r *run) { r.glimpse("a").ReachedEnd(); r.verify(1, nil) }},
	{"the last write is not read", history.ErrUnproven, func(r *run) { r.finish("a"); r.begin("p", "b").Acked(2); r.verify(3, nil) }},
	{"the last write is not verified", history.ErrUnproven, func(r *run) { r.finish("a"); r.begin("p", "b").Acked(2); r.glimpse("azb").ReachedEnd() }},
}

func TestCheckNamesTheBrokenPromiseAndNoOther(t *testing.T) {
	for _, test := range runs {
		t.Run(test.name, func(t *testing.T) {
			var r run
			r.begin("p", "a").Acked(0)
			test.play(&r)
			err := r.Check()
			for _, promise := range promises {
				if errors.Is(err, promise) != errors.Is(test.want, promise) {
					t.Fatalf("Check() = %v; want %v alone", err, test.want)
				}
			}
		})
	}
}

func TestAnEmptyHistoryProvesNothing(t *testing.T) {
	if err := new(history.History).Check(); !errors.Is(err, history.ErrUnproven) {
		t.Fatalf("Check() = %v; want %v", err, history.ErrUnproven)
	}
}

func TestTally(t *testing.T) {
	var r run
	r.begin("p", "a").Done(client.Position{}, nil)
	r.begin("p", "b").Refused()
	r.begin("p", "c")
	if got, want := r.Tally(), (history.Tally{Acked: 1, Refused: 1, Unknown: 1}); got != want {
		t.Fatalf("Tally() = %+v; want %+v", got, want)
	}
}
