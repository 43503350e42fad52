package testhook

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

//go:embed agent/*.go
var agentSource embed.FS

// The names that the overlay declares in the user's files: for the agent's package, and for a parameter without one.
const (
	agentName     = "devloop__agent"
	parameterName = "devloop__t"
)

// overlay is the file that the go command's -overlay names.
type overlay struct{ Replace map[string]string }

// Overlay writes the files that add the agent to the package's tests, and returns the flags to add last to
// `go test -c -vet=off`. They replace the user's own -overlay, whose entries they include. There are none unless Hooked.
//
// The files are copies of what Read saw, so read the package again for each build. dir is an absolute path. It
// belongs to one build at a time, and must be the same each time so that the go command's cache works.
func (s *Source) Overlay(dir string) ([]string, error) {
	if !s.Hooked() {
		return nil, nil
	}
	// A variable's initializer runs before any init function, such as that of glue.go.
	files := map[string][]byte{filepath.Join(agent.Folder, "start.go"): []byte("package agent\n\nvar _ = Connect()\n")}
	entries, _ := agentSource.ReadDir("agent")
	for _, entry := range entries {
		text, _ := agentSource.ReadFile("agent/" + entry.Name())
		if text, glue := bytes.CutPrefix(text, []byte("//go:build ignore")); !glue || s.uses(GinkgoPath) {
			files[filepath.Join(agent.Folder, entry.Name())] = text
		}
	}
	for _, file := range s.Files {
		if file.isTest() {
			files[filepath.Base(file.path)] = s.instrument(file)
		}
	}
	replace := maps.Clone(s.replace)
	for name := range files {
		replace[filepath.Join(s.Dir, name)] = filepath.Join(dir, name)
	}
	const list = "overlay.json"
	files[list], _ = json.Marshal(overlay{replace})
	for name, text := range files {
		if err := update(filepath.Join(dir, name), text); err != nil {
			return nil, fmt.Errorf("write the overlay for the tests in %s: %w", s.Dir, err)
		}
	}
	return []string{"-overlay=" + filepath.Join(dir, list)}, nil
}

func update(path string, text []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	} else if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return disk.WritePrivate(path, text)
}

// instrument returns a test file that imports the agent, and calls it first in each test. A line directive
// follows each addition, so that the compiler's errors and the debugger show the positions in the user's file.
func (s *Source) instrument(file File) []byte {
	var out bytes.Buffer
	copied := 0
	replace := func(from, to token.Pos, code string) {
		offset := s.positions.File(from).Offset
		fmt.Fprintf(&out, "%s%s/*line %s*/", file.text[copied:offset(from)], code, s.positions.Position(to))
		copied = offset(to)
	}
	// A file without tests imports the agent too, so that it connects before that file's package is initialized.
	tests, name := file.Tests(), "_"
	if tests != nil {
		name = agentName
	}
	replace(file.Name.End(), file.Name.End(), fmt.Sprintf("; import %s %q", name, s.ImportPath+"/"+agent.Folder))
	for _, test := range tests {
		parameter, t := test.Type.Params.List[0], parameterName
		if parameter.Names == nil || parameter.Names[0].Name == "_" {
			replace(parameter.Pos(), parameter.Type.Pos(), t+" ")
		} else {
			t = parameter.Names[0].Name
		}
		code := "defer %s.Test(%s)();"
		if strings.HasSuffix(types.ExprString(parameter.Type), "M") {
			code = "if %s.SkipsMain() { %s.Run(); return };"
		}
		replace(test.Body.Lbrace+1, test.Body.Lbrace+1, fmt.Sprintf(code, agentName, t))
	}
	return append(out.Bytes(), file.text[copied:]...)
}
