package config

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// decoder fills a project from the merged files.
type decoder struct {
	project *Project
	// files says which file each node came from.
	files map[*yaml.Node]string
}

// value is a node together with what an error about it has to say.
type value struct {
	*decoder
	node *yaml.Node
	// key is the full name, such as images[0].main.
	key string
}

// A setter checks a value and stores it.
type setter func(value) error

// fields holds the valid keys of a map.
type fields map[string]setter

func (v value) errorf(format string, args ...any) error {
	return &Error{File: v.files[v.node], Line: v.node.Line, Reason: fmt.Sprintf(format, args...)}
}

func (v value) wrongType(want, example string) error {
	got := fmt.Sprintf("%.80q", v.node.Value)
	switch {
	case v.node.Kind == yaml.MappingNode:
		got = "a map"
	case v.node.Kind == yaml.SequenceNode:
		got = "a list"
	case yamlfile.IsNull(v.node):
		got = "empty"
	}
	return v.errorf("%s must be %s, but is %s; write it like %s", cmp.Or(v.key, "the file"), want, got, example)
}

func (v value) child(name string) value {
	return v.named(name, yamlfile.Get(v.node, name))
}

func (v value) named(name string, n *yaml.Node) value {
	return value{v.decoder, n, strings.TrimPrefix(v.key+"."+name, ".")}
}

// entries visits a map's keys and values in order.
func (v value) entries(visit func(key, item value) error) error {
	if v.node.Kind != yaml.MappingNode {
		return v.wrongType("a map", "{key: value}")
	}
	for i := 0; i < len(v.node.Content); i += 2 {
		key := v.node.Content[i]
		if err := visit(v.named(key.Value, key), v.named(key.Value, v.node.Content[i+1])); err != nil {
			return err
		}
	}
	return nil
}

// set decodes a map. A key with no value counts as absent.
func (f fields) set(v value) error {
	valid := slices.Sorted(maps.Keys(f))
	if v.node.Kind != yaml.MappingNode {
		return v.wrongType("a map", "{key: value}, with keys among "+strings.Join(valid, ", "))
	}
	return v.entries(func(key, item value) error {
		set, known := f[key.node.Value]
		switch {
		case !known && v.key == "" && strings.HasPrefix(key.node.Value, "x-"):
			return nil // A place to define anchors.
		case !known:
			return key.errorf("unknown key %.80q; %s", key.key, advise(key.node.Value, valid))
		case yamlfile.IsNull(item.node):
			return nil
		}
		return set(item)
	})
}

// list decodes a list, with a setter made for each item.
func list[T any](to *[]T, example string, item func(*T) setter) setter {
	return func(v value) error {
		if v.node.Kind != yaml.SequenceNode {
			return v.wrongType("a list", example)
		}
		*to = make([]T, len(v.node.Content))
		for i, n := range v.node.Content {
			if err := item(&(*to)[i])(value{v.decoder, n, fmt.Sprintf("%s[%d]", v.key, i)}); err != nil {
				return err
			}
		}
		return nil
	}
}

// text takes any scalar as it was written, so that 1.10 and 0755 keep their digits.
func text(to *string) setter {
	return func(v value) error {
		if v.node.Kind != yaml.ScalarNode || yamlfile.IsNull(v.node) && v.node.Value == "" {
			return v.wrongType("text", `"some text", in quotes`)
		}
		if strings.ContainsRune(v.node.Value, 0) {
			return v.errorf("%s holds a NUL character; remove it", v.key)
		}
		*to = v.node.Value
		return nil
	}
}

// textThen decodes text that is not empty, and passes it on.
func textThen(use func(v value, s string) error) setter {
	return func(v value) error {
		var s string
		if err := text(&s)(v); err != nil {
			return err
		}
		if strings.TrimSpace(s) == "" {
			return v.errorf("%s is empty; give it a value, or remove it", v.key)
		}
		return use(v, s)
	}
}

func matching(to *string, pattern *regexp.Regexp, allowed string) setter {
	return textThen(func(v value, s string) error {
		if !pattern.MatchString(s) {
			return v.errorf("%s: %.80q is not a valid name; use %s", v.key, s, allowed)
		}
		*to = s
		return nil
	})
}

func choice[T any](to *T, parse func(string) (T, error)) setter {
	return textThen(func(v value, s string) (err error) {
		if *to, err = parse(s); err != nil {
			return v.errorf("%v", err)
		}
		return nil
	})
}

func boolean(to *bool) setter {
	return func(v value) error {
		switch strings.ToLower(v.node.Value) {
		case "true", "yes", "on":
			*to = true
		case "false", "no", "off":
			*to = false
		default:
			return v.wrongType("true or false", "true")
		}
		return nil
	}
}

// negated is for a switch that is on unless it is set.
func negated(off *bool) setter {
	return func(v value) error {
		err := boolean(off)(v)
		*off = !*off
		return err
	}
}

func port(to *int) setter {
	return func(v value) error {
		n, err := strconv.ParseUint(v.node.Value, 10, 16)
		if err != nil || n == 0 {
			return v.wrongType("a port from 1 to 65535", strconv.Itoa(DefaultDebugPort))
		}
		*to = int(n)
		return nil
	}
}

func count(to *int) setter {
	return func(v value) error {
		n, err := strconv.Atoi(v.node.Value)
		if err != nil || n < 0 {
			return v.wrongType("a whole number from 0", "10")
		}
		*to = n
		return nil
	}
}

func duration(to *time.Duration) setter {
	return func(v value) (err error) {
		if *to, err = time.ParseDuration(v.node.Value); err != nil || *to <= 0 {
			return v.wrongType("a positive duration with a unit", "90s or 10m")
		}
		return nil
	}
}

func arguments(to *[]string) setter {
	return list(to, "[--flag, value]", text)
}

func command(to *[]string) setter {
	return func(v value) error {
		if err := list(to, "[make, generate], one word an item, since no shell runs it", text)(v); err != nil {
			return err
		}
		if len(*to) == 0 || (*to)[0] == "" {
			return v.errorf("%s names no program; write it like [make, generate]", v.key)
		}
		return nil
	}
}

var variablePattern = regexp.MustCompile(`^[A-Za-z_.-][A-Za-z0-9_.-]*$`)

func variableName(to *string) setter {
	return matching(to, variablePattern, "letters, digits and _ for an environment variable, with no digit first")
}

func environment(to *map[string]string) setter {
	return func(v value) error {
		if v.node.Kind != yaml.MappingNode {
			return v.wrongType("a map", "{LOG_LEVEL: debug}")
		}
		*to = map[string]string{}
		return v.entries(func(key, item value) error {
			var name, content string
			if err := variableName(&name)(key); err != nil {
				return err
			}
			if !yamlfile.IsNull(item.node) {
				if err := text(&content)(item); err != nil {
					return err
				}
			}
			(*to)[name] = content
			return nil
		})
	}
}
