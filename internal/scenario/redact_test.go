package scenario

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
)

const password = "hunter2-hunter3"

// redactorOf returns a fake that removes values from texts, but removes only password from names.
func redactorOf(unread string, values ...string) Redactor {
	return func(request api.Redaction) (api.Redacted, error) {
		answer := api.Redacted{Unread: unread}
		for _, text := range request.Texts {
			for _, value := range values {
				text = strings.ReplaceAll(text, value, "[redacted]")
			}
			answer.Texts = append(answer.Texts, text)
		}
		for _, name := range request.Names {
			answer.Names = append(answer.Names, strings.ReplaceAll(name, password, "[redacted]"))
		}
		return answer, nil
	}
}

func TestAPlainWordInASecretRenamesNoSubtestOrTiming(t *testing.T) {
	sub := Result{Name: "a/engine=postgres", Test: "TestA/engine=postgres", Output: "uses postgres", Timings: []api.Timing{{Name: "postgres"}}}
	report := NewReport(time.Now(), []Result{{Name: "a", Test: "TestA", Subtests: []Result{sub}}})
	got := redactorOf("", "postgres").Report(report).Results[0].Subtests[0]
	if got.Name != sub.Name || got.Test != sub.Test || got.Timings[0].Name != "postgres" || got.Output != "uses [redacted]" {
		t.Errorf("the redacted subtest is %+v", got)
	}
}

func encoded(t *testing.T, report Report) string {
	t.Helper()
	text, err := json.Marshal(report)
	must(t, err)
	return string(text)
}

func TestNoSecretReachesAReport(t *testing.T) {
	said := "said \x1b[1m" + password[:4] + "\x1b[31m" + password[4:]
	top := Result{ID: "e2e:TestA", Name: "a", Test: "TestA", Status: Failed, Reason: said, Output: said, Timings: []api.Timing{{Name: password}}}
	top.ReconcileError = &api.ReconcileError{Message: said, Object: "a/" + password}
	sub := top
	sub.Name, sub.Test = "a/"+password, "TestA/"+password
	top.Subtests = []Result{sub}
	report := NewReport(time.Now(), []Result{top}, said, errLoopEnded.Error())
	report.Notes, report.started = []string{said}, true
	before := encoded(t, report)

	for name, c := range map[string]struct {
		redactor Redactor
		want     []string
		withheld bool
	}{
		// A Secret may hold a word that a status or an ID has too.
		"with a loop": {redactorOf("", password, "failed", "TestA"),
			[]string{`"output":"said [redacted]"`, `"name":"a/[redacted]"`, `"test":"TestA/[redacted]"`}, false},
		"unread":       {redactorOf("forbidden", password), []string{"forbidden", `"test":"TestA/[redacted]"`}, true},
		"without loop": {func(api.Redaction) (api.Redacted, error) { return api.Redacted{}, api.ErrNotRunning }, []string{"no loop is running"}, true},
	} {
		text := encoded(t, c.redactor.Report(report))
		if strings.Contains(text, password[4:]) || strings.Contains(text, "u001b") || strings.Contains(text, "said") == c.withheld {
			t.Errorf("%s, the report is %s", name, text)
		}
		for _, part := range append(c.want, `"ok":false`, `"id":"e2e:TestA"`, `"status":"failed"`, errLoopEnded.Error()) {
			if !strings.Contains(text, part) {
				t.Errorf("%s, %s is missing from %s", name, part, text)
			}
		}
	}
	if after := encoded(t, report); after != before {
		t.Errorf("the original has become %s", after)
	}
}

func TestASecretIsNotCutInTwo(t *testing.T) {
	s := Scenario{Kind: Command}
	for _, separator := range []string{"", "\n"} {
		for shift := range len(password) + 1 {
			log := newTranscript([]Scenario{s}, false, ignoreOutput)
			say(t, log, strings.Repeat(password+separator, 2*longestOutput/len(password))+strings.Repeat(".", shift)+"the end\n")
			output := log.verdict(s, 1, ending{exit: "exit status 0", clean: true}).Output
			must(t, redactorOf("", password).Apply(&output))
			if strings.ContainsAny(output, "23") || !strings.HasPrefix(output, cutNote) || !strings.HasSuffix(output, "the end\n") {
				t.Errorf("the output starts with %.80q", output)
			}
		}
	}
}
