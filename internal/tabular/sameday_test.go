package tabular

import (
	"reflect"
	"testing"
	"time"
)

func FuzzATimeIsScannedAlikeAfterAnyOther(f *testing.F) {
	f.Add("2024-01-31 10:00:00", "2024-01-31 9:05 PM CET")
	f.Add("2024-01-31T10:00", "2024-01-31T10:00-01:00")
	f.Add("2024-01-31T10:00", "2024-01-31Tue 10:00")
	f.Add("31 Jan 24 10:00", "31 Jan 24 1000")
	f.Add("2024013115 :", "2024013115 10:00")
	f.Fuzz(func(t *testing.T, before, text string) {
		var d dayScanner
		var got, want stamp
		d.scan(&got, []byte(before))
		if ok, wanted := d.scan(&got, []byte(text)), want.scan([]byte(text)); ok != wanted || ok && !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, %+v; want %v, %+v", ok, got, wanted, want)
		}
	})
}

func FuzzATimeIsWrittenAlikeAfterAnyOther(f *testing.F) {
	f.Add(int64(1_706_745_599), int32(1), uint32(0))
	f.Add(int64(0), int32(-1), uint32(250_000_000))
	f.Add(int64(-2_208_988_800), int32(86_399), uint32(1))
	f.Fuzz(func(t *testing.T, before int64, step int32, nanos uint32) {
		var d dayWriter
		first := time.Unix(before%1e10, 0).UTC()
		for _, at := range []time.Time{first, first.Add(time.Duration(step)*time.Second + time.Duration(nanos))} {
			if got, want := string(d.append(nil, at)), `"`+at.Format(time.RFC3339Nano)+`"`; got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}
