// Package failpoint lets tests inject errors, delays and panics at `// gofail:` comments (markers) in an operator.
// It compiles the markers in through a build overlay, and evaluates the terms that say what each one does. It is
// the only package that imports gofail. The same overlay adds the code that reports an operator's reconciles.
package failpoint

import (
	"bytes"
	_ "embed" // For the runtime's source.
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/gofail/code"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// MarkerPrefix begins every marker.
const MarkerPrefix = "// gofail:"

const runtimeFile = "zz_devloop_failpoints.go"

// runtimeSource is the code that markers call. It has no state, so each package with markers gets its own copy.
// That avoids importing a module, which would not work with vendor or in every module of a workspace.
//
//go:embed runtime.go.txt
var runtimeSource string

// Overlay holds the files that a build must read in place of those on disk. Without markers it is empty.
type Overlay struct {
	// Files holds contents by absolute path. A changed file keeps its line numbers.
	Files map[string][]byte
	// Types holds each failpoint's type by its name.
	Types map[string]string
	// Unparsed holds, by path, the parse error of each file that seems to have markers and was left unchanged.
	Unparsed map[string]error
}

// MarkerError is a marker that cannot be compiled in.
type MarkerError struct {
	Path   string
	Line   int
	Reason string
}

func (e *MarkerError) Error() string { return fmt.Sprintf("%s:%d: %s", e.Path, e.Line, e.Reason) }

// marker is a failpoint in a file.
type marker struct {
	name, varType string
	line          int
}

// Instrument turns the markers in Go files into code. For each file with markers it calls built, which reports
// whether the build includes the file. A file that cannot be read or parsed is left for the go command to report,
// so every error is a *MarkerError.
func Instrument(paths []string, built func(path string) bool) (Overlay, error) {
	overlay := Overlay{Files: map[string][]byte{}, Types: map[string]string{}, Unparsed: map[string]error{}}
	places := map[string]string{} // The file and line of each failpoint, by its name.
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(source, []byte(MarkerPrefix)) || !built(path) {
			continue
		}
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, path, source, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			overlay.Unparsed[path] = err
			continue
		}
		lines := strings.SplitAfter(string(source), "\n")
		markers, err := rewrite(positions.File(file.Pos()), file, lines)
		if err != nil {
			return Overlay{}, err
		} else if len(markers) == 0 {
			continue
		}
		for _, m := range markers {
			if first, taken := places[m.name]; taken {
				return Overlay{}, &MarkerError{path, m.line, fmt.Sprintf("the failpoint %s is also at %s; rename one", m.name, first)}
			}
			places[m.name], overlay.Types[m.name] = fmt.Sprintf("%s:%d", path, m.line), m.varType
			lines = append(lines, fmt.Sprintf("\nconst __fp_%s __fpPoint = %q\n", m.name, m.name))
		}
		overlay.Files[path] = []byte(strings.Join(lines, ""))
		runtime := strings.NewReplacer("PACKAGE", file.Name.Name, "VARIABLE", wire.EnvFailpoints).Replace(runtimeSource)
		overlay.Files[filepath.Join(filepath.Dir(path), runtimeFile)] = []byte(runtime)
	}
	return overlay, nil
}

// rewrite replaces the markers in a file's lines with code, in place. gofail's rewriter does not parse Go, so
// rewrite gives it one marker at a time, and never text inside a string that looks like a marker.
func rewrite(positions *token.File, file *ast.File, lines []string) (markers []marker, err error) {
	for _, group := range file.Comments {
		for _, comment := range group.List {
			at := positions.PositionFor(comment.Pos(), false).Line - 1
			if !strings.HasPrefix(comment.Text, MarkerPrefix) || !isMarker(lines[at]) {
				continue
			}
			bad := func(index int, reason string) ([]marker, error) {
				return nil, &MarkerError{positions.Name(), index + 1, reason}
			}
			words := strings.Fields(strings.TrimPrefix(comment.Text, MarkerPrefix))
			isLabel := len(words) == 1 && strings.HasSuffix(words[0], ":")
			if !isLabel && (len(words) != 3 || words[0] != "var" || !token.IsIdentifier(words[1])) {
				return bad(at, "malformed failpoint marker; write `// gofail: var Name Type`, with no space in the type")
			} else if !inFunction(file, comment.Pos()) {
				return bad(at, "this failpoint marker is outside a function; put it among the statements of a function")
			}
			end := at + 1
			for ; !isLabel && end < len(lines) && strings.HasPrefix(strings.TrimSpace(lines[end]), "//"); end++ {
				if isMarker(lines[end]) {
					return bad(end, "this marker would be the body of the one above; put a blank line between them")
				}
			}
			// The rewriter needs one more line to see that the marker has ended.
			var block strings.Builder
			_, err := code.ToFailpoints(&block, strings.NewReader(strings.Join(lines[at:end], "")+"\n"))
			if err == nil {
				_, err = parser.ParseFile(token.NewFileSet(), "", "package p\nfunc _() {\n"+block.String()+"}", parser.SkipObjectResolution)
			}
			if err != nil {
				return bad(at, "this failpoint is not valid Go: every // line directly below a marker is its code, "+
					"and the last can end in no comment; put a blank line before prose")
			}
			copy(lines[at:end], strings.SplitAfter(block.String(), "\n"))
			if _, err := parser.ParseFile(token.NewFileSet(), "", strings.Join(lines, ""), parser.SkipObjectResolution); err != nil {
				return bad(at, "this failpoint marker is inside a statement; put it between two statements")
			}
			if !isLabel {
				markers = append(markers, marker{name: words[1], varType: words[2], line: at + 1})
			}
		}
	}
	return markers, nil
}

func isMarker(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), MarkerPrefix) }

func inFunction(file *ast.File, pos token.Pos) bool {
	return slices.ContainsFunc(slices.Collect(ast.Preorder(file)), func(node ast.Node) bool {
		block, ok := node.(*ast.BlockStmt)
		return ok && block.Lbrace < pos && pos < block.Rbrace
	})
}
