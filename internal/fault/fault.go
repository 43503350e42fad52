// Package fault runs a scenario again and again under faults: a crash of the operator at each of
// its writes, or delays in its traffic. It decides what to try and what the outcomes mean; package
// scenario does the running. It prints nothing.
package fault

import (
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// reportFormat is the version of the reports' JSON. Within one, fields are only added.
const reportFormat = 1

// Failure is what a failed run has left to look at.
type Failure struct {
	// Reason is how it failed where Output cannot say.
	Reason    string `json:"reason,omitempty"`
	Output    string `json:"output,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Kept      bool   `json:"kept,omitempty"`
	Evidence  string `json:"evidence,omitempty"`
}

// failureOf returns nil for an attempt that did not fail.
func failureOf(a scenario.Attempt) *Failure {
	i := slices.IndexFunc(a.Endings, func(e keep.Ending) bool { return e.Outcome == keep.Failed })
	if i < 0 && a.Result.Status != scenario.Failed {
		return nil
	}
	var f Failure
	var reasons []string
	for _, r := range a.Result.All() {
		if r.Status == scenario.Failed {
			f.Output, reasons = f.Output+r.Output, append(reasons, r.Reason)
		}
	}
	if i >= 0 {
		e := a.Endings[i]
		f.Namespace, f.Kept, f.Evidence = e.Namespace, e.Kept, e.Evidence
		if reasons = append(reasons, e.Unmet...); e.Unread != "" {
			reasons = append(reasons, "the end state cannot be read: "+e.Unread)
		}
	}
	f.Reason = strings.Join(slices.Compact(slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" })), "; ")
	return &f
}

// skipped reports whether nothing of the scenario ran to its end.
func skipped(a scenario.Attempt) bool {
	return !slices.ContainsFunc(a.Result.Cases(), func(r scenario.Result) bool { return r.Status != scenario.Skipped })
}

// command is a `devloop test` for a shell. The last of args is the scenario.
func command(args ...string) string {
	if last := len(args) - 1; strings.HasPrefix(args[last], "-") {
		args = slices.Concat(args[:last], []string{"--"}, args[last:])
	}
	return "devloop test " + shell.Command(args...)
}
