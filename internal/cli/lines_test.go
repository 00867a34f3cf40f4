package cli

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/millrace-io/millrace/client"
)

func readLines(r io.Reader, maxBytes int) (lines []string, err error) {
	for reader := newLineReader(r, maxBytes); ; {
		line, err := reader.next()
		if err != nil {
			return lines, err
		}
		lines = append(lines, string(line))
	}
}

func FuzzLineReader(f *testing.F) {
	for _, seed := range []string{
		"", "\ufeff", "a\r\n\nb", "\ufeff1234567890123456\r\n\ufeff\r", "a\n12345678901234567\nb", strings.Repeat("x", 99), "\xff\xfea\x00",
	} {
		f.Add(seed)
	}
	const limit = 16
	f.Fuzz(func(t *testing.T, text string) {
		var want []string
		wantErr := io.EOF
		for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
			if bare, ended := strings.CutSuffix(line, "\n"); ended {
				line = strings.TrimSuffix(bare, "\r")
			}
			if len(line) > limit {
				wantErr = errLineTooLong
				break
			}
			want = append(want, line)
		}
		if strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
			want, wantErr = nil, errUTF16
		}
		got, err := readLines(iotest.OneByteReader(strings.NewReader(text)), limit)
		if !slices.Equal(got, want) || !errors.Is(err, wantErr) {
			t.Fatalf("%q gave %q, %v; want %q, %v", text, got, err, want, wantErr)
		}
	})
}

func TestALineCutShortIsNotALine(t *testing.T) {
	got, err := readLines(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(context.Canceled)), 16)
	if !slices.Equal(got, []string{"whole"}) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestLedgerAccountsForEveryLine(t *testing.T) {
	var acked []int64
	l := newLedger(4, func(line int64, _ client.Position, err error) {
		if err == nil {
			acked = append(acked, line)
		}
	})
	if got := l.account(); got != "No line was written." {
		t.Errorf("at first: %s", got)
	}
	for range 5 {
		l.add()(client.Position{}, nil)
	}
	sixth, seventh := l.add(), l.add()
	l.add() // never answered
	l.add()
	if !l.full() {
		t.Error("the ledger would reuse the entry of line 6, which has no outcome yet")
	}
	l.retract()
	seventh(client.Position{}, nil)
	sixth(client.Position{}, client.ErrDiskFull)
	const want = "Written: 6 lines (1-5, 7). Perhaps written: 1 line (8). No other line was written."
	if got := l.account(); got != want || !slices.Equal(acked, []int64{1, 2, 3, 4, 5, 7}) {
		t.Errorf("got %q after acknowledging %v; want %q", got, acked, want)
	}
}
