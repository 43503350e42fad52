package tap

import (
	"strings"
	"testing"
)

func TestPanicsInTheLog(t *testing.T) {
	const (
		trace  = "goroutine 7 [running]:\nmain.reconcile()\n\t/src/main.go:9 +0x1d\n"
		quoted = `goroutine 7 [running]:\nmain.reconcile()\n\t/src/main.go:9 +0x1d\n`
		failed = `ERROR	Reconciler error	{"controller": "c", "namespace": "ns", "error": "panic: boom [recovered]"}` + "\n"
	)
	for name, c := range map[string]struct {
		log   string
		asked bool
		want  int
		stack bool
	}{
		"zap's console": {log: `ERROR	Observed a panic	{"namespace": "ns", "panic": "boom", "stacktrace": "` + quoted + "\"}\n" + failed,
			want: 1, stack: true},
		"zap's JSON, twice": {log: strings.Repeat(`{"msg":"Observed a panic","panic":"boom","stacktrace":"`+quoted+`","stacktrace":"logger"}`+"\n"+failed, 2),
			want: 2, stack: true},
		"klog": {log: `E0101 panic.go:262] "Observed a panic" panic="boom" stacktrace=<` + "\n\tgoroutine 7 [running]:\n\tmain.reconcile()\n\t\t/src/main.go:9\n >\n" + failed,
			want: 1, stack: true},
		"old apimachinery":   {log: "E0101 runtime.go:79] Observed a panic: boom\n" + trace + failed, want: 1, stack: true},
		"only the error":     {log: failed, want: 1},
		"net/http":           {log: "2026/01/01 http: panic serving 127.0.0.1:4: boom\n" + trace + "next line\n", want: 1, stack: true},
		"a crash":            {log: "INFO	Observed a panic in reconciler: boom\npanic: boom [recovered]\n" + trace},
		"only the word":      {log: "INFO	no need to panic: boom\n"},
		"from a failpoint":   {log: `"Observed a panic" panic="failpoint Boom"` + "\n" + strings.Replace(failed, "boom", "failpoint Boom", 1), asked: true},
		"failpoint and real": {log: `"Observed a panic" panic="failpoint Boom"` + "\n" + `"Observed a panic" panic="boom"`, asked: true, want: 1},
	} {
		var list panicList
		tally := panicTally{injected: c.asked}
		for line := range strings.Lines(c.log) {
			list.add(tally.read(strings.TrimSuffix(line, "\n"))...)
		}
		got, _ := list.after(0)
		if len(got) != c.want {
			t.Errorf("%s: got %q", name, got)
		}
		for _, p := range got {
			if p.Message != "boom" || strings.Contains(p.Stack, "/src/main.go:9") != c.stack || strings.Contains(p.Stack, "Reconciler error") {
				t.Errorf("%s: got %q", name, p)
			}
		}
	}
}

func TestAMarkStaysValidWhenOldPanicsAreDropped(t *testing.T) {
	var list panicList
	for range keptPanics + 5 {
		list.add(&loggedPanic{})
	}
	_, mark := list.after(0)
	list.add(&loggedPanic{Panic: Panic{Message: "new"}})
	if got, _ := list.after(mark); len(got) != 1 || got[0].Message != "new" {
		t.Errorf("got %d panics after the mark", len(got))
	}
}
