package node

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/millrace-io/millrace/internal/consensus"
	"github.com/millrace-io/millrace/internal/vfs"
	"github.com/millrace-io/millrace/raftlog"
)

const (
	identityMagic = "MRID"

	identityName = "identity"
	lockName     = "lock"
	stateName    = "state.db"
	catalogName  = "catalog"
	topicsName   = "topics"
	scratchName  = "scratch"
)

// identity says whose a data folder is.
type identity struct {
	Disk      uint64   `json:"disk"`
	Cluster   string   `json:"cluster"`
	Name      string   `json:"name"`
	ClusterID uint64   `json:"cluster_id"`         // 0 until the node belongs to a cluster
	Founders  []uint64 `json:"founders,omitempty"` // only on the node that formed it
}

// folder is an open, locked data folder.
type folder struct {
	identity
	fs    vfs.FS
	dir   string
	lock  io.Closer
	state *consensus.State
}

func openFolder(cfg Config) (*folder, error) {
	f := &folder{fs: cfg.FS, dir: cfg.Data}
	if err := vfs.MkdirAll(f.fs, f.dir); err != nil {
		return nil, fmt.Errorf("cannot use %s as the data folder: %w", f.dir, err)
	}
	// Before the lock, which would leave a file in someone else's folder.
	if _, err := f.isNew(); err != nil {
		return nil, err
	}
	var err error
	if f.lock, err = f.fs.Lock(f.path(lockName)); errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("data folder %s is locked: another node is running on it; stop that one, or use another folder", f.dir)
	} else if err != nil {
		return nil, fmt.Errorf("cannot use %s as the data folder: %w", f.dir, err)
	}
	if err := f.load(cfg); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) isNew() (bool, error) {
	names, err := f.fs.List(f.dir)
	if err != nil || slices.Contains(names, identityName) {
		return false, err
	}
	for _, name := range names {
		if !slices.Contains([]string{lockName, stateName, identityName + ".tmp", "lost+found"}, name) {
			return false, fmt.Errorf("%s is not a Millrace data folder: it holds %q and no identity file; use an empty folder", f.dir, name)
		}
	}
	return true, nil
}

func (f *folder) load(cfg Config) error {
	isNew, err := f.isNew()
	if err != nil {
		return err
	}
	if isNew {
		f.Disk = randomID()
	} else if err := f.readIdentity(); err != nil {
		return err
	}
	// A name that only follows the host's may change under a node that nobody looks after.
	if host, _ := os.Hostname(); f.ClusterID != 0 && cfg.Name == host {
		cfg.Name = f.Name
	}
	if f.ClusterID != 0 && (f.Cluster != cfg.Cluster || f.Name != cfg.Name) {
		return fmt.Errorf("data folder %s belongs to node %s of cluster %s, not to %s of %s; correct --name and --cluster, or use another folder",
			f.dir, f.Name, f.Cluster, cfg.Name, cfg.Cluster)
	}
	f.Cluster, f.Name = cfg.Cluster, cfg.Name
	if f.state, err = consensus.OpenState(f.fs, f.path(stateName), f.Disk, isNew); err != nil {
		return fmt.Errorf("cannot start from data folder %s: %w", f.dir, err)
	}
	if isNew {
		return f.save(f.identity)
	}
	return f.fs.Remove(f.path(scratchName))
}

func (f *folder) readIdentity() error {
	b, err := vfs.ReadFile(f.fs, f.path(identityName))
	if err != nil {
		return err
	}
	if b, err = raftlog.Unseal(identityMagic, b); errors.Is(err, raftlog.ErrNewerFormat) {
		return fmt.Errorf("data folder %s was %w; run the release that wrote it, or a later one", f.dir, err)
	} else if err != nil {
		return fmt.Errorf("%s is not Millrace's, or is %w", f.path(identityName), err)
	}
	return json.Unmarshal(b, &f.identity)
}

func (f *folder) save(id identity) error {
	b, err := json.Marshal(id)
	if err != nil {
		return err
	}
	return vfs.WriteAtomic(f.fs, f.path(identityName), raftlog.Seal(identityMagic, b))
}

func (f *folder) close() (err error) {
	if f.state != nil {
		err = f.state.Close()
	}
	return errors.Join(err, f.lock.Close())
}

// randomID is never 0.
func randomID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return max(binary.BigEndian.Uint64(b[:]), 1)
}
