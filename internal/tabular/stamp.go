package tabular

import (
	"bytes"
	"strings"
	"time"
)

// stamp is a time as it is written, before the order of its date or its zone is known.
type stamp struct {
	parts     [3]datePart
	n         int  // of parts
	separator byte // what follows the first part
	clock     time.Duration
	hasClock  bool
	iso       bool // a T precedes the clock
	offset    int  // seconds east of UTC
	hasOffset bool
	zone      []byte // an abbreviation, such as CEST
}

// datePart is a number with its count of digits, which is 0 for a month's name.
type datePart struct{ value, digits int }

func atoi(text []byte) (n int) {
	for _, c := range text {
		n = n*10 + int(c-'0')
	}
	return n
}

// scan takes a date, a clock and a zone, in the spellings and orders that occur.
func (s *stamp) scan(text []byte) bool {
	*s = stamp{}
	return s.scanOn(text)
}

func (s *stamp) scanOn(text []byte) bool {
	for ok := true; len(text) > 0; {
		switch c := text[0]; {
		case isDigit(c):
			text, ok = s.scanDigits(text)
		case (c == '+' || c == '-') && s.hasClock && s.n == 3:
			text, ok = s.scanOffset(text)
		case c == ' ' || c == '-' || c == '/' || c == '.' || c == ',' || c == '_':
			if s.n == 1 && s.separator == 0 {
				s.separator = c
			}
			text = text[1:]
		default:
			text, ok = s.scanWord(text)
		}
		if !ok {
			return false
		}
	}
	return s.n == 3
}

func (s *stamp) scanDigits(text []byte) (rest []byte, ok bool) {
	n := digits(text)
	switch {
	case n <= 2 && n < len(text) && (text[n] == ':' || text[n] == '.' && s.n == 3):
		return s.scanClock(text, text[n])
	case s.n == 0 && (n == 8 || n == 10 || n == 12 || n == 14):
		s.parts, s.n = [3]datePart{{atoi(text[:4]), 4}, {atoi(text[4:6]), 2}, {atoi(text[6:8]), 2}}, 3
		if n == 10 {
			s.clock, s.hasClock = time.Duration(atoi(text[8:10]))*time.Hour, true
			return text[10:], s.clock <= 24*time.Hour
		}
		return text[8:], true
	case s.n == 3 && (n == 4 || n == 6):
		return s.scanClock(text, 0)
	case s.n == 3 || n == 3 || n > 4:
		return nil, false
	}
	s.parts[s.n] = datePart{atoi(text[:n]), n}
	s.n++
	return text[n:], true
}

// scanClock reads hours, minutes and perhaps seconds, with separator between them unless that is 0.
func (s *stamp) scanClock(text []byte, separator byte) (rest []byte, ok bool) {
	var fields [3]int
	count := 0
	for count < 3 {
		if count > 0 && separator != 0 {
			if len(text) < 2 || text[0] != separator {
				break
			}
			text = text[1:]
		}
		n := digits(text)
		if separator == 0 {
			n = min(n, 2)
		}
		if n == 0 && separator == 0 {
			break
		} else if n == 0 || n > 2 {
			return nil, false
		}
		fields[count], text = atoi(text[:n]), text[n:]
		count++
	}
	clock := time.Duration(fields[0]*3600+fields[1]*60+fields[2]) * time.Second
	if count == 3 && len(text) > 1 && (text[0] == '.' || text[0] == ',' || text[0] == ':') && isDigit(text[1]) {
		n := digits(text[1:])
		if text[0] == ':' && n != 3 {
			return nil, false
		}
		clock, text = clock+nanoseconds(text[1:1+n]), text[1+n:]
	}
	ok = !s.hasClock && count >= 2 && fields[1] < 60 && fields[2] < 60 && clock <= 24*time.Hour
	// 10:00-10:15 is an interval and no offset, unless ISO's T has come before it.
	if count == 2 && !s.iso && len(text) > 3 && text[0] == '-' && bytes.IndexByte(text[:4], separator) > 0 {
		return nil, false
	}
	s.clock, s.hasClock = clock, true
	return text, ok
}

// nanoseconds reads the decimals of a second.
func nanoseconds(decimals []byte) time.Duration {
	decimals = decimals[:min(len(decimals), 9)]
	n := atoi(decimals)
	for range 9 - len(decimals) {
		n *= 10
	}
	return time.Duration(n)
}

