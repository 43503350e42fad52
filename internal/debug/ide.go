package debug

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// attachConfig is one of devloop's entries in an editor's list of debug configurations.
type attachConfig struct {
	subject string
	address netip.AddrPort
	// root is the project's folder as the binary names it, and opened is the same folder as the editor names it.
	root, opened string
}

// name is the entry's name in the editor, by which devloop also finds the entry again.
func (a attachConfig) name() string { return "devloop: attach to " + a.subject }

const golandConfig = `<component name="ProjectRunConfigurationManager">
  <configuration default="false" name="%s" type="GoRemoteDebugConfigurationType" factoryName="Go Remote" host="%s" port="%d">
    <option name="disconnectOption" value="LEAVE" />
    <disconnect value="LEAVE" />
    <method v="2" />
  </configuration>
</component>
`

// Target is a program that an editor can attach to: an operator, or a scenario.
type Target struct{ Name, Address string }

// WriteIDE gives VS Code and GoLand a configuration under root for each target. It returns the files
// that it changed, each joined to root. A launch.json that it cannot understand is left alone and
// reported, and GoLand's files are still written. opened is the path by which the user reaches root,
// which may lead through a link.
func WriteIDE(root, opened string, targets ...Target) (written []string, err error) {
	var configs []attachConfig
	for _, target := range targets {
		address, err := parseAddress(target.Address)
		if err != nil {
			return nil, err
		}
		configs = append(configs, attachConfig{target.Name, address, root, opened})
	}
	update := func(file string, edit func(old []byte) ([]byte, error)) {
		changed, updateErr := updateFile(file, edit)
		if changed {
			written = append(written, file)
		}
		err = errors.Join(err, updateErr)
	}
	update(filepath.Join(root, ".vscode", "launch.json"), func(old []byte) ([]byte, error) { return editLaunchJSON(old, configs) })
	for _, config := range configs {
		update(filepath.Join(root, ".run", "devloop-"+config.subject+".run.xml"), func([]byte) ([]byte, error) {
			return fmt.Appendf(nil, golandConfig, config.name(), config.address.Addr(), config.address.Port()), nil
		})
	}
	return written, err
}

// updateFile writes in place, which keeps a file's permissions and any link to it.
func updateFile(file string, edit func(old []byte) ([]byte, error)) (changed bool, err error) {
	old, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	text, err := edit(old)
	if err != nil {
		return false, fmt.Errorf("%s is left as it was: %w; correct it and run `devloop ide` again", file, err)
	}
	if bytes.Equal(text, old) {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return false, err
	}
	err = os.WriteFile(file, text, 0o644)
	return err == nil, err
}

const (
	byteOrderMark   = "\uFEFF"
	emptyLaunchJSON = "{\n    \"version\": \"0.2.0\",\n    \"configurations\": []\n}\n"
)

var firstIndent = regexp.MustCompile(`(?m)^([ \t]+)"`)

// editLaunchJSON adds the missing configurations to the text of VS Code's launch.json. In those that
// exist it sets only the address and a missing substitutePath, so the user's own keys, comments and formatting stay.
//
// It edits hujson's syntax tree, not through Value.Patch: Patch leaves what it adds unindented, and
// Value.Format would then reformat the user's whole file.
func editLaunchJSON(old []byte, configs []attachConfig) ([]byte, error) {
	text, hasMark := strings.CutPrefix(string(old), byteOrderMark)
	style := jsonStyle{newline: "\n", indent: "    "}
	if strings.Contains(text, "\r\n") {
		style.newline = "\r\n"
	}
	if strings.TrimSpace(text) == "" {
		text = emptyLaunchJSON
	} else if onlyComments(text) {
		text = strings.TrimRight(text, "\r\n") + strings.ReplaceAll("\n"+emptyLaunchJSON, "\n", style.newline)
	} else if match := firstIndent.FindStringSubmatch(text); match != nil {
		style.indent = match[1]
	}
	// hujson requires a newline after a line comment, even at the end of the file.
	root, err := hujson.Parse([]byte(text + "\n"))
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	lineOf := func(v *hujson.Value) int { return 1 + strings.Count(text[:v.StartOffset], "\n") }
	if root.Value.Kind() != '{' {
		return nil, fmt.Errorf("line %d: expected an object", lineOf(&root))
	}
	if root.Find("/configurations") == nil {
		style.setMember(&root, 1, "configurations", &hujson.Array{})
	}
	configurations := root.Find("/configurations")
	list, ok := configurations.Value.(*hujson.Array)
	if !ok {
		return nil, fmt.Errorf("line %d: expected a list of configurations", lineOf(configurations))
	}
	for _, config := range configs {
		style.setConfiguration(list, config)
	}
	if hasMark {
		root.BeforeExtra = append(hujson.Extra(byteOrderMark), root.BeforeExtra...)
	}
	return bytes.TrimSuffix(root.Pack(), []byte("\n")), nil
}

