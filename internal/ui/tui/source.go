package tui

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
)

const maxSourceBytes = 8 << 20

// pausedSource is the text of a file in which an operator is paused.
type pausedSource struct {
	// file and builtSum are the status's.
	file, builtSum string
	lines          []string
	// newer is set if the text is not the one that was built.
	newer bool
}

// follow reads the file of a pause. Once it has the text that was built it keeps that, so a save does not shift the lines.
func (s *pausedSource) follow(d api.Debug) {
	if d.File == "" || d.File == s.file && d.FileSum == s.builtSum && !s.newer {
		return
	}
	*s = pausedSource{file: d.File, builtSum: d.FileSum}
	if info, err := os.Stat(d.File); err != nil || !info.Mode().IsRegular() || info.Size() > maxSourceBytes {
		return
	}
	if text, err := os.ReadFile(d.File); err == nil {
		sum := sha256.Sum256(text)
		s.lines, s.newer = strings.Split(string(text), "\n"), d.FileSum != "" && d.FileSum != hex.EncodeToString(sum[:])
	}
}

// draw returns the lines around a pause, as many as a screen of that height can spare.
func (s *pausedSource) draw(d api.Debug, height int) (rows []string) {
	if !d.Paused || d.File != s.file || height < 16 {
		return nil
	} else if s.newer {
		return []string{"   " + warn.Render("the file is newer than the running build, so its lines are not shown")}
	}
	around := clamp((height-16)/4, 0, 2)
	for n := max(1, d.Line-around); n <= min(len(s.lines), d.Line+around); n++ {
		text := clean(strings.ReplaceAll(strings.TrimSuffix(s.lines[n-1], "\r"), "\t", "    "))
		here := n == d.Line
		rows = append(rows, pick(here, special.Render(" ▶"), "  ")+dim.Render(fmt.Sprintf("%5d  ", n))+pick(here, strong, dim).Render(text))
	}
	return rows
}
