package tabular

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var errNoHeader = errors.New("no row names the columns; give its number with --header-line, or the names with --columns, and check --separator")

// header is the rows that describe a table.
type header struct {
	*sample
	names []string
	own   []sampleRow // the row of names and those of units; none if the names were given
	// unitLike is the line below those, if it might be units but is kept.
	unitLike int64
	guessed  bool // nothing sets the names apart from the data
}

// explainHeader is findHeader, but tells a header that is wider than the rows from none.
func explainHeader(in *input, opts Options) (*header, error) {
	h, err := findHeader(in, opts)
	if errors.Is(err, errNoHeader) && !opts.ShortRows {
		opts.ShortRows = true
		if wide, err := findHeader(in, opts); err == nil {
			return nil, fmt.Errorf("there are %d names for the columns, but most rows have %d cells; %s", len(wide.names), wide.cells, shortRowsAdvice)
		}
	}
	return h, err
}

// Which cells a short row lacks is only a guess, so the user has to say.
const shortRowsAdvice = "if rows leave off the empty cells at their end, add --short-rows"

// findHeader tries the separators from the least likely to occur within a cell, and keeps the first that explains the most.
func findHeader(in *input, opts Options) (best *header, bestErr error) {
	separators := []byte("\t;|,")
	if opts.Separator != 0 {
		separators = []byte{opts.Separator}
	}
	var single *sample
	var bestScore []int
	divided := false
	for _, separator := range separators {
		s, err := takeSample(in, separator)
		if err != nil {
			return nil, err
		} else if s.cells < 2 {
			single = cmp.Or(single, s)
			continue
		}
		divided, s.short = true, opts.ShortRows
		if h, err := s.header(opts); !errors.Is(err, errNoHeader) && slices.Compare(s.score(), bestScore) > 0 {
			best, bestErr, bestScore = h, err, s.score()
		}
	}
	switch {
	case bestScore != nil:
		return best, bestErr
	case single == nil || single.cells == 0 || divided && single.kinds[0] == Text: // in a single column of numbers, commas are decimal
		return nil, errNoHeader
	}
	return single.header(opts)
}

func (s *sample) header(opts Options) (*header, error) {
	if opts.Columns != nil {
		if len(opts.Columns) < s.used || len(opts.Columns) > s.cells && !s.short {
			return nil, errNoHeader
		}
		return &header{sample: s, names: distinct(opts.Columns)}, nil
	}
	at, err := s.headerRow(opts)
	if err != nil {
		return nil, err
	}
	h := &header{sample: s, own: s.rows[at : at+1 : at+1], guessed: s.typed() == 0 && opts.HeaderLine == 0}
	h.takeUnits(s.rows[at+1:], opts.UnitRows)
	cells := s.rows[at].cells
	if len(cells) > MaxColumns {
		return nil, fmt.Errorf("the file has more than %d columns, which is the most", MaxColumns)
	}
	for _, cell := range cells[:min(len(cells), max(width(cells), s.used))] {
		h.names = append(h.names, string(cell))
	}
	if name, ok := strings.CutPrefix(h.names[0], "# "); ok || s.rows[at].remark && len(name) > 1 && s.kinds[0] == Time {
		h.names[0] = strings.TrimLeft(name, "#/ ")
	}
	h.names = distinct(h.names)
	return h, nil
}

