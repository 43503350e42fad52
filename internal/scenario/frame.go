package scenario

import (
	"debug/buildinfo"
	"go/version"
	"regexp"
	"strconv"
	"strings"
)

// marker starts each frame. A frame is a line such as "=== RUN" or "--- PASS" that a test binary prints
// with -test.v=test2json. Go's test2json is not used to parse frames: it misses one after an unterminated
// line that fills its buffer, and it trusts a fake one that a test prints.
const marker = "\x16"

var (
	updateFrame = regexp.MustCompile(`^=== (RUN|PAUSE|CONT|NAME|ATTR|ARTIFACTS)(?: +(\S*).*)?$`)
	resultFrame = regexp.MustCompile(`^ *--- (PASS|FAIL|SKIP): (\S+) \(([0-9.]+)s\)$`)
	statuses    = map[string]Status{"PASS": Passed, "FAIL": Failed, "SKIP": Skipped}
)

// frame is an update if action is set, and otherwise a result. A result with no test is that of the whole binary.
type frame struct {
	action  string
	test    string
	status  Status
	seconds float64
}

// cutFrame parses the frame at the end of a line. before is whatever a test printed without a newline
// ahead of the frame, and may contain markers.
func cutFrame(line string) (before string, f frame, found bool) {
	i := strings.LastIndex(line, marker)
	if i < 0 {
		return line, f, false
	}
	text := line[i+len(marker):]
	if m := resultFrame.FindStringSubmatch(text); m != nil {
		f.status, f.test = statuses[m[1]], m[2]
		f.seconds, _ = strconv.ParseFloat(m[3], 64)
	} else if m := updateFrame.FindStringSubmatch(text); m != nil {
		f.action, f.test = m[1], m[2]
	} else if text == "PASS" || text == "FAIL" {
		f.status = statuses[text]
	} else {
		return line, f, false
	}
	return line[:i], f, true
}

// unescape undoes the escaping of logged text. Since Go 1.27, the testing package puts ^O and ^N around
// an error, and an ESC before each literal ^O, ^N, marker or ESC. Any other ESC was printed directly, and is kept.
var unescape = strings.NewReplacer("\x1b\x1b", "\x1b", "\x1b\x16", "\x16", "\x1b\x0f", "\x0f", "\x1b\x0e", "\x0e", "\x0f", "", "\x0e", "")

// escapesOutput reports whether a test binary's output needs unescape.
func escapesOutput(binary string) bool {
	info, err := buildinfo.ReadFile(binary)
	return err == nil && releaseEscapes(info.GoVersion)
}

// releaseEscapes takes a version such as "go1.27.1 X:nodwarf5". A development version counts as the newest.
func releaseEscapes(goVersion string) bool {
	release, _, _ := strings.Cut(goVersion, " ")
	return !version.IsValid(release) || version.Compare(release, "go1.27") >= 0
}
