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

const (
	markerPrefix = "// gofail:"
	runtimeFile  = "zz_devloop_failpoints.go"
)

// runtimeSource has no state, so each package with markers gets a copy. Nothing has to be imported
// then, which is what makes it work in any module of a workspace, and with vendor.
//
//go:embed runtime.go.txt
var runtimeSource string

// Overlay is what a build must read in place of the disk. Without markers it is empty.
type Overlay struct {
	// Files holds contents by absolute path. A changed file keeps its line numbers.
	Files map[string][]byte
	// Types holds each failpoint's type by its name.
	Types map[string]string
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

// Instrument turns the markers in Go files into code. built is asked, of a file with markers,
// whether it is part of the build. A file that cannot be read or parsed is left for the go command
// to report, so every error is a *MarkerError.
func Instrument(paths []string, built func(path string) bool) (Overlay, error) {
	overlay, places := Overlay{Files: map[string][]byte{}, Types: map[string]string{}}, map[string]string{}
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(source, []byte(markerPrefix)) || !built(path) {
			continue
		}
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, path, source, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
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
				return Overlay{}, &MarkerError{path, m.line, fmt.Sprintf("the failpoint %s is also at %s; give each its own name", m.name, first)}
			}
			places[m.name], overlay.Types[m.name] = fmt.Sprintf("%s:%d", path, m.line), m.varType
			lines = append(lines, fmt.Sprintf("\nconst __fp_%s __fpPoint = %q\n", m.name, m.name))
		}
		overlay.Files[path] = []byte(strings.Join(lines, ""))
		overlay.Files[filepath.Join(filepath.Dir(path), runtimeFile)] = []byte(strings.NewReplacer("PACKAGE", file.Name.Name, "VARIABLE", wire.EnvFailpoints).Replace(runtimeSource))
	}
	return overlay, nil
}

// rewrite changes a file's lines in place. gofail's rewriter knows only lines, so it is given one
// marker at a time, and never what merely looks like one inside a string.
func rewrite(positions *token.File, file *ast.File, lines []string) (markers []marker, err error) {
	for _, group := range file.Comments {
		for _, comment := range group.List {
			at := positions.PositionFor(comment.Pos(), false).Line - 1
			if !strings.HasPrefix(comment.Text, markerPrefix) || !isMarker(lines[at]) {
				continue
			}
			bad := func(index int, reason string) ([]marker, error) {
				return nil, &MarkerError{positions.Name(), index + 1, reason}
			}
			words := strings.Fields(strings.TrimPrefix(comment.Text, markerPrefix))
			isLabel := len(words) == 1 && strings.HasSuffix(words[0], ":")
			if !isLabel && (len(words) != 3 || words[0] != "var" || !token.IsIdentifier(words[1])) {
				return bad(at, "a failpoint's marker is `// gofail: var Name Type`, with no space in the type")
			} else if !inFunction(file, comment.Pos()) {
				return bad(at, "a failpoint's marker belongs among the statements of a function")
			}
			end := at + 1
			for ; !isLabel && end < len(lines) && strings.HasPrefix(strings.TrimSpace(lines[end]), "//"); end++ {
				if isMarker(lines[end]) {
					return bad(end, "this marker would be the body of the one above; put a blank line between them")
				}
			}
			// The rewriter needs a line after the marker's to know that it has ended.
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
				return bad(at, "a failpoint's marker belongs between two statements, not inside one")
			}
			if !isLabel {
				markers = append(markers, marker{name: words[1], varType: words[2], line: at + 1})
			}
		}
	}
	return markers, nil
}

func isMarker(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), markerPrefix) }

func inFunction(file *ast.File, pos token.Pos) bool {
	return slices.ContainsFunc(slices.Collect(ast.Preorder(file)), func(node ast.Node) bool {
		block, ok := node.(*ast.BlockStmt)
		return ok && block.Lbrace < pos && pos < block.Rbrace
	})
}
