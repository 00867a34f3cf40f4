package crashfs

import (
	"errors"
	"os"
	"syscall"
)

var (
	errIsDatabase  = errors.New("is a database: open the host path that Database returns")
	errNotDatabase = errors.New("exists and is not a database")
)

// Database makes the name durable at once, as vfs.OS does. Its folder may still be lost.
func (m *mount) Database(name string, reserveBytes int64) (hostPath string, err error) {
	d := m.disk
	err = m.at(Database, name, func(at slot) error {
		if at.node() == nil {
			host, err := os.CreateTemp(d.hostDir, "*-"+at.name)
			if err != nil {
				return err
			}
			if err := host.Close(); err != nil {
				return err
			}
			d.tree.edit(edit{to: at, node: &node{hostPath: host.Name()}})
		}
		n := at.node()
		if n.hostPath == "" {
			return errNotDatabase
		}
		d.tree.persistSlot(at)
		if more := reserveBytes - n.reservedBytes; d.room(more) < more {
			return syscall.ENOSPC
		}
		n.reservedBytes = max(n.reservedBytes, reserveBytes)
		hostPath = n.hostPath
		return nil
	})
	return hostPath, err
}

func (m *mount) Commit(name string, transaction func() error) error {
	op := Op{Commit, name}
	fault := m.askHook(op)
	m.disk.commits.RLock()
	defer m.disk.commits.RUnlock()
	if err := m.locked(op, func() error { return fault }); err != nil {
		return err
	}
	return transaction()
}
