// Package golog finds crashes and stack traces in the output of a Go program.
package golog

import (
	"strings"
)

// About returns the lines that hold a word, and any panic, with their stack traces.
func About(word string, lines []string) string {
	var about strings.Builder
	taking := false
	for i, line := range lines {
		if taking = StartsCrash(line) || strings.Contains(line, word) || taking && inTrace(lines, i); taking {
			about.WriteString(line + "\n")
		}
	}
	return about.String()
}

// inTrace reports whether a line is part of a stack trace. Go prints a frame as a function's name,
// and then its place after a tab.
func inTrace(lines []string, i int) bool {
	line := lines[i]
	return line == "" || strings.HasPrefix(line, "\t") || strings.HasPrefix(line, "goroutine ") || strings.HasPrefix(line, "[signal ") ||
		i+1 < len(lines) && strings.HasPrefix(lines[i+1], "\t") && strings.Contains(lines[i+1], ".go:")
}

// WithoutTraces returns the lines of a log that are no part of a stack trace.
func WithoutTraces(lines []string) (messages []string) {
	for i, line := range lines {
		if !inTrace(lines, i) {
			messages = append(messages, line)
		}
	}
	return messages
}

// StartsCrash reports whether a line is the first of a panic or a fatal error.
func StartsCrash(line string) bool {
	return strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
}
