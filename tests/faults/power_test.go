package faults_test

import (
	"testing"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
)

func TestPowerCutOfAllNodesAtOnce(t *testing.T) {
	r := begin(t, setup{partitions: 3, tune: oftenSnapshot})
	stop := r.load(client.WriterConfig{})
	for round := range 6 {
		r.progress()
		clustertest.PowerCut(r.Nodes...)
		// Any majority must do, so each node in turn comes back late.
		r.revive(r.Nodes[round%3])
		r.read()
		r.revive()
	}
	r.must(stop())
	r.finish()
}

func TestFollowersCopySurvivesAPowerCutAndWinsTheElection(t *testing.T) {
	r := begin(t, setup{})
	a, b, c := r.roles()
	resumeC := r.Pause(c)
	r.write(8, largeRecord) // in many files, or a cut might spare all that was not synced
	clustertest.PowerCut(b)
	r.Pause(a)
	b.Start()
	resumeC()
	r.Leader(topic, 0, b, c)
	r.read()
	r.write(3, smallRecord)
	r.finish()
}
