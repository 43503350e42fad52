package runner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/logline"
)

func TestStartupProgress(t *testing.T) {
	const (
		sourceA  = `INFO	Starting EventSource	{"controller": "a", "controllerGroup": "g"}`
		workersA = `{"msg":"Starting workers","controllerGroup":"g","controller":"a"}`
		sourceB  = `I1225 "Starting EventSource" controller="b"`
	)
	for _, c := range []struct {
		lines []string
		want  string
	}{
		{[]string{"starting manager"}, "false <nil>"},
		{[]string{"INFO setup Starting Controller Manager"}, "false <nil>"},
		{[]string{`I1225 "Starting Controller" controller="plain"`}, "false <nil>"},
		{[]string{"INFO setup Starting Controller Manager", sourceA, workersA}, "true <nil>"},
		{[]string{sourceA, workersA}, "true <nil>"},
		{[]string{`"Starting workers" count=2`}, "true <nil>"},
		{[]string{sourceA, sourceB, workersA}, "true controller b has not started"},
		{[]string{sourceA, `pods is forbidden: User "x" cannot list resource`}, "true controller a cannot start, because its role"},
		{[]string{sourceA, `{"error": "no matches for kind \"Route\" in version \"a.test/v1\""}`}, "true controller a cannot start, because the cluster has no CRD for Route of a.test/v1"},
		{[]string{"Attempting to acquire leader lease..."}, "true it is waiting for its leader lease"},
		{[]string{"attempting to acquire leader lease", "successfully acquired lease x", sourceA, workersA}, "true <nil>"},
	} {
		var s logline.Startup
		for _, line := range c.lines {
			s.Read(line)
		}
		if got := fmt.Sprint(startupProgress(s)); !strings.HasPrefix(got, c.want) {
			t.Errorf("after %q: got %s, want %s", c.lines, got, c.want)
		}
	}
}

func TestLastOutputShowsTheStartOfAPanic(t *testing.T) {
	lines := strings.Split("long ago\nearlier\nbefore\npanic: boom"+strings.Repeat("\nframe", 100), "\n")
	if got := lastOutput(lines); got[0] != "earlier" || got[2] != "panic: boom" || len(got) != outputLines {
		t.Errorf("got %q", got)
	}
}
