package test

import (
	"flag"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"strings"
	"testing"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
)

var screenshot = flag.String("screenshot", "", "write a picture of the screen to this SVG `file`")

// TestScreenshot is `make screenshot`: the example after some saves and a run of its scenarios.
func TestScreenshot(t *testing.T) {
	if *screenshot == "" {
		t.Skip("`make screenshot` runs it")
	}
	p := newAppliance(t)
	named := filepath.Join(filepath.Dir(p.dir), "appliance")
	must(t, os.Rename(p.dir, named))
	p.dir = named
	s := p.onTerminal(150, 32, "up", "--cluster", "embedded")
	s.await("✓ up to date")
	p.roundOf(func() { p.greet("hi") })
	p.roundOf(func() { p.edit(typesFile, `Enum=small;`, "Enum=tiny;small;") })
	p.roundOf(func() { p.greet("hello, world") })
	s.press("2", "[2 Scenarios]", "create")
	s.press("wa", "OK: ", "✓ up to date")
	p.roundOf(func() { p.greet("hello again") })
	s.await("OK: 1 passed", "✓ up to date")
	s.press("1", "[1 Logs]")

	if text := s.text(); strings.Contains(text, os.TempDir()) || strings.Contains(text, repository) {
		t.Fatalf("the screen shows a path of this machine:\n%s", text)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	must(t, os.WriteFile(*screenshot, []byte(svg(s.emulator)), 0o644))
}

// svg draws an emulator's cells. Each character has its own position, so that any font lines up.
func svg(e *vt.Emulator) string {
	const cellWidth, cellHeight, margin, background, foreground = 9, 19, 12, "#16181d", "#d7dae0"
	palette := []string{background, "#f0717a", "#8fd07a", "#e5c07b", "#61afef", "#c98ae6", "#56c2cc", foreground}
	var out strings.Builder
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="Menlo,'DejaVu Sans Mono',Consolas,monospace" font-size="15">`+"\n"+
		`<title>devloop up</title><rect width="100%%" height="100%%" rx="8" fill="%s"/>`+"\n", e.Width()*cellWidth+2*margin,
		e.Height()*cellHeight+2*margin, background)
	for y := range e.Height() {
		for x := 0; x < e.Width(); {
			style, from, top := e.CellAt(x, y).Style, x, margin+y*cellHeight
			var spans strings.Builder
			for ; x < e.Width() && e.CellAt(x, y).Style.Equal(&style); x++ {
				if content := strings.TrimSpace(e.CellAt(x, y).Content); content != "" {
					fmt.Fprintf(&spans, `<tspan x="%d">%s</tspan>`, margin+x*cellWidth, html.EscapeString(content))
				}
			}
			fill, attributes := foreground, ""
			if colour, ok := style.Fg.(ansi.BasicColor); ok {
				fill = palette[colour%8]
			}
			if style.Attrs&uv.AttrReverse != 0 {
				fmt.Fprintf(&out, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`, margin+from*cellWidth, top, (x-from)*cellWidth,
					cellHeight, fill)
				fill = background
			}
			if style.Attrs&uv.AttrBold != 0 {
				attributes += ` font-weight="bold"`
			}
			if style.Attrs&uv.AttrFaint != 0 {
				attributes += ` opacity=".6"`
			}
			if spans.Len() > 0 {
				fmt.Fprintf(&out, `<text y="%d" fill="%s"%s>%s</text>`, top+14, fill, attributes, spans.String())
			}
		}
		out.WriteString("\n")
	}
	return out.String() + "</svg>\n"
}
