package main

import (
	"bytes"
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const shellBytes = 200e6

// shell pipes lines through `produce` and takes them back from `consume`. Each time includes the
// start of the command.
func shell(ctx context.Context, generic cluster, t topic, s settings) (sample, error) {
	c := generic.(*millraceCluster)
	text, err := sampleLines(s.Data)
	if err != nil {
		return nil, err
	}
	size := int(s.scaled(shellBytes))
	text = bytes.Repeat(text, size/len(text)+1)
	text = text[:size+bytes.IndexByte(text[size:], '\n')+1]
	lines := float64(bytes.Count(text, []byte("\n")))

	rate := func(verb string, in io.Reader, out io.Writer) (float64, error) {
		start := time.Now()
		err := pipe(ctx, in, out, c.binary, verb, t.name, "--server", strings.Join(c.hosts, ","))
		return lines / time.Since(start).Seconds(), err
	}
	figures := sample{lineLength: float64(len(text)) / lines}
	if figures[producedLines], err = rate("produce", bytes.NewReader(text), nil); err != nil {
		return nil, err
	}
	var consumed maphash.Hash
	if figures[consumedLines], err = rate("consume", nil, &consumed); err != nil {
		return nil, err
	}
	if consumed.Sum64() != maphash.Bytes(consumed.Seed(), text) {
		return nil, fmt.Errorf("%w: consume did not return the lines that were produced", errWrongData)
	}
	return figures, nil
}

// sampleLines gives the largest CSV file in folder, or generated rows if folder is empty.
// Every line ends in a bare newline, as those that `consume` prints do.
func sampleLines(folder string) ([]byte, error) {
	var text []byte
	if folder == "" {
		row := telemetryRecords.maker()
		for id := range int64(rowCount) {
			text = append(append(text, row(id)...), '\n')
		}
		return text, nil
	}
	paths, err := filepath.Glob(filepath.Join(folder, "*.csv"))
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if len(content) > len(text) {
			text = content
		}
	}
	if len(text) == 0 {
		return nil, fmt.Errorf("%s holds no CSV file; name a folder that does, by its full path", folder)
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return append(bytes.TrimSuffix(text, []byte("\n")), '\n'), nil
}
