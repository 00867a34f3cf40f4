package tabular

import (
	"bytes"
	"time"
)

// dayScanner scans only the clock of a time that begins with the same date as the last.
type dayScanner struct {
	date  []byte // up to the clock's first digit
	state stamp  // after scanning that
}

func (d *dayScanner) scan(s *stamp, text []byte) bool {
	if n := len(d.date); n > 0 && len(text) > n && isDigit(text[n]) && bytes.Equal(text[:n], d.date) {
		*s = d.state
		return s.scanOn(text[n:])
	}
	clock := bytes.IndexByte(text, ':')
	for clock > 0 && isDigit(text[clock-1]) {
		clock--
	}
	if d.date = d.date[:0]; clock > 0 && d.state.scan(text[:clock]) && !d.state.hasClock {
		d.date = append(d.date, text[:clock]...)
	}
	return s.scan(text)
}

// dayWriter writes times in UTC as JSON strings of time.RFC3339Nano, and works out each day's date once.
type dayWriter struct {
	midnight int64  // in Unix seconds
	date     []byte // from the quote to the T
}

func (d *dayWriter) append(dst []byte, t time.Time) []byte {
	const day = 24 * 60 * 60
	second := t.Unix() - d.midnight
	if d.date == nil || second < 0 || second >= day {
		midnight := t.Truncate(day * time.Second).UTC()
		d.midnight, d.date = midnight.Unix(), midnight.AppendFormat(d.date[:0], `"2006-01-02T`)
		second = t.Unix() - d.midnight
	}
	h, m, s := byte(second/3600), byte(second/60%60), byte(second%60)
	dst = append(append(dst, d.date...), '0'+h/10, '0'+h%10, ':', '0'+m/10, '0'+m%10, ':', '0'+s/10, '0'+s%10)
	if t.Nanosecond() != 0 {
		dst = t.AppendFormat(dst, ".999999999")
	}
	return append(dst, 'Z', '"')
}
