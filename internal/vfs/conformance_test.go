package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func second[T any](_ T, err error) error { return err }

// folder is an empty folder under test.
type folder struct {
	*testing.T
	vfs.FS
	dir string
}

func (f folder) path(name string) string { return f.dir + "/" + name }

func (f folder) create(name, data string) vfs.File {
	f.Helper()
	file, err := f.Create(f.path(name))
	is(f.T, err, nil)
	f.Cleanup(func() { _ = file.Close() })
	is(f.T, file.WriteAt(0, []byte(data)), nil)
	return file
}

func (f folder) holds(name, want string) {
	f.Helper()
	if got, err := vfs.ReadFile(f, f.path(name)); err != nil || string(got) != want {
		f.Fatalf("%s holds %.50q (%v), want %.50q", name, got, err, want)
	}
}

func (f folder) lists(want ...string) {
	f.Helper()
	if got, err := f.List(f.dir); err != nil || !slices.Equal(got, want) {
		f.Fatalf("listed %q (%v), want %q", got, err, want)
	}
}

var conformance = map[string]func(*testing.T, folder){
	"write, truncate and read": func(t *testing.T, f folder) {
		file := f.create("a", "abcdef")
		is(t, file.WriteAt(8, []byte("x"), nil, []byte("yz")), nil)
		is(t, file.WriteAt(99), nil)
		f.holds("a", "abcdef\x00\x00xyz")
		is(t, file.Truncate(2), nil)
		is(t, file.Truncate(4), nil)
		is(t, file.DropCache(1), nil)
		f.holds("a", "ab\x00\x00")
		is(t, file.Sync(), nil)
		if n, err := file.ReadAt(make([]byte, 9), 1); n != 3 || !errors.Is(err, io.EOF) {
			t.Fatalf("a read across the end gave %d, %v", n, err)
		}
		is(t, second(file.ReadAt(make([]byte, 1), 50)), io.EOF)
		is(t, file.WriteAt(-1, []byte("x")), syscall.EINVAL)
		f.create("a", "")
		f.holds("a", "")
	},
	"more buffers than one system call takes": func(t *testing.T, f folder) {
		buffers := make([][]byte, 2000, 5000)
		for i := range 3000 {
			buffers = append(buffers, bytes.Repeat([]byte{byte(i)}, i%19))
		}
		want := string(bytes.Join(buffers, nil))
		is(t, f.create("a", "").WriteAt(0, buffers...), nil)
		clear(buffers[2001])
		f.holds("a", want)
	},
	"closed file": func(t *testing.T, f folder) {
		file := f.create("a", "x")
		is(t, file.Close(), nil)
		is(t, file.WriteAt(0, []byte("y")), fs.ErrClosed)
		is(t, second(file.ReadAt(make([]byte, 1), 0)), fs.ErrClosed)
		is(t, file.Sync(), fs.ErrClosed)
		is(t, file.Close(), fs.ErrClosed)
	},
	"missing names": func(t *testing.T, f folder) {
		is(t, second(f.Open(f.path("no"))), fs.ErrNotExist)
		is(t, second(f.Create(f.path("no/a"))), fs.ErrNotExist)
		is(t, second(f.List(f.path("no"))), fs.ErrNotExist)
		is(t, f.Mkdir(f.path("no/a")), fs.ErrNotExist)
		is(t, f.SyncDir(f.path("no")), fs.ErrNotExist)
		is(t, f.Rename(f.path("no"), f.path("a")), fs.ErrNotExist)
		is(t, f.Remove(f.path("no")), nil)
		is(t, f.Remove(f.path("no/a")), nil)
		f.lists()
	},
	"folders": func(t *testing.T, f folder) {
		is(t, vfs.MkdirAll(f, f.path("z/y/")), nil)
		is(t, f.Mkdir(f.path("z")), fs.ErrExist)
		is(t, second(f.Open(f.path("z"))), syscall.EISDIR)
		f.create("z/y/x", "deep")
		f.create("a", "")
		is(t, vfs.MkdirAll(f, f.path("a")), syscall.ENOTDIR)
		is(t, f.Rename(f.path("a"), f.path("z")), fs.ErrExist)
		is(t, f.Rename(f.path("z"), f.path("z/y/w")), syscall.EINVAL)
		is(t, f.Rename(f.path("z"), f.path("m")), nil)
		f.lists("a", "m")
		f.holds("m/y/x", "deep")
		is(t, f.Remove(f.path("m")), nil)
		f.lists("a")
	},
	"an open file outlives its name": func(t *testing.T, f folder) {
		old := f.create("a", "old")
		is(t, vfs.WriteAtomic(f, f.path("a"), []byte("newer")), nil)
		is(t, old.WriteAt(3, []byte("!")), nil)
		if size, err := old.Size(); size != 4 {
			t.Fatalf("the replaced file has %d bytes (%v)", size, err)
		}
		f.holds("a", "newer")
		f.lists("a")
	},
	"lock": func(t *testing.T, f folder) {
		for range 2 {
			held, err := f.Lock(f.path("lock"))
			is(t, err, nil)
			is(t, second(f.Lock(f.path("lock"))), vfs.ErrLocked)
			is(t, held.Close(), nil)
		}
		f.lists("lock")
	},
	"space": func(t *testing.T, f folder) {
		if free, total, err := f.Space(f.dir); free <= 0 || free > total {
			t.Fatalf("%d of %d bytes free (%v)", free, total, err)
		}
	},
	"database": func(t *testing.T, f folder) {
		host, err := f.Database(f.path("db"), 1<<20)
		is(t, err, nil)
		if info, err := os.Stat(host); err != nil || info.Size() != 0 {
			t.Fatalf("Bolt needs a new file to be empty: %v, %v", info, err)
		}
		is(t, f.Commit(f.path("db"), func() error { return os.WriteFile(host, []byte("rows"), 0o600) }), nil)
		is(t, f.Commit(f.path("db"), func() error { return io.ErrNoProgress }), io.ErrNoProgress)
		again, err := f.Database(f.path("db"), 0)
		is(t, err, nil)
		if data, err := os.ReadFile(again); string(data) != "rows" {
			t.Fatalf("reopened as %q (%v)", data, err)
		}
		f.lists("db")
		is(t, f.Remove(f.path("db")), nil)
		is(t, second(os.Stat(host)), fs.ErrNotExist)
	},
}

func TestConformance(t *testing.T) {
	for name, check := range conformance {
		t.Run("os/"+name, func(t *testing.T) { check(t, folder{t, vfs.OS, t.TempDir()}) })
		t.Run("crashfs/"+name, func(t *testing.T) {
			fsys := crashfs.New(1, t.TempDir()).Mount()
			is(t, fsys.Mkdir("/data"), nil)
			check(t, folder{t, fsys, "/data"})
		})
	}
}