func (s *stamp) scanOffset(text []byte) (rest []byte, ok bool) {
	n := digits(text[1:])
	hours, minutes, rest := atoi(text[1:1+min(n, 4)]), 0, text[1+n:]
	if n > 2 {
		hours, minutes = hours/100, hours%100
	} else if len(rest) > 2 && rest[0] == ':' && digits(rest[1:]) == 2 {
		minutes, rest = atoi(rest[1:3]), rest[3:]
	}
	ok = s.offset == 0 && n >= 1 && n <= 4 && hours <= 14 && minutes < 60
	if s.offset, s.hasOffset = hours*3600+minutes*60, true; text[0] == '-' {
		s.offset = -s.offset
	}
	return rest, ok
}

// words gives a month's number for its name in English or German, and 0 for a word that says nothing.
var words = func() map[string]int {
	words := map[string]int{"t": 0, "at": 0, "uhr": 0, "sept": 9, "mrz": 3}
	add := func(name string, value int) {
		words[name], words[string([]rune(name)[:3])] = value, value
	}
	for i, german := range strings.Fields("januar februar märz april mai juni juli august september oktober november dezember") {
		add(german, i+1)
		add(strings.ToLower(time.Month(i+1).String()), i+1)
		add(strings.ToLower(time.Weekday(i%7).String()), 0)
	}
	return words
}()

var fixedSpaces = [][]byte{[]byte("\u00a0"), []byte("\u202f")}

func (s *stamp) scanWord(text []byte) (rest []byte, ok bool) {
	for _, space := range fixedSpaces {
		if text[0] == space[0] && bytes.HasPrefix(text, space) {
			return text[len(space):], true
		}
	}
	var room [12]byte
	lower := room[:0]
	for _, c := range text[:min(len(text), len(room))] {
		if c|0x20-'a' >= 26 && c != "ä"[0] && c != "ä"[1] {
			break
		} else if c < 0x80 {
			c |= 0x20
		}
		lower = append(lower, c)
	}
	word, rest := text[:len(lower)], text[len(lower):]
	switch string(lower) {
	case "t":
		s.iso = true
		return rest, true
	case "z", "utc", "gmt":
		s.hasOffset = true
		return rest, s.hasClock
	case "am", "pm":
		ok = s.hasClock && s.clock < 13*time.Hour
		if s.clock %= 12 * time.Hour; lower[0] == 'p' {
			s.clock += 12 * time.Hour
		}
		return rest, ok
	}
	month, known := words[string(lower)]
	if month > 0 && s.n < 3 {
		s.parts[s.n] = datePart{value: month}
		s.n++
		return rest, true
	} else if known {
		return rest, month == 0
	}
	ok = s.hasClock && s.zone == nil && len(word) >= 3 && len(word) <= 5 && word[len(word)-1] == 'T'
	s.zone = word
	return rest, ok
}

// orders returns those in which the date makes sense.
func (s *stamp) orders() (possible Dates) {
	for order := DayFirst; order <= YearFirst; order <<= 1 {
		if _, ok := s.date(order); ok {
			possible |= order
		}
	}
	// Dots or a month's name in the middle go with the day first, wherever they are used.
	if possible&DayFirst != 0 && (s.separator == '.' || s.parts[1].digits == 0) {
		return DayFirst
	}
	return possible
}

// date returns the day's midnight as if in UTC, in Unix seconds.
func (s *stamp) date(order Dates) (midnight int64, ok bool) {
	day, month, year := s.parts[0], s.parts[1], s.parts[2]
	switch order {
	case MonthFirst:
		day, month = month, day
	case YearFirst:
		day, year = year, day
	default:
	}
	if year.digits < 2 || day.digits == 0 || day.digits > 2 || month.digits > 2 || month.value < 1 || month.value > 12 {
		return 0, false
	}
	if year.digits == 2 {
		year.value = 1969 + (year.value+31)%100 // as POSIX has it
	}
	t := time.Date(year.value, time.Month(month.value), day.value, 0, 0, 0, 0, time.UTC)
	return t.Unix(), year.value >= 1900 && year.value < 2100 && t.Day() == day.value
}

// looksLikeTime reports whether text is a date that could not be a number.
func looksLikeTime(text []byte) bool {
	var s stamp
	return len(text) >= 6 && digits(text) < len(text) && s.scan(text) && s.orders() != 0 && (s.hasClock || s.separator != ',' && s.separator != ' ' || s.parts[1].digits == 0)
}
