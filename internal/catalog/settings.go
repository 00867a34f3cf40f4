package catalog

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/wire"
	"github.com/millrace-io/millrace/record"
)

// Settings are those that a user has set on a topic, under Kafka's names, checked and in canonical form.
type Settings map[string]string

const (
	settingMaxBatch = "max.message.bytes"
	settingSegment  = "segment.bytes"
)

// setting is a number within bounds or, if max is 0, can only be its default.
type setting struct {
	initial  string
	min, max int64
}

var settings = map[string]setting{
	settingMaxBatch:   {strconv.Itoa(1<<20 + 4<<10), 128, record.MaxBatchBytes}, // fits a record of 1 MiB
	settingSegment:    {strconv.Itoa(128 << 20), 4 << 10, math.MaxInt32},
	"cleanup.policy":  {initial: "delete"},
	"retention.ms":    {initial: "-1"},
	"retention.bytes": {initial: "-1"},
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
		case rule.max == 0 && value != rule.initial:
			return nil, invalid("%s can only be %s: a topic keeps all its records", key, rule.initial)
		case rule.max > 0:
			n, err := strconv.ParseInt(value, 10, 64)
			if err != nil || n < rule.min || n > rule.max {
				return nil, invalid("%s must be a whole number from %d to %d, not %.100q", key, rule.min, rule.max, value)
			}
			next[key] = strconv.FormatInt(n, 10)
		}
	}
	return next, nil
}

// All returns every setting, defaults included.
func (s Settings) All() map[string]string {
	all := make(map[string]string, len(settings))
	for key, rule := range settings {
		all[key] = rule.initial
	}
	maps.Copy(all, s)
	return all
}

func (s Settings) number(key string) int64 {
	value, ok := s[key]
	if !ok {
		value = settings[key].initial
	}
	n, _ := strconv.ParseInt(value, 10, 64) // Change has checked it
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
