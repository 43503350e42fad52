package ui

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/scenario"
)

// Markdown writes a run for a pull request: the counts, a table of the scenarios, and one for each matrix.
func Markdown(out io.Writer, report scenario.Report) error {
	text := Tally(report) + "\n\n"
	if len(report.Results) > 0 {
		text += tableHead("Scenario")
		for _, r := range report.Results {
			text += tableRow(r, r.Name)
		}
		text += "\n"
	}
	text += matrixTables(report)
	for _, problem := range report.Problems {
		text += codeBlock("Error", problem)
	}
	for _, note := range report.Notes {
		text += codeBlock("Note", note)
	}
	_, err := io.WriteString(out, strings.TrimSpace(text)+"\n")
	return err
}

func codeBlock(title, text string) string {
	return title + ":\n\n" + indent(Inert(strings.ReplaceAll(strings.TrimSpace(text), "\r", "\n")), "    ") + "\n\n"
}

// matrixTables gives each matrix a table, with a column for each axis.
func matrixTables(report scenario.Report) string {
	var titles []string
	matrices := map[string][]scenario.Result{}
	for _, result := range report.Results {
		for _, r := range result.Subtests {
			if r.Combination() == nil {
				continue
			}
			title := r.Name[:strings.LastIndexByte(r.Name, '/')]
			if matrices[title] == nil {
				titles = append(titles, title)
			}
			matrices[title] = append(matrices[title], r)
		}
	}
	var text strings.Builder
	for _, title := range titles {
		var axes []string
		for _, r := range matrices[title] {
			for _, setting := range r.Combination() {
				if !slices.Contains(axes, setting.Axis) {
					axes = append(axes, setting.Axis)
				}
			}
		}
		text.WriteString("### " + cell(title) + "\n\n" + tableHead(axes...))
		for _, r := range matrices[title] {
			values := make([]string, len(axes))
			for _, setting := range r.Combination() {
				values[slices.Index(axes, setting.Axis)] = setting.Value
			}
			text.WriteString(tableRow(r, values...))
		}
		text.WriteString("\n")
	}
	return text.String()
}

func tableHead(columns ...string) string {
	return row(append(slices.Clone(columns), "Result", "Time")) + strings.Repeat("|---", len(columns)+2) + "|\n"
}

func tableRow(r scenario.Result, first ...string) string {
	outcome, took := strings.ReplaceAll(string(r.Status), "-", " "), ""
	if cause := Cause(r); cause != "" {
		outcome += ": " + cause
	}
	if r.Status == scenario.Passed || r.Status == scenario.Failed {
		took = Seconds(r.Seconds)
	}
	return row(append(slices.Clone(first), outcome, took))
}

func row(cells []string) string {
	for i, text := range cells {
		cells[i] = cell(text)
	}
	return fmt.Sprintf("| %s |\n", strings.Join(cells, " | "))
}

// markup matches the characters that have a meaning in Markdown. An underscore within a word has none.
var markup = regexp.MustCompile("[\\\\`*\\[\\]<>|~&$#]|\\b_+|_+\\b")

// autolinks breaks up what GitHub would turn into a link with no markup at all.
var autolinks = strings.NewReplacer("://", `\://`, "www.", `www\.`)

// references matches what GitHub takes for a mention or an issue's number, even behind a backslash.
var references = regexp.MustCompile(`(?:@[\w/-]*|#\d+)+`)

// cell escapes text for a table cell: on one line, with no markup, links or mentions.
func cell(text string) string {
	text = Inert(strings.Join(strings.Fields(text), " "))
	var safe strings.Builder
	from := 0
	for _, at := range references.FindAllStringIndex(text, -1) {
		safe.WriteString(escapeMarkup(text[from:at[0]]) + "`" + text[at[0]:at[1]] + "`")
		from = at[1]
	}
	return safe.String() + escapeMarkup(text[from:])
}

func escapeMarkup(text string) string {
	return autolinks.Replace(markup.ReplaceAllStringFunc(text, func(found string) string {
		return strings.Repeat(`\`+found[:1], len(found))
	}))
}
