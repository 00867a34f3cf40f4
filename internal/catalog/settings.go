package catalog

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

// Settings are those that a user has set on a topic, under Kafka's names, checked and in canonical form.
type Settings map[string]string

const (
	settingMaxBatch       = "max.message.bytes"
	settingSegment        = "segment.bytes"
	settingPolicy         = "cleanup.policy"
	settingRetention      = "retention.ms"
	settingRetentionBytes = "retention.bytes"
	settingMinLag         = "min.compaction.lag.ms"
	settingMaxLag         = "max.compaction.lag.ms"
	settingTombstoneLife  = "delete.retention.ms"
	settingDirtyRatio     = "min.cleanable.dirty.ratio"
)

type setting struct {
	initial string
	// parse returns a value's canonical form, or what was expected.
	parse func(string) (canonical, expected string)
}

var settings = map[string]setting{
	settingMaxBatch:       number(1<<20+4<<10, 128, record.MaxBatchBytes), // fits a record of 1 MiB
	settingSegment:        number(128<<20, 4<<10, math.MaxInt32),
	settingPolicy:         {"delete", parsePolicy},
	settingRetention:      number(-1, -1, math.MaxInt64),
	settingRetentionBytes: number(-1, -1, math.MaxInt64),
	settingMinLag:         number((15 * time.Minute).Milliseconds(), 0, math.MaxInt64),
	settingMaxLag:         number(math.MaxInt64, 1, math.MaxInt64),
	settingTombstoneLife:  number((24 * time.Hour).Milliseconds(), 0, math.MaxInt64),
	settingDirtyRatio:     {"0.5", parseRatio},
}

func number(initial, least, most int64) setting {
	return setting{strconv.FormatInt(initial, 10), func(value string) (string, string) {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < least || n > most {
			return "", fmt.Sprintf("a whole number from %d to %d", least, most)
		}
		return strconv.FormatInt(n, 10), ""
	}}
}

func parsePolicy(value string) (string, string) {
	words := strings.Split(strings.ReplaceAll(value, " ", ""), ",")
	slices.Sort(words)
	if policy := strings.Join(words, ","); slices.Contains([]string{"delete", "compact", "compact,delete"}, policy) {
		return policy, ""
	}
	return "", "delete, compact, or compact,delete"
}

func parseRatio(value string) (string, string) {
	if ratio, err := strconv.ParseFloat(value, 64); err == nil && ratio >= 0 && ratio <= 1 {
		return strconv.FormatFloat(ratio, 'f', -1, 64), ""
	}
	return "", "a number from 0 to 1"
}

// Change returns s with some settings set and others back at their defaults.
func (s Settings) Change(set map[string]string, unset []string) (Settings, error) {
	next := Settings{}
	maps.Copy(next, s)
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(set)), unset) {
		rule, known := settings[key]
		value, isSet := set[key]
		switch {
		case !known:
			return nil, invalid("unknown topic setting %.100q; the settings are %s", key, strings.Join(slices.Sorted(maps.Keys(settings)), ", "))
		case isSet && slices.Contains(unset, key):
			return nil, invalid("%s is both set and unset", key)
		case !isSet:
			delete(next, key)
		default:
			var expected string
			if next[key], expected = rule.parse(value); expected != "" {
				return nil, invalid("%s must be %s, not %.100q", key, expected, value)
			}
		}
	}
	switch p := next.Policy(); {
	case p.Deletes() && next.get(settingPolicy) == "compact":
		return nil, invalid("%s and %s do nothing under %s=compact; unset them, or use compact,delete, which also drops a quiet key's last value",
			settingRetention, settingRetentionBytes, settingPolicy)
	case p.MinLag > p.MaxLag:
		return nil, invalid("%s (%d) must not exceed %s (%d)", settingMinLag, p.MinLag, settingMaxLag, p.MaxLag)
	}
	return next, nil
}

// Policy says what a topic's partitions may delete. Times are milliseconds on the log clock.
type Policy struct {
	Retention, RetentionBytes int64 // -1 for no limit

	Compact                       bool
	MinLag, MaxLag, TombstoneLife int64
	DirtyRatio                    float64
	SegmentBytes                  int64
}

// Deletes reports whether there is a limit on age or size.
func (p Policy) Deletes() bool { return p.Retention >= 0 || p.RetentionBytes >= 0 }

// Compacts reports whether the topic keeps only the last record of each key.
func (s Settings) Compacts() bool { return strings.HasPrefix(s[settingPolicy], "compact") }

// Policy gathers the settings for retention and compaction.
func (s Settings) Policy() Policy {
	ratio, _ := strconv.ParseFloat(s.get(settingDirtyRatio), 64) // Change has checked it
	return Policy{
		Retention: s.number(settingRetention), RetentionBytes: s.number(settingRetentionBytes),
		Compact: s.Compacts(), MinLag: s.number(settingMinLag), MaxLag: s.number(settingMaxLag),
		TombstoneLife: s.number(settingTombstoneLife), DirtyRatio: ratio, SegmentBytes: s.SegmentBytes(),
	}
}

// All returns every setting, defaults included.
func (s Settings) All() map[string]string {
	all := make(map[string]string, len(settings))
	for key := range settings {
		all[key] = s.get(key)
	}
	return all
}

func (s Settings) get(key string) string {
	if value, ok := s[key]; ok {
		return value
	}
	// A maximum lag that the user has set outranks a minimum that they have not, and leaves time between rewrites.
	if key == settingMinLag {
		initial, _ := strconv.ParseInt(settings[key].initial, 10, 64)
		return strconv.FormatInt(min(initial, s.number(settingMaxLag)/2), 10)
	}
	return settings[key].initial
}

func (s Settings) number(key string) int64 {
	n, _ := strconv.ParseInt(s.get(key), 10, 64) // Change has checked it
	return n
}

// MaxBatchBytes is the largest batch that the topic takes.
func (s Settings) MaxBatchBytes() int { return int(s.number(settingMaxBatch)) }

// SegmentBytes is the size at which a segment is closed.
func (s Settings) SegmentBytes() int64 { return s.number(settingSegment) }

var topicName = regexp.MustCompile(`^[A-Za-z0-9._][A-Za-z0-9._-]{0,248}$`)

// CheckName says why a topic cannot have a name.
func CheckName(name string) error {
	switch {
	case !topicName.MatchString(name) || name == "." || name == "..":
		return invalid("%.300q is not a valid topic name; use 1 to 249 letters, digits, '.', '_' or '-', and do not begin with '-'", name)
	case strings.HasPrefix(name, "__"):
		return invalid("%q is not a valid topic name; those that begin with __ are reserved", name)
	}
	return nil
}

// ParseTopicID takes an ID off the wire.
func ParseTopicID(b []byte) (TopicID, error) {
	if len(b) != len(TopicID{}) {
		return TopicID{}, invalid("a topic ID has %d bytes, not %d", len(TopicID{}), len(b))
	}
	return TopicID(b), nil
}

func invalid(format string, args ...any) error {
	return wire.Errorf(wire.Code_CODE_INVALID, format, args...)
}
