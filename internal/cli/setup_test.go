package cli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/devloop-k8s/devloop/internal/config"
)

func TestInitAsksOnlyOnATerminal(t *testing.T) {
	const endOfInput = "\x04"
	for answers, want := range map[string][]string{
		"\n\n":         {"main: ./cmd/a\n", "chart: charts/a\n"},
		"3\nb\n2\n2\n": {"main: ./cmd/b\n", "chart: charts/b\n"},
		endOfInput:     nil,
	} {
		p := newProject(t)
		file := filepath.Join(p.dir, config.FileName)
		must(t, os.Remove(file))
		for _, name := range []string{"a", "b"} {
			p.write("cmd/"+name+"/main.go", "package main\n\nfunc main() { println() }\n")
			p.write("charts/"+name+"/Chart.yaml", "")
		}
		p.run(2, "init")

		keyboard, terminal, err := pty.Open()
		must(t, err)
		_, err = keyboard.WriteString(answers)
		must(t, err)
		shown := make(chan []byte)
		go func() {
			text, _ := io.ReadAll(keyboard)
			shown <- text
		}()
		code := Main([]string{"init", "-C", p.dir}, p.env, Streams{In: terminal, Out: io.Discard, Err: terminal})
		must(t, terminal.Close())
		text := string(<-shown)
		must(t, keyboard.Close())
		written, err := os.ReadFile(file)
		if (code == 0) != (want != nil) || (err == nil) != (want != nil) || !strings.Contains(text, "2. ./cmd/b") {
			t.Errorf("after the answers %q: exit %d, and reading the file gave %v\n%s", answers, code, err, text)
		}
		for _, line := range want {
			if !strings.Contains(string(written), line) {
				t.Errorf("after the answers %q, the file lacks %q:\n%s", answers, line, written)
			}
		}
	}
}

func TestIDEMapsALinkedFolderToTheRealOne(t *testing.T) {
	p := newProject(t)
	root, err := config.FindRoot(p.dir)
	must(t, err)
	p.write("main.go", "package main\n\nfunc main() { println() }\n")
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(p.dir, link))
	rule := `"substitutePath": [{"from": "` + link + `", "to": "` + root.Path + `"}]`
	for _, dir := range []string{root.Path, filepath.Join(link, "e2e")} {
		var said strings.Builder
		code := Main([]string{"ide", "-C", dir}, p.env, Streams{Out: &said, Err: &said})
		written, _ := os.ReadFile(filepath.Join(p.dir, ".vscode", "launch.json"))
		if code != 0 || strings.Contains(string(written), rule) != (dir != root.Path) || !strings.Contains(said.String(), "`dlv`") {
			t.Errorf("in %s: exit %d, %s\n%s", dir, code, &said, written)
		}
	}
}
