package tabular

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/text/unicode/norm"

	"github.com/millrace-io/millrace/internal/recordtext"
)

var summary = pattern(`(?i)^(total|sum|summe|gesamt|average|mean|min|max)[a-z]*:?$`)

// table reads CSV and its kin.
type table struct {
	splitter
	chosen
	header       *header
	unitsDue     []sampleRow // those that may follow, as the header has just come again
	copies       Lines       // of the header
	blankLine    int64       // the latest
	tight        bool        // no blank line preceded the last row
	headerLike   int64       // the last row's line, if it is words after a gap: a header if values follow, and otherwise a footer
	shortRows    bool
	columns      []Column
	fields       [][]byte // what precedes each column's value in a record
	seeds        []uint64 // of each column's part in Row.Sum
	decimal      byte     // 0 until a number shows it
	decimalGiven bool
	mixed        bool  // a number so far has had the other mark
	unsure       error // about the first number so far that depends on the mark
	clock        *clock
	timeLike     string
	timeFirst    bool            // timeLike is the first column
	folded       map[string]bool // the columns' names
	probe        int             // the first column that is not text, or -1

	value, joined []byte
}

func openTable(in *input, opts Options) (*table, error) {
	h, err := explainHeader(in, opts)
	if err != nil {
		return nil, err
	}
	for _, row := range h.own[:min(len(h.own), 1)] {
		if bytes.IndexByte(trim(row.text), 0) >= 0 {
			return nil, fmt.Errorf("line %d has NUL bytes; if the file is UTF-16, add --encoding utf-16le", row.line)
		} else if err := in.checkText(row.text); err != nil {
			return nil, fmt.Errorf("line %d: %w", row.line, err)
		}
	}
	t := &table{splitter: splitter{in: in, separator: h.separator}, header: h, shortRows: opts.ShortRows, decimal: opts.Decimal, decimalGiven: opts.Decimal != 0, clock: newClock(opts)}
	t.folded = map[string]bool{}
	for _, name := range h.names {
		t.folded[fold(name)] = true
		t.columns, t.seeds = append(t.columns, Column{Name: name}), append(t.seeds, xxhash.Sum64String(fold(name)))
	}
	t.Respell(nil)
	if t.chosen, err = choose(opts, h.names); err != nil {
		return nil, err
	}
	text := make([]int, len(opts.Text))
	for i, name := range opts.Text {
		if text[i], err = find("--text", name, h.names); err != nil {
			return nil, err
		}
	}
	err = t.survey(text)
	t.probe = slices.IndexFunc(t.columns, func(c Column) bool { return c.Kind == Number || c.Kind == Time })
	return t, err
}

func (t *table) Respell(names []string) {
	spellings, own := map[string]string{}, map[string]int{}
	for _, name := range names {
		spellings[foldCase(name)] = name
	}
	for _, c := range t.columns {
		own[foldCase(c.Name)]++
	}
	t.fields = t.fields[:0]
	for i := range t.columns {
		c := &t.columns[i]
		if name, ok := spellings[foldCase(c.Name)]; ok && own[foldCase(c.Name)] == 1 {
			c.Name = name
		}
		t.fields = append(t.fields, append(recordtext.AppendString([]byte{','}, []byte(c.Name)), ':'))
	}
	t.fields[0][0] = '{'
}

func (t *table) Layout() Layout {
	l := Layout{Format: "table", Dates: t.clock.describe(), Columns: slices.Clone(t.columns), TimeLike: t.timeLike, UnfinishedLine: t.in.withheld, Decimal: strings.Trim(string(t.decimal), "\x00")}
	l.HeaderGuessed, l.UnitLikeLine, l.Comments, l.HeaderCopies = t.header.guessed, t.header.unitLike, t.in.comments, t.copies
	if len(t.columns) > 1 {
		l.Separator = string(t.separator)
	}
	for i, row := range t.header.own {
		if i == 0 {
			l.HeaderLine = row.line
		} else {
			l.UnitLines = append(l.UnitLines, row.line)
		}
	}
	return l
}

