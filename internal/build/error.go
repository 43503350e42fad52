package build

import (
	"fmt"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
)

// Error is a failed compile.
type Error struct {
	// Output is the go command's own message. Its paths are usable from Options.Dir.
	Output string
}

func (e *Error) Error() string { return e.Output }

var (
	// relativePosition matches the file in a line that starts with file:line.
	relativePosition = regexp.MustCompile(`(?m)^([ \t]*)([^\s/:#][^\n:]*\.(?:go|s|c|h|mod|work))(:\d+)`)
	// With cgo off, the go command drops files that import "C" without a word. These are the effects.
	allExcluded = regexp.MustCompile(`(?m)build constraints exclude all Go files in (.+)$`)
	undefined   = regexp.MustCompile(`(?m)^(.+)/[^/\n]+\.go:\d+:\d+: undefined: `)
)

// compileError words the output of a go command that ran in ranIn for a reader who is in readIn.
func compileError(output, ranIn, readIn string, cgo bool) *Error {
	hint := ""
	if !cgo {
		hint = cgoHint(output, ranIn)
	}
	if ranIn != readIn {
		output = relativePosition.ReplaceAllStringFunc(output, func(position string) string {
			parts := relativePosition.FindStringSubmatch(position)
			file := filepath.Join(ranIn, parts[2])
			if rel, err := filepath.Rel(readIn, file); err == nil {
				file = rel
			}
			return parts[1] + file + parts[3]
		})
	}
	return &Error{Output: output + hint}
}

func cgoHint(output, dir string) string {
	for _, symptom := range []*regexp.Regexp{allExcluded, undefined} {
		for _, match := range symptom.FindAllStringSubmatch(output, -1) {
			if file := cgoFile(resolve(dir, match[1])); file != "" {
				return fmt.Sprintf("\n%s needs cgo, which is off, as it is in ko. To turn it on, put "+
					"`defaultEnv: [CGO_ENABLED=1]` in .ko.yaml, with a defaultBaseImage that has a C library.", file)
			}
		}
	}
	return ""
}

// cgoFile returns a file in dir that imports "C", or "".
func cgoFile(dir string) string {
	files, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, file := range files {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			continue
		}
		for _, spec := range parsed.Imports {
			if spec.Path.Value == `"C"` {
				return file
			}
		}
	}
	return ""
}
