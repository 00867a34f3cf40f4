package tabular

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

// read returns a line for each record and bad row, and then for any error.
func read(text string, opts Options) (lines []string) {
	r, err := Open(strings.NewReader(text), opts)
	for row := (Row{}); err == nil; {
		err = r.Next(&row)
		if bad, ok := errors.AsType[*BadRow](err); ok {
			lines, err = append(lines, "bad "+bad.Error()), nil
		} else if err == nil {
			lines = append(lines, string(row.Value))
		}
	}
	if !errors.Is(err, io.EOF) {
		lines = append(lines, "stop "+err.Error())
	}
	return lines
}

func mustZone(name string) *time.Location {
	location, err := ParseZone(name)
	if err != nil {
		panic(err)
	}
	return location
}

const (
	head  = "time,asset,power,note\n"
	one   = "2024-03-14 10:00:00,007,1234.5,Müller\n"
	two   = "2024-03-15 13:20:00,120,-0.25,\n"
	clean = head + one + two
)

func TestSpellingsGiveTheSameRecords(t *testing.T) {
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(swap(",", "\t"))
	for name, text := range map[string]string{
		"clean":               clean,
		"byte-order mark":     "\ufeff" + clean,
		"UTF-16":              utf16,
		"CRLF":                swap("\n", "\r\n"),
		"CR":                  swap("\n", "\r"),
		"no last line end":    strings.TrimSuffix(clean, "\n"),
		"Ctrl-Z":              clean + "\x1a",
		"semicolons":          swap(",", ";"),
		"pipes":               swap(",", "|"),
		"decimal commas":      swap(",", ";", ".", ","),
		"quoted commas":       swap("1234.5", `"1234,5"`, "-0.25", `"-0,25"`),
		"thousands points":    swap(",", "\t", "1234.5", "1.234,5", "-0.25", "\u22120,25"),
		"thousands commas":    swap("1234.5", `"1,234.5"`),
		"thousands spaces":    swap("1234.5", "1\u202f234.5"),
		"padded numbers":      swap("1234.5", "+01234.5", "-0.25", "-.25"),
		"spaces":              swap(",", " , ", "007", `"007"`),
		"trailing separators": swap("\n", ",\n"),
		"some trailing":       head + strings.ReplaceAll(one+two, "\n", ",\n"),
		"empty rows":          "\n" + head + "\n" + one + ",,,\n  \n" + two + ",,,\n",
		"title":               "Plant report, March\n\n" + clean,
		"padded title":        "Report,,,\n,,,\n" + clean,
		"details":             "Exported,2024-04-01 08:00,,\nInterval,10,,\n" + clean,
		"sep line":            "sep=,\n" + clean,
		"comments":            "# by \"logger 4\n" + head + "# calibrated\n" + one + "# restart, at 10, in, all\n" + two,
		"commented header":    "# logger 4\n# " + clean,
		"code fence":          "```csv\n" + clean + "```\n",
		"groups":              "Where,,What,\n" + clean,
		"units":               head + ",,kW,\n" + one + two,
		"logger's header":     "\"TOA5\",\"mast\",\"CR1000\",\"4711\",\"Std.32\"\n" + head + "TS,RN,[kW],\n,,Avg,Smp\n" + one + two,
		"header again":        head + ",,kW,\n" + one + head + ",,kW,\n" + two,
		"accents apart":       swap("ü", "u\u0308"),
	} {
		t.Run(name, func(t *testing.T) {
			want := []string{
				`{"time":"2024-03-14T10:00:00Z","asset":"007","power":1234.5,"note":"Müller"}`,
				`{"time":"2024-03-15T13:20:00Z","asset":"120","power":-0.25,"note":null}`,
			}
			if diff := cmp.Diff(want, read(text, Options{Time: "TIME", Zone: time.UTC})); diff != "" {
				t.Error(diff)
			}
			for i := range want { // and with no option to point at the header
				want[i] = strings.NewReplacer("T1", " 1", "Z", "").Replace(want[i])
			}
			if diff := cmp.Diff(want, read(text, Options{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestSpellingsOfATime(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2024-01-31T14:05:00Z": {
			"2024-01-31T14:05:00Z", "2024-01-31t14:05:00z", "2024-01-31 15:05", "2024/1/31 15:05:00", "2024-01-31 19:35:00+05:30", "2024-01-31T09:05-0500",
			"2024-01-31 14:05:00 UTC", "2024-01-31 16:05 GMT+2", "2024-01-31 15:05 CET", "31.01.2024 15:05", "31.1.24 15:05 Uhr", "31/01/2024 15.05.00", "31-01-2024 15:05",
			"1/31/2024 3:05 PM", "1/31/24 3:05:00\u202fpm", "31 Jan 2024 15:05", "31-JAN-24 15:05:00", "January 31, 2024 at 3:05 PM", "31. Januar 2024 15:05",
			"Wed, 31 Jan 2024 14:05:00 GMT", "Wed Jan 31 15:05:00 2024", "20240131T140500Z", "20240131150500", "202401311505", "1706709900", "1706709900000", "1706709900000000000",
		},
		"2024-01-31T14:05:00.25Z": {"2024-01-31 15:05:00,25", "2024-01-31 15:05:00:250", "1706709900.25", "1706709900250000"},
		"2024-01-30T23:00:00Z":    {"2024-01-31", "20240131", "2024-01-30 24:00", "1/31/2024 12:00 AM"},
		"2024-01-31T14:00:00Z":    {"2024013115", "2024-01-31T09:00-05:00", "2024-01-31 09:00 -05:00", "2024-01-31 09:00:00-05:00"},
		"2024-10-27T00:30:00Z":    {"2024-10-27 02:30 CEST"},
		"2024-10-27T01:30:00Z":    {"2024-10-27 02:30 CET"},
	} {
		for _, text := range spellings {
			opts := Options{Time: "t", Zone: mustZone("Europe/Berlin")}
			for _, file := range []string{"t;v\n" + text + ";1\n", `{"t":"` + text + `", "v":1}`} {
				if got := read(file, opts); len(got) != 1 || got[0] != `{"t":"`+want+`","v":1}` {
					t.Errorf("%q gives %q, not %s", file, got, want)
				}
			}
		}
	}
}

func TestBothMarksAreAskedAboutHoweverFarApart(t *testing.T) {
	filler := strings.Repeat("a;1,5\n", sampleRows)
	for _, rows := range []string{"b;2.500\n" + filler + "c;2.5\n", filler + "b;2.500\nc;2.5\n", filler + "c;2.5\nb;2.500\n", filler + "b;2.500-\nc;2.5\n"} {
		if got := read("n;v\n"+rows, Options{}); !strings.Contains(got[len(got)-1], `in column "v" is ambiguous`) {
			t.Errorf("%.10q to %q ends in %s", rows, rows[len(rows)-16:], got[len(got)-1])
		}
		if got := read("n;v\n"+rows, Options{Decimal: ','}); len(got) != sampleRows+2 || !strings.HasPrefix(got[len(got)-1], "{") {
			t.Errorf("with the mark given, %d lines end in %s", len(got), got[len(got)-1])
		}
	}
}

func TestFiles(t *testing.T) {
	utc, berlin := Options{Time: "t", Zone: time.UTC}, Options{Time: "t", Zone: mustZone("Europe/Berlin")}
	with := func(o Options, change func(*Options)) Options { change(&o); return o }
	inOrder := with(berlin, func(o *Options) { o.RepeatedHour = InOrder })
	fall := func(clocks ...string) string {
		return "t,v\n2024-10-27 " + strings.Join(clocks, ",1\n2024-10-27 ") + ",1\n"
	}
	for name, c := range map[string]struct {
		text string
		opts Options
		want []string // a part of each line
	}{
		"identifiers": {"a,b,c,d,e\n007,12345678901234567890,12E3,+4917012345678,192.168.100.200\n8,5,7E1,+4917012345679,1.5\n", Options{}, []string{
			`{"a":"007","b":"12345678901234567890","c":"12E3","d":"+4917012345678","e":"192.168.100.200"}`, `{"a":"8","b":"5",`,
		}},
		"digits are kept":      {"a,b,c\n1.10,74.93588199999998123,1.5E-03\n", Options{}, []string{`{"a":1.10,"b":74.93588199999998123,"c":1.5E-03}`}},
		"--text":               {"a,b\n1.10,1.10\n", Options{Text: []string{"A"}}, []string{`{"a":"1.10","b":1.10}`}},
		"odd cells":            {"a,b\nx,n/a\ny,#DIV/0!\nz,2\nw,3\n", Options{}, []string{`"b":"n/a"`, `"b":"#DIV/0!"`, `"b":2`, `"b":3`}},
		"booleans":             {"a,b\n1,TRUE\n2,false\n", Options{}, []string{`"b":true`, `"b":false`}},
		"names":                {",a,a,b\n0,1,2,3\n", Options{}, []string{`{"column 1":0,"a":1,"a 2":2,"b":3}`}},
		"numbers as names":     {"t,10,20\n2024-01-01,1,2\n", utc, []string{`"10":1,"20":2`}},
		"only text":            {"a,b\nx,y\nz,w\n", Options{}, []string{`{"a":"x","b":"y"}`, `"z"`}},
		"one column":           {"v\n1,5\n2,5\n", Options{}, []string{`{"v":1.5}`, `{"v":2.5}`}},
		"lists in cells":       {"id,tags\n1,a;b\n2,c;d\n", Options{}, []string{`{"id":1,"tags":"a;b"}`, "c;d"}},
		"only a header":        {"a,b\n", Options{}, nil},
		"a hash in a cell":     {"a,b\n#1,2\n#2,3\n4,5\n", Options{}, []string{`"#1"`, `"#2"`, `"a":4`}},
		"two-column details":   {"Site,North\nInterval,10\n\nname,value\npump,1\nfan,2\nvalve,3\nmixer,4\n", Options{}, []string{`{"name":"pump","value":1}`, "fan", "valve", "mixer"}},
		"two headers":          {"Site,North\nname,value\npump,1\nfan,2\n", Options{}, []string{"stop line 1 or line 2 may name the columns; say which with --header-line"}},
		"--header-line":        {"Site,North\nname,value\npump,1\n", Options{HeaderLine: 2}, []string{`{"name":"pump","value":1}`}},
		"a header respelled":   {"t,a,b\n2024-01-01,1,2\n\"T\",A,B,\n2024-01-02,1,2\n2024-01-03,1,2\n", Options{}, []string{"01-01", "01-02", "01-03"}},
		"columns swapped":      {"t,a,b\n2024-01-01,1,2\nt,b,a\n2024-01-02,2,1\n2024-01-03,2,1\n", utc, []string{"01-01", "stop line 3: it is a header with other columns"}},
		"a column replaced":    {"t,a\n2024-01-01,1\nt,b\n2024-01-02,2\n2024-01-03,2\n", Options{}, []string{"01-01", "stop line 3"}},
		"a second table":       {"t,a\n2024-01-01,1\n\nt,b\n2024-01-02,2\n2024-01-03,2\n", Options{}, []string{"lines 1 and 4 each begin a table"}},
		"only the second":      {"t,a\n2024-01-01,1\n\nt,b\n2024-01-02,2\n2024-01-03,2\n", Options{HeaderLine: 4}, []string{`"b":2`, `"b":2`}},
		"one with other names": {"t,a\n2024-01-01,1\n\nts,b\n2024-01-03,2\n2024-01-04,2\n", Options{HeaderLine: 1}, []string{"01-01", "ts", "stop line 4: it is a header with other columns"}},
		"a footer past a gap":  {"t,a\n2024-01-01,1\n2024-01-02,1\n2024-01-03,1\n\nTime zone,UTC\n", utc, []string{"01-01", "01-02", "01-03", "bad line 6"}},
		"words for a reading":  {"t,a\n2024-01-01,1\n\nInvalid Date,NaN\n2024-01-02,1\n2024-01-03,1\n", utc, []string{"01-01", "bad line 4", "01-02", "01-03"}},
		"details with a head":  {"Parameter,Value\nInterval,10\n\nTag,Value\nP0,0.5\nP1,1.5\n", Options{}, []string{`"Tag":"P0"`, `"Tag":"P1"`}},
		"respelled past a gap": {"tag,v\nP1,1\n\nTAG,V\nP2,2\nP3,3\n", Options{}, []string{"P1", "P2", "P3"}},
		"double spacing":       {"tag,v\r\r\nP1,1\r\r\nP2,2\r\r\nP3,3\r\r\nP4,idle\r\r\nP5,5\r\r\n", Options{HeaderLine: 1}, []string{"P1", "P2", "P3", `"v":"idle"`, "P5"}},
		"a line being written": {"a,b\n1,2\n3,4", Options{Unfinished: func() bool { return true }}, []string{`"b":2`}},
		"no header":            {"1,2\n3,4\n", Options{}, []string{"--columns"}},
		"no header, damage":    {"1,2\n3,4\nx,y\n5,6\n7,8\n9,1\n", Options{}, []string{"--columns"}},
		"--columns":            {"1,2\n", Options{Columns: []string{"a", "b"}}, []string{`{"a":1,"b":2}`}},
		"no such column":       {"a,b\n1,2\n", Options{Key: "c"}, []string{`stop --key: there is no column "c"; the file has ["a" "b"]`}},
		"date and time":        {"Date,Time,v\n31.01.2024,10:00,1\n", Options{Time: "date+time", Zone: time.UTC}, []string{`{"Date":"2024-01-31T10:00:00Z","Time":"10:00","v":1}`}},

		"a state in the first row": {"m,v\nM1,idle\nM2,1500\nM1,1450\nM1,idle\nM2,1400\nM1,1300\n", Options{}, []string{"idle", "1500", "1450", "idle", "1400", "1300"}},
		"a state, once":            {"tag,v,q\nP1,OPEN,Good\nT1,20.5,Good\nT2,21.5,Good\n", Options{}, []string{"OPEN", "T1", "T2"}},
		"a state among numbers":    {"n,v\n1,idle\n2,5\n3,6\n", Options{}, []string{"idle", "5", "6"}},
		"a state without a name":   {"m,v\n,idle\nM1,idle\nM2,5\nM3,6\nM4,7\n", Options{}, []string{"idle", "idle", "M2", "M3", "M4"}},
		"units under no name":      {"m,v\n,rpm\nM1,5\nM2,6\n", Options{}, []string{"M1", "M2"}},
		"units over numbers":       {"p,v\nkW,m/s\n1,5\n2,6\n", Options{}, []string{"5", "6"}},
		"units again, alone":       {"m,v\n,rpm\nM1,5\n,rpm\nM,V\n,rpm\nM2,6\nM3,7\nM4,8\nM5,9\n", Options{}, []string{"M1", "rpm", "M2", "M3", "M4", "M5"}},
		"--unit-rows 0":            {"m,v\n,rpm\nM1,5\nM2,6\n", Options{UnitRows: new(0)}, []string{"rpm", "M1", "M2"}},
		"--unit-rows 1":            {"m,v\nname,rpm\nM1,5\nM2,6\n", Options{UnitRows: new(1)}, []string{"M1", "M2"}},
		"rows like comments":       {"m,t,v\n# 1 Boiler,2024-01-01,5\n# a, b, c\n# 2 Boiler,2024-01-02,6\n# 3 Boiler,2024-01-03\n", utc, []string{"# 1", "# 2", "bad line 5"}},
		"a short row with a hash":  {"n,v,s\n#1001,5,a\n#1002,6,b\n#1004,8\n#1005\n#1006,9,c\n", Options{}, []string{"#1001", "#1002", "bad line 4", "bad line 5", "#1006"}},
		"only comments":            {"# a,1\n# b,2\n", Options{Columns: []string{"m", "v"}}, []string{"--no-comments"}},
		"--no-comments":            {"m,s\n# a,ON\nb,OFF\n", Options{NoComments: true}, []string{"# a", "OFF"}},
		"short rows":               {"t,a,note\n2024-01-01,1\n2024-01-02,2\n2024-01-03,3\n", utc, []string{"3 names for the columns, but most rows have 2 cells; if rows leave off the empty cells at their end, add --short-rows"}},
		"--short-rows":             {"t,a,note\n2024-01-01,1\n2024-01-02,2\n2024-01-03,3,x\n", with(utc, func(o *Options) { o.ShortRows = true }), []string{`"a":1,"note":null`, `"a":2,"note":null`, `"note":"x"`}},
		"both marks in a column":   {"n;v\na;1,5\nb;2,5\nc;2.5\nd;2.500\n", Options{}, []string{`stop "2.500" in column "v" is ambiguous`}},
		"both marks in another":    {"u;v\n1,5;1\n2,5;2\n2.5;2.500\n", Options{}, []string{`stop "2.500" in column "v" is ambiguous`}},
		"an abbreviation":          {"t,v\n2024-01-01 10:00 CET,1\n", Options{Time: "t"}, []string{"the zone's name, as in --tz Europe/Berlin"}},

		"1.234 between commas":         {"a,b\n1.234,1\n", Options{}, []string{`"a":1.234`}},
		"1.234 otherwise":              {"a;b\n1.234;1\n", Options{}, []string{"--decimal"}},
		"1.234 beside 1,5":             {"a;b\n1.234;1,5\n", Options{}, []string{`{"a":1234,"b":1.5}`}},
		"mixed marks":                  {"a;b;c\n1.234;1,5;2.5\n", Options{}, []string{"--decimal"}},
		"a version beside 1,234":       {"v;fw\n1,234;2.1\n1,236;2.1\n", Options{}, []string{`stop "1,236" in column "v" is ambiguous`}},
		"a list beside 1.234":          {"v\tch\n1.234\t1,2\n0.236\t1,2\n1.238\t1,3\n", Options{}, []string{"--decimal"}},
		"a clock beside 1,234":         {"d;t;v\n31.01.2024;10.30;1,234\n31.01.2024;10.31;0,234\n", Options{Time: "d+t", Zone: time.UTC}, []string{`"v":1.234`, `"v":0.234`}},
		"an exponent is not thousands": {"a;b;c\n-9.999e+03;1,5;2,5\n", Options{}, []string{`"a":"-9.999e+03"`}},
		"a minus behind":               {"a;b\n1.234,5-;(2)\n", Options{}, []string{`{"a":-1234.5,"b":"(2)"}`}},
		"a total":                      {"t,v\n2024-01-01,1\n2024-01-02,1\nTotal,2\n", Options{}, []string{"01-01", "01-02", "bad line 4"}},
		"no units":                     {"tag,v\nPT101,<5\nPT102,6\nPT103,7\n", Options{}, []string{"PT101", "PT102", "PT103"}},
		"--decimal":                    {"a;b\n1,234;1\n", Options{Decimal: ','}, []string{`"a":1.234`}},

		"day or month":     {"t,v\n01/02/2024,1\n", utc, []string{"1 February 2024 (--dates day-first) or 2 January 2024 (--dates month-first)"}},
		"a later date":     {"t,v\n01/02/2024,1\n01/13/2024,1\n", utc, []string{"2024-01-02", "2024-01-13"}},
		"day is month":     {"t,v\n02/02/2024,1\n", utc, []string{"2024-02-02"}},
		"both orders":      {"t,v\n13/01/2024,1\n01/13/2024,1\n", utc, []string{"2024-01-13", "stop line 3"}},
		"a short year":     {"t,v\n24-01-31,1\n", utc, []string{"--dates year-first"}},
		"--dates":          {"t,v\n01/02/2024,1\n", with(utc, func(o *Options) { o.Dates = DayFirst }), []string{"2024-02-01"}},
		"serial":           {"t,v\n45322.33333,1\n", utc, []string{"--dates serial"}},
		"--dates serial":   {"t,v\n45322.33333,1\n45322.333345,1\n", with(utc, func(o *Options) { o.Dates = Serial }), []string{"2024-01-31T08:00:00Z", "T08:00:01Z"}},
		"no zone":          {"t,v\n2024-01-01 10:00,1\n", Options{Time: "t"}, []string{"--tz"}},
		"repeated hour":    {fall("01:30", "02:30"), berlin, []string{"T23:30", "--repeated-hour"}},
		"later":            {fall("02:30"), with(berlin, func(o *Options) { o.RepeatedHour = Later }), []string{"T01:30"}},
		"in order":         {fall("01:30", "02:00", "02:00", "02:30", "02:00", "02:30", "03:00"), inOrder, []string{"T23:30", "T00:00", "T00:00", "T00:30", "T01:00", "T01:30", "T02:00"}},
		"hourly":           {fall("01:00", "02:00", "02:00", "03:00"), inOrder, []string{"T23:00", "T00:00", "T01:00", "T02:00"}},
		"newest first":     {fall("03:00", "02:30", "02:00", "02:30", "02:00"), inOrder, []string{"T02:00", "T01:30", "T01:00", "T00:30", "T00:00"}},
		"hourly, in pairs": {fall("01:00", "01:00", "02:00", "02:00", "02:00", "02:00"), inOrder, []string{"T23", "T23", "T00", "T00", "T01", "T01"}},
		"seldom keys": {
			"t,k\n2024-10-27 01:50,a\n2024-10-27 02:59,a\n2024-10-27 02:00,b\n2024-10-27 02:59,c\n2024-10-27 02:10,d\n",
			with(inOrder, func(o *Options) { o.Key = "k" }),
			[]string{"T23:50", "T00:59", "T01:00", "T00:59", "T01:10"},
		},
		"an interval":          {"t;v\n31.01.2024 09:30;1\n31.01.2024 09:45-10:00;1\n31.01.2024 10:15;1\n", utc, []string{"T09:30", "bad line 3", "T10:15"}},
		"a short year, joined": {"t,v\n240101120500,1\n", utc, []string{"bad line 2"}},
		"seconds like an hour": {"t,v\n2024013115,1\n2024013175,1\n2024013235,1\n", utc, []string{"2034-", "2034-", "2034-"}},
		"no time of day":       {"d,t,v\n2024-01-31,,1\n2024-01-31,10:00,1\n", Options{Time: "d+t", Zone: time.UTC}, []string{"bad line 2: it has no time", "T10:00"}},
		"skipped hour":         {"t,v\n2024-03-31 02:30,1\n", berlin, []string{"--tz +01:00"}},
		"summer, winter":       {"t,v\n2024-07-01 12:00,1\n2024-12-01 12:00,1\n2024-07-02 12:00,1\n", berlin, []string{"T10:00", "T11:00", "T10:00"}},

		"not UTF-8":  {"a,b\n1,\xb0C\n", Options{}, []string{"stop line 2: the text is not UTF-8"}},
		"--encoding": {"a,b\n1,\xb0C\n", Options{Encoding: charmap.Windows1252}, []string{`"°C"`}},
		"damaged":    {"a,b\n1,\xb0C\n2,x\n", Options{Encoding: unicode.UTF8}, []string{"bad line 2", `"x"`}},
		"a workbook": {"PK\x03\x04\x14\x00", Options{}, []string{"save it as CSV"}},

		"bad rows": {"t,v\n2024-01-01,1\n2024-01-02\n2024-01-03,1,2\n2024-02-30,1\n2024-01-04,1\x01\n2024-01-05,1\n2024-01-06,1\n2024-01-07,1\nTotal,2\n", utc, []string{
			"01-01", "bad line 3: it has 1 cells", "bad line 4: it has 3 cells", "bad line 5", "bad line 6", "01-05", "01-06", "01-07", `bad line 10: "Total" is not a time`,
		}},
		"a bad first row": {"t,v\nxx,garbage\n2024-01-01,1\n2024-01-02,1\n", utc, []string{"bad line 2", "01-01", "01-02"}},
		"quotes":          {"a,b\n1,\"x\r\n\"\"y\"\"\"\n2,5\" pipe\n", Options{}, []string{`"x\n\"y\""`, `"5\" pipe"`}},
		"a stray quote":   {"a,b\n1,\"x\n2,y\n3,\"z\"\n4,\"w\n5,v\n", Options{}, []string{"bad line 2", `"y"`, `"z"`, "bad line 5", `"v"`}},
		"a long row":      {"a,b\n1,x\n2," + strings.Repeat("y", MaxRowBytes+readBytes) + "\r\n3\n4,z\n", Options{}, []string{`"x"`, "bad line 3: the row is longer", "bad line 4", `"z"`}},

		"JSON Lines": {"\ufeff// log\n{\"T\": 1706709900, \"n\": 12345678901234567890}\r\n\n[1]\n{\"T\":\n{\"n\":1}\n", utc, []string{
			`{"T":"2024-01-31T14:05:00Z","n":12345678901234567890}`, "bad line 4: it is not a JSON object", "bad line 5: it is not valid JSON", "bad line 6: it has no time",
		}},
		"a JSON array": {"[\n{}\n]", Options{}, []string{"jq -c"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := read(c.text, c.opts)
			ok := len(got) == len(c.want)
			for i := 0; ok && i < len(got); i++ {
				ok = strings.Contains(got[i], c.want[i])
			}
			if !ok {
				t.Errorf("got\n%.300s\nwant\n%s", strings.Join(got, "\n"), strings.Join(c.want, "\n"))
			}
		})
	}
}

func TestEvidenceBeyondTheSampleCounts(t *testing.T) {
	text := "t;v\n" + strings.Repeat("01/02/2024;1.234\n", 2*sampleRows) + "13/02/2024;1,5\n"
	if got := read(text, Options{Time: "t", Zone: time.UTC})[0]; got != `{"t":"2024-02-01T00:00:00Z","v":1234}` {
		t.Error(got)
	}
}

func TestBothMarksBeyondTheSample(t *testing.T) {
	text := "n;v\n" + strings.Repeat("a;1,5\n", 2*sampleRows) + "b;2.5\nc;2.500\n"
	for decimal, want := range map[byte]string{0: "add --decimal", ',': `"v":2500`} {
		if got := read(text, Options{Decimal: decimal}); !strings.Contains(got[len(got)-1], want) {
			t.Errorf("got %s, want %s", got[len(got)-1], want)
		}
	}
}

func firstRow(t *testing.T, text string, opts Options) (Reader, Row) {
	t.Helper()
	var row Row
	r, err := Open(strings.NewReader(text), opts)
	if err == nil {
		err = r.Next(&row)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r, row
}

func TestSumIgnoresZerosThatEndAFraction(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"1.50", "1.5"}: true, {"20.00", "20"}: true, {"-0.0", "0"}: true, {"-3.10", "-3.1"}: true,
		{"10", "1"}: false, {"1.5E+10", "1.5E+1"}: false, {"v1.10", "v1.1"}: false, {"1.2.10", "1.2.1"}: false,
	} {
		_, a := firstRow(t, "n,v\n1,"+pair[0]+"\n", Options{})
		_, b := firstRow(t, "n,v\n1,"+pair[1]+"\n", Options{})
		if (a.Sum == b.Sum) != same || !strings.Contains(string(a.Value), pair[0]) {
			t.Errorf("%s and %s: the sums are equal: %t", a.Value, b.Value, !same)
		}
	}
}

func TestJSONFieldsInAnotherCase(t *testing.T) {
	r, row := firstRow(t, `{"id":"a","t":1706709900}`+"\n"+`{"ID":"b","T":1706709901}`, Options{Key: "id", Time: "t"})
	if err := r.Next(&row); err != nil || string(row.Key) != "b" || string(row.Value) != `{"ID":"b","T":"2024-01-31T14:05:01Z"}` {
		t.Errorf("key %q, value %s, error %v", row.Key, row.Value, err)
	}
}

func TestLineEndsAcrossReads(t *testing.T) {
	for pad := range 6 {
		text := "a,b" + strings.Repeat("c", pad) + "\r\n" + strings.Repeat("1,22\r\n", readBytes/5) + "3\r\n"
		if got := read(text, Options{}); len(got) != readBytes/5+1 || !strings.HasPrefix(got[len(got)-1], fmt.Sprint("bad line ", readBytes/5+2, ":")) {
			t.Errorf("%d rows, and the last is %s", len(got), got[len(got)-1])
		}
	}
}

func TestReadsWhatEncodingCSVWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cells := rapid.SliceOfN(rapid.StringMatching(`[a-z"][a-zé",;|\t\n #]{0,8}[a-z"]`), 1, 20).Draw(t, "cells")
		var text strings.Builder
		w := csv.NewWriter(&text)
		w.Comma, w.UseCRLF = rapid.SampledFrom([]rune(",;\t")).Draw(t, "separator"), rapid.Bool().Draw(t, "crlf")
		rows, want := [][]string{{"n", "text"}}, []string{}
		for i, cell := range cells {
			quoted, _ := json.Marshal("x" + cell)
			rows, want = append(rows, []string{fmt.Sprint(i), "x" + cell}), append(want, fmt.Sprintf(`{"n":%d,"text":%s}`, i, quoted))
		}
		if err := w.WriteAll(rows); err != nil {
			t.Fatal(err)
		} else if diff := cmp.Diff(want, read(text.String(), Options{})); diff != "" {
			t.Fatal(diff)
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, text := range []string{clean, "time;v\r31.1.24 3:05 pm +01;1.234,5e3\r", "# time,\"a\"\"\nb\"\n", `{"time":1706709900.5}`} {
		f.Add(text, true)
	}
	f.Fuzz(func(t *testing.T, text string, timed bool) {
		var opts Options
		if timed {
			opts = Options{Time: "time", Zone: time.UTC, Dates: Serial}
		}
		for _, line := range read(text, opts) {
			if line[0] == '{' && !json.Valid([]byte(line)) {
				t.Fatalf("not JSON: %s", line)
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	text := "dttm,kw,wind,position\n" + strings.Repeat("2010-09-29 11:10:00,563.84,7.54,106.82\n", 500_000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r, err := Open(strings.NewReader(text), Options{Time: "dttm", Zone: time.UTC})
		for row := (Row{}); err == nil; {
			err = r.Next(&row)
		}
	}
}
