package tui

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func zapLine(level, controller, namespace, message string) string {
	return fmt.Sprintf("2026-01-02T03:04:05Z\t%s\t%s\t"+`{"controller": %q, "controllerGroup": "example.com", "controllerKind": "Appliance", `+
		`"Appliance": {"name":"a","namespace":%[4]q}, "namespace": %[4]q, "name": "a", "reconcileID": "6a1f0c3e", "size": 3}`, level, message, controller, namespace)
}

func TestParseLine(t *testing.T) {
	for line, want := range map[string]string{
		zapLine("INFO", "appliance", "ns", "Reconciled it"):                                  "1|appliance|ns/a|Reconciled it|size=3|0",
		"2026-01-02T03:04:05Z\tLEVEL(-2)\tsetup\tcmd/main.go:3\tstarting manager":            "0|setup||starting manager||0",
		`{"level":"error","ts":1.5,"msg":"no","n":1,"error":"it broke","stacktrace":"f\ng"}`: `3|||no|error="it broke" n=1|2`,
		`{"message":"a\u001b[2Jb","severity":"WARNING"}`:                                     `2|||a\x1b[2Jb||0`,
		`E0102 03:04:05.678901      12 a.go:9] "Sync failed" err="no way" pod={"a": 1}`:      `3|||Sync failed|err="no way" pod={"a": 1}|0`,
		`W0102 03:04:05.678901      12 a.go:9] watch of "x" ended`:                           `2|||watch of "x" ended||0`,
		`"level"=2 "msg"="from funcr" "namespace"="ns"`:                                      "0||ns|from funcr||0",
		`"msg"="from funcr" "error"="bad"`:                                                   "3|||from funcr|error=bad|0",
		`time=2026-01-02T03:04:05Z level=WARN msg="from slog" empty=`:                        `2|||from slog|empty=""|0`,
		`{"msg":"Updated","message":"hello"}`:                                                "1|||Updated|message=hello|0",
		"panic: boom":                                                                        "3|||panic: boom||0",
		`{"cut": "short}`:                                                                    `1|||{"cut": "short}||0`,
		`{"a":1} {"b":2}`:                                                                    `1|||{"a":1} {"b":2}||0`,
		"just words, a=b c":                                                                  "1|||just words, a=b c||0",
	} {
		e := parseLine(time.Time{}, line)
		if got := fmt.Sprintf("%d|%s|%s|%s|%s|%d", e.Level, e.Source(), e.Object(), e.Message, e.Details, len(e.Trace)); got != want {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestReadable(t *testing.T) {
	got := readable(zapLine("INFO", "appliance", "ns", "Reconciled it") + "\npanic: boom")
	if want := "03:04:05 INF appliance ns/a Reconciled it size=3\npanic: boom"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTracesAreFolded(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.log(zapLine("ERROR", "appliance", "ns", "Reconciler error"), "sigs.k8s.io/controller-runtime/pkg/internal/controller.(*Controller[...]).Start.func1.1",
			"\t/mod/controller.go:296")
		s.shows("ERR appliance ns/a Reconciler error size=3 [+2 lines]")
		s.hides("controller.go:296")
		s.press("enter")
		s.shows("controller.go:296", "reconcileID")
		s.press("esc")
		s.log("a plain line")
		s.shows("a plain line")
	})
}

func TestLogFilters(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.reload(2, "main.go")
		s.log(zapLine("DEBUG", "backup", "one", "first"), zapLine("INFO", "backup", "two", "second"), zapLine("ERROR", "restore", "one", "third"))
		s.press("l")
		s.shows("info+", "second", "third", "━━━ #2")
		s.hides("first")
		s.press("esc c down enter")
		s.shows("first", "second")
		s.hides("third")
		s.press("s down enter")
		s.log(zapLine("INFO", "backup", "one", "fourth"), zapLine("INFO", "backup", "two", "fifth"))
		s.shows("first", "fourth")
		s.hides("second", "fifth")
	})
}

func TestScrollAndSearch(t *testing.T) {
	onScreen(t, func(s *screen) {
		for i := range 100 {
			s.log(fmt.Sprintf("line %d.", i))
		}
		s.press("up")
		s.log("newer")
		s.shows("line 99.", "↓ 1")
		s.hides("newer")
		s.press("/ LINE space 1 enter")
		s.shows("line 19.", "↓ 81")
		s.press("n n N")
		s.shows("↓ 82")
		s.press("/ absent enter")
		s.shows("(no match)")
		s.press("g")
		s.shows("line 0.")
		s.press("G")
		s.shows("newer", "following")
	})
}

func TestLogIsBounded(t *testing.T) {
	p := newModel(t.Context(), Options{}).logs
	p.scrolled = true
	line := strings.Repeat("x", 1<<20)
	for range 2 * logBytes / maxLineBytes {
		p.add(parseLine(time.Time{}, line))
	}
	if kept := len(p.all); kept == 0 || kept > logBytes/maxLineBytes || len(p.shown) != kept || !strings.HasSuffix(p.all[0].Message, "bytes are left out]") {
		t.Errorf("%d entries are kept, and %d shown", kept, len(p.shown))
	}
}
