package client_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/clustertest"
)

func createCompacted(t *testing.T, c *client.Client, name string, partitions int) {
	t.Helper()
	_, err := c.CreateTopic(t.Context(), client.TopicSpec{
		Name: name, Partitions: partitions, Settings: map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "0"},
	})
	must(t, err)
}

// put writes "k=v" as a value and "k" as a tombstone.
func put(t *testing.T, c *client.Client, topic string, partition int, records ...string) {
	t.Helper()
	for _, text := range records {
		key, value, found := strings.Cut(text, "=")
		m := client.Message{Partition: &partition, Key: []byte(key)}
		if found {
			m.Value = []byte(value)
		}
		_, err := c.Send(t.Context(), topic, m)
		must(t, err)
	}
}

type watcher struct {
	t        *testing.T
	next     func() (client.Change, error, bool)
	stop     func()
	bookmark client.Bookmark
}

func startWatch(t *testing.T, c *client.Client, topic string, cfg client.WatchConfig) *watcher {
	ctx, cancel := context.WithTimeout(t.Context(), clustertest.Patience)
	next, stop := iter.Pull2(c.Watch(ctx, topic, cfg))
	w := &watcher{t: t, next: next, stop: func() { stop(); cancel() }}
	t.Cleanup(w.stop)
	return w
}

func (w *watcher) expect(events ...string) *watcher {
	w.t.Helper()
	for _, want := range events {
		change, err, _ := w.next()
		must(w.t, err)
		if got := strings.TrimSpace(fmt.Sprintf("%v %s %s", change.Kind, change.Key, change.Value)); got != want {
			w.t.Fatalf("got %q, want %q", got, want)
		}
		w.bookmark = change.Bookmark()
	}
	return w
}

func (w *watcher) leave() client.WatchConfig {
	w.stop()
	return client.WatchConfig{Resume: w.bookmark}
}

func TestTables(t *testing.T) {
	t.Parallel()
	cluster := clustertest.Start(t, clustertest.Options{})
	c := cluster.Client()
	t.Run("events", func(t *testing.T) { testEvents(t, c) })
	t.Run("several partitions", func(t *testing.T) { testRivals(t, c) })
	t.Run("re-created", func(t *testing.T) { testWatchRecreated(t, c) })
	t.Run("typed", func(t *testing.T) { testTypedTable(t, c) })
	t.Run("missed deletes", func(t *testing.T) { testMissedDeletes(t, cluster) })
	t.Run("model", func(t *testing.T) { testResumingAtRandom(t, c) })
}

func testEvents(t *testing.T, c *client.Client) {
	create(t, c, "events", 1)
	put(t, c, "events", 0, "a=1", "b=1", "gone=1", "a=2", "gone", "=")
	_, err := c.Send(t.Context(), "events", client.Message{Value: []byte("keyless")})
	must(t, err)
	partial := startWatch(t, c, "events", client.WatchConfig{}).expect("current b 1").leave()
	w := startWatch(t, c, "events", partial).expect("reset", "current b 1", "current a 2", "current", "caught_up")
	one := startWatch(t, c, "events", client.WatchConfig{Key: []byte("b")}).expect("current b 1", "caught_up")

	put(t, c, "events", 0, "never", "c=1", "c=2", "b", "b=")
	middle := w.expect("created c 1", "updated c 2").bookmark
	w.expect("deleted b", "created b")
	startWatch(t, c, "events", one.expect("deleted b", "created b").leave()).expect("reset")
	startWatch(t, c, "events", client.WatchConfig{Resume: middle}).expect("deleted b", "updated b", "caught_up")

	_, err = c.AlterTopic(t.Context(), "events", client.TopicChange{Partitions: 2})
	must(t, err)
	put(t, c, "events", 1, "d=1")
	startWatch(t, c, "events", client.WatchConfig{Resume: w.bookmark}).expect("updated d 1", "caught_up")
	w.expect("created d 1")

	_, err, _ = startWatch(t, c, "events", client.WatchConfig{Resume: middle[1:]}).next()
	wantRefusal(t, err, client.ErrInvalid)
}

func testRivals(t *testing.T, c *client.Client) {
	create(t, c, "rivals", 3)
	for p, second := range []int64{20, 30, 10} {
		_, err := c.Send(t.Context(), "rivals", client.Message{Partition: &p, Key: []byte("k"), Value: fmt.Append(nil, p), Timestamp: time.Unix(second, 0)})
		must(t, err)
	}
	w := startWatch(t, c, "rivals", client.WatchConfig{}).expect("current k 1", "caught_up")
	for _, step := range []struct {
		winner int
		then   string
	}{{1, "updated k 0"}, {0, "updated k 2"}, {2, "deleted k"}} {
		if r, found, err := c.Lookup(t.Context(), "rivals", []byte("k")); !found || r.Partition != step.winner {
			t.Fatalf("want partition %d, got %+v, %v", step.winner, r, err)
		}
		put(t, c, "rivals", step.winner, "k")
		w.expect(step.then)
	}
	if _, found, err := c.Lookup(t.Context(), "rivals", []byte("k")); found || err != nil {
		t.Error(found, err)
	}
}

