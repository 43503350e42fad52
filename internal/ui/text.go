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

	"github.com/charmbracelet/x/ansi"

	"github.com/devloop-k8s/devloop/internal/colour"
)

// Inert drops the colours in text, and escapes its other control characters, except tabs and newlines, so that a
// terminal displays them and does not execute them.
func Inert(text string) string { return escapeControls(colour.Drop(text)) }

// InColour is like Inert, but keeps the colours. Each ends with its line at the latest.
func InColour(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	for i, rest := range lines {
		var safe strings.Builder
		reset := ""
		for rest != "" {
			before, code, after := colour.Cut(rest)
			safe.WriteString(escapeControls(before) + code)
			if code != "" {
				reset = colour.Reset
			}
			rest = after
		}
		lines[i] = safe.String() + reset
	}
	return strings.Join(lines, "\n")
}

func escapeControls(text string) string {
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

// Shorten cuts the middle out of a name that is wider than width. Long names of one suite often share their start,
// so it keeps more of the end.
func Shorten(name string, width int) string {
	extra := ansi.StringWidth(name) - width
	if extra <= 0 {
		return name
	}
	return ansi.Truncate(name, width/4, "") + ansi.TruncateLeft(name, width/4+extra+1, "…")
}

// ColourTerminal marks a writer that shows colours.
type ColourTerminal struct{ io.Writer }

// Linef prints one line through Inert, or through InColour if out is a ColourTerminal.
func Linef(out io.Writer, format string, args ...any) {
	safe := Inert
	if _, ok := out.(ColourTerminal); ok {
		safe = InColour
	}
	_, _ = fmt.Fprintln(out, safe(fmt.Sprintf(format, args...)))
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
