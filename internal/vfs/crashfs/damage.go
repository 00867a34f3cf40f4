package crashfs

import (
	"errors"
	"syscall"

	"github.com/millrace-io/millrace/internal/vfs"
)

// FlipBit inverts the lowest bit of the byte at off, in a file or a database.
// Like all damage it bypasses the hook and is durable at once, so it syncs the file.
func (d *Disk) FlipBit(name string, off int64) error {
	return d.damageFile(name, func(f vfs.File) error {
		var b [1]byte
		if _, err := f.ReadAt(b[:], off); err != nil {
			return err
		}
		return f.WriteAt(off, []byte{b[0] ^ 1})
	})
}

// Truncate sets the length of a file or a database, durably.
func (d *Disk) Truncate(name string, size int64) error {
	return d.damageFile(name, func(f vfs.File) error { return f.Truncate(size) })
}

// Delete durably removes a file, a database or a folder. A missing name is an error.
func (d *Disk) Delete(name string) error {
	return d.damage(name, func(at slot) error {
		defer d.tree.persistSlot(at)
		return d.remove(at)
	})
}

func (d *Disk) damageFile(name string, harm func(vfs.File) error) error {
	return d.damage(name, func(at slot) error {
		f, err := openUnhooked(at)
		if err != nil {
			return err
		}
		return errors.Join(harm(f), f.Sync(), f.Close())
	})
}

// openUnhooked opens a file through a disk of its own, which has no hook, limit or held lock.
func openUnhooked(at slot) (vfs.File, error) {
	if hostPath := at.node().hostPath; hostPath != "" {
		return vfs.OS.Open(hostPath)
	}
	n, err := at.asFile()
	if err != nil {
		return nil, err
	}
	return &file{mount: &mount{disk: New(0, "")}, name: at.name, content: n.content}, nil
}

func (d *Disk) damage(name string, harm func(slot) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	op := Op{"damage", name}
	at, err := d.tree.locate(name)
	if err != nil {
		return op.wrap(err)
	}
	if at.node() == nil {
		return op.wrap(syscall.ENOENT)
	}
	return op.wrap(harm(at))
}
