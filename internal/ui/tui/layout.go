package tui

import (
	"fmt"
	"strings"

	tea "charm.land/bubbletea/v2"
)

const (
	minWidth, minHeight = 40, 12
	// From wideWidth on, a list stands beside the logs.
	wideWidth = 150
)

func (m *model) View() tea.View {
	view := tea.NewView(strings.Join(m.rows(), "\n"))
	view.AltScreen = true
	return view
}

// rows draws the whole screen.
func (m *model) rows() []string {
	if m.width < minWidth || m.height < minHeight {
		rows := append([]string{cut(m.verdict(), m.width)}, wrap(fmt.Sprintf("Make the window at least %d×%d.", minWidth, minHeight), m.width)...)
		return padded(rows, m.height)
	}
	rows := m.header()
	// In a short window, an overlay or a problem gets the room of the earlier reloads.
	earlier := pick(m.height < 32 && (m.overlay != nil || m.status.Problem != nil), 1, m.reloadRows())
	rows = append(rows, m.reloads(earlier)...)
	rows = append(rows, m.problem((m.height-len(rows))*3/5)...)
	rows = append(rows, m.body(max(2, m.height-len(rows)-1))...)
	rows = append(padded(rows, m.height-1), m.footer())
	for i, row := range rows {
		rows[i] = cut(row, m.width)
	}
	return rows
}

func (m *model) body(height int) []string {
	frame := func(v view, title string, width int) []string {
		// The note may tell of the position, which drawing settles.
		rows := v.draw(width, height-1, v == m.focus())
		return padded(append([]string{rule(title, v.note(), width)}, rows...), height)
	}
	if m.width < wideWidth {
		if m.overlay != nil {
			return frame(m.overlay, inverse.Render(" "+m.overlay.title()+" "), m.width)
		}
		return frame(m.front, m.tabs(m.panes...), m.width)
	}
	list, listWidth := m.front, m.width/2
	if list == pane(m.logs) || list == pane(m.scenarios) {
		list, listWidth = m.scenarios, min(m.width/3, 64)
	}
	main, title := view(m.logs), m.tabs(m.logs)
	if m.overlay != nil {
		main, title = m.overlay, inverse.Render(" "+m.overlay.title()+" ")
	}
	mainWidth := m.width - listWidth - 1
	left, right := frame(main, title, mainWidth), frame(list, m.tabs(m.panes[1:]...), listWidth)
	return append(beside(left[:1], right[:1], mainWidth, dim.Render("┬")), beside(left[1:], right[1:], mainWidth, dim.Render("│"))...)
}

func (m *model) tabs(shown ...pane) string {
	var tabs []string
	for i, p := range m.panes {
		for _, wanted := range shown {
			if p != wanted {
				continue
			}
			tab := " " + dim.Render(fmt.Sprint(i+1)) + " " + p.title() + " "
			if view(p) == m.focus() {
				tab = inverse.Bold(true).Render(fmt.Sprintf("[%d %s]", i+1, p.title()))
			}
			if badge := p.badge(); badge != "" {
				tab += pick(view(p) == m.focus(), " ", "") + badge + " "
			}
			tabs = append(tabs, tab)
		}
	}
	return strings.Join(tabs, dim.Render("─"))
}

// rule is a line across, with a title at its left and a note at its right.
func rule(title, note string, width int) string {
	title = dim.Render("─") + cut(title, width-2)
	if note = cut(note, width-widthOf(title)-4); note != "" {
		note = " " + note + " "
	}
	return title + dim.Render(strings.Repeat("─", max(0, width-widthOf(title+note)-1))) + note + dim.Render("─")
}
