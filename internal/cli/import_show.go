package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/importer"
	"github.com/millrace-io/millrace/internal/tabular"
)

const rehearsedRecords = 5

type rehearsalJSON struct {
	tabular.Layout
	Rows     int64          `json:"rows"`
	Bad      int64          `json:"bad"`
	Earliest time.Time      `json:"earliest,omitzero"`
	Latest   time.Time      `json:"latest,omitzero"`
	Records  []rehearsedRow `json:"first_records"`
}

type rehearsedRow struct {
	Line  int64           `json:"line"`
	Key   string          `json:"key,omitempty"`
	Value json.RawMessage `json:"value"`
}

// rehearse is --dry-run.
func (i *fileImport) rehearse(stopProgress func()) error {
	r := rehearsalJSON{Records: []rehearsedRow{}}
	for row := (tabular.Row{}); ; {
		err := i.rows.Next(&row)
		if bad, ok := errors.AsType[*tabular.BadRow](err); ok {
			r.Bad++
			i.write.OnBadRow(bad)
			continue
		} else if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("%s: %w", i.name, err)
		}
		if r.Rows++; r.Rows <= rehearsedRecords {
			r.Records = append(r.Records, rehearsedRow{row.Line, string(row.Key), slices.Clone(row.Value)})
		}
		if r.Rows == 1 || row.Time.Before(r.Earliest) {
			r.Earliest = row.Time
		}
		if row.Time.After(r.Latest) {
			r.Latest = row.Time
		}
	}
	stopProgress()
	r.Layout = i.rows.Layout()
	return errors.Join(i.show(r, func() { i.describe(r) }), i.badRows(r.Bad))
}

func (i *fileImport) describe(r rehearsalJSON) {
	fact := func(name, value string) {
		if value != "" {
			i.say("%-10s %s", name, value)
		}
	}
	fact("Format", r.Format)
	fact("Separator", markName(separatorNames, r.Separator))
	fact("Decimals", markName(decimalNames, r.Decimal))
	fact("Dates", r.Dates)
	if r.HeaderLine > 0 {
		fact("Header", fmt.Sprint("line ", r.HeaderLine))
	}
	fact("Rows", fmt.Sprintf("%d good, %d bad", r.Rows, r.Bad))
	if !r.Latest.IsZero() {
		fact("Times", r.Earliest.Format(time.RFC3339Nano)+" to "+r.Latest.Format(time.RFC3339Nano))
	}
	var columns [][]any
	for _, c := range r.Columns {
		columns = append(columns, []any{c.Name, c.Kind})
	}
	if i.say(""); columns != nil {
		i.table("COLUMN\tKIND", columns)
		i.say("")
	}
	for _, row := range r.Records {
		if row.Key != "" {
			i.say("Line %d, key %q: %s", row.Line, row.Key, row.Value)
		} else {
			i.say("Line %d: %s", row.Line, row.Value)
		}
	}
	i.remark(r.Layout)
	i.remarkLeftOut(r.Layout)
	i.say("Nothing was written.")
}

func (i *fileImport) report(result importer.Result) error {
	layout := i.rows.Layout()
	summary := struct {
		importer.Result
		Layout tabular.Layout `json:"layout"`
	}{result, layout}
	return errors.Join(i.show(summary, func() {
		parts := []string{fmt.Sprintf("Imported %s into topic %s", plural(result.Imported, "row"), i.write.Topic)}
		if result.Earlier > 0 {
			parts = append(parts, fmt.Sprintf("it had %d from this file already", result.Earlier))
		}
		if result.Skipped > 0 {
			parts = append(parts, fmt.Sprintf("--new-from skipped %d", result.Skipped))
		}
		i.say("%s.", strings.Join(parts, "; "))
		if result.Completed > 0 {
			i.say("Line %d was half written at the last import, so the topic now has that part as well as the whole row.", result.Completed)
		}
		if result.Imported > 0 {
			i.remark(layout)
		}
		i.remarkLeftOut(layout)
	}), i.badRows(result.Bad))
}

// remark tells of what was read in a way that the user may not expect.
func (i *fileImport) remark(l tabular.Layout) {
	if l.HeaderLine > 1 && !l.HeaderGuessed {
		i.say("Line %d was taken for the header, and what is above it left out; --header-line would name another.", l.HeaderLine)
	}
	for _, line := range l.UnitLines {
		i.say("Line %d was taken for units, and left out; --unit-rows 0 would keep it.", line)
	}
	if l.UnitLikeLine > 0 {
		i.say("Line %d was kept as data; if it gives units, --unit-rows %d would leave it out.", l.UnitLikeLine, len(l.UnitLines)+1)
	}
	for _, c := range l.Columns {
		if c.Odd.Count > 0 {
			i.say("Column %q has %s kept as text in place of a %s, first %q at line %d.", c.Name, plural(c.Odd.Count, "cell"), c.Kind, c.OddExample, c.Odd.First)
		}
	}
	if l.TimeLike != "" {
		i.say("Each record's timestamp is the time of the import; --time %q would take it from that column.", l.TimeLike)
	}
}

// remarkLeftOut tells of lines that may be data, even if nothing was imported.
func (i *fileImport) remarkLeftOut(l tabular.Layout) {
	if l.HeaderGuessed {
		var names []string
		for _, c := range l.Columns[:min(len(l.Columns), 10)] {
			names = append(names, c.Name)
		}
		i.say("No column has numbers or times, so it is a guess that line %d is the header, with the names %.40q. "+
			"--header-line LINE names another, and --columns NAME,... is for a file without one.", l.HeaderLine, names)
		if c := l.HeaderCopies; c.Count > 0 {
			i.say("Left out %s equal to the header, first line %d.", plural(c.Count, "line"), c.First)
		}
	}
	if c := l.Comments; c.Count > 0 {
		i.say("Left out %s among the data, first line %d; --no-comments would read such lines as rows.", plural(c.Count, "comment"), c.First)
	}
	if l.UnfinishedLine > 0 {
		i.say("Line %d has no end and seems to be half written, so it is left for the next import. If it is whole, add a line break after it.", l.UnfinishedLine)
	}
}

func (i *fileImport) badRows(n int64) error {
	if n == 0 {
		return nil
	}
	return fmt.Errorf("%s has %s, left out; once that is repaired, importing the file again adds only what is missing", i.name, plural(n, "bad row"))
}
