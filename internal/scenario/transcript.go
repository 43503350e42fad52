package scenario

import (
	"regexp"
	"strconv"
	"strings"
)

// marker starts each line with which a binary that runs with -test.v=test2json frames its output.
// Reading those here spares each process a `go tool test2json`, which recent Go compiles on demand.
const marker = "\x16"

// longestOutput is how much of the end of a test's output is kept.
const longestOutput = 1 << 20

var (
	updateLine = regexp.MustCompile(`^=== ([A-Z]+) *(\S*)`)
	resultLine = regexp.MustCompile(`^ *--- (PASS|FAIL|SKIP): (\S+) \(([0-9.]+)s\)`)
	crashLine  = regexp.MustCompile(`^(panic: |fatal error: |SIGQUIT: )`)
	statuses   = map[string]Status{"PASS": Passed, "FAIL": Failed, "SKIP": Skipped}
)

// tail holds the latest lines of some output.
type tail struct {
	lines []string
	bytes int
	cut   bool
}

func (t *tail) add(line string) {
	t.lines, t.bytes = append(t.lines, line), t.bytes+len(line)+1
	for t.bytes > longestOutput {
		t.lines, t.bytes, t.cut = t.lines[1:], t.bytes-len(t.lines[0])-1, true
	}
}

func (t *tail) String() string {
	if len(t.lines) == 0 {
		return ""
	} else if t.cut {
		return "[earlier output is left out]\n" + strings.Join(t.lines, "\n") + "\n"
	}
	return strings.Join(t.lines, "\n") + "\n"
}

// testLog is what a binary has said of one test.
type testLog struct {
	name string
	// status is empty until it has ended, and waiting is set while t.Parallel holds it back.
	status  Status
	waiting bool
	seconds float64
	output  tail
}

// transcript is what a process has said so far.
type transcript struct {
	// families holds, for each top-level test that is expected, itself and its subtests as they begin.
	families map[string][]*testLog
	tests    map[string]*testLog
	current  *testLog
	// stray is the output of no test, and crash all since what may be the start of a stack dump.
	stray, crash tail
	// justFailed is the test whose failure, followed by those of its parents, is the latest news.
	justFailed string
	// complete is set once the binary has given its verdict.
	complete bool
	frames   int
}

func newTranscript(scenarios []Scenario) *transcript {
	t := &transcript{families: map[string][]*testLog{}, tests: map[string]*testLog{}}
	for _, s := range scenarios {
		if s.Kind != Command {
			t.families[s.Test] = nil
		}
	}
	return t
}

func topOf(test string) string {
	top, _, _ := strings.Cut(test, "/")
	return top
}

// feed takes a line, and calls said for any output in it, with its test's name if it has one.
func (t *transcript) feed(line string, said func(test, text string)) {
	// A frame follows output that lacks a line end directly.
	text, frame, framed := strings.Cut(line, marker)
	if !framed || text != "" {
		t.write(text, said)
	}
	if framed && !t.frame(frame) {
		t.write(frame, said)
	}
}

func (t *transcript) write(text string, said func(test, text string)) {
	if len(t.families) > 0 && (len(t.crash.lines) > 0 || crashLine.MatchString(text)) {
		t.crash.add(text)
	} else {
		t.sink().add(text)
	}
	if t.current == nil {
		said("", text)
	} else {
		said(t.current.name, text)
	}
}

func (t *transcript) sink() *tail {
	if t.current == nil {
		return &t.stray
	}
	return &t.current.output
}

// frame reports false for a line that is not about this process's tests.
func (t *transcript) frame(line string) bool {
	var action, name, seconds string
	if m := resultLine.FindStringSubmatch(line); m != nil {
		action, name, seconds = m[1], m[2], m[3]
	} else if m := updateLine.FindStringSubmatch(line); m != nil {
		action, name = m[1], m[2]
	} else if line != "PASS" && line != "FAIL" {
		return false
	}
	if _, expected := t.families[topOf(name)]; len(t.families) == 0 || name != "" && !expected {
		return false
	}
	// The process lives, so that was no crash.
	for _, text := range t.crash.lines {
		t.sink().add(text)
	}
	t.crash, t.complete = tail{}, t.complete || action == ""
	if action != "FAIL" {
		t.justFailed = ""
	} else if !strings.HasPrefix(t.justFailed, name+"/") {
		t.justFailed = name
	}
	t.frames++
	if t.current = t.tests[name]; name == "" {
		return true
	} else if t.current == nil {
		t.current = &testLog{name: name}
		t.tests[name], t.families[topOf(name)] = t.current, append(t.families[topOf(name)], t.current)
	}
	switch {
	case seconds != "":
		// With -test.count among its arguments a test ends several times, and one failure stands.
		if t.current.status != Failed {
			t.current.status = statuses[action]
		}
		t.current.seconds, _ = strconv.ParseFloat(seconds, 64)
	case action == "PAUSE" || action == "CONT":
		t.current.waiting = action == "PAUSE"
	}
	return true
}