func (t *table) Rewind() error {
	t.clock.rewind()
	t.unitsDue, t.copies, t.mixed, t.unsure = nil, Lines{}, false, nil
	t.blankLine, t.tight, t.headerLike = 0, false, 0
	for i := range t.columns {
		t.columns[i] = Column{Name: t.columns[i].Name, Kind: t.columns[i].Kind}
	}
	return t.in.rewind()
}

// nextCells reads a row of data that has a cell for each column.
func (t *table) nextCells() error {
	for {
		err := t.next()
		if err != nil {
			if _, bad := errors.AsType[*BadRow](err); !bad {
				return err
			}
		}
		fits := err == nil && len(t.cells) >= len(t.columns) && width(t.cells) <= len(t.columns)
		switch {
		case t.describes():
		case t.in.isRemark(t.text) && t.isComment(fits):
			t.in.comments.add(t.in.first)
		case err != nil:
			return err
		case width(t.cells) == 0:
			t.blankLine = t.in.first
		case fits:
			t.unitsDue = nil
			return nil
		case t.shortRows && len(t.cells) < len(t.columns):
			t.unitsDue, t.cells = nil, append(t.cells, make([][]byte, len(t.columns)-len(t.cells))...)
			return nil
		default:
			problem := fmt.Errorf("it has %d cells, and the header has %d", min(len(t.cells), max(width(t.cells), len(t.columns))), len(t.columns))
			if t.in.lines > t.in.first {
				t.in.retreat()
				problem = errOpenQuote
			} else if len(t.cells) == t.header.cells && len(t.cells) < len(t.columns) {
				problem = fmt.Errorf("%w; %s", problem, shortRowsAdvice)
			}
			return atLine(t.in.first, problem)
		}
	}
}

// describes reports whether the row is above the data, or repeats the header and then its units, as loggers do when they restart.
func (t *table) describes() bool {
	own := t.header.own
	switch {
	case len(own) == 0:
		return false
	case t.in.first <= own[0].line:
		t.unitsDue = own[1:]
	case bytes.Equal(bytes.TrimPrefix(t.text, []byte("\ufeff")), own[0].text):
		t.headerCopied()
	case len(t.unitsDue) > 0 && bytes.Equal(t.text, t.unitsDue[0].text):
		t.unitsDue = t.unitsDue[1:]
	default:
		return false
	}
	return true
}

func (t *table) headerCopied() {
	t.copies.add(t.in.first)
	t.unitsDue = t.header.own[min(1, len(t.header.own)):]
}

// isComment judges a line that begins like one. A time or a number in its place makes it a row, whole or not.
func (t *table) isComment(fits bool) bool {
	if fits && (width(t.cells) > 1 || len(t.columns) == 1) && !bytes.HasPrefix(t.text, []byte("# ")) {
		return false
	}
	kinds := t.header.kinds
	for i, cell := range t.cells[:min(len(t.cells), len(kinds))] {
		if kinds[0] != Time && kinds[i] != Text && kindOf(cell) == kinds[i] {
			return false
		}
	}
	return true
}

func (t *table) timeText() []byte {
	if t.timeOfDay < 0 {
		return t.cells[t.time]
	}
	t.joined = append(append(append(t.joined[:0], t.cells[t.time]...), ' '), t.cells[t.timeOfDay]...)
	return t.joined
}

func (t *table) Next(row *Row) error {
	for again := true; again; {
		err := t.nextCells()
		if err != nil {
			return err
		} else if again, err = t.headerAgain(); err != nil {
			return err
		} else if again {
			t.headerCopied()
		}
	}
	*row = Row{Line: t.in.first, Open: t.in.open, Source: t.text}
	if err := t.encode(row); err != nil {
		return atLine(row.Line, err)
	}
	return nil
}

