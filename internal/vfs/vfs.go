// Package vfs is the one way to the disk, so that tests can swap in a file
// system that loses power.
//
// Nothing is durable until it is synced: a file's bytes and length by
// [File.Sync], and a name (made, renamed or removed) by [FS.SyncDir] on its parent.
package vfs

import (
	"errors"
	"io"
)

// ErrLocked means that another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// FS is a file system. A missing file matches fs.ErrNotExist, and a full disk syscall.ENOSPC.
type FS interface {
	// Create makes an empty file, or empties an existing one, for reading and writing.
	Create(name string) (File, error)
	// Open opens an existing file for reading and writing.
	Open(name string) (File, error)
	// Mkdir makes one folder. An existing folder matches fs.ErrExist.
	Mkdir(name string) error
	// Remove deletes a file, or a folder with all that it holds. A missing name is no error.
	Remove(name string) error
	// Rename replaces to with from, atomically.
	Rename(from, to string) error
	// List returns the sorted names in a folder.
	List(dir string) ([]string, error)
	// SyncDir makes the names in a folder durable.
	SyncDir(dir string) error
	// Lock takes an exclusive lock on a file, which it creates if need be, or returns ErrLocked.
	Lock(name string) (io.Closer, error)
	// Space reports the free and total bytes of the disk that holds dir.
	Space(dir string) (free, total int64, err error)

	// Database returns the host path for a Bolt file, which is memory-mapped and
	// so needs a real file. It creates the file and reserves disk space for it.
	Database(name string, reserveBytes int64) (string, error)
	// Commit runs one Bolt transaction on that file, as a single step that
	// a power cut lets happen wholly or not at all.
	Commit(name string, transaction func() error) error
}

// File is an open file. Its methods may be called concurrently.
type File interface {
	io.ReaderAt
	io.Closer
	// WriteAt writes all the buffers, one after another, from off.
	WriteAt(off int64, buffers ...[]byte) error
	Truncate(size int64) error
	Size() (int64, error)
	Sync() error
	// DropCache makes later reads from off onward come from the disk. After a
	// failed sync, memory can hold bytes that the disk never got.
	DropCache(off int64) error
}
