package logline

import (
	"regexp"
	"strings"
)

// StartsCrash reports whether a line is the first of a panic or a fatal error.
func StartsCrash(line string) bool {
	return strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
}

// About returns the lines that match or start a crash, each with the stack trace that follows it.
func About(matches func(line string) bool, lines []string) string {
	var about strings.Builder
	taking := false
	for i, line := range lines {
		taking = StartsCrash(line) || matches(line) || taking && inTrace(lines, i)
		if taking {
			about.WriteString(line + "\n")
		}
	}
	return about.String()
}

// IsFrame reports whether a line gives the file of a frame in a stack trace.
func IsFrame(line string) bool {
	return strings.HasPrefix(line, "\t") && strings.Contains(line, ".go:")
}

// LeadingTrace returns the stack trace at the start of lines, or "" if there is none.
func LeadingTrace(lines []string) string {
	end := 0
	for end < len(lines) && inTrace(lines, end) {
		end++
	}
	return strings.Join(lines[:end], "\n")
}

// inTrace reports whether lines[i] is part of a stack trace. Go prints each frame as two lines: the
// function, then a tab and the file. So a function's line is recognised by the line after it.
func inTrace(lines []string, i int) bool {
	line := lines[i]
	if line == "" || line[0] == '\t' || strings.HasPrefix(line, "goroutine ") || strings.HasPrefix(line, "[signal ") {
		return true
	}
	return i+1 < len(lines) && IsFrame(lines[i+1])
}

var traceLine = regexp.MustCompile(`^(goroutine \d+ .*:|created by .*|\[signal .*|panic\(.*\)|[\w./%~-]+\.[\w.()*\[\]-]+(\(.*\))?)$`)

// LooksLikeTrace guesses from one line alone whether it is part of a stack trace. It is for a live
// view, which cannot wait for the next line.
func LooksLikeTrace(line string) bool {
	return line == "" || line[0] == '\t' || len(line) < 500 && traceLine.MatchString(line)
}
