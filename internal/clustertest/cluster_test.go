package clustertest_test

import (
	"testing"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
)

func TestRecordOutlivesEachWayOfStopping(t *testing.T) {
	for name, test := range map[string]struct {
		crashable bool
		stop      func(*clustertest.Node)
	}{
		"stop":      {false, (*clustertest.Node).Stop},
		"kill":      {false, (*clustertest.Node).Kill},
		"power cut": {true, func(n *clustertest.Node) { clustertest.PowerCut(n) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := clustertest.Start(t, clustertest.Options{Crashable: test.crashable})
			if _, err := c.Client().CreateTopic(t.Context(), client.TopicSpec{Name: "t"}); err != nil {
				t.Fatal(err)
			}
			if _, err := c.Client().Send(t.Context(), "t", client.Message{Value: []byte("v")}); err != nil {
				t.Fatal(err)
			}
			for _, n := range c.Nodes {
				if test.stop(n); n.Up() {
					t.Fatalf("%s is still up", n)
				}
			}
			for _, n := range c.Nodes {
				n.Start()
			}
			c.AwaitHealthy()
			if got, err := c.Client().Offsets(t.Context(), "t", 0); err != nil || got.End != 1 {
				t.Fatalf("offsets = %+v, %v; want an end of 1", got, err)
			}
		})
	}
}