func (t *table) encode(row *Row) (err error) {
	if t.key >= 0 && len(t.cells[t.key]) > 0 {
		row.Key = compose(t.cells[t.key])
		row.Sum = xxhash.Sum64(row.Key)
	}
	if t.timeOfDay >= 0 && len(t.cells[t.timeOfDay]) == 0 {
		return errNoTime
	}
	if t.time >= 0 {
		if row.Time, err = t.clock.read(t.timeText(), row.Key); err != nil {
			return err
		}
	} else if first := t.cells[0]; t.timeFirst && len(first) > 0 && !isDigit(first[0]) && summary().Match(first) {
		return fmt.Errorf("%q is not a time", first)
	}
	out := t.value[:0]
	for i, cell := range t.cells[:len(t.columns)] {
		out = append(out, t.fields[i]...)
		if len(cell) == 0 && i != t.time {
			out = append(out, "null"...)
			continue
		}
		start := len(out)
		if out, err = t.appendCell(out, cell, &t.columns[i], row); err != nil {
			return err
		}
		// Without its quotes, a cell counts the same if the growing file changes its column's kind.
		content := out[start:]
		if content[0] == '"' {
			content = content[1 : len(content)-1]
		}
		if n := len(content); content[n-1] == '0' && i != t.key {
			content = withoutZeros(content)
		}
		row.Sum += Mix(t.seeds[i], xxhash.Sum64(content))
	}
	out = append(out, '}')
	t.value, row.Value = out, out
	return nil
}

func (t *table) appendCell(dst, cell []byte, c *Column, row *Row) ([]byte, error) {
	switch c.Kind {
	case Time:
		return t.clock.written.append(dst, row.Time), nil
	case Number:
		if t.decimal == 0 {
			switch t.evidence(cell) {
			case ambiguous:
				return nil, ambiguousNumber(cell, c.Name)
			case byPoint:
				t.decimal = '.'
			case byComma:
				t.decimal = ','
			default:
			}
		} else if t.unsure == nil && !t.decimalGiven && t.mayBeAmbiguous(cell) && t.evidence(cell) == ambiguous {
			t.unsure = ambiguousNumber(cell, c.Name)
		}
		out, ok := appendNumber(dst, cell, t.decimal)
		other := !ok && !t.decimalGiven && readNumber(cell) != noNumber
		switch t.mixed = t.mixed || other; {
		case other && t.unsure != nil:
			return nil, fmt.Errorf("%.40q has the other decimal mark, so an earlier %w", cell, t.unsure)
		case t.mixed && t.unsure != nil:
			return nil, t.unsure
		case ok:
			return out, nil
		}
	case Boolean:
		if word := boolean(cell); word != "" {
			return append(dst, word...), nil
		}
	case Text:
	}
	if c.Kind != Text && slices.ContainsFunc(cell, func(b byte) bool { return b < ' ' && b != '\n' && b != '\t' }) {
		return nil, fmt.Errorf("column %q has control characters in place of a %s", c.Name, c.Kind)
	} else if err := t.in.checkText(cell); err != nil {
		return nil, err
	}
	if c.Kind != Text {
		if c.Odd.add(row.Line); c.Odd.Count == 1 {
			c.OddExample = fmt.Sprintf("%.40s", cell)
		}
	}
	return recordtext.AppendString(dst, compose(cell)), nil
}

// compose joins letters and their accents, which macOS keeps apart.
func compose(text []byte) []byte {
	for _, c := range text {
		if c >= utf8.RuneSelf {
			return norm.NFC.Bytes(text)
		}
	}
	return text
}

// Mix combines two hashes, so that their order matters.
func Mix(a, b uint64) uint64 {
	h := (a*0x9e3779b97f4a7c15 + 1) ^ b
	h = (h ^ h>>32) * 0xd6e8feb86659fd93
	return h ^ h>>32
}
