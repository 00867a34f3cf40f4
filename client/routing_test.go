package client

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/wire"
)

func send(t *testing.T, c *Client) {
	t.Helper()
	_, err := c.Send(t.Context(), "t", Message{Value: []byte("v")})
	must(t, err)
}

func (f *fake) lastProduce() (p produce) {
	f.locked(func() { p = f.produces[len(f.produces)-1] })
	return p
}

func TestParseServer(t *testing.T) {
	for server, want := range map[string]string{
		"rack1": "rack1:7400", "rack1:9": "rack1:9", "::1": "[::1]:7400", "[::1]": "[::1]:7400", "[::1]:9": "[::1]:9",
		"": "", ":7400": "", "rack1:": "", "rack1:http": "", "rack1:70000": "", "a,b": "", "tcp://rack1:1": "",
	} {
		if got, err := parseServer(server); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v; want %q", server, got, err, want)
		}
	}
}

func FuzzParseServer(f *testing.F) {
	f.Add("[::1]:9")
	f.Add("rack1")
	f.Fuzz(func(t *testing.T, server string) {
		if address, err := parseServer(server); err == nil {
			if again, err := parseServer(address); again != address {
				t.Fatalf("%q gives %q, which gives %q, %v", server, address, again, err)
			}
		}
	})
}

func TestDialNeedsOneServerThatAnswers(t *testing.T) {
	f := newFake(t, 2, 1)
	f.stop[0]()
	_, err := Dial(t.Context(), Config{Servers: f.addresses[:1]})
	if wantError(t, err, ErrUnavailable, Retry); !strings.Contains(err.Error(), f.addresses[0]) {
		t.Errorf("%q does not name the address", err)
	}
	if name := f.dial(Config{Servers: f.addresses}).Cluster(); name != "fake" {
		t.Error(name)
	}
}

func TestClientKeepsToItsCluster(t *testing.T) {
	f := newFake(t, 1, 1)
	var socket net.Conn
	c := f.dial(Config{Dialer: func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		socket, err = new(net.Dialer).DialContext(ctx, network, address)
		return socket, err
	}})
	f.locked(func() { f.clusterID++ })
	must(t, socket.Close())
	_, err := c.Send(t.Context(), "t", Message{})
	wantError(t, err, ErrWrongCluster, Refused)
}

func TestBlackHoledLeaderIsReachedThroughAnotherNodeUntilItReturns(t *testing.T) {
	f := newFake(t, 2, 1)
	open := make(chan struct{})
	c := f.dial(Config{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == f.addresses[0] {
			select {
			case <-open:
			case <-ctx.Done():
			}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	send(t, c)
	if p := f.lastProduce(); p.node != 2 || !p.address.Forward {
		t.Fatalf("sent to node %d as %v", p.node, p.address)
	}
	wantValues(t, readValues(t, c, ReadConfig{}), []string{"v"})
	close(open)
	for deadline := time.Now().Add(20 * time.Second); f.lastProduce().node != 1; send(t, c) {
		if time.Now().After(deadline) {
			t.Fatal("the direct way is never taken")
		}
	}
}

func TestSilentLeaderIsLeftOnceAnotherLeads(t *testing.T) {
	f := newFake(t, 2, 1)
	f.setScript(func(p produce) {
		if p.node == 1 {
			_, _ = p.store()
			p.log.leader = 2
		} else {
			p.answer()
		}
	})
	w := f.dial(Config{Servers: f.addresses[:1]}).Writer("t", WriterConfig{DeliveryTimeout: minAttemptTimeout - time.Second})
	_, err := w.Send(t.Context(), Message{Value: []byte("v")})
	must(t, err)
	wantValues(t, f.values(0), []string{"v"})
}

func TestUnavailableNodeIsLeftForAnother(t *testing.T) {
	f := newFake(t, 2, 1)
	f.setScript(func(p produce) {
		if p.node == 1 {
			p.fail(wire.Code_CODE_UNAVAILABLE)
		} else {
			p.answer()
		}
	})
	send(t, f.dial(Config{Servers: f.addresses[:1]}))
}

func TestPartitionsShareDialsAndLookupsInAFailover(t *testing.T) {
	const partitions = 300
	f := newFake(t, 3, partitions)
	var dials atomic.Int32
	c := f.dial(Config{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	w := c.Writer("t", WriterConfig{})
	round := func(value string) {
		for p := range partitions {
			must(t, w.Write(t.Context(), Message{Partition: &p, Value: []byte(value)}))
		}
		must(t, w.Flush(t.Context()))
	}
	round("a")
	f.stop[0]()
	f.lead(2)
	round("b")
	for p := range partitions {
		wantValues(t, f.values(p), []string{"a", "b"})
	}
	f.locked(func() {
		if f.lookups > partitions/5 || dials.Load() > partitions/5 {
			t.Errorf("%d lookups and %d dials", f.lookups, dials.Load())
		}
	})
}

func TestOnlyChangesHaveUnknownOutcomes(t *testing.T) {
	c := newFake(t, 1, 1).dial(Config{Timeout: 20 * time.Millisecond})
	_, err := c.CreateTopic(t.Context(), TopicSpec{Name: "u"})
	wantError(t, err, ErrUnavailable, OutcomeUnknown)
	_, err = c.Status(t.Context())
	wantError(t, err, ErrUnavailable, Retry)
}
