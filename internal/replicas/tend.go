package replicas

import (
	"context"
	"time"

	"github.com/millrace-io/millrace/internal/catalog"
)

const tendInterval = 500 * time.Millisecond

// Tend drives retention and compaction until ctx ends. Leaders decide only under
// settings that refresh has just confirmed: a node that had missed a longer retention would delete by the shorter one.
func (s *Set) Tend(ctx context.Context, refresh func(context.Context) (*catalog.State, error)) {
	for {
		select {
		case <-time.After(tendInterval):
		case <-ctx.Done():
			return
		}
		var latest *catalog.State
		var err error
		policies := map[*catalog.Topic]*catalog.Policy{}
		for _, r := range s.all() {
			policy, known := policies[r.topic]
			if !known {
				policy = policyOf(r.topic)
				policies[r.topic] = policy
			}
			if policy == nil || !r.Leads() {
				r.Tend(nil)
				continue
			}
			if latest == nil {
				latest, err = refresh(ctx)
			}
			if err != nil || latest.Topic(r.topic.ID) != r.topic {
				policy = nil
			}
			r.Tend(policy)
		}
	}
}

// policyOf returns nil for a topic that keeps everything.
func policyOf(topic *catalog.Topic) *catalog.Policy {
	if policy := topic.Settings.Policy(); policy.Compact || policy.Deletes() {
		return &policy
	}
	return nil
}
