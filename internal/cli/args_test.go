package cli

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/client"
)

func TestFlagsWorkAnywhere(t *testing.T) {
	for given, want := range map[string]string{
		"topic create t --partitions 3 --set a=b -set c=d": "topic create --partitions=3 --set=a=b --set=c=d -- t",
		"--server s topic --json describe t":               "topic describe --server=s --json=true -- t",
		"consume -f t --from -1h":                          "consume --follow=true --from=-1h -- t",
		"produce t --key-separator --":                     "produce --key-separator=-- -- t",
		"consume -- --json":                                "consume -- --json",
		"topic describe help":                              "topic describe -- help",
		"help topic create":                                "topic create --help",
		"consume t -h":                                     "consume --help",
		"--version":                                        "version --",
	} {
		line, err := parseLine((&app{}).commands(), strings.Fields(given))
		if got := strings.Join(line.canonical()[1:], " "); err != nil || got != want {
			t.Errorf("%q became %q, %v; want %q", given, got, err, want)
		}
	}
}

// A flag before its command is read by whichever command has that name first.
func TestAFlagHasOneShapeEverywhere(t *testing.T) {
	root := (&app{}).commands()
	for name, command := range leaves(root, "") {
		for _, flag := range command.Flags {
			for _, spelling := range flag.Names() {
				first, own := findFlag(root, spelling), findFlag(command, spelling)
				if first.TakesValue() != own.TakesValue() || first.Names()[0] != own.Names()[0] {
					t.Errorf("--%s of %s differs from that of another command", spelling, name)
				}
			}
		}
	}
}

func FuzzParseLine(f *testing.F) {
	f.Add("--server a topic create t --set a=b --json")
	f.Add("consume -f --from=-1h -- -t")
	root := (&app{}).commands()
	f.Fuzz(func(t *testing.T, text string) {
		words := strings.Split(text, " ")
		line, err := parseLine(root, words)
		if err != nil || line.help {
			return
		}
		again, err := parseLine(root, line.canonical()[1:])
		if err != nil || again.command != line.command || !slices.Equal(again.flags, line.flags) || !slices.Equal(again.args, line.args) {
			t.Fatalf("%q became %q, which reads as %+v, %v", words, line.canonical(), again, err)
		}
		kept := strings.Join(line.canonical(), " ")
		for _, word := range words {
			for part := range strings.SplitSeq(strings.TrimLeft(word, "-"), "=") {
				if !strings.Contains(kept, part) {
					t.Fatalf("%q lost %q: %q", words, word, kept)
				}
			}
		}
	})
}

func TestParseOrigin(t *testing.T) {
	zone := time.FixedZone("east", 3600)
	now := time.Date(2027, 1, 2, 12, 0, 0, 0, zone)
	for given, want := range map[string]client.Origin{
		"start": client.Start(), "end": client.End(), "0": client.AtOffset(0), "010": client.AtOffset(10),
		"2027-01-02":             client.AtTime(now.Add(-12 * time.Hour)),
		"2027-01-02T03:04:05Z":   client.AtTime(time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)),
		"2027-01-02 03:04:05.5z": client.AtTime(time.Date(2027, 1, 2, 3, 4, 5, 5e8, time.UTC)),
		"1h30m":                  client.AtTime(now.Add(-90 * time.Minute)),
		"-2h":                    client.AtTime(now.Add(-2 * time.Hour)),
		"1d ago":                 client.AtTime(now.Add(-24 * time.Hour)),
	} {
		if got, err := parseOrigin(given, now); err != nil || got != want {
			t.Errorf("%q gave %v, %v; want %v", given, got, err, want)
		}
	}
	for given, want := range map[string]string{
		"01/02/2027": "day and month", "2.1.27 10:00": "day and month", "2027-01-02 03:04": "without a zone",
		"-5": "negative", "2027-02-30": "is not start", "": "is not start",
	} {
		if _, err := parseOrigin(given, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", given, err, want)
		}
	}
}

func FuzzParseOrigin(f *testing.F) {
	f.Add("2027-01-02T03:04:05+01:00")
	f.Add("7d ago")
	f.Fuzz(func(t *testing.T, s string) {
		if origin, err := parseOrigin(s, time.Unix(1e9, 0)); err == nil && origin == client.Start() && strings.TrimSpace(s) != "start" {
			t.Fatalf("%q silently means the start", s)
		}
	})
}
