package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/clustertest"
)

// fetcher is a client's side of a fetch session.
type fetcher struct {
	conn      *kafkaConn
	topic     dataTopic
	id, epoch int32
}

// next builds a request that names the given partitions, each with its offset.
func (f *fetcher) next(offsets map[int32]int64) *kmsg.FetchRequest {
	req := f.topic.fetch()
	for partition, offset := range offsets {
		p := f.topic.fetch(offset).Topics[0].Partitions[0]
		p.Partition = partition
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	req.SessionID, req.SessionEpoch = f.id, f.epoch
	f.epoch++
	return req
}

// answer gives each partition's values or error, as in "map[0:a,b 2:error 1]".
func (f *fetcher) answer(req *kmsg.FetchRequest) string {
	f.conn.t.Helper()
	resp := receive[*kmsg.FetchResponse](f.conn, req)
	if resp.ErrorCode != 0 {
		return fmt.Sprint("error ", resp.ErrorCode)
	}
	f.id = resp.SessionID
	news := map[int32]string{}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if news[p.Partition] = fmt.Sprint("error ", p.ErrorCode); p.ErrorCode == 0 {
				values, _ := contents(f.conn.t, p)
				news[p.Partition] = strings.Join(values, ",")
			}
		}
	}
	return fmt.Sprint(news)
}

func (f *fetcher) expect(what string, req *kmsg.FetchRequest, want string) {
	f.conn.t.Helper()
	f.conn.send(16, req)
	if got := f.answer(req); got != want {
		f.conn.t.Fatalf("%s: got %s, want %s", what, got, want)
	}
}

func TestFetchSessionTellsOnlyNews(t *testing.T) {
	t.Parallel()
	c, writer := start(t, 1)
	topic := newDataTopic(t, c, writer, client.TopicSpec{Name: "t", Partitions: 4})
	f := &fetcher{conn: connect(t, c.Nodes[0]), topic: topic}
	writer.mustProduce(topic, 3, plainBatch("d"))
	writer.mustProduce(topic, 0, plainBatch("a"))

	f.expect("the first fetch", f.next(map[int32]int64{0: 0, 1: 0, 2: 0}), "map[0:a 1: 2:]")
	f.expect("records that the client has not moved past", f.next(nil), "map[0:a]")
	f.expect("no news", f.next(map[int32]int64{0: 1}), "map[]")
	f.expect("a rewind and a new partition", f.next(map[int32]int64{0: 0, 3: 0}), "map[0:a 3:d]")

	waiting := f.next(map[int32]int64{0: 1, 3: 1})
	waiting.MaxWaitMillis = int32(2 * clustertest.Patience.Milliseconds())
	f.conn.send(16, waiting)
	writer.mustProduce(topic, 2, plainBatch("c"))
	if got := f.answer(waiting); got != "map[2:c]" {
		t.Fatalf("a wait gave %s", got)
	}

	writer.mustProduce(topic, 1, plainBatch("b"))
	forgetting := f.next(nil)
	forgetting.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: topic.id, Partitions: []int32{2}}}
	f.expect("a write between fetches, and a forgotten partition", forgetting, "map[1:b]")
	f.expect("an offset past the end", f.next(map[int32]int64{1: 9}), "map[1:error 1]")
	f.expect("the same error", f.next(nil), "map[1:error 1]")
	f.expect("its repair", f.next(map[int32]int64{1: 1}), "map[1:]")

	if _, err := c.Client().Trim(t.Context(), "t", 0, 1); err != nil {
		t.Fatal(err)
	}
	f.expect("a new start", f.next(nil), "map[0:]")

	f.epoch--
	f.expect("a repeated epoch", f.next(nil), "error 71")
	waiting = f.next(nil)
	waiting.MaxWaitMillis = int32(2 * clustertest.Patience.Milliseconds())
	f.conn.send(16, waiting)
	if err := c.Client().DeleteTopic(t.Context(), "t"); err != nil {
		t.Fatal(err)
	}
	if got := f.answer(waiting); !strings.Contains(got, ":error") {
		t.Fatalf("a deleted topic gave %s", got)
	}
}

