// Package ui formats devloop's output for people and tools: plain lines, JSON, JUnit and Markdown.
// The interactive screen is in package tui.
package ui

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// Inert escapes the control characters in text, except tabs and newlines, so that a terminal
// displays them and does not execute them.
func Inert(text string) string {
	dangerous := func(r rune) bool {
		return unicode.IsControl(r) && r != '\t' && r != '\n' || r == utf8.RuneError || unicode.Is(unicode.Bidi_Control, r)
	}
	if !strings.ContainsFunc(text, dangerous) {
		return text
	}
	var safe strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if dangerous(r) {
			safe.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\t", `\t`, "\u2028", `\u2028`, "\u2029", `\u2029`)

// OneLine is like Inert, but also escapes newlines and tabs, so that a name cannot fake another line or column.
func OneLine(name string) string { return lineBreaks.Replace(Inert(name)) }

// Linef prints one line, with its control characters escaped by Inert.
func Linef(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(out, Inert(fmt.Sprintf(format, args...)))
}

// Table prints lines whose columns are separated by tabs, with the columns aligned.
func Table(out io.Writer, lines []string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, line := range lines {
		Linef(table, "%s", line)
	}
	_ = table.Flush()
}

// Seconds formats a duration briefly, such as 0.25s, 4.0s or 1m15s.
func Seconds(s float64) string {
	switch {
	case s < 0.995:
		return fmt.Sprintf("%.2fs", s)
	case s < 59.95:
		return fmt.Sprintf("%.1fs", s)
	}
	return fmt.Sprintf("%dm%02ds", int(s+0.5)/60, int(s+0.5)%60)
}

func indent(text, by string) string { return by + strings.ReplaceAll(text, "\n", "\n"+by) }
