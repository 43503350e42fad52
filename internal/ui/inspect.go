package ui

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/golog"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// A glance has so many lines of each section, and so many characters of each line.
const (
	glanceLines = 12
	glanceWidth = 400
)

// Section prints indented lines under a title, or nothing if there are none.
func Section(out io.Writer, title string, lines []string) {
	if len(lines) > 0 {
		printLine(out, "\n%s\n  %s", title, strings.Join(lines, "\n  "))
	}
}

// Evidence prints a glance at a failure. absence says what became of a namespace that is not there.
func Evidence(out io.Writer, r keep.Record, absence string) error {
	printLine(out, "%s %s %s ago, after %.1fs, on build %s", OneLine(r.Scenario), r.Outcome, time.Since(r.Ended()).Round(time.Second), r.Seconds, r.Build)
	printLine(out, "namespace  %s", strings.TrimSpace(r.Namespace+" "+absence))
	printLine(out, "evidence   %s", cmp.Or(r.Evidence, "none"))
	if r.Evidence == "" {
		return nil
	}
	sections, err := keep.Sections(r)
	for _, section := range sections {
		if section.Title == keep.TitleYAML {
			continue
		}
		lines := strings.Split(section.Text, "\n")
		if section.Title == keep.TitleOperator {
			// Stack traces would crowd out the messages.
			lines = golog.WithoutTraces(lines)
		}
		if over := len(lines) - 2*glanceLines; section.Title == keep.TitleOutput {
			// A wait that timed out gives its reason first, and then the whole object.
			if over > 0 {
				lines = slices.Replace(lines, glanceLines, glanceLines+over, fmt.Sprintf("[%d lines are left out]", over))
			}
		} else if over := len(lines) - glanceLines; over > 0 && section.Title != keep.TitleObjects {
			section.Title, lines = fmt.Sprintf("%s (the last %d of %d lines)", section.Title, glanceLines, len(lines)), lines[over:]
		} else {
			lines = phrase.Few(lines, 3*glanceLines)
		}
		for i, line := range lines {
			if cut := fmt.Sprintf("%.*s", glanceWidth, line); cut != line {
				lines[i] = cut + "…"
			}
		}
		Section(out, section.Title, lines)
	}
	return err
}
