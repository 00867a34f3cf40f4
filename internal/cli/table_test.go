package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"
)

// interrupter ends a command once its output has some text.
type interrupter struct {
	strings.Builder
	at        string
	interrupt func()
}

func (w *interrupter) Write(b []byte) (int, error) {
	n, err := w.Builder.Write(b)
	if strings.Contains(w.String(), w.at) {
		w.interrupt()
	}
	return n, err
}

func TestTableWatch(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	untilCaughtUp := func(a *app, args ...string) string {
		oneRun.Lock()
		defer oneRun.Unlock()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		out := &interrupter{at: "caught_up", interrupt: cancel}
		a.stdout, a.stderr = bufio.NewWriter(out), out
		if code := a.run(ctx, append([]string{"table", "t", "--watch", "--server", c.server}, args...)); code != 0 {
			t.Fatalf("exit %d: %s", code, out)
		}
		return out.String()
	}
	c.must("", "topic", "create", "t")
	c.must("a=1\nb=\x1b\n", "produce", "t", "--key-separator", "=")
	if got := untilCaughtUp(&app{stdoutTTY: true}); got != "current\ta\t1\ncurrent\tb\t\\x1b\ncaught_up\n" {
		t.Errorf("got %q", got)
	}
	var last struct{ Event, Bookmark string }
	lines := untilCaughtUp(&app{}, "--json")
	for line := range strings.Lines(lines) {
		if err := json.Unmarshal([]byte(line), &last); err != nil {
			t.Fatal(err, line)
		}
	}
	if !regexp.MustCompile(`^\{"topic":"t",.*"key":"a","value":"1",.*"event":"current"\}\n`).MatchString(lines) || last.Event != "caught_up" {
		t.Errorf("got %s", lines)
	}
	c.must(`{"key":"a","value":null}`+"\n"+`{"key":"b","value":"2"}`, "produce", "t", "--json")
	if got := untilCaughtUp(&app{}, "--resume", last.Bookmark); got != "deleted\ta\nupdated\tb\t2\ncaught_up\n" {
		t.Errorf("got %q", got)
	}
}
