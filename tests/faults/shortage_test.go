package faults_test

import (
	"testing"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
)

func TestOneFullDiskStopsNoWritesAndKeepsSomeReserve(t *testing.T) {
	r := begin(t, setup{})
	full, b, c := r.roles()
	free, total, err := full.Disk.Mount().Space(full.Data)
	r.must(err)
	used := total - free
	full.Disk.SetCapacity(used + used/20)
	r.Leader(topic, 0, b, c)

	r.write(1, int(used/40)) // into the second half of the reserve
	r.until("the follower to refuse more", func() bool {
		r.write(1, 20<<10)
		state, err := r.Client().DescribeTopic(r.patience(), topic)
		r.must(err)
		for _, replica := range state.Partitions[0].Replicas {
			if replica.Node == full.Name && replica.Problem == "catching up" {
				return true
			}
		}
		return false
	})
	full.Disk.SetCapacity(0)
	r.finish()
}

func TestAReplicaAddedBesideALostOneGetsItsVote(t *testing.T) {
	r := begin(t, setup{})
	_, lost, _ := r.roles()
	added := r.Add()
	added.Start()
	r.AwaitHealthy()
	clustertest.PowerCut(lost)
	_, err := r.Client().AlterTopic(r.patience(), topic, client.TopicChange{Replicas: 4})
	r.must(err)
	r.awaitInSync(added)
	r.finish()
}
