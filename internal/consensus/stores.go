package consensus

import (
	"context"
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/millrace-io/millrace/raftlog"
)

var errOutsideRaft = errors.New("snapshots are handled outside Raft")

// logStore is the Store as Raft sees it.
type logStore struct{ *instance }

func (s logStore) IsMonotonic() bool           { return true }
func (s logStore) FirstIndex() (uint64, error) { return s.store.Snapshot().First, nil }
func (s logStore) LastIndex() (uint64, error)  { return s.store.Last().Index, nil }
func (s logStore) StoreLog(e *raft.Log) error  { return s.StoreLogs([]*raft.Log{e}) }

// GetLog answers for entries below the window too, with term 0. Raft then asks
// the transport to send them, and it installs a snapshot instead. Raft also
// panics on an error here, which it could meet while it lags behind a snapshot.
func (s logStore) GetLog(index uint64, e *raft.Log) error {
	err := s.store.GetLog(index, e)
	if err != nil && index <= s.store.Snapshot().Index {
		*e = raft.Log{Index: index, Type: raft.LogNoop}
		return nil
	}
	return err
}

// StoreLogs returns before the sync, which then overlaps with replication. Raft
// counts the entries as stored at once, so no successful append response may
// pass the transport, either way, until they are. Where no such response
// stands between an entry and its commit, the sync is done here.
func (s logStore) StoreLogs(entries []*raft.Log) error {
	err := s.guard(func() error { return s.store.StoreLogs(entries) })
	last := entries[len(entries)-1]
	if err == nil && !last.AppendedAt.IsZero() && (last.Type == raft.LogConfiguration || s.alone()) {
		err = s.sync(raftlog.Point{Index: last.Index, Term: last.Term})
	}
	return err
}

func (s logStore) alone() bool {
	voters := 0
	for _, server := range s.servers() {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	return voters <= 1
}

func (s logStore) DeleteRange(from, to uint64) error {
	return s.guard(func() error { return s.store.DeleteRange(from, to) })
}

// guard runs a write under the watchdog, and silences the instance if it fails.
func (i *instance) guard(write func() error) error {
	if i.ctx.Err() != nil {
		return context.Cause(i.ctx)
	}
	defer i.disk.end(i.disk.begin())
	if err := write(); err != nil {
		return i.fail(err)
	}
	return nil
}

// stableStore is the replica's term and vote as Raft sees them. Only Raft's main loop calls it.
type stableStore struct {
	*instance
	voteTerm uint64
}

const (
	keyTerm     = "CurrentTerm"
	keyVoteTerm = "LastVoteTerm"
)

func (s *stableStore) GetUint64(key []byte) (uint64, error) {
	if string(key) == keyTerm {
		return s.state.get().Term, nil
	}
	return s.state.get().VoteTerm, nil
}

func (s *stableStore) Get([]byte) ([]byte, error) {
	if vote := s.state.get().Vote; vote != (Replica{}) {
		return []byte(vote.id()), nil
	}
	return nil, nil
}

// SetUint64 holds a vote's term back until Set brings its candidate: a power cut
// between the two would leave the new term beside the previous candidate.
func (s *stableStore) SetUint64(key []byte, term uint64) error {
	if string(key) == keyVoteTerm {
		s.voteTerm = term
		return nil
	}
	// Raft panics if this fails. A silenced instance can do no harm, so it is not told.
	_ = s.guard(func() error { return s.state.save(func(r *replicaRecord) { r.Term = term }) })
	return nil
}

func (s *stableStore) Set(_, candidate []byte) error {
	return s.guard(func() error {
		return s.state.save(func(r *replicaRecord) { r.VoteTerm, r.Vote = s.voteTerm, replicaOf(raft.ServerID(candidate)) })
	})
}

// snapshotStore tells a starting Raft where its log begins, and who was in the group then.
type snapshotStore struct{ *instance }

func (s snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	snapshot := s.store.Snapshot()
	if snapshot.Index == 0 {
		return nil, nil
	}
	return []*raft.SnapshotMeta{{
		Version: raft.SnapshotVersionMax, Index: snapshot.Index, Term: snapshot.Term,
		Configuration: raft.DecodeConfiguration(snapshot.Config), ConfigurationIndex: snapshot.ConfigIndex,
	}}, nil
}

func (snapshotStore) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return nil, nil, errOutsideRaft
}

func (snapshotStore) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errOutsideRaft
}
