package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestBashGetsTheWordsBack(t *testing.T) {
	words := []string{
		"", "plain", "two words", `it's "quoted"`, "$(echo run)", "`echo run`", "$HOME", "~", "*", "a|b;c&d>e", "../..", "]]>", "=ls", "!!", `back\slash`,
		"größe-試験", "line\nbreak", "\x1b[2J'\\$(echo run)\x017", "\u202eright", "\xff", strings.Repeat("long ", 2000),
	}
	line := Command(append([]string{"printf", `%s\0`}, words...)...)
	if strings.ContainsFunc(line, unprintable) {
		t.Errorf("the line is not printable: %q", line)
	}
	bash := exec.Command("bash", "-c", line)
	bash.Dir = t.TempDir()
	out, err := bash.Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(out) != want {
		t.Errorf("bash got %.500q, %v; want %.500q", out, err, want)
	}
	if got := Command("kubectl", "-n", "a-b", "--sort-by=.x", "=ls"); got != "kubectl -n a-b --sort-by=.x '=ls'" {
		t.Errorf("the line is %s", got)
	}
}
