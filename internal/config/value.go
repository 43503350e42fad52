package config

import (
	"cmp"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// value is a node of the configuration, with the key and the file that an error about it must name.
type value struct {
	*decoder
	// node is nil if the files do not have the key.
	node *yaml.Node
	// key is the full name, such as images[0].main. It is empty for the whole document.
	key string
}

// isSet reports whether the files give the key a value. A key with nothing after its colon has none.
func (v value) isSet() bool { return !yamlfile.IsNull(v.node) }

// isFalse reports whether the files turn a switch off.
func (v value) isFalse() bool {
	if !v.isSet() {
		return false
	}
	on, valid := parseBool(v.node.Value)
	return valid && !on
}

func parseBool(text string) (on, valid bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

// child returns the value of one key of a map.
func (v value) child(name string) value {
	return v.named(name, yamlfile.Get(v.node, name))
}

// named returns the node n, which is a key of the map v or that key's value, under the key's full name.
func (v value) named(name string, n *yaml.Node) value {
	return value{v.decoder, n, strings.TrimPrefix(v.key+"."+name, ".")}
}

// items returns the items of a list, and nil for any other value.
func (v value) items() []value {
	if v.node == nil || v.node.Kind != yaml.SequenceNode {
		return nil
	}
	items := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = value{v.decoder, n, fmt.Sprintf("%s[%d]", v.key, i)}
	}
	return items
}

func (v value) errorf(format string, args ...any) error {
	return &Error{File: v.files[v.node], Line: v.node.Line, Reason: fmt.Sprintf(format, args...)}
}

// mustBe returns the error for a value of the wrong type or form.
func (v value) mustBe(want, example string) error {
	got := fmt.Sprintf("%.80q", v.node.Value)
	switch {
	case v.node.Kind == yaml.MappingNode:
		got = "a map"
	case v.node.Kind == yaml.SequenceNode:
		got = "a list"
	case !v.isSet():
		got = "empty"
	}
	return v.errorf("%s must be %s, but is %s; write it like %s", cmp.Or(v.key, "the file"), want, got, example)
}
