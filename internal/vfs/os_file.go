package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// maxVectors is IOV_MAX on both Linux and macOS.
	maxVectors = 1024
	// cacheUnitBytes is the largest unit in which the kernel caches a file.
	// It keeps any unit that a request to drop covers only in part.
	cacheUnitBytes = 2 << 20
)

type osFile struct{ *os.File }

func (f osFile) WriteAt(off int64, buffers ...[]byte) error {
	return control(f.File, "write", func(fd int) error {
		return writeAll(off, buffers, func(off int64, vectors [][]byte) (int, error) {
			return unix.Pwritev(fd, vectors, off)
		})
	})
}

// writeAll calls write until it has taken every byte.
func writeAll(off int64, buffers [][]byte, write func(off int64, vectors [][]byte) (int, error)) error {
	for buffers = skipBytes(buffers, 0); len(buffers) > 0; {
		n, err := write(off, buffers[:min(len(buffers), maxVectors)])
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrShortWrite
		}
		off += int64(n)
		buffers = skipBytes(buffers, n)
	}
	return nil
}

// skipBytes returns what follows the first n bytes, and leaves its argument as it was.
func skipBytes(buffers [][]byte, n int) [][]byte {
	for len(buffers) > 0 && len(buffers[0]) <= n {
		n -= len(buffers[0])
		buffers = buffers[1:]
	}
	if n > 0 {
		buffers = slices.Clone(buffers)
		buffers[0] = buffers[0][n:]
	}
	return buffers
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Sync() error { return syncData(f.File) }

func (f osFile) DropCache(off int64) error {
	return control(f.File, "drop the cache of", func(fd int) error {
		return dropCache(fd, off-off%cacheUnitBytes)
	})
}

// Evict hints that the start of a file, up to an offset, will not be read soon.
func Evict(f File, below int64) {
	if onDisk, ok := f.(osFile); ok && below > 0 {
		_ = control(onDisk.File, "evict", func(fd int) error { return evict(fd, below) })
	}
}

// control runs call, again if a signal interrupts it, and keeps
// a concurrent Close from handing the descriptor to another file.
func control(f *os.File, op string, call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = call(int(fd))
		}
	})
	if closed != nil {
		err = fs.ErrClosed
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}
