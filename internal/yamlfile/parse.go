package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxDepth is the deepest nesting of maps and lists.
	MaxDepth = 200
	// MaxAliased is the number of values that a file's aliases may expand to. Long text counts
	// as one value for each 64 bytes.
	MaxAliased = 200_000
	// largestSearched is the size up to which a syntax error's exact line is worth more parses.
	largestSearched = 2 << 20
)

// Parse returns the documents that are not empty. They hold only scalars, lists, and maps whose
// keys are distinct scalars: aliases and merge keys are expanded. Its errors are of type *Error.
func Parse(data []byte) ([]*yaml.Node, error) { return parse(data, expander{}) }

// ParseLastWins is Parse for text that is written for Helm, where a repeated key replaces the
// earlier one.
func ParseLastWins(data []byte) ([]*yaml.Node, error) { return parse(data, expander{lastWins: true}) }

func parse(data []byte, e expander) ([]*yaml.Node, error) {
	data, err := Normalize(data)
	if err != nil {
		return nil, err
	}
	parsed, err := documents(data)
	if err != nil {
		return nil, syntaxError(data, err)
	}
	var docs []*yaml.Node
	for _, node := range parsed {
		doc, err := e.expand(node, 0, nil)
		if err != nil {
			return nil, err
		}
		if !IsNull(doc) {
			docs = append(docs, doc)
		}
	}
	return docs, nil
}

// IsNull reports whether a value is absent, empty or null.
func IsNull(n *yaml.Node) bool {
	return n == nil || n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

// Get returns the value of a key, or nil where n is not a map or lacks the key.
func Get(n *yaml.Node, key string) *yaml.Node {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	for i := 0; i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return n.Content[i+1]
		}
	}
	return nil
}

func documents(data []byte) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, err
		}
		docs = append(docs, doc.Content...)
	}
}

var parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// syntaxError finds the line of a parser's error. The parser itself names the start of the
// enclosing block, or no line at all, so this looks for the shortest start of the file that
// fails in the same way.
func syntaxError(data []byte, err error) *Error {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	if strings.Contains(parts[2], "exceeded max depth") {
		return tooDeep(max(line, 1))
	}
	next := "check the indentation, quotes and brackets up to this line"
	if len(data) <= largestSearched {
		ends := []int{0}
		for text := range bytes.Lines(data) {
			ends = append(ends, ends[len(ends)-1]+len(text))
		}
		line = sort.Search(len(ends)-1, func(i int) bool {
			_, partErr := documents(data[:ends[i]])
			return partErr != nil && partErr.Error() == err.Error()
		})
		if line > 0 && bytes.HasPrefix(bytes.TrimLeft(data[ends[line-1]:], " "), []byte("\t")) {
			next = "indent with spaces, not tabs"
		}
		if at := bytes.LastIndex(data[:ends[line]], []byte("\u00a0")); at >= ends[max(line-2, 0)] {
			next = fmt.Sprintf("replace the no-break space on line %d with an ordinary one", 1+bytes.Count(data[:at], []byte("\n")))
		}
	}
	if strings.Contains(parts[2], "anchor") || strings.Contains(parts[2], "alphabetic or numeric") {
		next = "define the anchor first, or put quotes around a value that starts with * or &"
	}
	return &Error{Line: max(line, 1), Reason: fmt.Sprintf("invalid YAML: %s; %s", parts[2], next)}
}

func tooDeep(line int) *Error {
	return &Error{Line: line, OverLimit: true,
		Reason: fmt.Sprintf("values nest deeper than the limit of %d; flatten them, or remove an alias that contains itself", MaxDepth)}
}

// expander copies nodes with their aliases expanded, and counts what the aliases add.
type expander struct {
	aliased  int
	lastWins bool
}

// expand copies n. The alias is the outermost one that led to n, if any did.
func (e *expander) expand(n *yaml.Node, depth int, alias *yaml.Node) (*yaml.Node, error) {
	if depth > MaxDepth {
		return nil, tooDeep(n.Line)
	}
	if n.Kind == yaml.AliasNode {
		if alias == nil {
			alias = n
		}
		n = n.Alias
	}
	if alias != nil {
		if e.aliased += 1 + len(n.Value)/64; e.aliased > MaxAliased {
			return nil, &Error{Line: alias.Line, OverLimit: true,
				Reason: fmt.Sprintf("aliases expand to more than the limit of %d values; use fewer of them", MaxAliased)}
		}
	}
	if n.Kind == yaml.ScalarNode {
		return n, nil
	}
	out := &yaml.Node{Kind: n.Kind, Line: n.Line, Column: n.Column, Content: make([]*yaml.Node, len(n.Content))}
	for i, child := range n.Content {
		var err error
		if out.Content[i], err = e.expand(child, depth+1, alias); err != nil {
			return nil, err
		}
	}
	if out.Kind == yaml.MappingNode {
		return out, e.flatten(out)
	}
	return out, nil
}

// flatten checks a map's keys and replaces its merge keys. Its own keys win over merged ones,
// and earlier merged ones over later.
func (e *expander) flatten(n *yaml.Node) error {
	var own, merged []*yaml.Node
	places := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		first, repeated := places[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			return &Error{Line: key.Line, Reason: "a key is a map or a list; put quotes around text with {{ }}, or expand the template first"}
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case repeated && e.lastWins:
			own[first+1] = value
		case repeated:
			return &Error{Line: key.Line, Reason: fmt.Sprintf("duplicate key %.80q, first set on line %d; keep one of them", key.Value, own[first].Line)}
		default:
			places[key.Value] = len(own)
			own = append(own, key, value)
		}
	}
	for _, from := range merged {
		if from.Kind != yaml.MappingNode {
			return &Error{Line: from.Line, Reason: "<< merges only maps; give it an alias of a map, or a list of them"}
		}
		for i := 0; i < len(from.Content); i += 2 {
			key := from.Content[i]
			if _, set := places[key.Value]; !set {
				places[key.Value] = len(own)
				own = append(own, key, from.Content[i+1])
			}
		}
	}
	n.Content = own
	return nil
}
