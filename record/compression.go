package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compression is a codec for a batch's records.
type Compression int8

// The codecs, numbered as in a batch's attributes.
const (
	None Compression = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var compressionNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func (c Compression) String() string {
	if c < 0 || int(c) >= len(compressionNames) {
		return fmt.Sprintf("codec %d", int(c))
	}
	return compressionNames[c]
}

// ParseCompression is the inverse of String.
func ParseCompression(name string) (Compression, error) {
	i := slices.Index(compressionNames, name)
	if i < 0 {
		return None, fmt.Errorf("unknown compression %q: use one of %s", name, strings.Join(compressionNames, ", "))
	}
	return Compression(i), nil
}

var (
	errDecodedTooLarge = fmt.Errorf("%w: it needs more than %d bytes to decompress", ErrTooLarge, MaxDecodedBytes)
	errUnknownCodec    = errors.New("no such codec")
)

// scratch holds a buffer and codec state, each made on first use.
// What its methods return is valid until the next call.
type scratch struct {
	buf []byte
	src bytes.Reader

	gzipReader gzip.Reader
	gzipWriter *gzip.Writer
	lz4Reader  *lz4.Reader
	lz4Writer  *lz4.Writer
	zstdReader *zstd.Decoder
	zstdWriter *zstd.Encoder
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *scratch) compress(c Compression, src []byte) (_ []byte, err error) {
	switch c {
	case Gzip:
		if s.gzipWriter == nil {
			s.gzipWriter = gzip.NewWriter(nil)
		}
		err = s.writeStream(s.gzipWriter, src)
	case Snappy:
		s.buf = s2.EncodeSnappy(s.buf[:cap(s.buf)], src)
	case LZ4:
		if s.lz4Writer == nil {
			w := lz4.NewWriter(nil)
			if err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)); err != nil {
				return nil, err
			}
			s.lz4Writer = w
		}
		err = s.writeStream(s.lz4Writer, src)
	case Zstd:
		if s.zstdWriter == nil {
			s.zstdWriter, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
				zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
			if err != nil {
				return nil, err
			}
		}
		s.buf = s.zstdWriter.EncodeAll(src, s.buf[:0])
	default:
		err = errUnknownCodec
	}
	return s.buf, err
}

type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

func (s *scratch) writeStream(w streamWriter, src []byte) error {
	out := bytes.NewBuffer(s.buf[:0])
	w.Reset(out)
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	s.buf = out.Bytes()
	return err
}

func (s *scratch) decompress(c Compression, src []byte) ([]byte, error) {
	s.buf = s.buf[:0]
	s.src.Reset(src)
	defer s.src.Reset(nil)
	var err error
	switch c {
	case Gzip:
		if err = s.gzipReader.Reset(&s.src); err == nil {
			err = s.readStream(&s.gzipReader)
		}
	case Snappy:
		err = s.readSnappy(src)
	case LZ4:
		if s.lz4Reader == nil {
			s.lz4Reader = lz4.NewReader(nil)
		}
		s.lz4Reader.Reset(&s.src)
		err = s.readStream(s.lz4Reader)
	case Zstd:
		err = s.readZstd(src)
	default:
		err = errUnknownCodec
	}
	switch {
	case errors.Is(err, ErrTooLarge), len(s.buf) > MaxDecodedBytes:
		return nil, errDecodedTooLarge
	case err != nil:
		return nil, corrupt("%v: %v", c, err)
	}
	return s.buf, nil
}

// readStream stops once the buffer holds more than MaxDecodedBytes.
func (s *scratch) readStream(r io.Reader) error {
	for len(s.buf) <= MaxDecodedBytes {
		s.reserve(1)
		n, err := r.Read(s.buf[len(s.buf):cap(s.buf)])
		s.buf = s.buf[:len(s.buf)+n]
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return errDecodedTooLarge
}

// reserve makes room for n more bytes. The buffer grows to at most a byte beyond the limit.
func (s *scratch) reserve(n int) {
	if need := len(s.buf) + n; need > cap(s.buf) {
		size := max(2*need, 64<<10)
		if size >= MaxDecodedBytes {
			size = MaxDecodedBytes + 1
		}
		s.buf = append(make([]byte, 0, size), s.buf...)
	}
}

func (s *scratch) readZstd(src []byte) (err error) {
	if s.zstdReader == nil {
		s.zstdReader, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxMemory(MaxDecodedBytes), zstd.WithDecoderMaxWindow(MaxDecodedBytes))
		if err != nil {
			return err
		}
	}
	s.buf, err = s.zstdReader.DecodeAll(src, s.buf)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return errDecodedTooLarge
	}
	return err
}

// Java clients wrap snappy in xerial's framing: a magic string, two versions, then blocks
// that each follow their length.
const (
	xerialMagic       = "\x82SNAPPY\x00"
	xerialHeaderBytes = 16
)

func (s *scratch) readSnappy(src []byte) error {
	if len(src) < xerialHeaderBytes || string(src[:len(xerialMagic)]) != xerialMagic {
		return s.readSnappyBlock(src)
	}
	for src = src[xerialHeaderBytes:]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if err := s.readSnappyBlock(src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func (s *scratch) readSnappyBlock(src []byte) error {
	n, err := snappy.DecodedLen(src)
	if err != nil {
		return err
	}
	start := len(s.buf)
	if n > MaxDecodedBytes-start {
		return errDecodedTooLarge
	}
	s.reserve(n)
	s.buf = s.buf[:start+n]
	// The lenient decoder also takes S2, which other clients could not read back.
	_, err = snappy.DecodeStrict(s.buf[start:], src)
	return err
}
