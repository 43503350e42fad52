package scenario

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const stoppedInDebugger = "stopped from the debugger"

// ending is how a process ended. The zero value means that the process is still running.
type ending struct {
	// exit describes the exit status, which is code, and clean is whether it was 0.
	exit  string
	code  int
	clean bool
	// stopped is why the run stopped the process when no test was to blame, such as an interrupt.
	stopped string
	// overdue is the message of a timeout. late lists the tests that timed out, if they are known.
	overdue string
	late    []string
	// debugged is set if the process ran under a debugger.
	debugged bool
	// active are the tests that had a namespace when the process ended.
	active []string
}

// cause says in one line what ended the process.
func (t *transcript) cause(end ending) string {
	switch {
	case end.overdue != "":
		return end.overdue
	case !t.crash.empty() && !t.crash.cut && !end.clean:
		return firstLine(t.crash.String())
	case end.debugged:
		return stoppedInDebugger
	case end.clean:
		return "the process exited with status 0 before the test had ended"
	}
	return "the process ended with " + end.exit
}

func firstLine(text string) string {
	first, _, _ := strings.Cut(text, "\n")
	return first
}

// outsideTests describes the failure of a process in which no test failed.
func (t *transcript) outsideTests(end ending) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(t.cause(end) + "\n" + t.stray.String() + t.crash.String())
}

// statusOf returns a test's result, or "" if it has none. A binary that prints PASS and exits
// with 0 has had no failure and no unfinished test, whatever its tests have printed.
func (t *transcript) statusOf(test *testLog, end ending) Status {
	switch passed := end.clean && t.final == Passed; {
	case passed && test.status != Skipped:
		return Passed
	case !passed && test.failedBefore:
		return Failed
	}
	return test.status
}

// culprits returns the tests to blame for a process that ended early. It prefers a test that timed out,
// then one that panicked, then those on the crash's stack, and then those that had a namespace.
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
	// A test without a namespace may only have been waiting for its turn.
	active := slices.DeleteFunc(slices.Clone(running), func(name string) bool { return !slices.Contains(end.active, name) })
	if len(active) > 0 {
		running = active
	}
	return distinct(running)
}

// verdict returns a scenario's result, once the scenario or its process has ended.
func (t *transcript) verdict(s Scenario, iteration int, end ending) Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	var blamed []string
	if end.exit != "" && t.final == "" {
		blamed = t.culprits(end)
	}
	family := t.families[s.Test]
	if len(family) == 0 {
		return t.neverBegan(s, iteration, end, blamed)
	}
	results := make([]Result, len(family))
	for i, test := range family {
		r := resultOf(s, iteration, t.statusOf(test, end), "")
		r.Name, r.Test = s.Name+strings.TrimPrefix(test.name, s.Test), test.name
		r.Seconds, r.Output = test.seconds, test.output.String()
		switch {
		case slices.Contains(blamed, test.name):
			r.Status, r.Reason, r.Output = Failed, t.cause(end), r.Output+t.crash.String()
		case r.Status == Skipped:
			r.Reason = skipReason(r.Output)
		case r.Status != "":
		case s.Kind != Library && !test.waiting && slices.Contains(blamed, s.Test):
			// A subtest that was running fails with its test, whose output has the stacks.
			r.Status, r.Reason = Failed, t.cause(end)
		case slices.ContainsFunc(blamed, func(name string) bool { return strings.HasPrefix(name, test.name+"/") }):
			r.Status = Failed
		default:
			r.Status, r.Reason, r.blocked = NotRun, t.cutShort(end, blamed), end.stopped == ""
		}
		results[i] = r
	}
	r := results[0]
	r.Subtests = results[1:]
	if s.Kind != Library {
		r.Output += t.stray.String()
	}
	switch {
	case r.Status != Passed && r.Status != Skipped:
	case s.Kind != Library && !end.clean && end.stopped != "":
		r.Status, r.Reason = NotRun, end.stopped
	case s.Kind != Library && !end.clean:
		// The process ran this test alone, so its exit status is the test's.
		r.Reason = fmt.Sprintf("after the test had %s: %s", map[Status]string{Passed: "passed", Skipped: "been skipped"}[r.Status], t.cause(end))
		r.Status, r.Output = Failed, r.Output+t.crash.String()
	case r.Status == Passed:
		checkPass(s, &r)
	}
	return r
}

// checkPass changes a pass to NotRun if a requested subtest does not exist, and to Skipped if every subtest was skipped.
func checkPass(s Scenario, r *Result) {
	missing := slices.IndexFunc(s.Only, func(glob string) bool {
		return !slices.ContainsFunc(r.Subtests, func(sub Result) bool { return globMatches(s.Test+"/"+glob, sub.Test) })
	})
	switch {
	case missing >= 0:
		r.Status, r.Reason = NotRun, fmt.Sprintf("it has no subtest that matches %q", s.Only[missing])
	case r.AllCasesSkipped():
		r.Status, r.Reason = Skipped, "all of its subtests were skipped"
	}
}

// neverBegan returns the result of a scenario for which there is no frame: a command, a TestMain
// without tests, or a test that its process never started.
func (t *transcript) neverBegan(s Scenario, iteration int, end ending, blamed []string) Result {
	r := resultOf(s, iteration, Failed, "")
	switch {
	case end.stopped != "" || len(t.tests) > 0 && t.final == "":
		r.Status, r.Reason, r.blocked = NotRun, t.cutShort(end, blamed), end.stopped == ""
		if s.Kind == Library {
			return r
		}
	case !s.framed() && end.clean && end.overdue == "":
		r.Status = Passed
	case !s.framed():
		r.Reason = cmp.Or(end.overdue, end.exit)
	case t.final != "" && s.filtered() && (end.clean || len(t.tests) > 0):
		r.Status, r.Reason = Skipped, "-test.run or -test.skip in `args` leaves it out"
		return r
	case len(t.tests) > 0:
		r.Status, r.Reason, r.blocked = NotRun, "the process ran other tests, but not this one; check TestMain and `args`", true
		return r
	case end.clean:
		r.Status, r.Reason, r.blocked = NotRun, "the process exited with status 0 without running it; check TestMain and `args`", true
	default:
		r.Reason = "before the test began: " + t.cause(end)
	}
	r.Output = t.stray.String() + t.crash.String()
	return r
}

// cutShort says why a test could not finish, when the test itself is not to blame.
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
