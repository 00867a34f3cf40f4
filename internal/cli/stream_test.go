package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// process is a running command whose pipes the test holds.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout io.ReadCloser
	lines  *bufio.Scanner
	stderr strings.Builder
}

func (c *testCluster) spawn(args ...string) *process {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	p := &process{t: c.t, cmd: exec.CommandContext(ctx, "millrace", append(args, "--server", c.server)...)}
	p.cmd.Env, p.cmd.Stderr = []string{"GORACE=" + raceOptions}, &p.stderr
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	p.check(err)
	p.stdout, err = p.cmd.StdoutPipe()
	p.check(err)
	p.lines = bufio.NewScanner(p.stdout)
	p.check(p.cmd.Start())
	c.t.Cleanup(func() {
		cancel()
		_ = p.cmd.Wait() // ends has judged it, unless the test failed first
	})
	return p
}

func (p *process) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) send(text string) {
	_, err := io.WriteString(p.stdin, text)
	p.check(err)
}

func (p *process) expect(line string) {
	p.t.Helper()
	if p.lines.Scan(); p.lines.Text() != line {
		p.t.Fatalf("%v printed %q; want %q", p.cmd.Args, p.lines.Text(), line)
	}
}

func (p *process) ends(code int, stderrSuffix string) {
	p.t.Helper()
	err := p.cmd.Wait()
	if got := p.stderr.String(); p.cmd.ProcessState.ExitCode() != code || !strings.HasSuffix(got, stderrSuffix) || (code == 0 && got != "") {
		p.t.Fatalf("%v ended with %v and %q; want exit code %d and %q", p.cmd.Args, err, got, code, stderrSuffix)
	}
}

func TestLinesFlowAsTheyArrive(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.must("", "topic", "create", "t")
	producer, follower := c.spawn("produce", "t", "--print-acks"), c.spawn("consume", "t", "--follow")
	producer.send("one\n")
	producer.expect(`{"line":1,"partition":0,"offset":0}`)
	follower.expect("one")
	producer.send("two\nunfinish")
	producer.expect(`{"line":2,"partition":0,"offset":1}`)
	follower.expect("two")

	producer.check(producer.cmd.Process.Signal(os.Interrupt))
	producer.ends(1, "interrupted\nWritten: 2 lines (1-2). No other line was written.\n")
	follower.check(follower.cmd.Process.Signal(os.Interrupt))
	follower.ends(0, "")

	follower = c.spawn("consume", "t", "--follow", "--from", "1")
	follower.expect("two")
	follower.check(follower.stdout.Close())
	c.must("three\n", "produce", "t")
	follower.ends(0, "")
	if got := c.must("", "consume", "t"); got != "one\ntwo\nthree\n" {
		t.Errorf("the topic holds %q", got)
	}
}

func TestProduceAccountsForAnOutage(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.must("", "topic", "create", "t")
	c.must("first\n", "produce", "t")
	producer := c.spawn("produce", "t", "--print-acks", "--timeout", "2s")
	producer.send("one\n")
	producer.expect(`{"line":1,"partition":0,"offset":1}`)
	c.stop()
	producer.send("two\n") // the input stays open, so the failure alone must end the command
	producer.ends(1, "No other line was written.\n")
	if got := producer.stderr.String(); !strings.Contains(got, "line 2: ") || !strings.Contains(got, "Written: 1 line (1).") {
		t.Errorf("got %q", got)
	}
}

func TestBytesSurviveTheRoundTrip(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	input := []byte(strings.Repeat("x", 1<<20) + "\n")
	for range ledgerLines + 1000 {
		for range random.IntN(4) {
			if b := byte(random.Uint32()); b != '\n' && b != '\r' {
				input = append(input, b)
			}
		}
		input = append(input, '\n')
	}
	c.must("", "topic", "create", "t")
	c.must(string(input), "produce", "t")
	if c.must("", "consume", "t") != string(input) {
		t.Error("the output differs from the input")
	}
}

func TestLineLimit(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.must("", "topic", "create", "t", "--set", "max.message.bytes=4KiB")
	// The first overflows only with its framing, and the others overflow the line buffer.
	for _, size := range []int{4090, 4100, 1 << 20} {
		got := c.try(&app{}, "a\nb\n"+strings.Repeat("x", size)+"\nc\n", "produce", "t")
		for _, want := range []string{"line 3 is too long", "at most 4096 bytes", "Written: 2 lines (1-2)."} {
			if got.code != 1 || !strings.Contains(got.stderr, want) {
				t.Errorf("a line of %d bytes gave %+v; want %q", size, got, want)
			}
		}
	}
	c.must(fmt.Sprintf(`{"value":"%s"}`, strings.Repeat(`\u0000`, 4000)), "produce", "t", "--json")
	if got := c.must("", "consume", "t"); got != "a\nb\na\nb\na\nb\n"+strings.Repeat("\x00", 4000)+"\n" {
		t.Errorf("the topic holds %q", got)
	}
}

func TestOnATerminal(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.must("", "topic", "create", "t")
	c.must("\ufeffé\t\x1b[2J\r\xff\u009b\u202e\r\n", "produce", "t")
	if got := c.try(&app{stdoutTTY: true}, "", "consume", "t"); got.stdout != "é\t"+`\x1b[2J\r\xff\u009b\u202e`+"\n" {
		t.Errorf("got %+v", got)
	}
	for _, answer := range []string{"", "\n", "no\n"} {
		got := c.try(&app{stdinTTY: true}, answer, "topic", "delete", "t")
		if got.code != 1 || !strings.Contains(got.stderr, "topic t from cluster plant, with 1 record (") {
			t.Errorf("the answer %q gave %+v", answer, got)
		}
	}
	if got := c.try(&app{stdinTTY: true}, "y\n", "topic", "delete", "t"); got.code != 0 || c.must("", "topic", "list", "--json") != "[]\n" {
		t.Errorf("yes gave %+v", got)
	}
}

func TestAnEchoedSignalCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for pause, want := range map[time.Duration]bool{time.Millisecond: false, time.Second: true} {
			signals := make(chan os.Signal, 2)
			signals <- os.Interrupt
			time.AfterFunc(pause, func() {
				signals <- os.Interrupt
				close(signals)
			})
			if got := awaitSecondSignal(signals, func() {}); got != want {
				t.Errorf("a repeat after %v counted: %v", pause, got)
			}
		}
	})
}

func TestASecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.must("", "topic", "create", "t")
	c.must(strings.Repeat("x", 1<<20), "produce", "t")
	// The record overfills the pipe, so the command cannot finish by itself.
	stuck := c.spawn("consume", "t")
	_, err := stuck.stdout.Read(make([]byte, 1))
	stuck.check(err)
	stuck.check(stuck.cmd.Process.Signal(os.Interrupt))
	stuck.check(stuck.cmd.Process.Signal(syscall.SIGTERM))
	stuck.ends(1, "second signal\n")
}
