package tabular

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"
)

// jsonLines reads one JSON object a line. Only its time is rewritten.
type jsonLines struct {
	in    *input
	clock *clock
	// The fields that the options name, as the file first spells them.
	key, time, timeOfDay string

	text          []byte
	compact       bytes.Buffer
	value, joined []byte
}

// isJSONArray tells a JSON array from a section's name, such as [Header].
func isJSONArray(line []byte) bool {
	rest := trim(line[1:])
	return len(rest) == 0 || rest[0] == '{'
}

func openJSONLines(in *input, first []byte, opts Options) (*jsonLines, error) {
	if first[0] == '[' || len(first) == 1 {
		return nil, errors.New("this is one JSON document, not an object on each line; convert it, as in `jq -c '.[]' FILE` for an array")
	} else if opts.Separator != 0 || opts.Decimal != 0 || opts.HeaderLine != 0 || opts.Columns != nil || opts.Text != nil || opts.UnitRows != nil || opts.ShortRows {
		return nil, errors.New("this is JSON Lines, to which --separator, --decimal, --header-line, --columns, --text, --unit-rows and --short-rows do not apply")
	}
	j := &jsonLines{in: in, clock: newClock(opts)}
	var names []string
	seen := map[string]bool{}
	err := j.each(func(rows int) bool {
		gjson.ParseBytes(j.compact.Bytes()).ForEach(func(name, _ gjson.Result) bool {
			if !seen[name.Str] {
				seen[name.Str], names = true, append(names, name.Str)
			}
			return len(names) < MaxColumns
		})
		return rows < sampleRows && (opts.Key != "" && !seen[opts.Key] || opts.Time != "" && !seen[opts.Time])
	})
	if err != nil || names == nil {
		return j, err
	}
	c, err := choose(opts, names)
	if err != nil {
		return nil, err
	}
	names = slices.Insert(names, 0, "")
	if j.key, j.time, j.timeOfDay = names[c.key+1], names[c.time+1], names[c.timeOfDay+1]; j.time == "" {
		return j, nil
	}
	return j, j.each(func(rows int) bool {
		_, _, text := j.fields()
		return j.clock.learn(text) || rows < sampleRows
	})
}

// each visits the well-formed rows from the first, while visit returns true.
func (j *jsonLines) each(visit func(rows int) bool) error {
	err := j.Rewind()
	for rows := 1; err == nil; rows++ {
		if err = j.nextObject(); err == nil && !visit(rows) || errors.Is(err, io.EOF) {
			return nil
		} else if _, bad := errors.AsType[*BadRow](err); bad {
			err = nil
		}
	}
	return err
}

func (j *jsonLines) Layout() Layout {
	return Layout{Format: "JSON Lines", Dates: j.clock.describe(), UnfinishedLine: j.in.withheld, Comments: j.in.comments}
}

func (*jsonLines) Respell([]string) {}

func (j *jsonLines) Rewind() error {
	j.clock.rewind()
	return j.in.rewind()
}

func (j *jsonLines) nextObject() error {
	for {
		text, err := j.in.line()
		if err != nil {
			return err
		}
		if j.text = bytes.TrimSuffix(trim(text), []byte(",")); len(j.text) == 0 {
			continue
		} else if j.in.isRemark(j.text) {
			j.in.comments.add(j.in.first)
			continue
		}
		j.compact.Reset()
		if err = json.Compact(&j.compact, j.text); err != nil {
			err = fmt.Errorf("it is not valid JSON: %w", err)
		} else if j.text[0] != '{' {
			err = errors.New("it is not a JSON object")
		} else if err = j.in.checkText(j.text); err == nil {
			return nil
		}
		return atLine(j.in.first, err)
	}
}

// fields finds the row's key, its time, and the text of that with any time of day.
func (j *jsonLines) fields() (key, when gjson.Result, text []byte) {
	var timeOfDay gjson.Result
	if j.key == "" && j.time == "" {
		return key, when, nil
	}
	gjson.ParseBytes(j.compact.Bytes()).ForEach(func(name, value gjson.Result) bool {
		if name.Str == "" {
			return true
		}
		if name.Str == j.key {
			key = value
		}
		switch name.Str {
		case j.time:
			when = value
		case j.timeOfDay:
			timeOfDay = value
		}
		return true
	})
	j.inAnyCase(&key, j.key)
	j.inAnyCase(&when, j.time)
	j.inAnyCase(&timeOfDay, j.timeOfDay)
	if j.timeOfDay != "" && scalar(timeOfDay) == "" {
		return key, when, nil
	}
	j.joined = append(append(append(j.joined[:0], scalar(when)...), ' '), scalar(timeOfDay)...)
	return key, when, trim(j.joined)
}

// inAnyCase looks again for a field that the row does not have in the usual spelling.
func (j *jsonLines) inAnyCase(field *gjson.Result, want string) {
	if want == "" || field.Exists() {
		return
	}
	gjson.ParseBytes(j.compact.Bytes()).ForEach(func(name, value gjson.Result) bool {
		if strings.EqualFold(name.Str, want) {
			*field = value
		}
		return !field.Exists()
	})
}

// scalar returns a string's text, nothing for null, and any other value as it is written.
func scalar(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return value.Str
	}
	return value.Raw
}

func (j *jsonLines) Next(row *Row) (err error) {
	if err := j.nextObject(); err != nil {
		return err
	}
	// An object that is whole cannot be half written, so no row is Open.
	*row = Row{Line: j.in.first, Value: j.compact.Bytes(), Source: j.text}
	key, when, text := j.fields()
	if key.Type != gjson.Null {
		row.Key = []byte(scalar(key))
	}
	if j.time != "" {
		if row.Time, err = j.clock.read(text, row.Key); err != nil {
			return atLine(row.Line, err)
		}
		j.value = j.clock.written.append(append(j.value[:0], row.Value[:when.Index]...), row.Time)
		j.value = append(j.value, row.Value[when.Index+len(when.Raw):]...)
		row.Value = j.value
	}
	row.Sum = Mix(xxhash.Sum64(row.Key), xxhash.Sum64(row.Value))
	return nil
}
