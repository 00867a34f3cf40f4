package latest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"

	"github.com/millrace-io/millrace/internal/vfs"
)

const sumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// folder is the scratch folder, made on first use. Nothing in it is synced or outlives a Set.
type folder struct {
	fsys       vfs.FS
	dir        string
	blockBytes int
	made       int // spools so far
	open       map[*spool]struct{}
}

func (f *folder) create() (*spool, error) {
	if f.made == 0 {
		if err := f.fsys.Mkdir(f.dir); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		f.open = map[*spool]struct{}{}
	}
	f.made++
	name := filepath.Join(f.dir, strconv.Itoa(f.made))
	file, err := f.fsys.Create(name)
	if err != nil {
		return nil, err
	}
	s := &spool{folder: f, name: name, file: file, block: make([]byte, 0, f.blockBytes)}
	f.open[s] = struct{}{}
	return s, nil
}

func (f *folder) remove() (err error) {
	for s := range f.open {
		err = errors.Join(err, s.file.Close())
	}
	clear(f.open)
	return errors.Join(err, f.fsys.Remove(f.dir))
}

// spool is a scratch file that is written once and then read once. Each block ends in a checksum,
// because a flipped bit here would remove the wrong record.
type spool struct {
	folder   *folder
	name     string
	file     vfs.File
	size, at int64 // bytes of the file written, and read
	block    []byte
	unread   []byte // of block
}

func (s *spool) write(p []byte) error {
	for {
		n := min(len(p), cap(s.block)-sumBytes-len(s.block))
		s.block = append(s.block, p[:n]...)
		if p = p[n:]; len(p) == 0 {
			return nil
		}
		if err := s.flush(); err != nil {
			return err
		}
	}
}

func (s *spool) flush() error {
	if len(s.block) == 0 {
		return nil
	}
	block := le.AppendUint32(s.block, crc32.Checksum(s.block, castagnoli))
	err := s.file.WriteAt(s.size, block)
	s.size += int64(len(block))
	s.block = s.block[:0]
	return err
}

// seal ends the writing. The spool then holds no buffer until it is read.
func (s *spool) seal() error {
	err := s.flush()
	s.block = nil
	return err
}

func (s *spool) more() bool { return len(s.unread) > 0 || s.at < s.size }

// read fills p.
func (s *spool) read(p []byte) error {
	for {
		n := copy(p, s.unread)
		s.unread = s.unread[n:]
		if p = p[n:]; len(p) == 0 {
			return nil
		}
		if err := s.fill(); err != nil {
			return fmt.Errorf("read %s at byte %d: %w", s.name, s.at, err)
		}
	}
}

func (s *spool) fill() error {
	if s.at == s.size {
		return io.ErrUnexpectedEOF
	}
	if s.block == nil {
		s.block = make([]byte, s.folder.blockBytes)
	}
	block := s.block[:min(int64(len(s.block)), s.size-s.at)]
	if n, err := s.file.ReadAt(block, s.at); n < len(block) {
		return err
	}
	data := block[:len(block)-sumBytes]
	if crc32.Checksum(data, castagnoli) != le.Uint32(block[len(data):]) {
		return errors.New("the checksum is wrong; check the disk")
	}
	s.unread = data
	s.at += int64(len(block))
	return nil
}

func (s *spool) discard() error {
	delete(s.folder.open, s)
	s.block, s.unread = nil, nil
	return errors.Join(s.file.Close(), s.folder.fsys.Remove(s.name))
}
