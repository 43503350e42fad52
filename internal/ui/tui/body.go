package tui

import (
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
)

// wideWidth is the width from which a list is drawn beside the logs.
const wideWidth = 150

// view is anything that can fill the body of the screen.
type view interface {
	title() string
	// note is shown to the right of the title.
	note() string
	keys() []binding
	// draw returns at most height rows. The caller cuts them to the width.
	draw(width, height int, focused bool) []string
}

// pane is a view with a tab.
type pane interface {
	view
	// opened is called when the pane comes to the front.
	opened() tea.Cmd
	// badge is shown in the pane's tab, also while another pane is in front.
	badge() string
}

// body is the main area of the screen. It tracks which view is in front, and lays the views out.
type body struct {
	// panes are the logs, the scenarios and the resources, in that order.
	panes []pane
	front pane
	// overlay, if set, covers the panes until it is closed.
	overlay view
}

// focus returns the view that gets the keys.
func (b *body) focus() view {
	if b.overlay != nil {
		return b.overlay
	}
	return b.front
}

func (b *body) closeOverlay() { b.overlay = nil }

func (b *body) show(p pane) tea.Cmd {
	b.front, b.overlay = p, nil
	return p.opened()
}

func (b *body) showNext(step int) tea.Cmd {
	next := slices.Index(b.panes, b.front) + step + len(b.panes)
	return b.show(b.panes[next%len(b.panes)])
}

func (b *body) draw(width, height int) []string {
	// frame draws v below the tabs of some panes. With covered, an open overlay is drawn instead.
	frame := func(v view, tabs []pane, covered bool, width int) []string {
		title := b.tabs(tabs)
		if covered && b.overlay != nil {
			v, title = b.overlay, inverse.Render(" "+b.overlay.title()+" ")
		}
		// Draw first: the note may show the scroll position, which drawing updates.
		rows := v.draw(width, height-1, v == b.focus())
		return padded(append([]string{rule(title, v.note(), width)}, rows...), height)
	}
	if width < wideWidth {
		return frame(b.front, b.panes, true, width)
	}
	logs, scenarios := b.panes[0], b.panes[1]
	list, listWidth := b.front, width/2
	if list == logs || list == scenarios {
		list, listWidth = scenarios, min(width/3, 64)
	}
	mainWidth := width - listWidth - 1
	left, right := frame(logs, b.panes[:1], true, mainWidth), frame(list, b.panes[1:], false, listWidth)
	return append(beside(left[:1], right[:1], mainWidth, dim.Render("┬")), beside(left[1:], right[1:], mainWidth, dim.Render("│"))...)
}

func (b *body) tabs(panes []pane) string {
	var tabs []string
	for _, p := range panes {
		number, focused := slices.Index(b.panes, p)+1, view(p) == b.focus()
		tab := " " + dim.Render(fmt.Sprint(number)) + " " + p.title() + " "
		if focused {
			tab = inverse.Bold(true).Render(fmt.Sprintf("[%d %s]", number, p.title()))
		}
		if badge := p.badge(); badge != "" {
			tab += pick(focused, " ", "") + badge + " "
		}
		tabs = append(tabs, tab)
	}
	return strings.Join(tabs, dim.Render("─"))
}

// rule draws a horizontal line, with a title at its left and a note at its right.
func rule(title, note string, width int) string {
	title = dim.Render("─") + cut(title, width-2)
	note = cut(note, width-widthOf(title)-4)
	if note != "" {
		note = " " + note + " "
	}
	return title + dim.Render(strings.Repeat("─", max(0, width-widthOf(title+note)-1))) + note + dim.Render("─")
}
