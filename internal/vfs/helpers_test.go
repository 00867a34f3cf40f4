package vfs_test

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/internal/vfs/crashfs"
)

// atStep runs interrupt in place of the disk's call number n, counted from 0.
func atStep(disk *crashfs.Disk, n int, interrupt func() error) {
	disk.SetHook(func(crashfs.Op) error {
		if n--; n == -1 {
			return interrupt()
		}
		return nil
	})
}

func TestWriteAtomicLeavesOldOrNew(t *testing.T) {
	old, next := strings.Repeat("o", 3000), strings.Repeat("n", 2000)
	for seed := range uint64(1200) {
		disk := crashfs.New(seed, "")
		is(t, vfs.WriteAtomic(disk.Mount(), "/f", []byte(old)), nil)
		atStep(disk, int(seed%6), func() error {
			if seed/6%2 == 0 {
				disk.PowerCut()
			}
			return syscall.EIO
		})
		failure := vfs.WriteAtomic(disk.Mount(), "/f", []byte(next))
		disk.SetHook(nil)
		disk.PowerCut()
		got, err := vfs.ReadFile(disk.Mount(), "/f")
		if string(got) != next && (failure == nil || string(got) != old) {
			t.Fatalf("seed %d: after %v the file holds %.20q (%v)", seed, failure, got, err)
		}
	}
}

func TestMkdirAllFinishesAKilledAttempt(t *testing.T) {
	for seed := range uint64(300) {
		disk := crashfs.New(seed, "")
		atStep(disk, int(seed%6), func() error { disk.Kill(); return nil })
		is(t, vfs.MkdirAll(disk.Mount(), "/a/b/c"), crashfs.ErrPowerOff)
		is(t, vfs.MkdirAll(disk.Mount(), "/a/b/c"), nil)
		disk.PowerCut()
		if _, err := disk.Mount().List("/a/b/c"); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestMkdirAllPassesOnlyExistingFoldersThatItCannotSync(t *testing.T) {
	for _, fault := range []error{syscall.EACCES, syscall.EIO} {
		disk := crashfs.New(1, "")
		is(t, disk.Mount().Mkdir("/home"), nil)
		disk.SetHook(func(op crashfs.Op) error {
			if op == (crashfs.Op{Kind: crashfs.SyncDir, Name: "/"}) {
				return fault
			}
			return nil
		})
		is(t, vfs.MkdirAll(disk.Mount(), "/new"), fault)
		if err := vfs.MkdirAll(disk.Mount(), "/home/data"); (err == nil) != errors.Is(fault, fs.ErrPermission) {
			t.Errorf("with %v above an existing folder: %v", fault, err)
		}
	}
}
