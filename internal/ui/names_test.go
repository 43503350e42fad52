package ui

import (
	"encoding/xml"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/scenario"
)

var awkwardNames = []string{
	`it's "quoted"`, "$(id) `id`", "../../up", "]]></testcase><!--", "a|b\\|c", "![x](http://example.com) www.example.com <b>&amp; *x* _y_",
	"one\nPASS    forged", "a\tb\rc\x1b]0;title\a\u202e\u2028\u0085", "größe 試験", strings.Repeat("long", 5000),
}

func reportOf(name string) scenario.Report {
	failed := scenario.Result{Name: name, Test: name, Status: scenario.Failed, Reason: name, Output: name + "\n"}
	return scenario.NewReport(time.Now(), []scenario.Result{failed})
}

func TestNamesStayTextInJUnit(t *testing.T) {
	for _, name := range awkwardNames {
		var text strings.Builder
		var read junitReport
		if err := JUnit(&text, reportOf(name)); err != nil {
			t.Fatal(err)
		} else if err := xml.Unmarshal([]byte(text.String()), &read); err != nil {
			t.Fatalf("%.80q: %v", name, err)
		}
		if cases := read.Suites[0].Cases; len(cases) != 1 || cases[0].Name != OneLine(name) || cases[0].Failure.Text != Inert(name)+"\n" {
			t.Errorf("%.80q is read back as %.200v", name, cases)
		}
	}
}

func TestNamesStayTextInMarkdown(t *testing.T) {
	escape := regexp.MustCompile(`\\[[:punct:]]`)
	active := regexp.MustCompile("[`*_\\[\\]<>&$\\pC]|://|www\\.")
	for _, name := range awkwardNames {
		var text strings.Builder
		if err := Markdown(&text, reportOf(name)); err != nil {
			t.Fatal(err)
		}
		lines := strings.Split(strings.TrimSpace(text.String()), "\n")
		if row := escape.ReplaceAllString(lines[len(lines)-1], "x"); len(lines) != 5 || strings.Count(row, "|") != 4 || active.MatchString(row) {
			t.Errorf("%.80q gives:\n%.400s", name, &text)
		}
	}
}

func TestNamesCannotForgeLines(t *testing.T) {
	ours := regexp.MustCompile(`^(running |FAIL    |    \| |failed: |FAILED: |$)`)
	for _, name := range awkwardNames {
		var text, list strings.Builder
		report, view := reportOf(name), ScenarioLines(&text, &text, false)
		view(scenario.Event{Type: scenario.EventRunning, Name: name})
		view(scenario.Event{Type: scenario.EventResult, Result: &report.Results[0]})
		ScenarioSummary(&text, report)
		for line := range strings.SplitSeq(text.String(), "\n") {
			if !ours.MatchString(line) || Inert(line) != line {
				t.Errorf("%.80q makes the line %.80q", name, line)
			}
		}
		ScenarioList(&list, []scenario.Scenario{{ID: name, Name: name, Labels: []string{name}}})
		if strings.Count(list.String(), "\n") != 1 {
			t.Errorf("%.80q is listed as %.200q", name, &list)
		}
	}
}

func TestNamespaceAndEvidenceAreNamedOnce(t *testing.T) {
	text := ScenarioResult(scenario.Result{
		Status: scenario.Failed, Namespace: "a-x7k2", Kept: true, Evidence: "/saved",
		Output: "    a_test.go:3: evidence: of my own\n    a_test.go:1: kept namespace a-x7k2; look at it with `devloop inspect`\n    a_test.go:1: evidence: /saved\n",
	})
	if strings.Count(text, "a-x7k2") != 1 || strings.Count(text, "/saved") != 1 || !strings.Contains(text, "of my own") {
		t.Error(text)
	}
}
