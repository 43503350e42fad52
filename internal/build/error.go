package build

import (
	"path/filepath"
	"regexp"
)

// Error is a failed compile.
type Error struct {
	// Output is the go command's own message. Its paths are usable from Options.Dir.
	Output string
}

func (e *Error) Error() string { return e.Output }

// relativePosition matches the file in a line that starts with file:line.
var relativePosition = regexp.MustCompile(`(?m)^([ \t]*)([^\s/:#][^\n:]*\.(?:go|s|c|h|mod|work))(:\d+)`)

// compileError words the output of a go command that ran in ranIn for a reader who is in readIn.
func compileError(output, ranIn, readIn string, cgo bool) *Error {
	hint := ""
	if !cgo {
		hint = cgoHint(output, ranIn)
	}
	if hint == "" && allExcluded.MatchString(output) {
		hint = "\nIf those files need a build tag, put `build: {tags: [TAG]}` in .devloop.yaml."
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
