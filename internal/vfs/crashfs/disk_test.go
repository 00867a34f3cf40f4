package crashfs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs"
)

func expect(t *testing.T, want error, results ...error) {
	t.Helper()
	for i, err := range results {
		if !errors.Is(err, want) {
			t.Fatalf("call %d gave %v, want %v", i, err, want)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// withFile returns a disk whose durable file /f holds data, and that file.
func withFile(t *testing.T, seed uint64, data string) (*Disk, vfs.File) {
	t.Helper()
	d := New(seed, "")
	expect(t, nil, vfs.WriteAtomic(d.Mount(), "/f", []byte(data)))
	f, err := d.Mount().Open("/f")
	expect(t, nil, err)
	return d, f
}

func read(t *testing.T, d *Disk, name string) string {
	t.Helper()
	data, err := vfs.ReadFile(d.Mount(), name)
	if errors.Is(err, fs.ErrNotExist) {
		return "-"
	}
	expect(t, nil, err)
	return string(data)
}

func expectFile(t *testing.T, d *Disk, want string) {
	t.Helper()
	if got := read(t, d, "/f"); got != want {
		t.Fatalf("the file holds %q, want %q", got, want)
	}
}

func failing(kind Kind, err error) func(Op) error {
	return func(op Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	}
}

func TestHaltEndsMountsAndFreesLocks(t *testing.T) {
	for _, halt := range []func(*Disk){(*Disk).Kill, (*Disk).PowerCut} {
		d, f := withFile(t, 1, "x")
		old := d.Mount()
		stale, err := old.Lock("/f")
		expect(t, nil, err)
		halt(d)
		expect(t, nil, errorOf(d.Mount().Lock("/f")))
		expect(t, ErrPowerOff, f.WriteAt(0, []byte("y")), f.Sync(), errorOf(f.Size()), f.Close(), stale.Close(),
			old.Remove("/f"), errorOf(old.Create("/f")), old.Commit("/db", func() error { return nil }))
		expect(t, vfs.ErrLocked, errorOf(d.Mount().Lock("/f")))
		expectFile(t, d, "x")
	}
}

func TestFailedSyncLosesDirtyBytes(t *testing.T) {
	for seed := range uint64(20) {
		d, f := withFile(t, seed, "aaaa")
		expect(t, nil, f.WriteAt(2, []byte("bbbb")))
		d.SetHook(failing(Sync, syscall.EIO))
		expect(t, syscall.EIO, f.Sync())
		d.SetHook(nil)
		expect(t, nil, f.WriteAt(6, []byte("c")), f.Sync())
		d.Kill()
		expectFile(t, d, "aabbbbc")
		f, err := d.Mount().Open("/f")
		expect(t, nil, err, f.WriteAt(7, []byte("d")), f.DropCache(3))
		expectFile(t, d, "aaba\x00\x00cd")
		expect(t, nil, f.Sync())
		d.PowerCut()
		expectFile(t, d, "aaaa\x00\x00cd")
	}
}

func TestHookSeesCallsAndMayHang(t *testing.T) {
	d, f := withFile(t, 1, "x")
	var ops []Op
	d.SetHook(func(op Op) error { ops = append(ops, op); return nil })
	expect(t, nil, vfs.WriteAtomic(d.Mount(), "/g", nil))
	if want := []Op{{"create", "/g.tmp"}, {"write", "/g.tmp"}, {"sync", "/g.tmp"}, {"rename", "/g"}, {"syncdir", "/"}}; !slices.Equal(ops, want) {
		t.Errorf("saw %v, want %v", ops, want)
	}

	hung, result := make(chan struct{}), make(chan error)
	d.SetHook(func(op Op) error {
		if op.Kind == Sync {
			hung <- struct{}{}
			<-hung
		}
		return nil
	})
	go func() { result <- f.Sync() }()
	<-hung
	expectFile(t, d, "x")
	d.PowerCut()
	close(hung)
	expect(t, ErrPowerOff, <-result)
}

func TestFullDisk(t *testing.T) {
	d, f := withFile(t, 1, "aaaa")
	d.hostDir = t.TempDir()
	d.SetCapacity(10)
	m := d.Mount()
	expect(t, nil, errorOf(m.Database("/db", 3)))
	if free, total, err := m.Space("/"); free != 3 || total != 10 {
		t.Errorf("%d of %d bytes free (%v)", free, total, err)
	}
	expect(t, syscall.ENOSPC, f.WriteAt(3, []byte("bbbbbb")), f.Truncate(8), errorOf(m.Database("/db", 4)))
	expect(t, nil, f.WriteAt(0, []byte("c")), errorOf(m.Database("/db", 3)))
	expectFile(t, d, "caabbbb")
	expect(t, nil, m.Remove("/db"), f.WriteAt(7, []byte("ddd")))
}

func TestDamageIsDurable(t *testing.T) {
	for seed := range uint64(20) {
		d, _ := withFile(t, seed, "bcde")
		d.SetHook(func(Op) error { return syscall.EIO })
		expect(t, nil, d.FlipBit("/f", 0), d.Truncate("/f", 3))
		if d.FlipBit("/f", 3) == nil {
			t.Fatal("flipped a bit beyond the end")
		}
		d.SetHook(nil)
		d.PowerCut()
		expectFile(t, d, "ccd")
		expect(t, nil, d.Delete("/f"))
		d.PowerCut()
		expect(t, fs.ErrNotExist, d.Delete("/f"), d.FlipBit("/f", 0))
	}
}

func TestPowerCutWaitsForACommit(t *testing.T) {
	d := New(1, t.TempDir())
	m := d.Mount()
	host, err := m.Database("/db", 0)
	expect(t, nil, err)
	var cutter sync.WaitGroup
	expect(t, nil, m.Commit("/db", func() error {
		cutter.Go(d.PowerCut)
		for d.commits.TryRLock() { // until the cut is waiting
			d.commits.RUnlock()
		}
		return errors.Join(errorOf(m.List("/")), os.WriteFile(host, []byte("b"), 0o600))
	}))
	cutter.Wait()
	expect(t, ErrPowerOff, m.Commit("/db", func() error { return os.Remove(host) }))
	expect(t, nil, d.FlipBit("/db", 0))
	host, err = d.Mount().Database("/db", 0)
	expect(t, nil, err)
	if data, err := os.ReadFile(host); string(data) != "c" {
		t.Errorf("the database holds %q (%v)", data, err)
	}
}

func TestConcurrentWritersOfLargeFiles(t *testing.T) {
	const writers, chunks, chunkBytes = 4, 128, 65_000
	d, f := withFile(t, 1, "")
	var group sync.WaitGroup
	for w := range writers {
		group.Go(func() {
			for i := w; i < writers*chunks; i += writers {
				if err := errors.Join(f.WriteAt(int64(i)*chunkBytes, bytes.Repeat([]byte{byte(i)}, chunkBytes)), f.Sync()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	d.PowerCut()
	data, err := vfs.ReadFile(d.Mount(), "/f")
	expect(t, nil, err)
	for i := range writers * chunks {
		if bytes.Count(data[i*chunkBytes:][:chunkBytes], []byte{byte(i)}) != chunkBytes {
			t.Fatalf("chunk %d is damaged", i)
		}
	}
}
