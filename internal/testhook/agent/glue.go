//go:build ignore

// This file is the part of the agent that imports Ginkgo, on which devloop does not depend. The overlay adds it,
// without the line above, to suites that import Ginkgo. It must compile with every release of v2.

package agent

import (
	"flag"
	"io"
	"reflect"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/reporters"
	"github.com/onsi/ginkgo/v2/types"
)

func init() {
	if runner == nil {
		return
	}
	RunSpecs = func(t T, description string, labels []string) {
		ginkgo.RunSpecs(t, description, ginkgo.Label(labels...))
	}
	g := &Ginkgo{Writer: ginkgo.GinkgoWriter, Skip: ginkgo.Skip, Fail: ginkgo.Fail, Flags: flag.CommandLine}
	g.NewReporter = func(out io.Writer) interface{} { return reporter{verbose(out), g} }
	g.AddBegin = func() {
		ginkgo.ReportBeforeEach(func(spec types.SpecReport) {
			g.Begin(spec.LeafNodeLocation.FullStackTrace, spec.State == types.SpecStateInvalid)
		})
	}
	ginkgo.Describe("", g.Building)
}

func verbose(out io.Writer) reporters.Reporter {
	return reporters.NewDefaultReporter(types.ReporterConfig{Verbose: true, NoColor: true}, out)
}

// reporter leaves steps, report entries and progress reports to the Reporter that it embeds.
type reporter struct {
	reporters.Reporter
	g *Ginkgo
}

func (reporter) WillRun(types.SpecReport) {}

func (r reporter) EmitFailure(state types.SpecState, failure types.Failure) {
	r.g.Stopped(state.String(), &failure)
}

func (r reporter) DidRun(spec types.SpecReport) {
	id := spec.LeafNodeLocation.FullStackTrace
	if id == "" && spec.LeafNodeType == types.NodeTypeIt {
		return // devloop has not chosen it.
	}
	// Ginkgo renders the timeline only of a parallel spec, and assumes that it has streamed any other.
	if parallel := reflect.ValueOf(&spec).Elem().FieldByName("RunningInParallel"); parallel.IsValid() {
		parallel.SetBool(true)
	}
	// The timeline shows where an interrupted spec hung. Its failure would repeat that, with every other goroutine.
	if dump := reflect.ValueOf(&spec.Failure).Elem().FieldByName("ProgressReport"); dump.IsValid() && spec.State == types.SpecStateInterrupted {
		dump.Set(reflect.Zero(dump.Type()))
	}
	var output strings.Builder
	if !runner.setup.DryRun {
		verbose(&output).DidRun(spec)
	}
	r.g.Ended(Report{
		Test: id, Node: spec.LeafNodeType.String(), State: spec.State.String(), Output: output.String(),
		Duration: spec.RunTime, Attempts: spec.NumAttempts, Labels: spec.Labels(), Serial: spec.IsSerial,
	}, &spec.Failure)
}

func (r reporter) SuiteDidEnd(suite types.Report) {
	report := Report{State: "passed", Message: strings.Join(suite.SpecialSuiteFailureReasons, "; "), Labels: suite.SuiteLabels}
	if !suite.SuiteSucceeded {
		report.State = "failed"
	}
	r.g.Send(report)
}
