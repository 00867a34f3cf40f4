// Package units reads and writes sizes and durations as people type them.
package units

import (
	"math/big"
	"strings"
)

// scale returns number times unit, rounded down. It is exact, where floating
// point would be off for large values. ok is false unless number is a plain
// decimal and the result fits.
func scale(number string, unit int64) (n int64, ok bool) {
	const maxDigits = 40
	if len(number) > maxDigits {
		return 0, false
	}
	r, ok := new(big.Rat).SetString(number)
	if !ok {
		return 0, false
	}
	r.Mul(r, big.NewRat(unit, 1))
	whole := new(big.Int).Quo(r.Num(), r.Denom())
	return whole.Int64(), whole.IsInt64()
}

// cutTerm splits "1.5 h30m" into "1.5", "h" and "30m".
func cutTerm(s string) (number, unit, rest string) {
	const numeric = "0123456789."
	rest = strings.TrimLeft(s, numeric)
	number = s[:len(s)-len(rest)]
	end := strings.IndexAny(rest, numeric)
	if end < 0 {
		end = len(rest)
	}
	return number, strings.TrimSpace(rest[:end]), rest[end:]
}
