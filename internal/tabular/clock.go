package tabular

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"time"
)

// Dates is a set of ways to read a date.
type Dates uint8

// The ways to read a date.
const (
	DayFirst Dates = 1 << iota
	MonthFirst
	YearFirst
	Serial // days since 30 December 1899, as spreadsheets count

	anyOrder = DayFirst | MonthFirst | YearFirst
)

// DateNames has the word for each way to read a date.
var DateNames = map[Dates]string{DayFirst: "day-first", MonthFirst: "month-first", YearFirst: "year-first", Serial: "serial"}

// clock turns the cells of a file's time column into instants.
type clock struct {
	zone
	orders   Dates // that the file's dates have left possible
	given    bool  // by an option
	doubtful bool  // some date has needed the order
	hourly   int   // how many more ten-digit times are like 2024013115 than can only be Unix seconds

	stamp stamp
	// Neighbouring rows share their date.
	lastParts    [3]datePart
	lastMidnight int64
	scanned      dayScanner
	written      dayWriter
}

func newClock(opts Options) *clock {
	c := &clock{zone: zone{location: opts.Zone, choice: opts.RepeatedHour}, orders: opts.Dates, given: opts.Dates != 0}
	if !c.given || opts.Dates == Serial {
		c.orders |= anyOrder
	}
	return c
}

// learn narrows the order by one date. It reports whether the order is needed and not yet known.
func (c *clock) learn(text []byte) (open bool) {
	isDate := c.stamp.scan(text)
	if len(text) == 10 && digits(text) == 10 {
		if c.hourly--; isDate && c.stamp.orders() != 0 {
			c.hourly += 2
		}
	} else if isDate {
		possible := c.stamp.orders()
		// A date that begins with a long year says nothing of the others.
		if c.stamp.parts[0].digits != 4 && c.orders&possible != 0 {
			c.orders &= possible
			c.doubtful = true
		}
	}
	return c.doubtful && bits.OnesCount8(uint8(c.orders)) > 1
}

func (c *clock) describe() string {
	if !c.doubtful && !c.given {
		return ""
	}
	return DateNames[c.orders]
}

// read needs the row's key to follow each series through a repeated hour.
func (c *clock) read(text, key []byte) (time.Time, error) {
	s := &c.stamp
	if t, ok := unixTime(text); ok && (c.hourly <= 0 || len(text) != 10) {
		return t, nil
	} else if !c.scanned.scan(s, text) {
		return c.readSerial(text, key)
	}
	if s.parts != c.lastParts {
		midnight, err := c.midnight(text)
		if err != nil {
			return time.Time{}, err
		}
		c.lastParts, c.lastMidnight = s.parts, midnight
	}
	wall := time.Unix(c.lastMidnight+int64(s.clock/time.Second), int64(s.clock%time.Second)).UTC()
	if s.hasOffset {
		return wall.Add(-time.Duration(s.offset) * time.Second), nil
	}
	return c.place(wall, s.zone, text, key)
}

func (c *clock) midnight(text []byte) (int64, error) {
	s := &c.stamp
	possible := c.orders & anyOrder
	if s.parts[0].digits == 4 {
		possible = YearFirst
	} else if !c.given {
		if s.orders() != 0 && s.orders()&possible == 0 {
			return 0, doubtf("the date in %.60q is in another order than the file's others; give the right one with --dates day-first or --dates month-first", text)
		}
		possible &= s.orders()
	}
	var midnight int64
	var found Dates
	for order := DayFirst; order <= YearFirst; order <<= 1 {
		other, ok := s.date(order)
		switch {
		case !ok || possible&order == 0:
		case found == 0:
			midnight, found = other, order
		case other != midnight:
			return 0, doubtf("the date in %.60q is ambiguous: it may be %s (--dates %s) or %s (--dates %s)", text,
				time.Unix(midnight, 0).UTC().Format("2 January 2006"), DateNames[found], time.Unix(other, 0).UTC().Format("2 January 2006"), DateNames[order])
		}
	}
	if found == 0 {
		return 0, fmt.Errorf("the time %.60q has no such date", text)
	}
	return midnight, nil
}

// unixTime reads seconds since 1970, or their thousandths, millionths or billionths. Those of 2001 to 2286 differ in length.
func unixTime(text []byte) (t time.Time, ok bool) {
	n := digits(text)
	if n < 10 || n > 19 || n%3 != 1 {
		return t, false
	}
	fraction := text[10:n]
	if rest := text[n:]; len(rest) > 0 {
		if rest[0] != '.' && rest[0] != ',' || digits(rest[1:]) != len(rest)-1 {
			return t, false
		} else if n == 10 {
			fraction = rest[1:]
		}
	}
	return time.Unix(int64(atoi(text[:10])), int64(nanoseconds(fraction))).UTC(), text[0] != '0'
}

func (c *clock) readSerial(text, key []byte) (time.Time, error) {
	const daysTo1970, dayMillis = 25569, 24 * 60 * 60 * 1000
	number, ok := appendNumber(nil, text, '.')
	if !ok {
		number, _ = appendNumber(nil, text, ',')
	}
	days, err := strconv.ParseFloat(string(number), 64)
	switch {
	case len(text) == 0:
		return time.Time{}, errNoTime
	case err != nil || digits(text) != 5:
		return time.Time{}, fmt.Errorf("%.60q is not a time", text)
	case c.orders&Serial == 0:
		return time.Time{}, doubtf("the time %.60q is a bare number; if it is a spreadsheet's count of days, add --dates serial", text)
	}
	// Round to the coarsest unit that the cell's own precision explains, so that 0.33333 is 08:00.
	millis, unit := (days-daysTo1970)*dayMillis, 1.0
	slack := dayMillis / 2 * math.Pow10(-max(len(text)-6, 0))
	for _, coarse := range []float64{1000, 60_000} {
		if math.Abs(millis-math.Round(millis/coarse)*coarse) <= slack {
			unit = coarse
		}
	}
	return c.place(time.UnixMilli(int64(math.Round(millis/unit)*unit)).UTC(), nil, text, key)
}
