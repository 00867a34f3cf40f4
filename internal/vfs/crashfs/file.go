package crashfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// file is an open file, or a held lock.
type file struct {
	mount   *mount
	name    string
	content *content
	locked  *node
	closed  bool // guarded by the disk's lock
}

// despite runs step whatever the hook says, and hands it the hook's answer.
func (f *file) despite(kind Kind, step func(fault error) error) error {
	op := Op{kind, f.name}
	fault := f.mount.askHook(op)
	return f.mount.locked(op, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return step(fault)
	})
}

// do runs step unless the hook objects or the offset is negative.
func (f *file) do(kind Kind, off int64, step func() error) error {
	return f.despite(kind, func(fault error) error {
		if fault != nil {
			return fault
		}
		if off < 0 {
			return syscall.EINVAL
		}
		return step()
	})
}

func (f *file) ReadAt(into []byte, off int64) (n int, err error) {
	err = f.do(Read, off, func() error {
		n = f.content.cache.read(off, into)
		return nil
	})
	if err == nil && n < len(into) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(off int64, buffers ...[]byte) error {
	data := bytes.Join(buffers, nil)
	return f.despite(Write, func(fault error) error {
		if off < 0 {
			return syscall.EINVAL
		}
		disk, n := f.mount.disk, int64(len(data))
		if fault != nil {
			n = disk.random.Int64N(n + 1)
		}
		growth := off + n - f.content.cache.size
		if excess := growth - disk.room(growth); excess > 0 && n > 0 {
			n -= excess
			fault = errors.Join(fault, syscall.ENOSPC)
		}
		if n > 0 {
			f.content.change(change{off, data[:n]})
		}
		return fault
	})
}

func (f *file) Truncate(size int64) error {
	return f.do(Truncate, size, func() error {
		if growth := size - f.content.cache.size; f.mount.disk.room(growth) < growth {
			return syscall.ENOSPC
		}
		f.content.change(change{off: size})
		return nil
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.do(Size, 0, func() error {
		size = f.content.cache.size
		return nil
	})
	return size, err
}

func (f *file) Sync() error {
	return f.despite(Sync, func(fault error) error {
		switch {
		case fault == nil:
			f.content.sync()
		case errors.Is(fault, Skip):
			return nil
		default:
			f.content.failSync()
		}
		return fault
	})
}

func (f *file) DropCache(off int64) error {
	return f.do(DropCache, off, func() error {
		f.content.dropCache(off)
		return nil
	})
}

func (f *file) Close() error {
	return f.mount.locked(Op{"close", f.name}, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		f.closed = true
		delete(f.mount.disk.locks, f.locked)
		return nil
	})
}
