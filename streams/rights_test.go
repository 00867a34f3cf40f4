package streams_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
	"github.com/millrace-io/millrace/internal/creds"
	"github.com/millrace-io/millrace/streams"
)

func TestTheDocumentedRightsAreEnough(t *testing.T) {
	t.Parallel()
	s := site{t, clustertest.Start(t, clustertest.Options{Nodes: 1, Secure: true})}
	s.create(client.TopicSpec{Name: "in"})
	s.create(client.TopicSpec{Name: "out"})
	for _, row := range []struct{ resource, name, operations string }{
		{"topic", "in", "describe read"},
		{"topic", "out", "describe write"},
		{"group", "flow", "describe read"},
		{"transactional-id", "flow.*", "write"},
		{"topic", "flow.*", "create describe read write delete"},
	} {
		name, prefix := strings.CutSuffix(row.name, "*")
		for operation := range strings.FieldsSeq(row.operations) {
			_, err := s.Client().AddRules(t.Context(), client.Rule{Identity: "app", Resource: row.resource, Name: name, Prefix: prefix, Operation: operation})
			must(t, err)
		}
	}
	f := streams.NewFlow()
	swapped := streams.Map(streams.From(f, text("in")), func(k, v string) (string, string) { return v, k })
	show(streams.Count("count", swapped).Stream(), "out")
	app := s.DialAs(s.Issue(creds.Request{Name: "app"}))
	for round := 1; round <= 2; round++ { // the second restores its state from the changelog
		s.write("in", parse("p=a q=a r=b")...)
		running := s.runWith(app, f, streams.Config{})
		s.awaitTable("out", map[string]string{"a": fmt.Sprint(2 * round), "b": fmt.Sprint(round)})
		must(t, running.stop())
	}
}