func (s *sample) headerRow(opts Options) (int, error) {
	// An option is the best evidence. Of several rows that it fits, those above are an export's details.
	named := -1
	for i, row := range s.rows {
		if row.line == opts.HeaderLine && len(row.cells) >= s.used {
			return i, nil
		}
		if named >= 0 && s.isData(row) && !s.couldName(row) {
			break
		} else if opts.HeaderLine == 0 && row.has(opts.Time, opts.Key) && s.couldName(row) && (named < 0 || s.typed() > 0) {
			named = i
		}
	}
	if named >= 0 {
		return named, nil
	} else if opts.HeaderLine != 0 {
		return 0, errNoHeader
	}

	// Otherwise it is in the last run of rows above the data.
	var candidates, remarks []int
	unexplained := false // data above, with no empty row since
	var passed int64     // the line of a header that has dated rows of its own
	for i, row := range s.rows {
		data := s.isData(row) && !row.remark
		if data && passed != 0 && len(candidates) > 0 {
			return 0, fmt.Errorf("lines %d and %d each begin a table; give the second with --header-line to leave out the first, or cut the file in two", passed, s.rows[candidates[0]].line)
		}
		if data && len(candidates)+len(remarks) > 0 && !unexplained && s.couldFollow(i) {
			break
		} else if row.afterGap && s.typed() > 0 && !s.isUnitLike(row) && s.couldName(row) {
			candidates, unexplained = nil, false
		}
		switch {
		case data:
			if len(candidates) > 0 && s.isDated(row) {
				passed = s.rows[candidates[len(candidates)-1]].line
			}
			candidates, remarks, unexplained = nil, nil, unexplained || !bytes.HasSuffix(row.cells[0], []byte(":"))
		case !s.couldName(row):
		case row.remark:
			remarks = []int{i}
		case len(candidates) == 0 || !s.isUnitLike(row):
			candidates = append(candidates, i)
		}
	}
	if len(candidates) == 0 {
		candidates = remarks
	}
	if plain := slices.DeleteFunc(slices.Clone(candidates), func(i int) bool { return s.rows[i].values() > 0 }); len(plain) > 0 {
		candidates = plain
	}
	switch {
	case len(candidates) == 0 || unexplained:
		return 0, errNoHeader
	case len(candidates) > 1 && s.typed() > 0:
		// A column of times usually says so.
		if last := candidates[len(candidates)-1]; s.namesTime(s.rows[last]) {
			return last, nil
		} else if second := s.rows[candidates[1]]; !slices.ContainsFunc(second.cells, noValue().Match) && !slices.ContainsFunc(second.cells, nearlyNumber().Match) {
			return 0, fmt.Errorf("line %d or line %d may name the columns; say which with --header-line", s.rows[candidates[0]].line, second.line)
		}
	}
	return candidates[0], nil
}

// couldFollow tells a table's first row from an export's detail, such as "Interval,10", which has the header below it.
func (s *sample) couldFollow(i int) bool {
	return !slices.ContainsFunc(s.rows[i+1:min(i+10, len(s.rows))], func(row sampleRow) bool {
		return row.afterGap && s.couldName(row) && row.values() == 0 && !slices.ContainsFunc(s.rows[:i], func(above sampleRow) bool { return bytes.EqualFold(above.text, row.text) }) &&
			!slices.ContainsFunc(row.cells, noValue().Match) && row.line != s.rows[len(s.rows)-1].line
	})
}

// couldName reports whether a row has a name for every column in use, but perhaps for an index in the first.
func (s *sample) couldName(row sampleRow) bool {
	n := width(row.cells)
	if n < s.used || n > s.cells && !s.short || s.cells > 1 && len(row.cells) < 2 || bytes.HasSuffix(row.cells[0], []byte(":")) || bytes.HasPrefix(row.text, []byte("sep=")) || s.isData(row) {
		return false
	}
	empty := 0
	for _, cell := range row.cells[1:n] {
		if len(cell) == 0 {
			empty++
		}
	}
	return empty*4 < n
}

func (row sampleRow) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return name != "" && slices.ContainsFunc(row.cells, func(cell []byte) bool { return fold(string(cell)) == fold(name) })
	})
}

func pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

var (
	timeName = pattern(`(?i)time|date|zeit|datum|dttm`)
	noValue  = pattern(`(?i)^(#.+|n/?a|nan|null|none|nil|-?inf(inity)?|bad.*|err(or)?|no data|off|\?+)$`)
)

func (s *sample) namesTime(row sampleRow) bool {
	i := slices.Index(s.kinds, Time)
	return i >= 0 && i < len(row.cells) && timeName().Match(row.cells[i])
}

func (s *sample) isDated(row sampleRow) bool {
	i := slices.Index(s.kinds, Time)
	return i >= 0 && i < len(row.cells) && kindOf(row.cells[i]) == Time
}