// onlyComments reports whether text has comments but no JSON value.
func onlyComments(text string) bool {
	value, err := hujson.Parse([]byte(text + "\nnull"))
	return err == nil && value.StartOffset > len(text)
}

// jsonStyle is the line ending and the indentation of a JSON file. Its methods add items in that style.
type jsonStyle struct{ newline, indent string }

func (s jsonStyle) setConfiguration(list *hujson.Array, config attachConfig) {
	const entryDepth, keyDepth = 2, 3
	i := slices.IndexFunc(list.Elements, func(entry hujson.Value) bool {
		name := entry.Find("/name")
		return name != nil && name.Value.Kind() == '"' && name.Value.(hujson.Literal).String() == config.name()
	})
	if i < 0 {
		i = len(list.Elements)
		entry := hujson.Value{BeforeExtra: s.startLastItem(&list.AfterExtra, entryDepth), Value: &hujson.Object{}}
		if i > 0 && list.Elements[i-1].AfterExtra != nil {
			entry.AfterExtra = trailingComma
		}
		s.setMember(&entry, keyDepth, "name", hujson.String(config.name()))
		s.setMember(&entry, keyDepth, "type", hujson.String("go"))
		s.setMember(&entry, keyDepth, "debugAdapter", hujson.String("dlv-dap"))
		s.setMember(&entry, keyDepth, "request", hujson.String("attach"))
		s.setMember(&entry, keyDepth, "mode", hujson.String("remote"))
		list.Elements = append(list.Elements, entry)
	}
	s.setMember(&list.Elements[i], keyDepth, "host", hujson.String(config.address.Addr().String()))
	s.setMember(&list.Elements[i], keyDepth, "port", hujson.Int(int64(config.address.Port())))
	// Delve sets a breakpoint only in a file whose path is spelled as in the binary.
	if config.opened != config.root && list.Elements[i].Find("/substitutePath") == nil {
		rule := fmt.Appendf(nil, `[{"from": %s, "to": %s}]`, []byte(hujson.String(config.opened)), []byte(hujson.String(config.root)))
		rules, _ := hujson.Parse(rule) // The paths are quoted, so this is valid.
		s.setMember(&list.Elements[i], keyDepth, "substitutePath", rules.Value)
	}
}

// trailingComma is how hujson marks a comma after the last item: an AfterExtra that is not nil.
var trailingComma = hujson.Extra{}

// setMember sets a key of parent, which must be an object. A new key comes last, indented depth times.
func (s jsonStyle) setMember(parent *hujson.Value, depth int, key string, value hujson.ValueTrimmed) {
	if old := parent.Find("/" + key); old != nil {
		old.Value = value
		return
	}
	object := parent.Value.(*hujson.Object)
	member := hujson.ObjectMember{
		Name:  hujson.Value{BeforeExtra: s.startLastItem(&object.AfterExtra, depth), Value: hujson.String(key)},
		Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: value},
	}
	if n := len(object.Members); n > 0 && object.Members[n-1].Value.AfterExtra != nil {
		member.Value.AfterExtra = trailingComma
	}
	object.Members = append(object.Members, member)
}

// startLastItem returns the text to put before a new last item: the comments that it takes out of
// beforeBracket, and a new line. It leaves the closing bracket on a line of its own.
func (s jsonStyle) startLastItem(beforeBracket *hujson.Extra, depth int) hujson.Extra {
	comments := strings.TrimRight(string(*beforeBracket), " \t\r\n")
	*beforeBracket = (*beforeBracket)[len(comments):]
	if !slices.Contains(*beforeBracket, '\n') {
		*beforeBracket = hujson.Extra(s.newline + strings.Repeat(s.indent, depth-1))
	}
	return hujson.Extra(comments + s.newline + strings.Repeat(s.indent, depth))
}
