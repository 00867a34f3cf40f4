package vfs

import (
	"errors"
	"io"
	"os"
	"reflect"
	"testing"
)

func TestShortWritesResume(t *testing.T) {
	input := func() [][]byte { return [][]byte{[]byte("abcde"), nil, []byte("f"), []byte("ghij"), {}} }
	for limit := 1; limit <= 5; limit++ {
		buffers, got := input(), []byte("............")
		err := writeAll(2, buffers, func(off int64, vectors [][]byte) (int, error) {
			n := 0
			for _, vector := range vectors {
				n += copy(got[int(off)+n:], vector[:min(len(vector), limit-n)])
			}
			return n, nil
		})
		if err != nil || string(got) != "..abcdefghij" || !reflect.DeepEqual(buffers, input()) {
			t.Errorf("%d bytes a call: wrote %q (%v) and left the buffers as %q", limit, got, err, buffers)
		}
	}
	err := writeAll(0, input(), func(int64, [][]byte) (int, error) { return 0, nil })
	if !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("a write that takes nothing gave %v", err)
	}
}

func TestOnlyTheOwnerHasAccess(t *testing.T) {
	t.Chdir(t.TempDir())
	_, err := OS.Database("db", 0)
	if err := errors.Join(err, MkdirAll(OS, "dir"), WriteAtomic(OS, "file", nil)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]os.FileMode{"db": 0o600, "file": 0o600, "dir": 0o700} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v (%v), want mode %v", name, info, err, want)
		}
	}
}
