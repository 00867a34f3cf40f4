package consensus

import (
	"errors"
	"fmt"
	"runtime/debug"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/millrace-io/millrace/raftlog"
)

// GuardBolt runs the first reading of a Bolt file. Bolt panics or faults on a bad page; that becomes raftlog.ErrDamaged.
func GuardBolt(name string, read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s is %w: %v", name, raftlog.ErrDamaged, cause)
		}
	}()
	err = read()
	if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) || errors.Is(err, bolterrors.ErrVersionMismatch) {
		return fmt.Errorf("%s is %w: %w", name, raftlog.ErrDamaged, err)
	}
	return err
}
