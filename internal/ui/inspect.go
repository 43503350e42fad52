package ui

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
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

// Evidence prints a summary of a failure. If its namespace no longer exists, absence says why.
func Evidence(out io.Writer, r api.Record, absence string) error {
	Linef(out, "%s %s %s ago, after %.1fs, on build %s", OneLine(r.Scenario), r.Outcome, time.Since(r.Ended()).Round(time.Second), r.Seconds, r.Build)
	Linef(out, "namespace  %s", strings.TrimSpace(r.Namespace+" "+absence))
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
	title, lines = section.Title, strings.Split(section.Text, "\n")
	if title == evidence.TitleOperator {
		// Stack traces would crowd out the messages.
		lines = logline.WithoutTraces(lines)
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
