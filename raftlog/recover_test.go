package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

func TestOnlyAnEndBeyondTheMarkIsCut(t *testing.T) {
	const broken = 7 // the last entry of the second of three segments
	harms := map[string]func(r *rig, name string, size int64) error{
		"short":   func(r *rig, name string, size int64) error { return r.disk.Truncate(name, size-1) },
		"flipped": func(r *rig, name string, size int64) error { return r.disk.FlipBit(name, size-1) },
		"missing": func(r *rig, name string, size int64) error {
			return r.disk.Truncate(name, size-int64(len(r.entries.at(broken).encoded())))
		},
	}
	for harm, do := range harms {
		for _, mark := range []uint64{1, broken - 1, broken, broken + 1} {
			t.Run(fmt.Sprintf("%s/mark=%d", harm, mark), func(t *testing.T) {
				r := newRig(t)
				r.addSegments(3, 3, 100)
				name := r.path(Name{Base: 5}, segmentExt)
				check(t, do(r, name, int64(len(r.readFile(name)))))
				r.mark.now = r.entries.through(mark).last()
				if mark >= broken {
					r.wantRefusal(ErrDamaged)
					return
				}
				check(t, r.reopen())
				r.entries, r.term = r.entries.through(broken-1), r.term+1
				r.wantEntries()
				// The third segment must not come back once the gap before it is filled.
				r.store(r.draft(1, 100, false))
				r.disk.PowerCut()
				check(t, r.reopen())
				r.wantEntries()
			})
		}
	}
}

func TestAMarkOfAnotherTermIsDamage(t *testing.T) {
	r := newRig(t)
	r.addSegments(1, 3, 100)
	r.mark.now.Term++
	r.wantRefusal(ErrDamaged)
}

func TestAFailedReadIsNotATornEnd(t *testing.T) {
	r := newRig(t)
	r.addSegments(1, 3, 100)
	r.mark.now = founding.Point
	r.disk.SetHook(func(op crashfs.Op) error {
		if op == (crashfs.Op{Kind: crashfs.Read, Name: r.path(Name{Base: 2}, segmentExt)}) {
			return syscall.EIO
		}
		return nil
	})
	wantError(t, r.reopen(), ErrDamaged)
	r.disk.SetHook(nil)
	check(t, r.reopen())
	r.wantEntries()
}

func TestAFlippedBitIsHarmlessOrDamage(t *testing.T) {
	r := newRig(t)
	r.addSegments(3, 2, 1)
	r.save(6, keepNone)
	r.addSegments(1, 1, 1)
	files := r.files()
	if len(files) != 4+3+1 {
		t.Fatalf("got %d files, want four segments, three indexes and a snapshot", len(files))
	}
	for name, sound := range files {
		for at := range sound {
			flipped := bytes.Clone(sound)
			flipped[at] ^= 1 << (at % 8)
			r.writeFile(name, flipped)
			err := r.reopen()
			if err == nil {
				err = r.entries.readAll(r.Log)
			}
			if filepath.Ext(name) != indexExt {
				if !errors.Is(err, ErrDamaged) {
					t.Fatalf("byte %d of %s: got %v, want damage", at, name, err)
				}
			} else if err != nil || !bytes.Equal(r.readFile(name), sound) {
				t.Fatalf("byte %d of %s: the index was not rebuilt: %v", at, name, err)
			}
		}
		r.writeFile(name, sound)
	}
	check(t, r.reopen())
	r.wantEntries()
}

func TestAMissingFileIsDamage(t *testing.T) {
	for _, name := range []string{"", snapshotName, "00000000000000000002.seg", "00000000000000000004.seg", "00000000000000000006.seg"} {
		r := newRig(t)
		r.addSegments(3, 2, 1)
		r.save(4, keepNone)
		check(t, r.disk.Delete(filepath.Join(testDir, name)))
		wantError(t, r.reopen(), ErrDamaged)
	}
}

