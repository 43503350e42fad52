package ui

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/scenario"
)

type junitCounts struct {
	Tests    int    `xml:"tests,attr"`
	Failures int    `xml:"failures,attr"`
	Errors   int    `xml:"errors,attr"`
	Skipped  int    `xml:"skipped,attr"`
	Time     string `xml:"time,attr"`
}

type junitReport struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suites []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name      string `xml:"name,attr"`
	Timestamp string `xml:"timestamp,attr"`
	junitCounts
	Cases []junitCase `xml:"testcase"`
	Notes string      `xml:"system-err,omitempty"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    string     `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// JUnit writes a run as JUnit XML, with a case for each innermost test. A test that was not run, and
// each of the run's problems, is written as an error, so that no tool mistakes the run for a pass.
func JUnit(out io.Writer, report scenario.Report) error {
	suite := junitSuite{Name: "devloop", Timestamp: report.Began.UTC().Format(time.RFC3339)}
	for _, result := range report.Results {
		for _, r := range result.Cases() {
			c := junitCase{Name: OneLine(r.Name), Class: Inert(cmp.Or(r.Package, "command")), Time: fmt.Sprintf("%.3f", r.Seconds)}
			if r.Iteration > 1 {
				c.Name += fmt.Sprint(" #", r.Iteration)
			}
			switch text := Inert(caseText(result, r)); r.Status {
			case scenario.Passed:
				c.Output = Inert(r.Output)
			case scenario.Failed:
				r.ReconcileError = firstReconcileError(lineage(result, r)...)
				if r.ReconcileError != nil {
					text = keptFailing(r.ReconcileError) + "\n" + text
				}
				c.Failure = &junitNote{Inert(cmp.Or(Cause(r), "failed")), text}
				suite.Failures++
			case scenario.Skipped:
				c.Skipped = &junitNote{Message: Inert(r.Reason)}
				suite.Skipped++
			case scenario.NotRun:
				c.Error = &junitNote{Inert("not run: " + r.Reason), text}
				suite.Errors++
			}
			suite.Cases = append(suite.Cases, c)
		}
	}
	for _, problem := range report.Problems {
		first, _, _ := strings.Cut(Inert(problem), "\n")
		c := junitCase{Name: strings.TrimSuffix(first, ":"), Class: "devloop", Time: "0.000", Error: &junitNote{first, Inert(problem)}}
		suite.Cases = append(suite.Cases, c)
		suite.Errors++
	}
	for _, note := range report.Notes {
		suite.Notes += "note: " + Inert(note) + "\n"
	}
	suite.Tests, suite.Time = len(suite.Cases), fmt.Sprintf("%.3f", report.Seconds)
	text, err := xml.MarshalIndent(junitReport{junitCounts: suite.junitCounts, Suites: []junitSuite{suite}}, "", "  ")
	if err == nil {
		_, err = out.Write(slices.Concat([]byte(xml.Header), text, []byte("\n")))
	}
	return err
}

// caseText is the output of a case that did not pass and of its parents, followed by its kept namespace and evidence.
func caseText(result, c scenario.Result) (text string) {
	if c.Status != scenario.Failed && c.Status != scenario.NotRun {
		return ""
	}
	where := ""
	for _, r := range lineage(result, c) {
		text += withoutPointers(r.Output, r.Namespace, r.Evidence)
		for _, namespace := range r.AllKept() {
			where += "kept namespace: " + namespace + "\n"
		}
		if r.Evidence != "" {
			where += "evidence: " + r.Evidence + "\n"
		}
	}
	return text + where
}

// lineage returns a case's parents, outermost first, and then the case.
func lineage(result, c scenario.Result) []scenario.Result {
	return slices.DeleteFunc(result.All(), func(r scenario.Result) bool { return r.Test != c.Test && !strings.HasPrefix(c.Test, r.Test+"/") })
}
