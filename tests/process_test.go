//go:build linux

package tests

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// command prepares a run of millrace that sees none of the user's settings, and dies with the test process.
func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MILLRACE_") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// server is a `serve` or `dev` process, which may be started many times. Its log spans them all.
type server struct {
	t          *testing.T
	name, host string
	args       []string
	logPath    string

	cmd    *exec.Cmd
	exited chan struct{}
}

func newServer(t *testing.T, name, host string, args ...string) *server {
	t.Helper()
	s := &server{t: t, name: name, host: host, args: append(args, "--bind", host), logPath: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(func() {
		if s.cmd == nil {
			return
		}
		_ = s.cmd.Process.Kill() // it may have exited
		<-s.exited
		log := s.log()
		for _, sign := range []string{"panic:", "fatal error:", "DATA RACE", "fenced"} {
			if strings.Contains(log, sign) {
				t.Errorf("the log of %s has %q", name, sign)
			}
		}
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-8<<10):])
		}
	})
	return s
}

func (s *server) start() {
	s.t.Helper()
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(s.t, err)
	defer log.Close()
	cmd, exited := command(s.t.Context(), s.args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	must(s.t, cmd.Start())
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(exited)
	}()
}

func (s *server) log() string {
	s.t.Helper()
	log, err := os.ReadFile(s.logPath)
	must(s.t, err)
	return string(log)
}

func (s *server) signal(sig syscall.Signal) {
	s.t.Helper()
	if err := s.cmd.Process.Signal(sig); err != nil {
		s.t.Fatalf("%s did not live to get signal %q: %v", s.name, sig, err)
	}
}

func (s *server) wait() *os.ProcessState {
	s.t.Helper()
	select {
	case <-s.exited:
	case <-time.After(patience):
		s.t.Fatalf("%s did not exit in %v", s.name, patience)
	}
	return s.cmd.ProcessState
}

// stop expects a clean exit.
func (s *server) stop(sig syscall.Signal) {
	s.t.Helper()
	s.signal(sig)
	if state := s.wait(); !state.Success() {
		s.t.Fatalf("%s after signal %q: %v", s.name, sig, state)
	}
}

// kill signals every server before it waits for any.
func kill(servers ...*server) {
	for _, s := range servers {
		s.signal(syscall.SIGKILL)
	}
	for _, s := range servers {
		s.wait()
	}
}

// loopbackNet returns "127.x.y.", for the test's use alone. A listener in it warns off other tests, in any process.
func loopbackNet(t *testing.T) string {
	t.Helper()
	must(t, touchSources())
	var err error
	for range 20 {
		prefix := fmt.Sprintf("127.%d.%d.", 16+rand.IntN(224), rand.IntN(256))
		var claim net.Listener
		if claim, err = new(net.ListenConfig).Listen(t.Context(), "tcp", prefix+"254:7400"); err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			return prefix
		}
	}
	t.Fatalf("found no free loopback addresses: %v", err)
	return ""
}
