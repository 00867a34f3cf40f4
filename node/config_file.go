package node

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
	"go.yaml.in/yaml/v3"
)

const maxConfigFileBytes = 1 << 20

// LoadFile sets the options that a YAML file names, and leaves the others.
func (o *Options) LoadFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxConfigFileBytes+1))
	if err != nil {
		return err
	}
	if len(text) > maxConfigFileBytes {
		return fmt.Errorf("%s is over 1 MiB, too large for a configuration file; check the path", path)
	}
	if err := o.loadYAML(text); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (o *Options) loadYAML(text []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	loaded := false
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("not valid YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
		}
		switch root := document.Content[0]; {
		case root.Tag == "!!null":
		case root.Kind != yaml.MappingNode:
			return fmt.Errorf("line %d: expected settings, one a line, like \"data: /var/lib/millrace\"", root.Line)
		case loaded:
			return fmt.Errorf("line %d: a second YAML document starts here; remove the --- above it", root.Line)
		default:
			if err := o.loadMapping(root); err != nil {
				return err
			}
			loaded = true
		}
	}
}

func (o *Options) loadMapping(root *yaml.Node) error {
	settings := Settings()
	lines := map[string]int{}
	for pair := range slices.Chunk(root.Content, 2) {
		key, line := pair[0].Value, pair[0].Line
		i := slices.IndexFunc(settings, func(s Setting) bool { return s.Key == key })
		if i < 0 {
			return fmt.Errorf("line %d: unknown key %q; the nearest is %q", line, key, nearestKey(key, settings))
		}
		if first, repeated := lines[key]; repeated {
			return fmt.Errorf("line %d: %s is already set on line %d; keep one of them", line, key, first)
		}
		lines[key] = line
		text, err := yamlText(pair[1], settings[i].List)
		if err == nil && text != "" {
			err = settings[i].Set(o, text)
		}
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", line, key, err)
		}
	}
	return nil
}

// yamlText returns a value as it was typed, so that "name: 007" keeps its zeros.
func yamlText(value *yaml.Node, list bool) (string, error) {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	switch {
	case value.Tag == "!!null":
		return "", nil
	case value.Kind == yaml.ScalarNode:
		return strings.TrimSpace(value.Value), nil
	case value.Kind != yaml.SequenceNode || !list:
		return "", errors.New("expected a plain value; put it in quotes if it has brackets, braces or a colon and a space")
	}
	items := make([]string, len(value.Content))
	for i, item := range value.Content {
		var err error
		if items[i], err = yamlText(item, false); err != nil {
			return "", err
		}
	}
	return strings.Join(items, ","), nil
}

func nearestKey(key string, settings []Setting) string {
	key = strings.ToLower(key)
	likeness := func(s Setting) float64 { return smetrics.JaroWinkler(key, s.Key, 0.7, 4) }
	nearest := settings[0]
	for _, s := range settings {
		if likeness(s) > likeness(nearest) {
			nearest = s
		}
	}
	return nearest.Key
}
