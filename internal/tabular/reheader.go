package tabular

import "slices"

// headerAgain reports whether a row that has a cell for each column is the header in another spelling.
// One that names other columns is a doubt, since the values below it would get the wrong names.
func (t *table) headerAgain() (bool, error) {
	// Where every row follows a blank line, one sets nothing off.
	afterGap := t.blankLine == t.in.first-1
	above, setOff := t.headerLike, afterGap && t.tight
	t.tight = !afterGap
	if t.headerLike = 0; above != 0 && kindOf(t.cells[t.probe]) != Text {
		return false, otherHeader(above)
	} else if t.probe < 0 || len(t.cells[t.probe]) == 0 || t.cells[t.probe][0] < 'A' {
		return false, nil
	}
	cells := t.cells[:len(t.columns)]
	if slices.ContainsFunc(cells, func(cell []byte) bool { return kindOf(cell) != Text }) {
		return false, nil
	}
	known, inPlace := 0, 0
	for i, cell := range cells {
		if name := fold(string(cell)); t.folded[name] {
			if known++; name == fold(t.columns[i].Name) {
				inPlace++
			}
		} else if len(cell) == 0 && t.columns[i].Name == unnamed(i) {
			inPlace++
		}
	}
	if inPlace < len(cells) && known*2 >= len(cells) {
		return false, otherHeader(t.in.first)
	} else if inPlace < len(cells) && setOff && width(cells) == len(cells) && !slices.ContainsFunc(cells, noValue().Match) {
		t.headerLike = t.in.first
	}
	return inPlace == len(cells), nil
}

func otherHeader(line int64) error {
	return atLine(line, doubtf("it is a header with other columns than the first; cut the file in two above it, and import each part"))
}
