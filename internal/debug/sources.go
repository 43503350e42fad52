package debug

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
)

// Sources holds the SHA-256, in hex, of each file that a build was made from, by its real path. A file that it lacks is
// taken to be as it was built.
type Sources map[string]string

var (
	errPending = errors.New("pending: the file is newer than the running build")
	errNoPlace = errors.New("its line was changed or removed; set it again")
)

// place is where a breakpoint was set.
type place struct {
	// file is the real path, as the binary has it.
	file string
	line int
	// text is the content of the file to which line refers. It is empty if that could not be read.
	text string
}

// placeOf takes an editor's line to be one of the file as it is saved now.
func placeOf(file string, line int) place {
	if resolved, err := filepath.EvalSymlinks(file); err == nil {
		file = resolved
	}
	text, _ := os.ReadFile(file)
	return place{file: file, line: line, text: string(text)}
}

// differ reports whether the build was made from another text of the file.
func (s Sources) differ(p place) bool {
	sum := sha256.Sum256([]byte(p.text))
	built, known := s[p.file]
	return known && p.text != "" && built != hex.EncodeToString(sum[:])
}

// locate moves a place to its line in the build, or says why it has none there.
func (s Sources) locate(p *place) error {
	if !s.differ(*p) {
		return nil
	}
	now := placeOf(p.file, 0)
	if now.text == "" || s.differ(now) {
		return errPending
	}
	now.line = p.lineIn(now.text)
	if now.line == 0 {
		return errNoPlace
	}
	*p = now
	return nil
}

// lineIn returns the place's line in another text of its file, or 0 if it has none there. A line that was edited keeps
// its breakpoint, unless lines were added or removed right next to it, which leaves open which one it has become.
func (p place) lineIn(text string) int {
	if text == p.text {
		return p.line
	}
	lines := func(text string) (trimmed []string) {
		for line := range strings.Lines(text) {
			trimmed = append(trimmed, strings.Join(strings.Fields(line), " "))
		}
		return trimmed
	}
	for _, op := range difflib.NewMatcherWithJunk(lines(p.text), lines(text), false, nil).GetOpCodes() {
		if op.I1 < p.line && p.line <= op.I2 && op.I2-op.I1 == op.J2-op.J1 {
			return p.line - op.I1 + op.J1
		}
	}
	return 0
}

// named returns the only file whose path ends in name, or "".
func (s Sources) named(name string) (found string) {
	if filepath.IsAbs(name) {
		return name
	}
	for file := range s {
		if !strings.HasSuffix(file, "/"+filepath.Clean(name)) {
			continue
		} else if found != "" {
			return ""
		}
		found = file
	}
	return found
}

// linkedFolder returns the folder in which an editor's path differs from the real one, in both spellings. They are the same
// if the path has no link.
func linkedFolder(opened, resolved string) (string, string) {
	for filepath.Base(opened) == filepath.Base(resolved) && filepath.Dir(opened) != filepath.Dir(filepath.Dir(opened)) {
		if parent, _ := filepath.EvalSymlinks(filepath.Dir(opened)); parent != filepath.Dir(resolved) {
			break
		}
		opened, resolved = filepath.Dir(opened), filepath.Dir(resolved)
	}
	return opened, resolved
}
