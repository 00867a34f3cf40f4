package clustertest

import (
	"bytes"
	"log/slog"
	"sync"
)

const maxJournalBytes = 1 << 20

// journal keeps the latest lines that a cluster has logged.
type journal struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (j *journal) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(j, nil))
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.lines.Len() > maxJournalBytes {
		_, _ = j.lines.ReadBytes('\n')
	}
	return j.lines.Write(line)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lines.String()
}
