package scenario

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ending is how a process ended. The zero value is for one that still runs.
type ending struct {
	// exit is its status in words, and clean whether that was 0.
	exit  string
	clean bool
	// stopped is why the run ended it, where no test is at fault.
	stopped string
	// overdue is the reason of a timeout, and late the tests that ran into it, where they are known.
	overdue string
	late    []string
	// debugged is set if it ran under a debugger.
	debugged bool
	// active are the tests that had a namespace at that moment.
	active []string
}

// cause says in one line what ended the process.
func (t *transcript) cause(end ending) string {
	switch {
	case end.overdue != "":
		return end.overdue
	case len(t.crash.lines) > 0 && !t.crash.cut && !end.clean:
		return t.crash.lines[0]
	case end.debugged:
		return "stopped from the debugger"
	case end.clean:
		return "the process exited with status 0 before the test had ended"
	}
	return "the process ended with " + end.exit
}

// culprits returns the tests to blame for a process that ended early, on the best evidence there is.
func (t *transcript) culprits(end ending) []string {
	if end.stopped != "" && !end.debugged {
		return nil
	} else if len(end.late) > 0 {
		return end.late
	}
	crash := t.crash.String()
	if t.justFailed != "" && strings.Contains(crash, " [recovered") {
		// The testing package reports a test that panics, and its parents, and then panics again.
		return []string{t.justFailed}
	}
	var running, onStack []string
	for name, test := range t.tests {
		if test.status != "" || test.waiting {
			continue
		}
		running = append(running, name)
		if top := topOf(name); strings.Contains(crash, "."+top+"(") || strings.Contains(crash, "."+top+".func") {
			onStack = append(onStack, name)
		}
	}
	if onStack != nil && end.overdue == "" {
		running = onStack
	}
	// The others may only have been waiting for their turn.
	if active := slices.DeleteFunc(slices.Clone(running), func(name string) bool { return !slices.Contains(end.active, name) }); len(active) > 0 {
		running = active
	}
	return distinct(running)
}

// verdict gives the result of a scenario that has ended, or whose process has.
func (t *transcript) verdict(s Scenario, iteration int, end ending) Result {
	var blamed []string
	if end.exit != "" && !t.complete {
		blamed = t.culprits(end)
	}
	family := t.families[s.Test]
	if len(family) == 0 {
		return t.neverBegan(s, iteration, end, blamed)
	}
	results := make([]Result, len(family))
	for i, test := range family {
		r := resultOf(s, iteration, test.status, "")
		r.Name, r.Test, r.Seconds, r.Output = s.Name+strings.TrimPrefix(test.name, s.Test), test.name, test.seconds, test.output.String()
		switch {
		case slices.Contains(blamed, test.name):
			r.Status, r.Reason, r.Output = Failed, t.cause(end), r.Output+t.crash.String()
		case r.Status == Skipped:
			r.Reason = skipReason(r.Output)
		case r.Status != "":
		case slices.ContainsFunc(blamed, func(name string) bool { return strings.HasPrefix(name, test.name+"/") }):
			r.Status = Failed
		default:
			r.Status, r.Reason, r.casualty = NotRun, t.cutShort(end, blamed), end.stopped == ""
		}
		results[i] = r
	}
	r := results[0]
	r.Subtests = results[1:]
	if s.Kind == Plain {
		r.Output += t.stray.String()
	}
	if r.Status == Passed {
		t.doubt(s, &r, end)
	}
	return r
}

// doubt takes back a pass that proves nothing.
func (t *transcript) doubt(s Scenario, r *Result, end ending) {
	cases := r.Cases()
	missing := slices.IndexFunc(s.Only, func(glob string) bool {
		return !slices.ContainsFunc(r.Subtests, func(sub Result) bool { return globMatches(s.Test+"/"+glob, sub.Test) })
	})
	switch {
	case s.Kind == Plain && !end.clean && end.stopped != "":
		r.Status, r.Reason = NotRun, end.stopped
	case s.Kind == Plain && !end.clean:
		r.Status, r.Reason, r.Output = Failed, "after the test had passed: "+t.cause(end), r.Output+t.crash.String()
	case missing >= 0:
		r.Status, r.Reason = NotRun, fmt.Sprintf("it has no subtest that matches %q", s.Only[missing])
	case !slices.ContainsFunc(cases, func(c Result) bool { return c.Status != Skipped }):
		r.Status, r.Reason = Skipped, "all of its subtests were skipped"
	}
}

// neverBegan gives the result of a command, or of a test that its process did not mention.
func (t *transcript) neverBegan(s Scenario, iteration int, end ending, blamed []string) Result {
	r := resultOf(s, iteration, Failed, "")
	switch {
	case end.stopped != "" || len(t.tests) > 0 && !t.complete:
		r.Status, r.Reason, r.casualty = NotRun, t.cutShort(end, blamed), end.stopped == ""
		if s.Kind == Library {
			return r
		}
	case s.Kind == Command && end.clean && end.overdue == "":
		r.Status = Passed
	case s.Kind == Command:
		r.Reason = cmp.Or(end.overdue, end.exit)
	case end.clean:
		r.Status, r.Reason, r.casualty = NotRun, "the process exited with status 0 without running it; check TestMain and `args`", true
	default:
		r.Reason = "before the test began: " + t.cause(end)
	}
	r.Output = t.stray.String() + t.crash.String()
	return r
}

func (t *transcript) cutShort(end ending, blamed []string) string {
	if end.stopped != "" {
		return end.stopped
	} else if len(blamed) == 0 {
		return t.cause(end)
	}
	return fmt.Sprintf("%s took the package's process with it (%s)", blamed[0], t.cause(end))
}

var logPrefix = regexp.MustCompile(`(?m)^    \S+\.go:\d+: ?(.*)$`)

// skipReason is the first line of a test's last message.
func skipReason(output string) string {
	messages := logPrefix.FindAllStringSubmatch(output, -1)
	if messages == nil {
		return ""
	}
	return messages[len(messages)-1][1]
}
