package consensus

import (
	"cmp"
	"errors"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/raftlog"
)

// Configuration encodes a configuration in which these replicas vote.
func Configuration(voters ...Replica) []byte {
	var config raft.Configuration
	for _, r := range voters {
		config.Servers = append(config.Servers, raft.Server{Suffrage: raft.Voter, ID: r.id(), Address: raft.ServerAddress(r.id())})
	}
	return raft.EncodeConfiguration(config)
}

// SalvageBolt runs a reading of a Bolt file whose records have checksums, even if its pages are damaged: the error then
// says so, since records may be hidden. It skips only a tree with a loop, which Bolt would follow until memory ran out.
func SalvageBolt(fsys vfs.FS, name string, read func(path string) error) error {
	path, err := fsys.Database(name, 0)
	if err != nil {
		return err
	}
	damage, loops := CheckBolt(name, path), false
	if damage != nil {
		_ = inspectBolt(name, path, func(f *boltFile, _ []byte) error { // if it cannot be opened, neither can read open it
			loops = f.loops()
			return nil
		})
	}
	if loops {
		return damage
	}
	return cmp.Or(GuardBolt(name, func() error { return read(path) }), damage)
}

// ReadMarks returns each group's highest mark in a state file that exists and is not in use, as far as it can be read. It changes nothing.
func ReadMarks(fsys vfs.FS, name string) map[GroupID]raftlog.Point {
	marks := map[GroupID]raftlog.Point{}
	_ = SalvageBolt(fsys, name, func(path string) error {
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
		if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			return tx.ForEach(func(_ []byte, b *bbolt.Bucket) error {
				return b.ForEach(func(k, v []byte) error {
					var key replicaKey
					var record replicaRecord
					if decodeRecord(k, v, &key, &record) && record.Synced.Index >= marks[key.Group].Index {
						marks[key.Group] = record.Synced
					}
					return nil
				})
			})
		})
	})
	return marks
}

// WriteState replaces a state file with one for a replica of each of some groups, whose logs are committed up to these points.
func WriteState(fsys vfs.FS, name string, self Replica, logs map[GroupID]raftlog.Point) error {
	if err := fsys.Remove(name); err != nil {
		return err
	}
	s, err := OpenState(fsys, name, self.Disk, true)
	if err != nil {
		return err
	}
	err = s.update(func(tx *bbolt.Tx) error {
		for group, last := range logs {
			if err := tx.Bucket(s.bucket).Put(encodeRecord(replicaKey{group, self.Serial}, replicaRecord{Term: last.Term, Synced: last, Applied: last})); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, s.Close())
}
