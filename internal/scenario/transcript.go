package scenario

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
)

// longestFrame is how much of an unterminated line stays buffered, because a frame may have begun in it.
const longestFrame = 64 << 10

var crashLine = regexp.MustCompile(`^(panic: |fatal error: |SIGQUIT: )`)

// erased matches the start of a line of chainsaw's log, which removes the testing package's prefix with backspaces.
var erased = regexp.MustCompile(`^ *(\S+\.go:\d+: )?\x08+`)

// testLog is what a test binary has printed about one test.
type testLog struct {
	name string
	// status is empty until the test has ended. waiting is set while t.Parallel pauses the test.
	status  Status
	waiting bool
	// failedBefore is set if an earlier run of the test failed, as can happen with -test.count.
	failedBefore bool
	seconds      float64
	output       tail
}

// transcript parses a process's output as it arrives. A test can print fake frames, so a later result
// replaces an earlier one, and results are checked against the exit status. It is safe for concurrent use.
type transcript struct {
	// escaped is whether the output needs unescape.
	escaped bool
	// onOutput gets each line of output, with its test's name if it has one. It must not block.
	onOutput func(test, text string)

	mu          sync.Mutex
	partialLine []byte
	// families holds, for each chosen top-level test, that test and its subtests in the order in which they began.
	families map[string][]*testLog
	tests    map[string]*testLog
	current  *testLog
	// stray is the output from outside any test. crash is the output since a line that may start a stack dump.
	stray, crash tail
	// justFailed is the test that failed last, if the only frames since then are the failures of its parents.
	justFailed string
	// final is the binary's own result, if that is the latest frame.
	final  Status
	frames int
}

func newTranscript(scenarios []Scenario, escaped bool, onOutput func(test, text string)) *transcript {
	t := &transcript{escaped: escaped, onOutput: onOutput, families: map[string][]*testLog{}, tests: map[string]*testLog{}}
	for _, s := range scenarios {
		if s.framed() {
			t.families[s.Test] = nil
		}
	}
	return t
}

func topOf(test string) string {
	top, _, _ := strings.Cut(test, "/")
	return top
}

// Write takes the process's output, in pieces of any size.
func (t *transcript) Write(output []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for piece := range bytes.Lines(output) {
		text, ended := bytes.CutSuffix(piece, []byte("\n"))
		t.partialLine = append(t.partialLine, text...)
		if ended {
			t.line(string(t.partialLine))
			t.partialLine = t.partialLine[:0]
		} else if extra := len(t.partialLine) - longestFrame; extra > longestFrame {
			t.print(string(t.partialLine[:extra]))
			t.partialLine = t.partialLine[extra:]
		}
	}
	return len(output), nil
}

// flush ends the last line, once the process has ended.
func (t *transcript) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.partialLine) > 0 {
		t.print(string(t.partialLine) + "\n")
		t.partialLine = nil
	}
}

// take returns the output from outside any test since the last call.
func (t *transcript) take() string {
	t.flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	text := t.stray.String()
	t.stray = tail{}
	return text
}

// progress returns a number that rises whenever a test begins, resumes or ends.
func (t *transcript) progress() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.frames
}

// hasEnded reports whether a top-level test has a result. A failure in the latest frame does
// not count yet, because a panic's stack dump may follow.
func (t *transcript) hasEnded(top string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tests[top] != nil && t.tests[top].status != "" && topOf(t.justFailed) != top
}

func (t *transcript) line(line string) {
	before, f, found := cutFrame(line)
	if !found || !t.expects(f) {
		t.print(line + "\n")
		return
	}
	if before != "" {
		t.print(before + "\n")
	}
	t.apply(f)
}

func (t *transcript) print(text string) {
	if t.escaped {
		text = unescape.Replace(text)
	}
	if strings.Contains(text, "\b") {
		text = erased.ReplaceAllString(text, "")
	}
	if len(t.families) > 0 && (!t.crash.empty() || crashLine.MatchString(text)) {
		t.crash.add(text)
	} else {
		t.sink().add(text)
	}
	test := ""
	if t.current != nil {
		test = t.current.name
	}
	t.onOutput(test, strings.TrimRight(text, "\r\n"))
}

func (t *transcript) sink() *tail {
	if t.current == nil {
		return &t.stray
	}
	return &t.current.output
}

// expects reports whether the testing package of this process could write the frame now.
func (t *transcript) expects(f frame) bool {
	switch {
	case len(t.families) == 0:
		return false
	case f.action == "RUN":
		_, chosen := t.families[topOf(f.test)]
		return chosen && (f.test == topOf(f.test) || t.tests[topOf(f.test)] != nil)
	case f.test != "":
		return t.tests[f.test] != nil
	case f.action != "":
		return f.action == "NAME"
	}
	for _, family := range t.families {
		if len(family) > 0 && family[0].status == "" {
			return false
		}
	}
	return true
}

func (t *transcript) apply(f frame) {
	// The process is still running, so the output in t.crash was not a crash.
	t.sink().add(t.crash.String())
	t.crash, t.final = tail{}, ""
	t.frames++
	if f.status != Failed {
		t.justFailed = ""
	} else if !strings.HasPrefix(t.justFailed, f.test+"/") {
		t.justFailed = f.test
	}
	if f.action == "RUN" && t.tests[f.test] == nil {
		test, top := &testLog{name: f.test}, topOf(f.test)
		t.tests[f.test], t.families[top] = test, append(t.families[top], test)
	}
	t.current = t.tests[f.test]
	switch test := t.current; {
	case test == nil:
		t.final = f.status
	case f.status != "":
		test.status, test.seconds = f.status, f.seconds
	case f.action == "RUN":
		test.status, test.failedBefore = "", test.failedBefore || test.status == Failed
	case f.action == "PAUSE" || f.action == "CONT":
		test.waiting = f.action == "PAUSE"
	}
}

const (
	// longestOutput is how much of the end of a test's output is kept.
	longestOutput = 1 << 20
	// cutNote starts an output whose beginning was not kept.
	cutNote = "[earlier output is left out]\n"
	// longestCutLine is the most that withoutCutLine removes.
	longestCutLine = 64 << 10
)

// tail holds the end of some output.
type tail struct {
	text []byte
	cut  bool
}

func (t *tail) add(text string) {
	t.text = append(t.text, text...)
	if extra := len(t.text) - longestOutput; extra > 0 {
		t.text, t.cut = t.text[extra:], true
	}
}

func (t *tail) empty() bool { return len(t.text) == 0 }

func (t *tail) String() string {
	if t.cut {
		return cutNote + string(t.text)
	}
	return string(t.text)
}

// withoutCutLine removes the partial line that follows each cutNote. That line may start with the second
// half of a Secret's value, which the redactor cannot recognise. Redact the text first: a very long line
// is removed only in part, which could split another value.
func withoutCutLine(text string) string {
	parts := strings.Split(text, cutNote)
	for i, part := range parts[1:] {
		length := min(len(part), longestCutLine)
		if end := strings.IndexByte(part[:length], '\n'); end >= 0 {
			length = end + 1
		}
		parts[i+1] = part[length:]
	}
	return strings.Join(parts, cutNote)
}
