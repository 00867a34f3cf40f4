package mirror

import (
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/partition"
)

// Progress is what the node that runs a link knows of it. It starts empty when another node takes over.
type Progress struct {
	Connected   bool
	Remote      *wire.ClusterName // nil until it has answered
	LastContact time.Time
	Problem     string   // why it is not connected
	SentBytes   int64    // on the line, since this node began to run the link
	Denied      []string // patterns that the remote cluster does not let it pull
	Topics      []Topic
}

// Topic is one topic that a link sends or pulls.
type Topic struct {
	Pull       bool
	Source     *wire.Source
	Copy       *wire.CopyTopic // nil until the destination has answered
	Answered   bool            // it has done so on the present connection
	Problem    string
	Partitions []Partition
}

// Partition is how far one partition has been copied.
type Partition struct {
	Proven    bool  // on the present connection, the copy was shown to share the source's history
	Copied    int64 // the copy's durable end, as last heard
	Held      int64 // the source's hold; the copy had at least this much
	SourceEnd int64 // as of the last chunk
	Gaps      []*wire.Gap
	Missed    int64
	Problem   string
}

// flowID names a topic and its direction.
type flowID struct {
	pull  bool
	topic catalog.TopicID
}

type topicProgress struct {
	mu         sync.Mutex
	topic      Topic
	partitions []*partitionProgress
}

type partitionProgress struct {
	mu sync.Mutex
	Partition
}

// open notes which copy the topic goes to. What is known of another copy does not count for it.
func (t *topicProgress) open(source *wire.Source, copied *wire.CopyTopic) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.topic.Copy != nil && string(t.topic.Copy.Id) != string(copied.Id) {
		t.partitions = nil
	}
	t.topic.Source, t.topic.Copy, t.topic.Answered = source, copied, true
}

func (t *topicProgress) complain(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.topic.Problem = ""; err != nil {
		t.topic.Problem = err.Error()
	}
}

func (t *topicProgress) partition(id int32) *partitionProgress {
	t.mu.Lock()
	defer t.mu.Unlock()
	for int(id) >= len(t.partitions) {
		t.partitions = append(t.partitions, &partitionProgress{})
	}
	return t.partitions[id]
}

func (t *topicProgress) get() Topic {
	t.mu.Lock()
	defer t.mu.Unlock()
	topic := t.topic
	topic.Partitions = make([]Partition, max(int(topic.Source.Partitions), len(t.partitions)))
	for id, p := range t.partitions {
		topic.Partitions[id] = p.get()
	}
	return topic
}

func (p *partitionProgress) get() Partition {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Partition
}

func (p *partitionProgress) update(change func(*Partition)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.Partition)
}

func (p *partitionProgress) restart(state *wire.CopyState) {
	p.update(func(p *Partition) { p.Proven, p.Copied, p.Gaps, p.Missed = false, state.End, state.Gaps, state.Missed })
}

func (p *partitionProgress) acknowledge(chunk *wire.Chunk) {
	p.update(func(p *Partition) {
		p.Proven, p.Problem, p.Copied, p.SourceEnd = true, "", max(p.Copied, chunk.Next), chunk.End
		if g := chunk.Gap; g != nil {
			p.Gaps, p.Missed = partition.WithGap(p.Gaps, g), p.Missed+g.Missed()
		}
	})
}
