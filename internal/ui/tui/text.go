package tui

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/devloop-k8s/devloop/internal/colour"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// The styles use the terminal's own colours, and neither black nor white, so that they are readable
// in any theme. Colour never carries meaning alone: a word or a sign says the same.
var (
	plain    = lipgloss.NewStyle()
	strong   = plain.Bold(true)
	dim      = plain.Faint(true)
	inverse  = plain.Reverse(true)
	good     = plain.Foreground(lipgloss.Green)
	warn     = plain.Foreground(lipgloss.Yellow)
	bad      = plain.Foreground(lipgloss.Red)
	accent   = plain.Foreground(lipgloss.Cyan)
	building = plain.Foreground(lipgloss.Blue)
	special  = plain.Foreground(lipgloss.Magenta)
)

// maxLineBytes limits one line of the operator's log, or of any other untrusted text.
const maxLineBytes = 16 << 10

var flatten = strings.NewReplacer("\t", "    ", "\n", " ")

// clean makes untrusted text safe to draw: one line, of limited length, with control characters escaped.
// All text that comes from outside this package must pass through clean or cleanInColour.
func clean(text string) string {
	return flatten.Replace(ui.Inert(clip(colour.Drop(text), maxLineBytes)))
}

// cleanInColour is like clean, but keeps the colours of a line that is short enough for a viewer not to split it.
func cleanInColour(text string) string {
	if len(text) <= pieceBytes {
		if line := flatten.Replace(ui.InColour(text)); len(line) <= pieceBytes {
			return line
		}
	}
	return clean(text)
}

// clip shortens text to about limit bytes, and appends how much it dropped. A shortened result is a
// copy, so the long text can be garbage collected.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head := prefix(text, limit-64)
	return fmt.Sprintf("%s… [%d bytes are left out]", head, len(text)-len(head))
}

// prefix returns up to n bytes, in whole runes.
func prefix(text string, n int) string {
	if len(text) <= n {
		return text
	}
	for back := 1; back < utf8.UTFMax && n > 0 && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return text[:n]
}

func widthOf(row string) int { return ansi.StringWidth(row) }

func cut(row string, width int) string { return ansi.Truncate(row, max(0, width), "…") }

// fit cuts or pads a row to exactly this width.
func fit(row string, width int) string {
	row = cut(row, width)
	return row + strings.Repeat(" ", max(0, width-widthOf(row)))
}

// fitEnd is like fit, but cuts off the start. It is for paths, whose end matters most.
func fitEnd(text string, width int) string {
	if extra := widthOf(text) - width; extra > 0 {
		text = ansi.TruncateLeft(text, extra+1, "…")
	}
	return fit(text, width)
}

// spread puts left and right at the ends of a row. If both do not fit, it cuts right.
func spread(left, right string, width int) string {
	right = cut(right, width-widthOf(left)-2)
	return fit(left, width-widthOf(right)) + right
}

// beside joins two columns.
func beside(left, right []string, leftWidth int, divider string) []string {
	height := max(len(left), len(right))
	left, right = padded(left, height), padded(right, height)
	for i := range left {
		left[i] = fit(left[i], leftWidth) + divider + right[i]
	}
	return left
}

// padded returns a copy with exactly this many rows.
func padded(rows []string, height int) []string {
	all := make([]string, max(0, height))
	copy(all, rows)
	return all
}

func wrap(text string, width int) []string {
	return strings.Split(lipgloss.Wrap(text, max(1, width), ""), "\n")
}

// wrapIndented wraps a line below its own indentation, so that YAML and test output keep their shape.
func wrapIndented(line string, width int) []string {
	if widthOf(line) <= width {
		return []string{line}
	}
	indent := min(len(line)-len(strings.TrimLeft(line, " |")), width/3)
	rows := wrap(line[indent:], width-indent-2)
	for i, row := range rows {
		rows[i] = line[:indent] + pick(i > 0, "  ", "") + row
	}
	return rows
}

// paragraph draws a dim message in place of a view's content.
func paragraph(text string, width int) []string {
	rows := []string{""}
	for line := range strings.Lines(text) {
		for _, row := range wrap(clean(strings.TrimRight(line, "\n")), width-4) {
			rows = append(rows, "  "+dim.Render(row))
		}
	}
	return rows
}

// highlight draws clean text, with each match of a lower-case query standing out.
func highlight(text, query string, style lipgloss.Style) string {
	if text == "" {
		return ""
	}
	var row strings.Builder
	// If lower-casing changes the length, offsets in lower do not apply to text.
	if lower := strings.ToLower(text); query != "" && len(lower) == len(text) {
		for i := strings.Index(lower, query); i >= 0; i = strings.Index(lower, query) {
			end := i + len(query)
			row.WriteString(style.Render(text[:i]) + inverse.Render(text[i:end]))
			text, lower = text[end:], lower[end:]
		}
	}
	return row.String() + style.Render(text)
}

func spinner() string {
	frames := []string{"◐", "◓", "◑", "◒"}
	return accent.Render(frames[time.Now().UnixNano()/int64(frameTime)%int64(len(frames))])
}

func elapsed(since time.Time) string { return ui.Seconds(time.Since(since).Seconds()) }

func clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }

// joined joins the parts that are not empty.
func joined(separator string, parts ...string) string {
	return strings.Join(filter(parts, func(part string) bool { return part != "" }), separator)
}

func dotted(parts ...string) string { return joined(dim.Render(" · "), parts...) }

// filter returns a new slice of the wanted items.
func filter[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !wanted(item) })
}

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
