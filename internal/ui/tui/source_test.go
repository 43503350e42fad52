package tui

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
)

func TestAPauseShowsOnlyTheSourceThatWasBuilt(t *testing.T) {
	const built = "one\r\ntwo\r\n\tthree \x1b]0;title\a\r\nfour\r\nfive\r\nsix\r\n"
	d := api.Debug{Paused: true, File: filepath.Join(t.TempDir(), "a.go"), Line: 3, FileSum: fmt.Sprintf("%x", sha256.Sum256([]byte(built)))}
	shown := func(s *pausedSource, text string) string {
		if err := os.WriteFile(d.File, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		s.follow(d)
		return strings.Join(s.draw(d, 40), "\n")
	}
	var source pausedSource
	first := shown(&source, built)
	if rows := strings.Split(first, "\n"); len(rows) != 5 || !strings.Contains(rows[2], "▶") || !strings.Contains(rows[2], "three") ||
		strings.ContainsAny(first, "\a\r\t") {
		t.Errorf("the pause shows %q", first)
	}
	if got := shown(&source, "edited\n"+built); got != first {
		t.Errorf("after a save it shows %q", got)
	}
	if got := shown(new(pausedSource), "edited\n"+built); !strings.Contains(got, "newer than the running build") || strings.Contains(got, "two") {
		t.Errorf("a file that was saved before the pause shows as %q", got)
	}
}
