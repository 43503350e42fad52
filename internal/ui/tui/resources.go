package tui

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/devloop-k8s/devloop/internal/browse"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// pollTime is the pause between looks at the cluster, while the pane has the focus.
const pollTime = 2 * time.Second

// resourcePane lists the kept namespaces and the operator's custom resources, or what one kept
// namespace holds.
type resourcePane struct {
	m *model
	// inside is the kept namespace that is being browsed.
	inside  *loop.Kept
	listing browse.Listing
	loaded  bool
	err     error
	filter  string
	cursor
	// stopPolling ends the present series of looks.
	stopPolling context.CancelFunc
}

// item is a row: a kept namespace, or else an object.
type item struct {
	kept   *loop.Kept
	object *browse.Object
}

func (p *resourcePane) title() string { return "Resources" }

func (p *resourcePane) badge() string {
	return pick(len(p.m.status.Kept) == 0, "", warn.Render(fmt.Sprint(len(p.m.status.Kept), " kept")))
}

func (p *resourcePane) note() string { return pick(p.filter == "", "", "/"+clean(p.filter)) }

func (p *resourcePane) opened() tea.Cmd {
	if p.stopPolling != nil {
		p.stopPolling()
	}
	ctx, stop := context.WithCancel(p.m.ctx)
	p.stopPolling = stop
	return p.poll(ctx)
}

func (p *resourcePane) poll(ctx context.Context) tea.Cmd {
	again := func() tea.Cmd { return after(pollTime, func() tea.Cmd { return p.poll(ctx) }) }
	if ctx.Err() != nil || p.m.front != pane(p) {
		return nil
	} else if p.m.overlay != nil {
		return again()
	}
	inside := p.inside
	return background(func() update {
		var listing browse.Listing
		var err error
		if inside == nil {
			listing, err = p.m.Backend.Resources(ctx)
		} else {
			listing, err = p.m.Backend.Namespace(ctx, inside.Namespace)
		}
		return func() tea.Cmd {
			if ctx.Err() != nil {
				return nil
			}
			// The cursor stays on its object as others come and go.
			was := p.here().object
			p.listing, p.err, p.loaded = listing, err, true
			if i := slices.IndexFunc(p.items(), func(it item) bool { return was != nil && it.object != nil && it.object.UID == was.UID }); i >= 0 {
				p.at = i
			}
			return again()
		}
	})
}

func (p *resourcePane) enter(kept *loop.Kept) tea.Cmd {
	p.inside, p.listing, p.loaded, p.err, p.filter, p.cursor = kept, browse.Listing{}, false, nil, "", cursor{}
	return p.opened()
}

func (p *resourcePane) items() (items []item) {
	passes := func(words ...string) bool {
		return strings.Contains(strings.ToLower(strings.Join(words, " ")), p.filter)
	}
	for i, kept := range p.m.status.Kept {
		if p.inside == nil && passes("kept", kept.Namespace, kept.Scenario) {
			items = append(items, item{kept: &p.m.status.Kept[i]})
		}
	}
	for i, o := range p.listing.Objects {
		if passes(o.Kind, o.Namespace+"/"+o.Name) {
			items = append(items, item{object: &p.listing.Objects[i]})
		}
	}
	return items
}

func (p *resourcePane) here() item {
	if items := p.items(); len(items) > 0 {
		return items[clamp(p.at, 0, len(items)-1)]
	}
	return item{}
}

func (p *resourcePane) keys() []binding {
	here := p.here()
	kept, namespace := pick(p.inside != nil, p.inside, here.kept), ""
	if kept != nil {
		namespace = kept.Namespace
	} else if here.object != nil {
		namespace = here.object.Namespace
	}
	return append([]binding{
		{keys: "enter", hint: "open", help: "open the namespace, or the object", off: here == item{}, do: func() tea.Cmd {
			if here.kept != nil {
				return p.enter(here.kept)
			}
			o := *here.object
			return p.view(o.Kind+" "+o.Name, func() ([]keep.Section, error) { return p.m.Backend.Describe(p.m.ctx, o) })
		}},
		{keys: "esc backspace", hint: pick(p.filter != "", "clear", "back"), help: "clear the filter, or go back", off: p.inside == nil && p.filter == "", do: func() tea.Cmd {
			if p.filter == "" {
				return p.enter(nil)
			}
			p.filter = ""
			return nil
		}},
		{keys: "v", hint: "events", help: "the events of the open namespace", off: p.inside == nil, do: act(func() {
			events := newSection("", pick(len(p.listing.Events) == 0, "There are none.", strings.Join(p.listing.Events, "\n")))
			p.m.overlay = &viewer{m: p.m, name: "Events in " + clean(namespace), sections: []*section{events}}
		})},
		{keys: "i", hint: "evidence", help: "the evidence of a kept namespace", off: kept == nil || kept.Evidence == "", do: func() tea.Cmd {
			return p.view(kept.Scenario, func() ([]keep.Section, error) { return p.m.Backend.Evidence(kept.Evidence) })
		}},
		{keys: "s", hint: "shell", help: "a shell, with kubectl set to the namespace", off: namespace == "", do: func() tea.Cmd { return p.m.shell(namespace) }},
		{keys: "x delete", hint: pick(p.inside == nil, "delete", "delete namespace"), help: "delete a kept namespace", off: kept == nil, do: func() tea.Cmd {
			return p.m.ask(fmt.Sprintf("Delete namespace %s and all in it?", namespace), func() tea.Cmd { return p.delete(namespace) })
		}},
		{keys: "/", hint: "filter", help: "filter by kind, namespace or name", do: act(func() {
			p.m.read("filter", func(text string) { p.filter, p.at = strings.ToLower(text), 0 })
		})},
	}, p.motions(len(p.items()))...)
}

