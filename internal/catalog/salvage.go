package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/millrace-io/millrace/internal/consensus"
	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/raftlog"
)

// Salvage returns the latest state, committed or not, that a replica's folder holds. With damage, that is the state before it. It changes nothing.
func Salvage(fsys vfs.FS, dir string, mark raftlog.Point) (state *State, damage error) {
	// Without the snapshot, the log serves if it still begins with the first command.
	snapshot, lost := raftlog.ReadSnapshot(fsys, dir)
	state, err := decodeState(snapshot.State)
	if err != nil {
		return &State{}, err
	}
	s, reached := &store{name: filepath.Join(dir, "log.db")}, snapshot.Index
	if names, _ := fsys.List(dir); slices.Contains(names, filepath.Base(s.name)) {
		damage = consensus.SalvageBolt(fsys, s.name, func(path string) (err error) {
			if s.bolt, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Second, ReadOnly: true}}); err != nil {
				return fmt.Errorf("%s cannot be read: %w", s.name, err)
			}
			defer s.bolt.Close()
			if lost != nil {
				first, _ := s.bolt.FirstIndex()
				reached = max(first, 1) - 1
			}
			return s.replay(&state, &reached)
		})
	}
	if state.Revision == 0 {
		damage = errors.Join(lost, damage)
	} else if damage == nil && reached < mark.Index {
		damage = fmt.Errorf("%s is %w: entry %d was synced, but the log ends at %d", s.name, raftlog.ErrDamaged, mark.Index, reached)
	}
	return state, damage
}

func (s *store) replay(state **State, reached *uint64) error {
	last, err := s.bolt.LastIndex()
	for ; err == nil && *reached < last; *reached++ {
		e, err := s.read(*reached + 1)
		if err != nil {
			return err
		}
		if e.Type == raft.LogCommand && len(e.Data) > 0 {
			var command Command
			if err := json.Unmarshal(e.Data, &command); err != nil {
				return err
			}
			*state = (*state).Apply(command)
		}
	}
	return err
}

// Alone returns the state of a new cluster whose one node holds every partition. Clients' topics get the IDs that
// renamed gives them. It leaves out the transactions' topic, whose records would name the old ones.
func (s *State) Alone(node Node, renamed map[TopicID]TopicID) *State {
	next := *s
	next.Revision++
	next.Nodes, next.Removed, next.Placed, next.LastNode = []Node{node}, nil, next.Revision, max(s.LastNode, node.ID)
	next.Topics, next.Deleted = nil, map[TopicID]bool{}
	maps.Copy(next.Deleted, s.Deleted)
	only := []consensus.Replica{ReplicaOn(node.Disk)}
	for _, old := range s.Topics {
		t := *old
		if id, is := renamed[old.ID]; is {
			t.ID, next.Deleted[old.ID] = id, true
		}
		t.Partitions = nil
		for _, p := range old.Partitions {
			t.Partitions = append(t.Partitions, Partition{Group: p.Group, Replicas: only, Founders: only})
		}
		if t.Name != TransactionsTopic {
			next.Topics = append(next.Topics, &t)
		}
	}
	return next.indexed()
}

// Found makes the folder of a catalog that starts with a state from [State.Alone], and returns its last entry.
func Found(fsys vfs.FS, dir string, state *State) (raftlog.Point, error) {
	first := raftlog.Snapshot{Point: raftlog.Point{Index: 1, Term: 1}, Config: consensus.Configuration(ReplicaOn(state.Nodes[0].Disk)), ConfigIndex: 1}
	var err error
	if first.State, err = json.Marshal(state); err == nil {
		err = raftlog.Create(fsys, dir, first)
	}
	return first.Point, err
}
