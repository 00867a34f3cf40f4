package clustertest

import (
	"os"
	"path"
	"testing"

	"github.com/millrace-io/millrace/internal/vfs"
)

// memoryDir holds a crashable disk's databases, in memory where the system
// allows. Their real syncs prove nothing, and stall whenever the machine's disk is busy.
func memoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "millrace-test-") //nolint:usetesting // t.TempDir takes no parent
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// thinFS keeps a node's ballast, which is never read, as a hole. On a
// crashable disk that takes the same space, and no memory for each of hundreds of nodes.
type thinFS struct{ vfs.FS }

func (t thinFS) Create(name string) (vfs.File, error) {
	f, err := t.FS.Create(name)
	if err == nil && path.Base(name) == "ballast" {
		f = hole{f}
	}
	return f, err
}

type hole struct{ vfs.File }

func (h hole) WriteAt(off int64, buffers ...[]byte) error {
	for _, b := range buffers {
		off += int64(len(b))
	}
	return h.Truncate(off)
}
