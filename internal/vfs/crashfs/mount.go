package crashfs

import (
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/millrace-io/millrace/internal/vfs"
)

// mount is the disk as one boot sees it.
type mount struct {
	disk *Disk
	boot uint64
}

func (m *mount) alive() bool { return m.disk.boot.Load() == m.boot }

func (m *mount) askHook(op Op) error {
	if hook := m.disk.hook.Load(); hook != nil && *hook != nil && m.alive() {
		return (*hook)(op)
	}
	return nil
}

// locked runs step under the disk's lock, if the mount is alive.
func (m *mount) locked(op Op, step func() error) error {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	if !m.alive() {
		return op.wrap(ErrPowerOff)
	}
	return op.wrap(step())
}

// at runs step on the slot of a name, unless the hook objects.
func (m *mount) at(kind Kind, name string, step func(slot) error) error {
	op := Op{kind, name}
	fault := m.askHook(op)
	return m.locked(op, func() error {
		if kind == SyncDir && errors.Is(fault, Skip) {
			return nil
		}
		if fault != nil {
			return fault
		}
		at, err := m.disk.tree.locate(name)
		if kind == Remove && errors.Is(err, syscall.ENOENT) {
			return nil
		}
		if err != nil {
			return err
		}
		return step(at)
	})
}

// inFolder runs step on an existing folder.
func (m *mount) inFolder(kind Kind, dir string, step func(folder *node)) error {
	return m.at(kind, dir, func(at slot) error {
		folder, err := at.asFolder()
		if err == nil {
			step(folder)
		}
		return err
	})
}

func (m *mount) Create(name string) (vfs.File, error) { return m.open(Create, name) }

func (m *mount) Open(name string) (vfs.File, error) { return m.open(Open, name) }

func (m *mount) open(kind Kind, name string) (f vfs.File, err error) {
	err = m.at(kind, name, func(at slot) error {
		if kind == Create {
			m.touch(at)
		}
		n, err := at.asFile()
		if err != nil {
			return err
		}
		if kind == Create && n.content.cache.size > 0 {
			n.content.change(change{off: 0})
		}
		f = &file{mount: m, name: name, content: n.content}
		return nil
	})
	return f, err
}

func (m *mount) touch(at slot) {
	if at.node() == nil {
		m.disk.tree.edit(edit{to: at, node: &node{content: &content{}}})
	}
}

func (m *mount) Mkdir(name string) error {
	return m.at(Mkdir, name, func(at slot) error {
		switch n := at.node(); {
		case n == nil:
			m.disk.tree.edit(edit{to: at, node: newFolder()})
			return nil
		case n.isFolder():
			return syscall.EEXIST
		default:
			return syscall.ENOTDIR
		}
	})
}

func (m *mount) Remove(name string) error { return m.at(Remove, name, m.disk.remove) }

// remove empties a folder name by name, so a power cut can bring back a part of it.
func (d *Disk) remove(at slot) error {
	n := at.node()
	if n == nil {
		return nil
	}
	for _, name := range n.sortedNames() {
		if err := d.remove(slot{n, name}); err != nil {
			return err
		}
	}
	d.tree.edit(edit{from: at, node: n})
	if n.hostPath == "" {
		return nil
	}
	d.tree.persistSlot(at)
	return vfs.OS.Remove(n.hostPath)
}

func (m *mount) Rename(from, to string) error {
	return m.at(Rename, to, func(target slot) error {
		source, err := m.disk.tree.locate(from)
		if err != nil {
			return err
		}
		moved, replaced := source.node(), target.node()
		switch {
		case moved == nil:
			return syscall.ENOENT
		case replaced != nil && replaced.isFolder():
			return syscall.EEXIST
		case replaced != nil && moved.isFolder():
			return syscall.ENOTDIR
		case strings.HasPrefix(clean(to), clean(from)+"/"):
			return syscall.EINVAL
		}
		m.disk.tree.edit(edit{from: source, to: target, node: moved})
		return nil
	})
}

func (m *mount) List(dir string) (names []string, err error) {
	err = m.inFolder(List, dir, func(folder *node) { names = folder.sortedNames() })
	return names, err
}

func (m *mount) SyncDir(dir string) error {
	return m.inFolder(SyncDir, dir, func(folder *node) {
		m.disk.tree.persist(func(e edit) bool { return e.from.folder == folder || e.to.folder == folder })
	})
}

func (m *mount) Space(dir string) (free, total int64, err error) {
	err = m.inFolder(Space, dir, func(*node) { free, total = m.disk.freeBytes(), m.disk.capacityBytes })
	return free, total, err
}

func (m *mount) Lock(name string) (held io.Closer, err error) {
	err = m.at(Lock, name, func(at slot) error {
		m.touch(at)
		n, err := at.asFile()
		if err != nil {
			return err
		}
		if m.disk.locks[n] {
			return vfs.ErrLocked
		}
		m.disk.locks[n] = true
		held = &file{mount: m, name: name, locked: n}
		return nil
	})
	return held, err
}
