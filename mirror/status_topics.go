package mirror

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/catalog"
	"github.com/millrace-io/millrace/internal/router"
	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/partition"
)

const (
	parallelQuestions = 32
	// The partitions of one report share this wait for their leaders.
	leaderPatience = time.Second
	// An answer must fit a frame.
	maxReportedGaps = 64
)

// each calls do for 0 to n-1, several at a time.
func each(n int, do func(int)) {
	var calls errgroup.Group
	calls.SetLimit(parallelQuestions)
	for k := range n {
		calls.Go(func() error {
			do(k)
			return nil
		})
	}
	_ = calls.Wait() // none fails
}

// Extent says what a partition holds.
func (l *Local) Extent(ctx context.Context, req *wire.ExtentRequest) (*wire.Extent, error) {
	return at(l, req.Partition, func(t router.Target) (*wire.Extent, error) { return l.Router.Extent(ctx, t, req) })
}

func (r remote) Extent(ctx context.Context, req *wire.ExtentRequest) (*wire.Extent, error) {
	extent := &wire.Extent{}
	_, err := r.conn.Do(ctx, wire.Op_OP_LINK_EXTENT, req, extent)
	return extent, err
}

// extentBy asks an end until a time, should its partition be between leaders.
func extentBy(ctx context.Context, giveUp time.Time, e end, req *wire.ExtentRequest) (*wire.Extent, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return router.Persist(ctx, time.Until(giveUp), func() (*wire.Extent, error) { return e.Extent(ctx, req) })
}

// addBehind adds to a total. A nil part is one that could not be learnt.
func addBehind(total, part *wire.Behind) {
	total.Records, total.Bytes = total.Records+part.GetRecords(), total.Bytes+part.GetBytes()
	total.AgeMs, total.Unknown = max(total.AgeMs, part.GetAgeMs()), total.Unknown || part == nil || part.Unknown
}

// listed returns the progress of every topic that the link should be copying, whether or not it has begun to.
func (i *inquiry) listed() (topics []Topic) {
	known := map[flowID]Topic{}
	for _, t := range i.progress.Topics {
		known[flowID{t.Pull, catalog.TopicID(t.Source.Id)}] = t
	}
	add := func(pull bool, source *wire.Source, copied *wire.CopyTopic) {
		id, err := catalog.ParseTopicID(source.Id)
		if err != nil || (len(i.query.TopicId) > 0 && (pull || string(source.Id) != string(i.query.TopicId))) {
			return
		}
		t := known[flowID{pull, id}]
		t.Pull, t.Source, t.Copy = pull, source, cmp.Or(t.Copy, copied)
		t.Partitions = resized(t.Partitions, source)
		topics = append(topics, t)
	}
	for _, t := range i.state.Topics {
		if catalog.Sends(i.config, t) {
			add(false, i.Source(t), nil)
		} else if o := t.Origin; i.report.State != wire.LinkReport_STATE_UP && t.Mirrored() && o.Identity == "" && o.Superseded == "" &&
			o.Path[len(o.Path)-1].Id == i.config.RemoteId && catalog.Pulls(i.config, o.Topic) {
			add(true, &wire.Source{Name: o.Topic, Id: o.TopicId, Partitions: int32(len(t.Partitions))}, &wire.CopyTopic{Name: t.Name, Id: t.ID[:], Event: o.Event})
		}
	}
	for _, offer := range i.offers {
		if catalog.Pulls(i.config, offer.Name) {
			add(true, offer, nil)
		}
	}
	for _, t := range i.progress.Topics {
		if t.Pull && i.there == nil && i.report.State == wire.LinkReport_STATE_UP {
			add(true, t.Source, nil)
		}
	}
	slices.SortStableFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Source.Name, b.Source.Name) })
	return topics
}

// resized gives progress the partitions of a source. The link may know of fewer or, as it runs on during an inquiry, of more.
func resized(known []Partition, source *wire.Source) []Partition {
	partitions := make([]Partition, max(source.Partitions, 0))
	copy(partitions, known)
	return partitions
}

func (i *inquiry) topics(ctx context.Context) {
	r, topics, giveUp := i.report, i.listed(), time.Now().Add(leaderPatience)
	var questions []func()
	for _, t := range topics {
		report := &wire.TopicReport{
			Pull: t.Pull, Source: t.Source.Name, SourceId: t.Source.Id, Copy: t.Copy.GetName(), Event: t.Copy.GetEvent(), Promoted: t.Copy.GetPromoted(),
			Problem: t.Problem, Behind: &wire.Behind{}, Partitions: make([]*wire.PartitionReport, len(t.Partitions)),
		}
		r.Topics = append(r.Topics, report)
		for id := range t.Partitions {
			questions = append(questions, func() { report.Partitions[id] = i.partition(ctx, giveUp, t, id) })
		}
	}
	each(len(questions), func(n int) { questions[n]() })

	up := r.State == wire.LinkReport_STATE_UP
	for n, t := range r.Topics {
		t.CaughtUp = up && t.Problem == ""
		begun := topics[n].Answered
		for _, p := range t.Partitions {
			addBehind(t.Behind, p.Behind)
			t.CaughtUp = t.CaughtUp && p.Proven && p.Problem == "" && p.Behind != nil && p.Copied >= p.End
			begun = begun && (p.Proven || p.Problem != "" || !t.Pull)
		}
		addBehind(r.Behind, t.Behind)
		r.CaughtUp, r.Begun = r.CaughtUp && t.CaughtUp, r.Begun && (!up || begun || topics[n].Problem != "")
	}
}

