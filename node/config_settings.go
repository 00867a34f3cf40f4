package node

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"unicode"

	"github.com/millrace-io/millrace/internal/units"
)

// Options is all that an operator can set: a node's Config, and how it logs.
type Options struct {
	Config
	LogLevel slog.Level
	LogJSON  bool
}

// NewLogger returns a logger of the chosen level and format that writes to w.
func (o *Options) NewLogger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: o.LogLevel}
	if o.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// Setting declares one option for flags, the environment, files and the docs.
type Setting struct {
	Key     string // the flag's name and the YAML key
	Value   string // what stands for the value in help
	Default string // for people to read
	Help    string
	List    bool // takes several values, joined by commas
	// Set parses text and stores it.
	Set func(o *Options, text string) error
}

// Env is the name of the setting's environment variable.
func (s Setting) Env() string {
	return "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(s.Key, "-", "_"))
}

// Settings lists every setting, in the order of help and docs.
func Settings() []Setting {
	return []Setting{
		{
			Key: "data", Value: "DIR", Help: "folder for all of the node's state; required",
			Set: into(func(o *Options) *string { return &o.Data }, func(s string) (string, error) { return s, nil }),
		},
		{
			Key: "cluster", Value: "NAME", Default: defaultCluster, Help: "name of the cluster, the same on all its nodes",
			Set: into(func(o *Options) *string { return &o.Cluster }, parseName),
		},
		{
			Key: "name", Value: "NAME", Default: "the host name", Help: "name of this node, unique in the cluster",
			Set: into(func(o *Options) *string { return &o.Name }, parseName),
		},
		{
			Key: "rack", Value: "NAME", Help: "group of nodes that can fail together; replicas are spread over racks",
			Set: into(func(o *Options) *string { return &o.Rack }, parseName),
		},
		{
			Key: "bind", Value: "HOST", Default: defaultBind, Help: "host of every listener; must be loopback",
			Set: into(func(o *Options) *string { return &o.Bind }, parseHost),
		},
		{
			Key: "advertise", Value: "HOST", Default: "each listener's host", Help: "host that others dial to reach this node, behind NAT",
			Set: into(func(o *Options) *string { return &o.Advertise }, parseHost),
		},
		{
			Key: "native-addr", Value: "ADDRESS", Default: fmt.Sprint(":", DefaultNativePort), Help: "listener for clients, or off",
			Set: into(func(o *Options) *string { return &o.NativeAddr }, parseAddress),
		},
		{
			Key: "raft-addr", Value: "ADDRESS", Default: fmt.Sprint(":", DefaultRaftPort), Help: "listener for replication",
			Set: into(func(o *Options) *string { return &o.RaftAddr }, parseAddress),
		},
		{
			Key: "gossip-addr", Value: "ADDRESS", Default: fmt.Sprint(":", DefaultGossipPort), Help: "listener for membership, TCP and UDP",
			Set: into(func(o *Options) *string { return &o.GossipAddr }, parseAddress),
		},
		{
			Key: "join", Value: "HOST[:PORT],...", List: true, Help: "gossip listeners of the cluster's nodes; may include this one",
			Set: into(func(o *Options) *[]string { return &o.Join }, parseAddresses),
		},
		{
			Key: "expect", Value: "N", Default: "1, or 0 with join", Help: "empty nodes that must meet to form a new cluster; 0 only joins",
			Set: into(func(o *Options) *int { return &o.Expect }, parseNodeCount),
		},
		{
			Key: "cache-size", Value: "SIZE", Default: units.FormatBytes(defaultCacheBytes), Help: "memory for recent records, shared by all partitions",
			Set: into(func(o *Options) *int64 { return &o.CacheBytes }, parsePositiveSize),
		},
		{
			Key: "catch-up-rate", Value: "SIZE", Default: units.FormatBytes(defaultCatchUpBytes), Help: "most bytes a second that this node copies to catch up",
			Set: into(func(o *Options) *int64 { return &o.CatchUpBytesPerSecond }, func(s string) (int64, error) {
				return parsePositiveSize(strings.TrimSuffix(s, "/s"))
			}),
		},
		{
			Key: "log-level", Value: "LEVEL", Default: "info", Help: "least level logged: debug, info, warn or error",
			Set: into(func(o *Options) *slog.Level { return &o.LogLevel }, parseLogLevel),
		},
		{
			Key: "log-format", Value: "FORMAT", Default: "text", Help: "form of the log on standard error: text or json",
			Set: into(func(o *Options) *bool { return &o.LogJSON }, parseLogFormat),
		},
	}
}

func into[T any](field func(*Options) *T, parse func(string) (T, error)) func(*Options, string) error {
	return func(o *Options, text string) error {
		value, err := parse(text)
		if err == nil {
			*field(o) = value
		}
		return err
	}
}

func parseName(s string) (string, error) { return s, checkConfigName(s) }

func parseAddress(s string) (string, error) {
	_, _, err := splitAddress(s, 0)
	return s, err
}

func parseAddresses(s string) ([]string, error) {
	list := strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	for _, address := range list {
		if _, err := parseAddress(address); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func parseNodeCount(s string) (int, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number of nodes; write it like 3", s)
	}
	return int(n), nil
}

// Zero is refused because Config would take it to mean the default.
func parsePositiveSize(s string) (int64, error) {
	n, err := units.ParseBytes(s)
	if err == nil && n == 0 {
		err = errors.New("the size must be above zero")
	}
	return n, err
}

func parseLogLevel(s string) (level slog.Level, err error) {
	if level.UnmarshalText([]byte(s)) != nil {
		err = fmt.Errorf("%q is not a log level; use debug, info, warn or error", s)
	}
	return level, err
}

func parseLogFormat(s string) (isJSON bool, err error) {
	isJSON = strings.EqualFold(s, "json")
	if !isJSON && !strings.EqualFold(s, "text") {
		err = fmt.Errorf("%q is not a log format; use text or json", s)
	}
	return isJSON, err
}
