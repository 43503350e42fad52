package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	k8syaml "sigs.k8s.io/yaml"
)

// maxSearched is the size of the largest file that is parsed again to find the line of a syntax error.
const maxSearched = 2 << 20

// Document is one YAML document in two forms, because kubectl's parser gives no line numbers.
type Document struct {
	// Node is the content as it was written, with its lines, aliases and merge keys. Its aliases are safe to
	// expand, since kubectl's parser refuses cycles and excessive aliasing.
	*yaml.Node
	// JSON is the content as kubectl reads it.
	JSON []byte
}

// Parse returns the documents that are not empty, and refuses a repeated key. Its errors are of type *Error.
func Parse(data []byte) ([]Document, error) {
	docs, err := ParseLastWins(data)
	if err != nil {
		return nil, err
	}
	for _, doc := range docs {
		if err := checkKeys(doc.Node); err != nil {
			return nil, err
		}
	}
	return docs, nil
}

// ParseLastWins is like Parse, but a repeated key replaces the earlier one, as it does in Helm.
func ParseLastWins(data []byte) ([]Document, error) {
	data, err := Normalize(data)
	if err != nil {
		return nil, err
	}
	nodes, err := documents(data)
	if err != nil {
		return nil, syntaxError(data, err)
	}
	var docs []Document
	starts := lineStarts(data)
	for _, node := range nodes {
		content := node.Content[0]
		if IsNull(content) {
			continue
		}
		// YAMLToJSON reads only the first document of its input.
		asJSON, err := k8syaml.YAMLToJSON(data[starts[node.Line-1]:])
		if err != nil {
			return nil, explain(err, content.Line)
		}
		docs = append(docs, Document{content, asJSON})
	}
	return docs, nil
}

// lineStarts returns the offset of each line. As in YAML 1.1, three Unicode separators also end a line.
func lineStarts(data []byte) []int {
	starts := []int{0}
	for i, r := range string(data) {
		if r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' {
			starts = append(starts, i+utf8.RuneLen(r))
		}
	}
	return starts
}

// checkKeys refuses a key that is written twice in one map. The strict mode of kubectl's parser would also refuse
// a key that overrides a merged one.
func checkKeys(n *yaml.Node) error {
	if n.Kind == yaml.MappingNode {
		lines := map[string]int{}
		for pair := range slices.Chunk(n.Content, 2) {
			name, line := cmp.Or(pair[0].Alias, pair[0]).Value, pair[0].Line
			if first, repeated := lines[name]; repeated && name != "<<" {
				return &Error{Line: line, Reason: fmt.Sprintf("duplicate key %.80q, first set on line %d; keep one of them", name, first)}
			}
			lines[name] = line
		}
	}
	for _, child := range n.Content {
		if err := checkKeys(child); err != nil {
			return err
		}
	}
	return nil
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
		docs = append(docs, &doc)
	}
}

var parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// explain adds a line and a next step to the error of either parser.
func explain(err error, line int) *Error {
	cause := parserMessage.FindStringSubmatch(err.Error())[2]
	says := func(text string) bool { return strings.Contains(cause, text) }
	next, overLimit := "check the quotes and brackets, and indent with spaces, not tabs", false
	switch {
	case says("exceeded max depth"), says("contains itself"), says("excessive aliasing"):
		next, overLimit = "flatten the values, or use fewer aliases", true
	case says("map key"):
		cause, next = "a key is a map, a list or null", "put quotes around it or around text with {{ }}, or expand the template first"
	case says("anchor"), says("alphabetic or numeric"):
		next = "define the anchor first, in the same document, or put quotes around a value that starts with * or &"
	case says("map merge"):
		next = "give << an alias of a map, or a list of them"
	case says("unsupported value"):
		next = "put quotes around .inf and .nan, which JSON cannot hold"
	}
	return &Error{Line: line, Reason: fmt.Sprintf("invalid YAML: %s; %s", cause, next), OverLimit: overLimit}
}

// syntaxError finds the line of the error with which documents refused data, and explains it.
func syntaxError(data []byte, err error) *Error {
	line, _ := strconv.Atoi(parserMessage.FindStringSubmatch(err.Error())[1]) // The parser names no line for some errors.
	if len(data) <= maxSearched {
		line = failingLine(data, err)
	}
	invalid := explain(err, max(line, 1))
	if before, _, found := bytes.Cut(data, []byte("\u00a0")); found {
		invalid.Reason += fmt.Sprintf("; note the no-break space on line %d", 1+bytes.Count(before, []byte("\n")))
	}
	return invalid
}

// failingLine returns how many lines of data it takes to get the parser's error err. The parser itself names only the
// start of the enclosing block, which may be far above the mistake.
func failingLine(data []byte, err error) int {
	lines := bytes.SplitAfter(data, []byte("\n"))
	return sort.Search(len(lines), func(count int) bool {
		_, partErr := documents(bytes.Join(lines[:count], nil))
		return partErr != nil && partErr.Error() == err.Error()
	})
}
