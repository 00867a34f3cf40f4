//go:build linux

package tests

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	feedLines = 50
	feedPause = 3 * time.Millisecond
)

// produceThrough feeds rows slowly to `produce --print-acks` on an empty topic of one partition, and calls
// fault after a random acknowledgement. Each line must be acknowledged once, in order, at its own offset.
func (c cluster) produceThrough(topic string, rows []byte, random *rand.Rand, fault func()) {
	t := c.t
	t.Helper()
	lines := slices.Collect(bytes.Lines(rows))
	faultAfter := len(lines)/10 + random.IntN(len(lines)/3)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var stderr bytes.Buffer
	cmd := command(ctx, "produce", topic, "--print-acks", c.serverFlag())
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())

	var (
		pipes         sync.WaitGroup
		acks          []string
		exit          error
		due, happened = make(chan struct{}), make(chan struct{})
	)
	defer pipes.Wait()
	defer cancel()
	pipes.Go(func() {
		defer stdin.Close()
		// Lines flow during the fault, but the last wait for it, so that some acknowledgements surely follow it.
		held := len(lines) * 9 / 10
		feed(stdin, lines[:held])
		select {
		case <-happened:
			feed(stdin, lines[held:])
		case <-ctx.Done():
		}
	})
	pipes.Go(func() {
		defer cancel()
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			if acks = append(acks, scanner.Text()); len(acks) == faultAfter {
				close(due)
			}
		}
		exit = cmd.Wait()
	})
	select {
	case <-due:
		t.Logf("the fault follows acknowledgement %d of %d", faultAfter, len(lines))
		fault()
		close(happened)
	case <-ctx.Done():
	}
	pipes.Wait()

	if exit != nil || len(acks) != len(lines) {
		t.Fatalf("produce acknowledged %d of %d lines; exit: %v\n%s", len(acks), len(lines), exit, &stderr)
	}
	for i, ack := range acks {
		if want := fmt.Sprintf(`{"line":%d,"partition":0,"offset":%d}`, i+1, i); ack != want {
			t.Fatalf("got acknowledgement %s, want %s", ack, want)
		}
	}
}

func feed(w io.Writer, lines [][]byte) {
	for chunk := range slices.Chunk(lines, feedLines) {
		if _, err := w.Write(bytes.Join(chunk, nil)); err != nil {
			return // the reader has gone, and its exit code tells why
		}
		time.Sleep(feedPause)
	}
}