func TestAnotherGroupsSegmentIsRefusedAndKept(t *testing.T) {
	for _, mark := range []Point{founding.Point, {3, 2}} {
		r := newRig(t)
		r.addSegments(1, 2, 100)
		r.group, r.mark.now = testGroup+1, mark
		r.wantRefusal(ErrDamaged)
	}
}

// A replica that was cut off holds entries that are whole, but not the committed ones.
func TestASegmentWithOtherEntriesIsDamage(t *testing.T) {
	r, other := newRig(t), newRig(t)
	other.term++
	for _, each := range []*rig{r, other} {
		each.addSegments(2, 2, 100)
		each.save(5, keepNone)
	}
	name := r.path(Name{Base: 2}, segmentExt)
	r.writeFile(name, other.readFile(name))
	wantError(t, r.entries.readAll(r.Log), ErrDamaged)
	check(t, r.disk.Delete(r.path(Name{Base: 2}, indexExt)))
	check(t, r.reopen())
	wantError(t, r.entries.readAll(r.Log), ErrDamaged)
}

func TestANewerFormatIsRefusedAndKept(t *testing.T) {
	for _, name := range []string{snapshotName, "00000000000000000002.seg"} {
		r := newRig(t)
		r.addSegments(1, 2, 100)
		r.mark.now = founding.Point
		name = filepath.Join(testDir, name)
		file := r.readFile(name)
		sealed := file
		if filepath.Ext(name) == segmentExt {
			sealed = file[:segmentHeaderBytes]
		}
		be.PutUint32(sealed[4:], FormatVersion+1)
		be.PutUint32(sealed[len(sealed)-4:], Checksum(sealed[:len(sealed)-4]))
		r.writeFile(name, file)
		r.wantRefusal(ErrNewerFormat)
	}
}

func TestRecoveryLeavesOtherFilesAlone(t *testing.T) {
	r := newRig(t)
	name := r.path(Name{Base: 99}, ".bak")
	r.writeFile(name, []byte("a copy"))
	check(t, r.reopen())
	if string(r.readFile(name)) != "a copy" {
		t.Fatal("the file has changed")
	}
}

func TestCreateRefusesAUsedFolder(t *testing.T) {
	r := newRig(t)
	check(t, Create(r.disk.Mount(), testDir, founding))
	r.addSegments(1, 1, 1)
	wantError(t, Create(r.disk.Mount(), testDir, founding), ErrDamaged)
}

// countingFS counts the bytes that are read from segments.
type countingFS struct {
	vfs.FS
	bytes *int
}

type countingFile struct {
	vfs.File
	bytes *int
}

func (c countingFS) Open(name string) (vfs.File, error) {
	f, err := c.FS.Open(name)
	if err == nil && filepath.Ext(name) == segmentExt {
		f = countingFile{f, c.bytes}
	}
	return f, err
}

func (c countingFile) ReadAt(b []byte, off int64) (int, error) {
	*c.bytes += len(b)
	return c.File.ReadAt(b, off)
}

func TestRecoveryReadsOnlyWhatFollowsTheSnapshot(t *testing.T) {
	r := newRig(t)
	r.addSegments(4, 20, 10<<10)
	r.save(r.Last().Index-3, keepNone)
	entries, want := r.Unsnapshotted()
	if entries != 3 || want != 3*int64(len(r.entries.at(2).encoded())) {
		t.Fatalf("%d entries and %d bytes follow the snapshot", entries, want)
	}
	check(t, r.Close())

	var read int
	opts := r.opts
	opts.FS = countingFS{opts.FS, &read}
	l, err := Open(opts)
	check(t, err)
	defer l.Close()
	if extra := read - int(want); extra < 0 || extra > 4*segmentHeaderBytes || l.Last() != r.entries.last() {
		t.Fatalf("read %d bytes to reach %v; %d follow the snapshot", read, l.Last(), want)
	}
}
