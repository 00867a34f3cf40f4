//go:build powercut && linux

package tests

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	isolatedEnv = "TESTS_OWN_MOUNTS"

	ext4Shutdown   = 0x8004587D // EXT4_IOC_SHUTDOWN
	ext4NoLogFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
)

// withOwnMounts runs body in a copy of the test process that has a mount namespace to itself.
// However that process ends, the kernel drops its mounts and their loop devices, and this one its files.
func withOwnMounts(t *testing.T, body func()) {
	if os.Getenv(isolatedEnv) != "" {
		body()
		return
	}
	if os.Geteuid() != 0 {
		t.Skip("power cuts need root, to mount disk images; run `sudo make powercut`")
	}
	for _, name := range []string{"mkfs.ext4", "mount", "losetup"} {
		if _, err := exec.LookPath(name); err != nil {
			t.Skipf("power cuts need e2fsprogs and util-linux: %v", err)
		}
	}
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		t.Skipf("power cuts need loop devices: %v", err)
	}
	var timeout time.Duration
	if deadline, ok := t.Deadline(); ok {
		timeout = time.Until(deadline) * 9 / 10
	}
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$", fmt.Sprint("-test.v=", testing.Verbose()), "-test.timeout="+timeout.String())
	dir := t.TempDir()
	cmd.Env = append(os.Environ(), isolatedEnv+"=1", binaryEnv+"="+binary, "TMPDIR="+dir, "GOTMPDIR="+dir)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		t.Fatalf("the run in a mount namespace failed: %v", err)
	}
}

// disk is a loop-mounted ext4 image, whose power can be cut.
type disk struct {
	t          *testing.T
	image, dir string
	root       *os.File // nil unless mounted
}

func newDisk(t *testing.T, bytes int64) *disk {
	t.Helper()
	parent := t.TempDir()
	d := &disk{t: t, image: filepath.Join(parent, "image"), dir: filepath.Join(parent, "mount")}
	must(t, os.Mkdir(d.dir, 0o700))
	must(t, os.WriteFile(d.image, nil, 0o600))
	must(t, os.Truncate(d.image, bytes))
	d.tool("mkfs.ext4", "-q", "-F", "-b", "4096", "-E", "lazy_itable_init=1,lazy_journal_init=1", d.image)
	t.Cleanup(d.unmount)
	d.mount()
	return d
}

func (d *disk) tool(name string, args ...string) string {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(d.t.Context()), patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	if err != nil {
		d.t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
	return string(out)
}

func (d *disk) path(name string) string { return filepath.Join(d.dir, name) }

// mount puts off the journal's own commits, so that only a sync makes a write last.
func (d *disk) mount() {
	d.t.Helper()
	d.tool("mount", "-t", "ext4", "-o", "loop,commit=300,noinit_itable", d.image, d.dir)
	var err error
	d.root, err = os.Open(d.dir)
	must(d.t, err)
}

// powerOff drops all that has not reached the image. A sync under way may
// then falsely succeed, so the disk's user must have been sent SIGKILL.
func (d *disk) powerOff() {
	d.t.Helper()
	must(d.t, unix.IoctlSetPointerInt(int(d.root.Fd()), ext4Shutdown, ext4NoLogFlush))
}

// unmount waits for the loop device to go: while anything holds it, the page cache lives on.
func (d *disk) unmount() {
	d.t.Helper()
	if d.root == nil {
		return
	}
	_ = d.root.Close() // it was only read
	d.root = nil
	must(d.t, unix.Unmount(d.dir, 0))
	waitFor(d.t, "the release of "+d.image, func() bool { return d.tool("losetup", "-j", d.image) == "" })
}

// The control: were the cut too gentle, the other test would pass with no syncs at all.
func TestPowerCutLosesUnsyncedData(t *testing.T) {
	withOwnMounts(t, func() {
		const cuts = 10
		d := newDisk(t, 64<<20)
		for cut := range cuts {
			file, err := os.Create(d.path(fmt.Sprint(cut)))
			must(t, err)
			_, err = file.WriteString("synced")
			must(t, err)
			must(t, file.Sync())
			must(t, d.root.Sync())
			_, err = file.WriteString(", and only written")
			must(t, err)
			must(t, file.Close())

			d.powerOff()
			d.unmount()
			d.mount()
			got, err := os.ReadFile(file.Name())
			must(t, err)
			if string(got) != "synced" {
				t.Fatalf("after cut %d the file holds %q, want only its synced part", cut+1, got)
			}
		}
		t.Logf("each of %d cuts kept the synced write and lost the other", cuts)
	})
}
