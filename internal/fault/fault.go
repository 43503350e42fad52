// Package fault runs one scenario many times under faults, and judges the results. A Sweep injects one fault at each of the
// operator's writes in turn, and a Stress delays its traffic.
//
// This package only decides what to try. Package scenario runs each trial, and the loop injects the faults.
package fault

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// reportFormat is the version of the JSON of a SweepReport and a StressReport. Within a version, fields are only added.
const reportFormat = 1

// Progress is a step of a sweep or of a stress.
type Progress struct {
	// Done of Total points or runs have ended, and the rest may take Left.
	Done, Total int
	Left        time.Duration
	// Note is a message for the user. Point is set when a sweep has finished a point.
	Note  string
	Point *PointResult
}

// Failure describes a failed trial, and where its evidence is.
type Failure struct {
	ReconcileError *api.ReconcileError `json:"reconcileError,omitempty"`
	// Reason is how the trial failed, if Output does not show that.
	Reason    string `json:"reason,omitempty"`
	Output    string `json:"output,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Kept      bool   `json:"kept,omitempty"`
	Evidence  string `json:"evidence,omitempty"`
	// KeptNamespaces is as in a scenario's Result.
	KeptNamespaces []string `json:"keptNamespaces,omitempty"`
}

// failureOf returns nil for an attempt that did not fail.
func failureOf(a scenario.Attempt) *Failure {
	i := slices.IndexFunc(a.Endings, func(e api.Ending) bool { return e.Outcome == api.Failed })
	if i < 0 && a.Result.Status != scenario.Failed {
		return nil
	}
	var f Failure
	var reasons []string
	for _, r := range a.Result.All() {
		if r.Status == scenario.Failed {
			f.Output, reasons = f.Output+r.Output, append(reasons, r.Reason)
			f.ReconcileError = cmp.Or(f.ReconcileError, r.ReconcileError)
		}
	}
	if i >= 0 {
		e := a.Endings[i]
		f.Namespace, f.Kept, f.Evidence, f.KeptNamespaces = e.Namespace, e.Kept, e.Evidence, e.KeptNamespaces
		f.ReconcileError, reasons = cmp.Or(f.ReconcileError, e.ReconcileError), append(reasons, e.Unmet...)
		if e.Unread != "" {
			reasons = append(reasons, "the end state cannot be read: "+e.Unread)
		}
	}
	f.Reason = strings.Join(slices.Compact(slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" })), "; ")
	return &f
}

// texts points to the parts that a test or the operator wrote. f may be nil.
func (f *Failure) texts() []*string {
	switch {
	case f == nil:
		return nil
	case f.ReconcileError != nil:
		return []*string{&f.ReconcileError.Message, &f.Reason, &f.Output}
	}
	return []*string{&f.Reason, &f.Output}
}

// testCommand returns a `devloop test` command line, quoted for a shell. The last of args is the scenario.
func testCommand(args ...string) string {
	if last := len(args) - 1; strings.HasPrefix(args[last], "-") {
		args = slices.Concat(args[:last], []string{"--"}, args[last:])
	}
	return "devloop test " + shell.Command(args...)
}

// estimate predicts how long this many runs will take. It uses the median, because a run that was stuck says little about the others.
func estimate(times []time.Duration, runs int) time.Duration {
	return slices.Sorted(slices.Values(times))[(len(times)-1)/2] * time.Duration(runs)
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
