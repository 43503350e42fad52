package ui

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/colour"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// Evidence prints about summaryLines lines of each section, and summaryWidth characters of each line.
const (
	summaryLines = 12
	summaryWidth = 400
)

// Section prints indented lines under a title, or nothing if there are none.
func Section(out io.Writer, title string, lines []string) {
	if len(lines) > 0 {
		Linef(out, "\n%s\n  %s", title, strings.Join(lines, "\n  "))
	}
}

// Evidence prints a summary of a failure. notes may have, for a namespace, the rest of a sentence about it.
func Evidence(out io.Writer, r api.Record, notes map[string]string) error {
	// An envtest suite has no build of the operator, and no namespace.
	build := ""
	if r.Build != "" {
		build = ", on build " + r.Build
	}
	Linef(out, "%s %s %s ago, after %.1fs%s", OneLine(r.Scenario), r.Outcome, time.Since(r.Ended()).Round(time.Second), r.Seconds, build)
	if r.ReconcileError != nil {
		Linef(out, "%s", keptFailing(r.ReconcileError))
	}
	for _, namespace := range r.AllNamespaces() {
		Linef(out, "namespace  %s", strings.TrimSpace(namespace+" "+notes[namespace]))
	}
	Linef(out, "evidence   %s", cmp.Or(r.Evidence, "none"))
	if r.Evidence == "" {
		return nil
	}
	sections, err := evidence.Sections(r)
	for _, section := range sections {
		if section.Title != evidence.TitleYAML {
			title, lines := summarise(section)
			Section(out, title, lines)
		}
	}
	return err
}

// summarise shortens a section to its most useful lines.
func summarise(section evidence.Section) (title string, lines []string) {
	title, lines = section.Title, strings.Split(colour.Drop(section.Text), "\n")
	if title == evidence.TitleOperator {
		lines = briefLog(lines)
	}
	switch {
	case title == evidence.TitleOutput:
		// Keep the start too: a wait that timed out gives its reason first, and then the whole object.
		lines = keepEnds(lines, summaryLines)
	case title == evidence.TitleObjects:
		lines = phrase.Few(lines, 3*summaryLines)
	case len(lines) > summaryLines:
		title = fmt.Sprintf("%s (the last %d of %d lines)", title, summaryLines, len(lines))
		lines = lines[len(lines)-summaryLines:]
	}
	for i, line := range lines {
		if cut := fmt.Sprintf("%.*s", summaryWidth, line); cut != line {
			lines[i] = cut + "…"
		}
	}
	return title, lines
}

// briefLog rewrites an operator's log as the TUI shows it. Stack traces would crowd out the messages, so it only
// counts their lines, but for the top of a crash's stack.
func briefLog(log []string) (lines []string) {
	var entries []*logline.Entry
	var last *logline.Entry
	for _, line := range log {
		if entry := last.Add(line); entry != last {
			entries, last = append(entries, entry), entry
		}
	}
	for _, entry := range entries {
		all := slices.Concat(logline.Brief(entry.Lines[0]), entry.Lines[1:])
		shown := all
		if logline.StartsCrash(all[0]) {
			shown = all[:min(len(all), summaryLines/2+1)]
		} else if top := slices.IndexFunc(all[1:], logline.IsFrame); top >= 0 {
			// A frame's first line, which names the function, comes before the one that IsFrame finds.
			shown = all[:max(1, top)]
		}
		if hidden := len(all) - len(shown); hidden > 0 {
			shown[len(shown)-1] += fmt.Sprintf(" [+%d lines]", hidden)
		}
		lines = append(lines, strings.Split(strings.Join(shown, "\n"), "\n")...)
	}
	return lines
}
