package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
)

// interruptible is a reader whose Read returns when its context ends.
type interruptible struct {
	ctx    context.Context
	source io.Reader
	buf    []byte
}

func newInterruptible(ctx context.Context, source io.Reader) *interruptible {
	return &interruptible{ctx: ctx, source: source, buf: make([]byte, 256<<10)}
}

// Read leaves its goroutine behind when interrupted: a blocked read of standard
// input cannot be cancelled, and ends with the process.
func (r *interruptible) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	var n int
	var err error
	done := make(chan struct{})
	buf := r.buf[:min(len(p), len(r.buf))]
	go func() {
		n, err = r.source.Read(buf)
		close(done)
	}()
	select {
	case <-done:
	case <-r.ctx.Done():
	}
	// Ctrl-C also ends the other side of a pipe, which must not pass for the end of the input.
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	return copy(p, buf[:n]), err
}

var (
	errLineTooLong = errors.New("line too long")
	errUTF16       = errors.New("the input is UTF-16; save it as UTF-8, or pass it through `iconv -f UTF-16 -t UTF-8`")
)

const byteOrderMark = "\ufeff"

// lineReader splits text at LF or CRLF, in memory bounded by the longest line allowed.
type lineReader struct {
	in       *bufio.Reader
	maxBytes int
	number   int64 // of the line that next last returned or failed on
	ended    bool
}

func newLineReader(r io.Reader, maxBytes int) *lineReader {
	return &lineReader{in: bufio.NewReaderSize(r, maxBytes+len(byteOrderMark+"\r\n")), maxBytes: maxBytes}
}

// next returns a line that is valid until the next call, or io.EOF. A line cut
// short by an error is never returned.
func (r *lineReader) next() ([]byte, error) {
	if r.ended {
		return nil, io.EOF
	}
	r.number++
	line, err := r.in.ReadSlice('\n')
	if r.number == 1 {
		if bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff}) {
			return nil, errUTF16
		}
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
	}
	switch {
	case err == nil:
		line = line[:len(line)-1]
		if n := len(line); n > 0 && line[n-1] == '\r' {
			line = line[:n-1]
		}
	case errors.Is(err, bufio.ErrBufferFull):
		return nil, errLineTooLong
	case errors.Is(err, io.EOF) && len(line) > 0:
		r.ended = true
	default:
		return nil, err
	}
	if len(line) > r.maxBytes {
		return nil, errLineTooLong
	}
	return line, nil
}
