// Package tabular reads the files that historians, loggers and spreadsheets write, as one JSON object a row.
// It works out how a file is spelled, and asks for an option where the file itself cannot say.
package tabular

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits of a file, which may itself be of any size.
const (
	MaxRowBytes = 4 << 20
	MaxColumns  = 20_000
)

// Options settle what a file leaves open. Zero values leave it to the file.
type Options struct {
	Key, Time    string // columns, in any letter case; Time may be DATE+CLOCK
	Zone         *time.Location
	Dates        Dates
	RepeatedHour RepeatedHour
	// Encoding is outranked by a byte-order mark. Nil is UTF-8, and stops at a row that is not.
	Encoding   encoding.Encoding
	Separator  byte
	Decimal    byte
	HeaderLine int64
	Columns    []string // the names, for a file without a header
	Text       []string // columns that are never numbers
	UnitRows   *int     // how many rows below the header are no data
	NoComments bool     // lines that begin with # or // are rows
	ShortRows  bool     // the cells that a row lacks at its end are empty
	// Unfinished, if set, is asked whether to leave out a last line that has no end. Its answer must not change.
	Unfinished func() bool
}

// Row is a row as a record. Its bytes are valid until the next one is read.
type Row struct {
	Line       int64
	Key, Value []byte
	Time       time.Time // zero without Options.Time
	// Sum is a hash of the row's meaning, so it survives saving the file in another dialect.
	Sum uint64
	// Open means that the file ends without ending this row, which may thus be half written.
	Open bool
	// Source is the row as the file has it.
	Source []byte
}

// BadRow is the error of one row. Reading can go on after it.
type BadRow struct {
	Line    int64
	Problem string
}

func (b *BadRow) Error() string { return fmt.Sprintf("line %d: %s", b.Line, b.Problem) }

// doubt is a question about the whole file, which an option settles.
type doubt struct{ text string }

func (d *doubt) Error() string { return d.text }

func doubtf(format string, args ...any) error { return &doubt{fmt.Sprintf(format, args...)} }

// atLine turns the trouble with a row into a *BadRow, unless it is a doubt.
func atLine(line int64, err error) error {
	if _, ok := errors.AsType[*doubt](err); ok {
		return fmt.Errorf("line %d: %w", line, err)
	}
	return &BadRow{line, err.Error()}
}

// Kind is what a column holds.
type Kind string

// The kinds of column.
const (
	Text    Kind = "text"
	Number  Kind = "number"
	Boolean Kind = "boolean"
	Time    Kind = "time"
)

// Column is a column of a table.
type Column struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Odd counts the cells read so far that are not of its kind, and so were kept as text.
	Odd        Lines  `json:"odd_cells,omitzero"`
	OddExample string `json:"first_odd_cell,omitempty"`
}

// Lines counts some of the lines read so far.
type Lines struct {
	Count int64 `json:"count"`
	First int64 `json:"first_line"`
}

func (l *Lines) add(line int64) {
	if l.Count++; l.Count == 1 {
		l.First = line
	}
}

// Layout is what was understood of a file.
type Layout struct {
	Format     string   `json:"format"`
	Separator  string   `json:"separator,omitempty"`
	Decimal    string   `json:"decimal,omitempty"`
	Dates      string   `json:"dates,omitempty"`
	HeaderLine int64    `json:"header_line,omitempty"`
	UnitLines  []int64  `json:"unit_lines,omitempty"`
	Columns    []Column `json:"columns,omitempty"`
	// HeaderGuessed means that no column has numbers or times to set the header apart.
	HeaderGuessed bool `json:"header_guessed,omitempty"`
	// UnitLikeLine might be units, but is kept as data.
	UnitLikeLine int64 `json:"unit_like_line,omitempty"`
	// Comments and HeaderCopies were left out from among the data.
	Comments     Lines `json:"comments,omitzero"`
	HeaderCopies Lines `json:"header_copies,omitzero"`
	// TimeLike names a column of times, if none was chosen.
	TimeLike string `json:"time_like,omitempty"`
	// UnfinishedLine is the last, if Options.Unfinished has left it out.
	UnfinishedLine int64 `json:"unfinished_line,omitempty"`
}

// Reader reads the rows of a file.
type Reader interface {
	// Next returns io.EOF after the last row. Any other error but a *BadRow is final.
	Next(*Row) error
	// Rewind goes back to the first row.
	Rewind() error
	Layout() Layout
	// Respell gives columns the spelling of those names that differ from theirs only in letter case.
	Respell(names []string)
}

// Open looks into a file, and returns a reader at its first row. It returns io.EOF for a file with nothing in it.
func Open(file io.ReadSeeker, opts Options) (Reader, error) {
	in := &input{file: file, encoding: opts.Encoding, unfinished: opts.Unfinished, noComments: opts.NoComments}
	if err := in.rewind(); err != nil {
		return nil, err
	}
	first, err := in.firstLine()
	if err != nil {
		return nil, err
	}
	var r Reader
	if first[0] == '{' || first[0] == '[' && isJSONArray(first) {
		r, err = openJSONLines(in, first, opts)
	} else {
		r, err = openTable(in, opts)
	}
	if err != nil {
		return nil, err
	}
	return r, r.Rewind()
}

func decode(file io.Reader, e encoding.Encoding) io.Reader {
	if e == nil {
		e = encoding.Nop
	}
	return transform.NewReader(bufio.NewReaderSize(file, readBytes), unicode.BOMOverride(e.NewDecoder()))
}