func TestFetchSessionStarvesNoPartition(t *testing.T) {
	t.Parallel()
	c, conn := start(t, 1)
	f := &fetcher{conn: conn, topic: newDataTopic(t, c, conn, client.TopicSpec{Name: "t", Partitions: 3})}
	for partition := range int32(3) {
		conn.mustProduce(f.topic, partition, plainBatch(fmt.Sprint("value", partition)))
	}
	var all string
	for _, offsets := range []map[int32]int64{{0: 0, 1: 0, 2: 0}, nil, nil} {
		req := f.next(offsets)
		req.MaxBytes = 1
		conn.send(16, req)
		all += f.answer(req)
	}
	for partition := range 3 {
		if strings.Count(all, fmt.Sprint("value", partition)) != 1 {
			t.Errorf("three fetches of one batch each gave %s", all)
		}
	}
}

func TestFetchSessionReportsABadOffsetThatItHadNoRoomFor(t *testing.T) {
	t.Parallel()
	c, conn := start(t, 1)
	f := &fetcher{conn: conn, topic: newDataTopic(t, c, conn, client.TopicSpec{Name: "t", Partitions: 2})}
	conn.mustProduce(f.topic, 0, plainBatch("a"))
	full := f.topic.fetch(0, 9)
	full.SessionEpoch, full.MaxBytes, f.epoch = 0, 1, 1
	f.expect("a full response", full, "map[0:a 1:]")
	f.expect("the next", f.next(map[int32]int64{0: 1}), "map[1:error 1]")
}

func TestFetchSessionBelongsToItsConnection(t *testing.T) {
	t.Parallel()
	c, conn := start(t, 1)
	f := &fetcher{conn: conn, topic: newDataTopic(t, c, conn, client.TopicSpec{Name: "t"})}
	f.expect("the first fetch", f.next(map[int32]int64{0: 0}), "map[0:]")
	other := *f
	other.conn = connect(t, c.Nodes[0])
	other.expect("another connection", other.next(nil), "error 70")
	f.expect("its own", f.next(nil), "map[]")
	closing := f.next(nil)
	closing.SessionEpoch, f.epoch = -1, closing.SessionEpoch
	after := f.next(nil)
	f.expect("closing it", closing, "map[]")
	f.expect("a closed session", after, "error 70")
}

func TestFetchSessionEndsWhenItsConnectionLogsIn(t *testing.T) {
	t.Parallel()
	c := startSecured(t)
	f := &fetcher{conn: c.admin, topic: newDataTopic(t, c.Cluster, c.admin, client.TopicSpec{Name: "t"})}
	f.expect("the administrator's fetch", f.next(map[int32]int64{0: 0}), "map[0:]")
	f.expect("its next", f.next(nil), "map[]")
	if err := f.conn.login(2, auth.Plain, "alice", password); err != nil {
		t.Fatal(err)
	}
	f.expect("that of a user who may not read", f.next(nil), "error 70")
}

func TestFetchSessionsShareALimit(t *testing.T) {
	t.Parallel()
	c, conn := start(t, 1)
	topic := newDataTopic(t, c, conn, client.TopicSpec{Name: "t"})
	begin := func(conn *kafkaConn) int32 {
		req := topic.fetch(make([]int64, 30_000)...)
		req.SessionEpoch = 0
		return ask[*kmsg.FetchResponse](conn, 16, req).SessionID
	}
	other := connect(t, c.Nodes[0])
	if first, again, second := begin(conn), begin(conn), begin(other); first == 0 || again == 0 || second != 0 {
		t.Fatalf("a session, its successor and one too many have the IDs %d, %d and %d", first, again, second)
	}
	forgetting := topic.fetch()
	forgetting.SessionID, forgetting.SessionEpoch = begin(conn), 1
	forgetting.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: topic.id}}
	for partition := range int32(29_999) {
		forgetting.ForgottenTopics[0].Partitions = append(forgetting.ForgottenTopics[0].Partitions, partition+1)
	}
	if code := ask[*kmsg.FetchResponse](conn, 16, forgetting).ErrorCode; code != 0 || begin(other) != 0 {
		t.Fatalf("forgetting gave error %d, or made room though the session keeps its memory", code)
	}
	_ = conn.Close()
	c.Await("the closed connection's session to end", func(context.Context) error {
		if begin(other) == 0 {
			return errors.New("declined")
		}
		return nil
	})
}
