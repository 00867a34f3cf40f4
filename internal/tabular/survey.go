package tabular

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
)

// tally counts what the first cells of a column could be.
type tally struct {
	filled, identifiers, booleans, times, nearly int
	numbers                                      [ambiguous + 1]int
	unsure                                       map[byte]string // an ambiguous cell for each mark
}

func (t *tally) add(cell []byte) {
	t.filled++
	switch r := readNumber(cell); {
	case r != noNumber:
		if t.numbers[r]++; r == ambiguous {
			if t.unsure == nil {
				t.unsure = map[byte]string{}
			}
			t.unsure[cell[bytes.IndexAny(cell, ".,")]] = string(cell)
		}
	case isIdentifier(cell):
		t.identifiers++
	case boolean(cell) != "":
		t.booleans++
	case noValue().Match(cell):
		t.filled--
	case looksLikeTime(cell):
		t.times++
	case nearlyNumber().Match(cell):
		t.nearly++
	}
}

var nearlyNumber = pattern(`^[(<>－-]? ?\pN+([.,．]\pN+)? ?[)%]?$`)

// kind leans to Number, where a cell of text is kept too, but is pointed out.
func (t *tally) kind() Kind {
	numbers := t.nearly + t.numbers[byEither] + t.numbers[ambiguous] + t.numbers[byPoint] + t.numbers[byComma]
	switch {
	case t.booleans*2 > t.filled:
		return Boolean
	case t.identifiers == 0 && numbers*2 >= t.filled:
		return Number
	}
	return Text
}

// survey reads the first rows to learn the columns' kinds, and on for as long as that leaves
// the decimal mark or the order of dates in doubt.
func (t *table) survey(text []int) error {
	if err := t.Rewind(); err != nil {
		return err
	}
	tallies := make([]tally, len(t.columns))
	var marks [ambiguous + 1]int
	for rows, size := 0, 0; ; rows++ {
		err := t.nextCells()
		if _, bad := errors.AsType[*BadRow](err); bad {
			continue
		} else if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		size += len(t.text)
		sampling := rows < sampleRows && size < sampleBytes+len(t.text)
		datesOpen := t.time >= 0 && t.clock.learn(t.timeText())
		marksOpen := t.decimal == 0 && marks[ambiguous] > 0 && marks[byPoint]+marks[byComma] == 0
		if !sampling && !datesOpen && !marksOpen {
			break
		}
		for i, cell := range t.cells[:len(t.columns)] {
			if len(cell) == 0 || i == t.time || i == t.timeOfDay || i == t.key || slices.Contains(text, i) {
				continue
			}
			if sampling {
				tallies[i].add(cell)
			}
			if sampling || marksOpen {
				marks[t.evidence(cell)]++
			}
		}
	}
	if t.decimal == 0 {
		if err := t.chooseDecimal(tallies, marks); err != nil {
			return err
		}
	}
	for i, tally := range tallies {
		c := &t.columns[i]
		switch c.Kind = tally.kind(); {
		case i == t.time:
			c.Kind = Time
		case i == t.key || i == t.timeOfDay || slices.Contains(text, i):
			c.Kind = Text
		case t.time < 0 && t.timeLike == "" && tally.times*2 > tally.filled:
			t.timeLike, t.timeFirst = c.Name, i == 0
		}
	}
	return nil
}

// chooseDecimal goes by most numbers, unless both marks occur and some cell depends on which. A version such as 2.1 in one column
// must not turn the 1,234 of another into a thousand, so thousands also need the support of their own column, or of the
// separator that goes with that mark.
func (t *table) chooseDecimal(tallies []tally, marks [ambiguous + 1]int) error {
	some := func(r reading) int {
		return slices.IndexFunc(tallies, func(t tally) bool { return t.numbers[r] > 0 && t.kind() == Number })
	}
	if i := some(ambiguous); i >= 0 && some(byPoint) >= 0 && some(byComma) >= 0 {
		return ambiguousNumber([]byte(cmp.Or(tallies[i].unsure['.'], tallies[i].unsure[','])), t.columns[i].Name)
	} else if marks[byPoint]+marks[byComma] == 0 {
		return nil
	}
	decimal, group, separator, agreeing, opposing := byte('.'), byte(','), byte(','), byPoint, byComma
	if marks[byComma] > marks[byPoint] {
		decimal, group, separator, agreeing, opposing = ',', '.', ';', byComma, byPoint
	}
	for i, tally := range tallies {
		support := tally.numbers[agreeing] - tally.numbers[opposing]
		if cell, ok := tally.unsure[group]; ok && tally.kind() == Number && (support < 0 || support == 0 && t.separator != separator) {
			return ambiguousNumber([]byte(cell), t.columns[i].Name)
		}
	}
	t.decimal = decimal
	return nil
}

func ambiguousNumber(cell []byte, column string) error {
	return doubtf("%q in column %q is ambiguous, as its mark may set off decimals or thousands; add --decimal point or --decimal comma", cell, column)
}

// evidence is what a cell says of the decimal mark. Between commas, a point is never for thousands.
func (t *table) evidence(cell []byte) reading {
	r := readNumber(cell)
	if r == ambiguous && t.separator == ',' && bytes.IndexByte(cell, '.') >= 0 {
		return byPoint
	}
	return r
}

// mayBeAmbiguous spares most cells a second reading: it takes a mark with just three digits behind it.
func (t *table) mayBeAmbiguous(cell []byte) bool {
	if cell[len(cell)-1] == '-' {
		cell = cell[:len(cell)-1]
	}
	at := len(cell) - 4
	return at > 0 && cell[0] != '0' && (cell[at] == ',' || cell[at] == '.' && t.separator != ',')
}
