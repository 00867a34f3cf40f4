package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/millrace-io/millrace/internal/units"
	"github.com/millrace-io/millrace/record"
)

// valueFlag parses its value into target, which it leaves alone if the flag is
// absent. The word in backquotes in usage stands for the value in help.
func valueFlag[T any](name, usage, defaultText string, target *T, parse func(string) (T, error)) *cli.StringFlag {
	return &cli.StringFlag{
		Name: name, Usage: usage, DefaultText: defaultText,
		Action: func(_ *cli.Context, text string) (err error) {
			if *target, err = parse(text); err != nil {
				return usagef("--%s: %w", name, err)
			}
			return nil
		},
	}
}

func switchFlag(name, usage string, target *bool, aliases ...string) cli.Flag {
	return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, Destination: target, DisableDefaultText: true}
}

func (a *app) jsonFlag() cli.Flag { return switchFlag("json", "print JSON", &a.json) }

func yesFlag(target *bool) cli.Flag { return switchFlag("yes", "do not ask first", target, "y") }

func partitionFlag(usage string, target **int) cli.Flag {
	return valueFlag("partition", usage, "", target, func(s string) (*int, error) {
		p, err := between(0, math.MaxInt32)(s)
		return &p, err
	})
}

func compressionFlag(target *record.Compression) cli.Flag {
	return valueFlag("compression", "compress batches with `CODEC`: none, gzip, snappy, lz4 or zstd", "none", target, record.ParseCompression)
}

func between(least, most int) func(string) (int, error) {
	return func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		return n, nil
	}
}

var positive = between(1, math.MaxInt32)

func nonEmpty(s string) (string, error) {
	if s == "" {
		return "", errors.New("the value is empty")
	}
	return s, nil
}

func positiveDuration(s string) (time.Duration, error) {
	d, err := units.ParseDuration(s)
	if err == nil && d == 0 {
		err = errors.New("the duration must be above zero")
	}
	return d, err
}

func splitList(s string) []string {
	return strings.Fields(strings.ReplaceAll(s, ",", " "))
}
