package logline

import (
	"strings"
	"testing"
)

func TestBriefAndFull(t *testing.T) {
	const reconciled = `"controller": "widget", "controllerGroup": "a.dev", "controllerKind": "Widget", "Widget": {"name":"one","namespace":"shop"}, ` +
		`"namespace": "shop", "name": "one", "reconcileID": "6a1f"`
	for _, c := range []struct{ format, line, brief, full string }{
		{"zap's console", "2026-01-02T03:04:05Z\tERROR\tReconciler error\t{" + reconciled + `, "error": "no \"disk\"\nat all"}`,
			"03:04:05 ERR widget shop/one Reconciler error error=\"no \"disk\"\nat all\"",
			`2026-01-02T03:04:05Z ERR widget shop/one Reconciler error error="no \"disk\"\nat all" controllerGroup=a.dev controllerKind=Widget reconcileID=6a1f`},
		{"zap's console in colour", "2026-01-02T03:04:05Z\t\x1b[35mLEVEL(-2)\x1b[0m\tsetup\tcmd/main.go:3\tsays: hello",
			"03:04:05 DBG setup says: hello", "2026-01-02T03:04:05Z DBG setup level=LEVEL(-2) caller=cmd/main.go:3 says: hello"},
		{"zap's JSON", `{"level":"error","ts":1767323045.25,"logger":"a","msg":"no","controller":"b","n":1,"error":"bad","stacktrace":"main.f\n\t/a.go:1"}`,
			"03:04:05 ERR b no error=bad n=1|main.f|\t/a.go:1", "2026-01-02T03:04:05.25Z ERR b no error=bad n=1 logger=a|main.f|\t/a.go:1"},
		{"repeated keys", `{"msg":"Created","namespace":"shop","name":"one","name":"child","time":"t1","time":"t2"}`,
			"INF shop/one Created name=child time=t2", "t1 INF shop/one Created name=child time=t2"},
		{"klog", `E0102 03:04:05.678901      12 a.go:9] "Sync failed" pod={"a": 1} err="no way"`,
			`03:04:05 ERR Sync failed err="no way" pod={"a": 1}`, `0102 03:04:05.678901 ERR Sync failed err="no way" pod={"a": 1} pid=12 caller=a.go:9`},
		{"klog's text", `I0102 03:04:05.678901      12 a.go:9] says: "x"`,
			`03:04:05 INF says: "x"`, `0102 03:04:05.678901 INF pid=12 caller=a.go:9 says: "x"`},
		{"klog's JSON", `{"ts":1767323045250.0,"caller":"a.go:9","msg":"Synced","v":2}`,
			"03:04:05 DBG Synced", "2026-01-02T03:04:05.25Z DBG Synced caller=a.go:9 v=2"},
		{"slog's text", `time=2026-01-02T03:04:05.000+01:00 level=ERROR+4 msg="from slog" empty=""`,
			`03:04:05 ERR from slog empty=""`, `2026-01-02T03:04:05.000+01:00 ERR from slog empty="" level=ERROR+4`},
		{"slog's default", `2026/01/02 03:04:05 WARN it is slow namespace=shop took="1 s"`,
			`03:04:05 WRN shop it is slow took="1 s"`, `2026/01/02 03:04:05 WRN shop it is slow took="1 s"`},
	} {
		if got := strings.Join(Brief(c.line), "|"); got != c.brief {
			t.Errorf("%s, in brief:\n got %q\nwant %q", c.format, got, c.brief)
		}
		if got := strings.Join(Full(c.line), "|"); got != c.full {
			t.Errorf("%s, in full:\n got %q\nwant %q", c.format, got, c.full)
		}
	}
}

func TestOtherLinesStayAsTheyAre(t *testing.T) {
	for _, line := range []string{"", "2026/01/02 03:04:05 says: a=b", "a\tb\tc", `{"spec": {"size": 3}}`, "\t/src/main.go:3", "panic: boom", "\x1b[1mbold"} {
		if brief, full := strings.Join(Brief(line), "|"), strings.Join(Full(line), "|"); brief != line || full != line {
			t.Errorf("%q becomes %q and %q", line, brief, full)
		}
	}
}