func (p *resourcePane) view(name string, load func() ([]keep.Section, error)) tea.Cmd {
	return background(func() update {
		texts, err := load()
		sections := sectionsOf(texts)
		return func() tea.Cmd {
			if len(sections) > 0 {
				p.m.present(p, &viewer{m: p.m, name: clean(name), sections: sections})
			}
			return p.m.complain(err)
		}
	})
}

func (p *resourcePane) delete(namespace string) tea.Cmd {
	return tea.Batch(p.enter(nil), p.m.say("Deleting "+clean(namespace)+"…"), background(func() update {
		err := p.m.Backend.DeleteKept(p.m.ctx, namespace)
		return func() tea.Cmd {
			if err != nil {
				return p.m.complain(err)
			}
			return p.m.say(good.Render("✓ ") + clean(namespace) + " is deleted; its evidence stays.")
		}
	}))
}

func (p *resourcePane) draw(width, height int, focused bool) (rows []string) {
	items := p.items()
	if p.inside != nil {
		rows = append(rows, dim.Render("  kept namespace ")+strong.Render(clean(p.inside.Namespace))+dim.Render(" of "+clean(p.inside.Scenario)))
	}
	name := func(it item) (kind, name string) {
		if it.kept != nil {
			return "Namespace", it.kept.Namespace
		}
		return it.object.Kind, pick(p.inside != nil || it.object.Namespace == "", "", it.object.Namespace+"/") + it.object.Name
	}
	kindWidth, nameWidth := 4, 4
	for _, it := range items {
		kind, name := name(it)
		kindWidth, nameWidth = clamp(len(kind), kindWidth, width/5), clamp(len(name), nameWidth, width*2/5)
	}
	var foot []string
	switch {
	case p.err != nil:
		foot = paragraph("The cluster cannot be read: "+p.err.Error(), width)
	case !p.loaded:
		foot = paragraph("Asking the cluster…", width)
	case len(p.listing.Gaps) > 0:
		foot = paragraph("Cannot read "+p.listing.Gaps[0], width)
	case len(items) == 0 && p.filter != "":
		foot = paragraph("Nothing passes the filter; esc clears it.", width)
	case len(p.listing.Objects) == 0:
		foot = paragraph(pick(p.inside == nil, "The cluster has none of the operator's custom resources.", "The namespace is empty, or gone."), width)
	}
	if foot = foot[:min(len(foot), height/2)]; len(items) == 0 {
		return append(rows, foot...)
	}
	rows = append(rows, dim.Render("  "+fit("KIND", kindWidth)+"  "+fit("NAME", nameWidth)+"    AGE  STATE"))
	return slices.Concat(rows, p.window(len(items), width, height-len(rows)-len(foot), focused, func(i int) string {
		kind, name := name(items[i])
		row := "  " + fit(clean(kind), kindWidth) + "  " + tail(clean(name), nameWidth)
		if kept := items[i].kept; kept != nil {
			return row + "         " + warn.Render("kept") + " from " + clean(kept.Scenario)
		}
		o := items[i].object
		return row + dim.Render(fmt.Sprintf("%7s  ", duration.ShortHumanDuration(time.Since(o.Created)))) + conditions(o)
	}), foot)
}

// conditions shows each status by a sign. Only Ready has a known good side, so only it is coloured.
func conditions(o *browse.Object) string {
	var parts []string
	if o.Phase != "" {
		parts = append(parts, clean(o.Phase))
	}
	for _, c := range o.Conditions {
		ready := c.Type == browse.Ready
		switch c.Status {
		case "True":
			parts = append(parts, pick(ready, good, plain).Render("✓ "+clean(c.Type)))
		case "False":
			parts = append(parts, pick(ready, bad, dim).Render("✗ "+clean(c.Type+pick(ready && c.Reason != "", " ("+c.Reason+")", ""))))
		default:
			parts = append(parts, dim.Render("? "+clean(c.Type)))
		}
	}
	return strings.Join(parts, "  ")
}