func testWatchRecreated(t *testing.T, c *client.Client) {
	create(t, c, "again", 1)
	put(t, c, "again", 0, "old=1")
	ended := startWatch(t, c, "again", client.WatchConfig{}).expect("current old 1", "caught_up")
	paused := startWatch(t, c, "again", client.WatchConfig{}).expect("current old 1", "caught_up")
	must(t, c.DeleteTopic(t.Context(), "again"))
	_, err, _ := ended.next()
	wantRefusal(t, err, client.ErrUnknownTopic)
	create(t, c, "again", 1)
	put(t, c, "again", 0, "new=1", "new=2")
	startWatch(t, c, "again", ended.leave()).expect("reset", "current new 2", "caught_up")
	paused.expect("reset", "current new 2", "caught_up")
}

func testTypedTable(t *testing.T, c *client.Client) {
	ctx := t.Context()
	create(t, c, "typed", 1)
	counts := client.NewTopic("typed", client.String, client.JSON[int]())
	put(t, c, "typed", 0, "bad=x")
	w := counts.Writer(c)
	must(t, w.Write(ctx, "a", 1))
	must(t, w.Write(ctx, "b", 2))
	must(t, w.Delete(ctx, "a"))
	must(t, w.Close(ctx))
	if n, found, err := counts.Lookup(ctx, c, "b"); n != 2 || !found || err != nil {
		t.Error(n, found, err)
	}
	var got []string
	for change, err := range counts.Watch(ctx, c) {
		if got = append(got, fmt.Sprintf("%v %s %d %v", change.Kind, change.Key, change.Value, err != nil)); len(got) == 3 {
			break
		}
	}
	if text := strings.Join(got, ", "); text != "current bad 0 true, current b 2 false, caught_up  0 false" {
		t.Error(text)
	}
	_, err := client.NewTopic("typed", client.Bytes, client.Bytes).Delete(ctx, c, nil)
	wantRefusal(t, err, client.ErrInvalid)
}

func testMissedDeletes(t *testing.T, cluster *clustertest.Cluster) {
	c := cluster.Client()
	createCompacted(t, c, "missed", 1)
	put(t, c, "missed", 0, "a=1", "b=1")
	away := startWatch(t, c, "missed", client.WatchConfig{}).expect("current a 1", "current b 1", "caught_up").leave()
	put(t, c, "missed", 0, "a", "c=1")
	present := startWatch(t, c, "missed", away).expect("deleted a", "updated c 1", "caught_up").leave()
	cluster.Await("the tombstone goes", func(ctx context.Context) error {
		must(t, c.Compact(ctx, "missed"))
		if n := len(readAll(t, c, "missed", client.ReadConfig{})); n != 2 {
			return fmt.Errorf("%d records are left", n)
		}
		return nil
	})
	startWatch(t, c, "missed", away).expect("reset", "current b 1", "current c 1", "caught_up")
	put(t, c, "missed", 0, "d=1")
	startWatch(t, c, "missed", present).expect("updated d 1", "caught_up")

	put(t, c, "missed", 0, "e=1")
	_, err := c.Trim(t.Context(), "missed", 0, 5)
	must(t, err)
	startWatch(t, c, "missed", present).expect("reset", "current e 1", "caught_up")
}

// testResumingAtRandom leaves watches at any event, while writes and compactions go on between them.
func testResumingAtRandom(t *testing.T, c *client.Client) {
	ctx, seed := t.Context(), rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	createCompacted(t, c, "model", 3)
	topic := client.NewTopic("model", client.String, client.JSON[int]())
	want, got := map[string]int{}, map[string]int{}
	var cfg client.WatchConfig
	for round := range 30 {
		w := topic.Writer(c)
		for range random.IntN(12) {
			if key := fmt.Sprint(random.IntN(15)); random.IntN(3) == 0 {
				delete(want, key)
				must(t, w.Delete(ctx, key))
			} else {
				want[key] = random.Int()
				must(t, w.Write(ctx, key, want[key]))
			}
		}
		must(t, w.Close(ctx))
		if random.IntN(3) == 0 {
			must(t, c.Compact(ctx, "model"))
		}
		for change, err := range topic.WatchWith(ctx, c, cfg) {
			must(t, err)
			_, held := got[change.Key]
			switch cfg.Resume = change.Bookmark(); change.Kind {
			case client.Reset:
				clear(got)
			case client.Deleted:
				delete(got, change.Key)
			case client.Current, client.Created, client.Updated:
				if got[change.Key] = change.Value; held && change.Kind != client.Updated {
					t.Fatalf("round %d: key %s is %v, but was held", round, change.Key, change.Kind)
				}
			case client.CaughtUp:
				if !maps.Equal(got, want) {
					t.Fatalf("round %d: got %v, want %v", round, got, want)
				}
			}
			if change.Kind == client.CaughtUp || round < 29 && random.IntN(10) == 0 {
				break
			}
		}
	}
}
