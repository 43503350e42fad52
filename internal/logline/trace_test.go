package logline

import (
	"slices"
	"strings"
	"testing"
)

var (
	mine  = []string{"ERROR in a-x7k2", "main.reconcile", "\t/src/main.go:1"}
	other = []string{"ERROR in b-q9z4", "main.reconcile", "\t/src/main.go:2"}
	crash = []string{"panic: boom", "", "goroutine 1 [running]:", "main.main()", "\t/src/main.go:3 +0x1"}
)

func TestAbout(t *testing.T) {
	got := About(func(line string) bool { return strings.Contains(line, "a-x7k2") }, slices.Concat(mine, other, crash, []string{"INFO starting"}))
	if want := strings.Join(slices.Concat(mine, crash), "\n") + "\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
