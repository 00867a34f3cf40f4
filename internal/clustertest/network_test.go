package clustertest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/wire"
)

func TestVerdictDecidesWhatBecomesOfARequest(t *testing.T) {
	c := clustertest.Start(t, clustertest.Options{Nodes: 1, Crashable: true})
	for verdict, want := range map[clustertest.Verdict]struct{ open, delivered bool }{
		clustertest.Hold:  {true, true},
		clustertest.Lose:  {true, false},
		clustertest.Reset: {false, false},
	} {
		name := fmt.Sprint("topic", verdict)
		exists := func(ctx context.Context) error {
			_, err := c.Client().DescribeTopic(ctx, name)
			return err
		}
		conn, err := c.Nodes[0].Connect(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		heal := c.When(verdict, func(f clustertest.Frame) bool { return f.Op == wire.Op_OP_CREATE_TOPIC })
		// The call is never cancelled, or the cancellation would race a held request to the node.
		answered := make(chan error, 1)
		_, err = conn.Start(wire.Call{
			Op: wire.Op_OP_CREATE_TOPIC, Header: &wire.CreateTopicRequest{Name: name, Id: fmt.Appendf(nil, "%16s", name)},
			Done: func(_ wire.Message, err error) { answered <- err },
		})
		if err != nil {
			t.Fatal(err)
		}
		select {
		case err = <-answered:
		case <-time.After(500 * time.Millisecond):
			err = errors.New("no answer")
		}
		if err == nil || (conn.Err() == nil) != want.open {
			t.Errorf("verdict %d: the call got %v, and the connection %v", verdict, err, conn.Err())
		}
		if heal(); want.delivered {
			c.Await("the held request", exists)
		} else if err := exists(t.Context()); !errors.Is(err, client.ErrUnknownTopic) {
			t.Errorf("verdict %d: the request got through: %v", verdict, err)
		}
		conn.Close()
	}
}

func TestFirewallBlocksOneDirection(t *testing.T) {
	c := clustertest.Start(t, clustertest.Options{Crashable: true})
	a, b := c.Nodes[0], c.Nodes[1]
	c.Firewall(a, b)
	sees := func(from *clustertest.Node, to int, want bool) {
		cl := c.Dial(from)
		c.Await(fmt.Sprintf("%s to see node %d as up: %v", from, to, want), func(ctx context.Context) error {
			status, err := cl.Status(ctx)
			if err == nil && status.Nodes[to].Up != want {
				err = fmt.Errorf("the status is %+v", status)
			}
			return err
		})
	}
	sees(a, 1, false)
	sees(b, 0, true)
	c.Heal()
	c.AwaitHealthy()
}