func (i *inquiry) partition(ctx context.Context, giveUp time.Time, t Topic, id int) *wire.PartitionReport {
	known, up := t.Partitions[id], i.report.State == wire.LinkReport_STATE_UP
	p := &wire.PartitionReport{Copied: known.Copied, Proven: up && known.Proven, Gaps: known.Gaps, Missed: known.Missed, Problem: known.Problem}
	if at := t.Copy.GetFence().GetAt(); t.Copy.GetPromoted() {
		if p.Proven, p.Copied, p.Problem = up, 0, ""; id < len(at) {
			p.Copied = at[id]
		}
	} else if t.Copy != nil && (t.Pull || (id == 0 && p.Proven && i.there != nil)) {
		i.askCopy(ctx, giveUp, t, id, p)
	}

	var source end = i.Local
	switch {
	case !t.Pull:
	case i.there != nil:
		source = i.there
	case up:
		p.End, p.Held, p.Behind = known.SourceEnd, known.Held, &wire.Behind{Records: max(known.SourceEnd-p.Copied, 0)}
		fallthrough
	default:
		source = nil
	}
	if source != nil {
		e, err := extentBy(ctx, giveUp, source, &wire.ExtentRequest{Partition: &wire.Partition{TopicId: t.Source.Id, Id: int32(id)}, Holder: i.config.Id, Copied: p.Copied})
		if err != nil {
			p.Problem = fmt.Sprintf("cannot ask the source: %v", err)
		} else {
			p.End, p.Held, p.Behind = e.End, e.GetHeld(), e.Behind
			if t.Copy == nil && e.HeldGap != nil { // this node has yet to hear from the copy
				p.Gaps, p.Missed = []*wire.Gap{e.HeldGap}, e.HeldMissed
			}
			if !p.Proven {
				p.Copied = max(p.Copied, p.Held)
			}
			if from := max(p.Copied, p.Held); !t.Pull && e.Held != nil && e.Start > from {
				p.Gaps, p.Missed = partition.WithGap(p.Gaps, &wire.Gap{From: from, To: e.Start, Reason: wire.Gap_REASON_DROPPED}), p.Missed+e.Start-from
			}
		}
	}
	p.Gaps = p.Gaps[max(len(p.Gaps)-maxReportedGaps, 0):]
	return p
}

// askCopy checks what the link remembers against the copy itself, which may have been deleted or promoted since.
func (i *inquiry) askCopy(ctx context.Context, giveUp time.Time, t Topic, id int, p *wire.PartitionReport) {
	var destination end = i.Local
	if !t.Pull {
		destination = i.there
	}
	e, err := extentBy(ctx, giveUp, destination, &wire.ExtentRequest{Partition: &wire.Partition{TopicId: t.Copy.Id, Id: int32(id)}, Holder: i.config.Id, Copied: maxOffset})
	if err != nil {
		if p.Proven {
			p.Proven, p.Problem = false, fmt.Sprintf("cannot ask the copy: %v", err)
		}
		return
	}
	activated := !t.Pull || i.config.Passive || e.Copy.GetActivatedMs() >= i.config.ActivatedMs
	if p.Proven = p.Proven && activated && e.PromotedAt == nil && e.End >= p.Copied; t.Pull {
		p.Copied, p.Gaps, p.Missed = e.End, e.Copy.GetGaps(), e.Copy.GetMissed()
	}
}

// TopicLinks reports a topic's gaps if it is a copy, and what its sites and its promoted copy have not had.
func (l *Local) TopicLinks(ctx context.Context, state *catalog.State, t *catalog.Topic) *wire.TopicLinks {
	links := &wire.TopicLinks{}
	if t.Origin != nil {
		for _, e := range l.extents(ctx, t, 0, func(int) int64 { return maxOffset }) {
			copied := cmp.Or(e.GetCopy(), &wire.CopyState{End: -1})
			copied.Gaps = copied.Gaps[max(len(copied.Gaps)-maxReportedGaps, 0):]
			links.Partitions = append(links.Partitions, copied)
		}
	}
	if t.Fence != nil {
		links.Fenced = l.behind(ctx, t, 0, t.Fence.At)
	}
	sites := slices.DeleteFunc(slices.Clone(state.Sites), func(site *wire.Site) bool { return !state.Offers(site, t) })
	links.Unsent = make([]*wire.Unsent, len(sites))
	each(len(sites), func(n int) {
		links.Unsent[n] = &wire.Unsent{Holder: "site " + sites[n].Cluster.GetName(), Behind: l.behind(ctx, t, sites[n].Holder, nil)}
	})
	return links
}

// extents has nil for a partition that cannot be asked.
func (l *Local) extents(ctx context.Context, t *catalog.Topic, holder uint64, copied func(id int) int64) []*wire.Extent {
	extents, giveUp := make([]*wire.Extent, len(t.Partitions)), time.Now().Add(leaderPatience)
	each(len(extents), func(id int) {
		if e, err := extentBy(ctx, giveUp, l, &wire.ExtentRequest{Partition: &wire.Partition{TopicId: t.ID[:], Id: int32(id)}, Holder: holder, Copied: copied(id)}); err == nil {
			extents[id] = e
		}
	})
	return extents
}

// behind sums what lies past a holder's holds and past some offsets.
func (l *Local) behind(ctx context.Context, t *catalog.Topic, holder uint64, at []int64) *wire.Behind {
	total := &wire.Behind{}
	for _, e := range l.extents(ctx, t, holder, func(id int) int64 {
		if id < len(at) {
			return at[id]
		}
		return 0
	}) {
		addBehind(total, e.GetBehind())
	}
	return total
}
