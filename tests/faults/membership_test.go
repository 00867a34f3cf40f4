package faults_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/node"
)

func TestReplicaThatWasAwayCatchesUpByInstall(t *testing.T) {
	r := begin(t, setup{tune: oftenSnapshot})
	leader, b, c := r.roles()
	c.Stop()
	r.write(100, smallRecord)
	r.outrun(leader, b)
	stop := r.load(client.WriterConfig{})
	c.Start()
	r.awaitInSync(c)
	r.requireInstall(c)
	r.must(stop())
	r.Steer(topic, 0, c)
	r.finish()
}

func TestInstallOutlivesItsLeader(t *testing.T) {
	r := begin(t, setup{tune: oftenSnapshot})
	leader, b, c := r.roles()
	c.Kill()
	r.outrun(leader, b)
	copying, _ := r.trap(clustertest.Hold, func(f clustertest.Frame) bool {
		return f.Op == wire.Op_OP_COPY && f.From == leader && len(r.files(c, ".new")) > 1
	})
	c.Start()
	copying()
	leader.Kill()
	r.write(3, smallRecord)
	r.finish(leader)
}

func TestNewReplicasOutliveTheFounder(t *testing.T) {
	t.Parallel()
	for name, founders := range map[string]int{"in a cluster of three": 3, "in a cluster that grows from one": 1} {
		t.Run(name, func(t *testing.T) {
			r := begin(t, setup{nodes: founders, replicas: 1, tune: oftenSnapshot})
			founder := r.Leader(topic, 0)
			r.write(50, smallRecord)
			r.outrun(founder)
			stop := r.load(client.WriterConfig{})
			for len(r.Nodes) < 3 {
				r.Add().Start()
			}
			r.AwaitHealthy()
			_, err := r.Client().AlterTopic(r.patience(), topic, client.TopicChange{Replicas: 3})
			r.must(err)
			r.AwaitHealthy()
			r.must(stop())
			for _, n := range r.Others(founder) {
				r.requireInstall(n)
			}
			r.write(1, smallRecord)
			founder.Kill()
			r.finish(founder)
			_, err = r.Client().CreateTopic(r.patience(), client.TopicSpec{Name: "without-the-founder", Replicas: 2})
			r.must(err)
		})
	}
}

func TestPartitionWorksWithoutACatalogQuorum(t *testing.T) {
	r := begin(t, setup{replicas: 1})
	holder, b, c := r.roles()
	b.Kill()
	c.Kill()
	r.write(3, smallRecord)
	holder.Stop()
	holder.Start()
	r.awaitProblem("the catalog has no leader")
	r.must(r.h.Audit(r.patience(), r.Dial(), topic))
	if _, err := r.Client().CreateTopic(r.within(outage), client.TopicSpec{Name: "other", Replicas: 1}); err == nil {
		t.Error("a topic was created without a quorum")
	}
	r.finish()
}

func TestNodesReturnAtOtherAddresses(t *testing.T) {
	t.Parallel()
	t.Run("one at a time", func(t *testing.T) {
		r := begin(t, setup{})
		stop := r.load(client.WriterConfig{})
		for _, n := range r.Nodes {
			n.Kill()
			n.Move()
			n.Start()
			r.AwaitHealthy()
			// A writer looks the addresses up once a second, and cannot follow if all change in between.
			for range 15 {
				r.progress()
			}
		}
		r.must(stop())
		r.finish()
	})
	t.Run("all at once", func(t *testing.T) {
		r := begin(t, setup{})
		clustertest.PowerCut(r.Nodes...)
		for _, n := range r.Nodes {
			n.Move()
		}
		r.finish()
	})
}

func TestNodeOfAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	for name, sameName := range map[string]bool{"with another name": false, "with the same name": true} {
		t.Run(name, func(t *testing.T) {
			r := begin(t, setup{})
			var join []string
			other := clustertest.Start(t, clustertest.Options{Nodes: 1, Crashable: true, Seed: seed, Configure: func(cfg *node.Config) {
				if cfg.Name, cfg.Join = "stranger", join; sameName {
					cfg.Cluster = r.Name
				}
			}})
			stranger := other.Nodes[0]
			stranger.Stop()
			join = []string{r.Nodes[0].GossipAddr()}
			stranger.Start()
			r.until("the refusal", func() bool { return strings.Contains(r.Log()+other.Log(), "refus") })

			conn, err := stranger.Connect(r.patience())
			r.must(err)
			defer conn.Close()
			if _, err := wire.Dial(r.patience(), nil, r.Nodes[0].RaftAddr(), conn.Remote()); !wire.HasCode(err, wire.Code_CODE_WRONG_CLUSTER) {
				t.Errorf("the stranger's greeting got %v; want it refused", err)
			}
			// Clients could mistake one cluster for the other only if their names are the same.
			other.AwaitStatus("the stranger's own view", func(s client.Status) bool {
				return len(s.Nodes) == 1 && (len(s.Problems) > 0) == sameName && strings.Contains(strings.Join(s.Problems, ""), "another cluster") == sameName
			})
			if _, err := other.Client().DescribeTopic(r.patience(), topic); !errors.Is(err, client.ErrUnknownTopic) {
				t.Errorf("asking the stranger about the topic gave %v; want it unknown", err)
			}
			stranger.Stop()
			r.finish()
		})
	}
}
