package yamltest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

const maxFileMiB = 16

// cutFlag returns the values of a flag that has one of the names, and the other arguments.
func cutFlag(args []string, names ...string) (values, rest []string) {
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(args[i], "=")
		switch {
		case slices.Contains(names, name) && joined:
			values = append(values, value)
		case slices.Contains(names, name) && i+1 < len(args):
			i++
			values = append(values, args[i])
		default:
			rest = append(rest, args[i])
		}
	}
	return values, rest
}

// flag returns a flag's last value, which is the one that the tools use, or else the configured value.
func (o Options) flag(configured string, names ...string) string {
	values, _ := cutFlag(o.Args, names...)
	if len(values) == 0 {
		return configured
	}
	return values[len(values)-1]
}

// parallel returns the limit that --parallel sets, or else the configured one. The tool reports an invalid limit.
func (o Options) parallel(configured int) int {
	limit, _ := strconv.Atoi(o.flag(strconv.Itoa(configured), "--parallel"))
	return max(limit, 0)
}

// checkArgs refuses folders and the given flags, with which the tool would run other tests or use another cluster.
func (o Options) checkArgs(refused ...string) error {
	takesValue := false
	for _, arg := range o.Args {
		name, _, joined := strings.Cut(arg, "=")
		isFlag := strings.HasPrefix(arg, "-")
		if arg == "--" || slices.Contains(refused, name) || !isFlag && !takesValue {
			return fmt.Errorf("%s: remove %q from the args, because devloop picks the tests in that folder and their cluster", o.show(o.Dir), name)
		}
		takesValue = isFlag && !joined
	}
	return nil
}

// findConfig returns the tool's configuration file, or "" if there is none, and the folder in which the tool must
// run to use it.
func (o Options) findConfig(name string) (path, workDir string) {
	if named := o.flag("", "--config"); named != "" {
		return disk.Resolve(o.Root, named), o.Root
	}
	if found := disk.FindUp(o.Dir, name); found != "" && (within(o.Root, found) || within(o.Dir, found)) {
		return found, filepath.Dir(found)
	}
	return "", o.Root
}

// sharesNamespace reports whether every run of a test gets the same namespace. Two processes of a tool cannot share
// one, because the first to end would remove it.
func sharesNamespace(name string) bool {
	return name != "" && !strings.Contains(name, "$(DEVLOOP_NAMESPACE)")
}

// resolve returns the paths that are not empty as a command in dir sees them, without repeats.
func resolve(dir string, paths ...string) (absolute []string) {
	for _, path := range paths {
		if resolved := disk.Resolve(dir, path); path != "" && !slices.Contains(absolute, resolved) {
			absolute = append(absolute, resolved)
		}
	}
	return absolute
}

// firstStep returns the path of the first entry in dir whose name matches, or "" if there is none or dir is unreadable.
func firstStep(dir string, name *regexp.Regexp) string {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name.MatchString(entry.Name()) {
			return filepath.Join(dir, entry.Name())
		}
	}
	return ""
}

func within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// show returns a path relative to the project's folder.
func (o Options) show(path string) string {
	if relative, err := filepath.Rel(o.Root, path); err == nil {
		return relative
	}
	return path
}

// fileError adds a path to an error, and the line to one of package yamlfile.
func (o Options) fileError(path string, err error) error {
	line, reason := yamlfile.Locate(err)
	if line == 0 {
		return fmt.Errorf("%s: %s", o.show(path), reason)
	}
	return fmt.Errorf("%s:%d: %s", o.show(path), line, reason)
}

// readDocuments returns a file's documents of one kind, of which there must be at least one.
func readDocuments(path, kind string) ([]yamlfile.Document, error) {
	data, err := yamlfile.Read(path, maxFileMiB)
	if err != nil {
		return nil, err
	}
	docs, err := yamlfile.ParseLastWins(data)
	docs = slices.DeleteFunc(docs, func(doc yamlfile.Document) bool {
		var object struct{ Kind string }
		return json.Unmarshal(doc.JSON, &object) != nil || object.Kind != kind
	})
	if err == nil && len(docs) == 0 {
		err = fmt.Errorf("has no document with `kind: %s`; add one, or rename the file", kind)
	}
	return docs, err
}

// readConfig returns the last document of a kind in a file. Without a file it returns an empty configuration.
func readConfig(path, apiVersion, kind string) (yamlfile.Document, error) {
	if path == "" {
		return yamlfile.Document{JSON: fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"name":"default"},"spec":{}}`, apiVersion, kind)}, nil
	}
	docs, err := readDocuments(path, kind)
	if err != nil {
		return yamlfile.Document{}, err
	}
	return docs[len(docs)-1], nil
}

// decode reads the fields that devloop needs, and leaves the others for the tool to check.
func decode[T any](doc yamlfile.Document, into *T) error {
	err := json.Unmarshal(doc.JSON, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]
		return &yamlfile.Error{Line: doc.Line, Reason: fmt.Sprintf("the field %s has a value of the wrong type, %s; see the tool's reference", field, wrong.Value)}
	}
	return err
}

// set returns a JSON object with one field replaced, and all others as they were. The object is one that decode has
// accepted, so whatever is on the path is an object, null or absent.
func set[T any](object json.RawMessage, value T, path ...string) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil || fields == nil {
		fields = map[string]json.RawMessage{}
	}
	if len(path) > 1 {
		fields[path[0]] = set(fields[path[0]], value, path[1:]...)
	} else {
		fields[path[0]], _ = json.Marshal(value)
	}
	changed, _ := json.Marshal(fields)
	return changed
}
