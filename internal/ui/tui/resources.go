package tui

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// pollTime is how often the cluster is listed while the pane has the focus.
const pollTime = 2 * time.Second

// resourcePane lists the kept namespaces and the operator's custom resources, or the objects in one
// kept namespace.
type resourcePane struct {
	m *model
	// inside is the kept namespace that is being browsed.
	inside  *api.Kept
	listing namespace.Listing
	list
	// stopPolling cancels the polling that opened began.
	stopPolling context.CancelFunc
}

// item is a row of the pane: a kept namespace, or else an object.
type item struct {
	kind, name, namespace string
	kept                  *api.Kept
	object                *namespace.Object
}

func (p *resourcePane) title() string { return "Resources" }

func (p *resourcePane) badge() string {
	return pick(len(p.m.loop.status.Kept) == 0, "", warn.Render(fmt.Sprint(len(p.m.loop.status.Kept), " kept")))
}

func (p *resourcePane) opened() tea.Cmd {
	p.stopPolling()
	ctx, stop := context.WithCancel(p.m.ctx)
	p.stopPolling = stop
	return p.poll(ctx)
}

func (p *resourcePane) poll(ctx context.Context) tea.Cmd {
	again := func() tea.Cmd { return after(pollTime, func() tea.Cmd { return p.poll(ctx) }) }
	if ctx.Err() != nil || p.m.body.front != pane(p) {
		return nil
	} else if p.m.body.overlay != nil {
		return again()
	}
	inside := p.inside
	return background(func() update {
		var listing namespace.Listing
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
			was := p.current().object
			p.listing, p.err, p.loaded = listing, err, true
			same := func(it item) bool { return was != nil && it.object != nil && it.object.UID == was.UID }
			if i := slices.IndexFunc(p.items(), same); i >= 0 {
				p.at = i
			}
			return again()
		}
	})
}

// enter lists the objects in a kept namespace. With nil, it returns to the top level.
func (p *resourcePane) enter(kept *api.Kept) tea.Cmd {
	p.inside, p.listing, p.list = kept, namespace.Listing{}, list{}
	return p.opened()
}

func (p *resourcePane) back() tea.Cmd {
	if p.filter == "" {
		return p.enter(nil)
	}
	p.filter = ""
	return nil
}

func (p *resourcePane) items() (items []item) {
	for i, kept := range p.m.loop.status.Kept {
		if p.inside == nil && p.passes("kept", kept.Namespace, kept.Scenario) {
			items = append(items, item{kind: "Namespace", name: kept.Namespace, namespace: kept.Namespace, kept: &p.m.loop.status.Kept[i]})
		}
	}
	for i, o := range p.listing.Objects {
		if p.passes(o.Kind, o.Namespace+"/"+o.Name) {
			name := pick(p.inside == nil, joined("/", o.Namespace, o.Name), o.Name)
			items = append(items, item{kind: o.Kind, name: name, namespace: o.Namespace, object: &p.listing.Objects[i]})
		}
	}
	return items
}

func (p *resourcePane) current() item {
	if items := p.items(); len(items) > 0 {
		return items[clamp(p.at, 0, len(items)-1)]
	}
	return item{}
}

func (p *resourcePane) keys() []binding {
	here := p.current()
	kept, namespace := here.kept, here.namespace
	if p.inside != nil {
		kept, namespace = p.inside, p.inside.Namespace
	}
	return append([]binding{
		{keys: "enter", hint: "open", help: "open it: YAML, what it owns, pods' logs", off: here == item{}, do: func() tea.Cmd {
			if here.kept != nil {
				return p.enter(here.kept)
			}
			o := *here.object
			return p.view(o.Kind+" "+o.Name, func() ([]evidence.Section, error) { return p.m.Backend.Describe(p.m.ctx, o) })
		}},
		{keys: "w", hint: "why", help: "why it was reconciled, and what that wrote", off: here.object == nil, do: func() tea.Cmd {
			o := *here.object
			return p.view("Why "+o.Kind+" "+o.Name, func() ([]evidence.Section, error) {
				why, err := p.m.Backend.Why(p.m.ctx, api.WhyQuery{Kind: joined(".", o.Kind, o.Group), Namespace: o.Namespace, Name: o.Name})
				if err != nil {
					return nil, err
				}
				return []evidence.Section{{Title: evidence.TitleReconciles, Text: why.String()}}, nil
			})
		}},
		{keys: "esc backspace", hint: pick(p.filter != "", "clear", "back"), help: "clear the filter, or go back",
			off: p.inside == nil && p.filter == "", do: p.back},
		{keys: "v", hint: "events", help: "the events of the open namespace", off: p.inside == nil, do: act(func() {
			p.m.showText("Events in "+clean(namespace), pick(len(p.listing.Events) == 0, "There are none.", strings.Join(p.listing.Events, "\n")))
		})},
		{keys: "i", hint: "evidence", help: "the evidence of a kept namespace", off: kept == nil || kept.Evidence == "", do: func() tea.Cmd {
			return p.view(kept.Scenario, func() ([]evidence.Section, error) { return p.m.Backend.Evidence(kept.Evidence) })
		}},
		{keys: "s", hint: "shell", help: "a shell, with kubectl set to the namespace",
			off: namespace == "", do: func() tea.Cmd { return p.m.shell(namespace) }},
		{keys: "x delete", hint: pick(p.inside == nil, "delete", "delete namespace"), help: "delete a kept namespace", off: kept == nil, do: func() tea.Cmd {
			return p.m.footer.ask(fmt.Sprintf("Delete namespace %s and all in it?", namespace), func() tea.Cmd { return p.delete(namespace) })
		}},
		p.filterKey(&p.m.footer, "filter by kind, namespace or name"),
	}, p.motions(len(p.items()))...)
}

func (p *resourcePane) view(name string, load func() ([]evidence.Section, error)) tea.Cmd {
	return background(func() update {
		texts, err := load()
		sections := sectionsOf(texts)
		return func() tea.Cmd {
			if len(sections) > 0 {
				p.m.showLoaded(p, &viewer{m: p.m, name: ui.Shorten(clean(name), p.m.width/2), sections: sections})
			}
			return p.m.showError(err)
		}
	})
}

func (p *resourcePane) delete(namespace string) tea.Cmd {
	deleted := func() tea.Cmd {
		return p.m.footer.say(good.Render("✓ ") + clean(namespace) + " is deleted; its evidence stays.")
	}
	return tea.Batch(p.enter(nil), p.m.footer.say("Deleting "+clean(namespace)+"…"), func() tea.Msg {
		if err := p.m.Backend.DeleteKept(p.m.ctx, namespace); err != nil {
			return err
		}
		return update(deleted)
	})
}

func (p *resourcePane) draw(width, height int, focused bool) (rows []string) {
	items := p.items()
	if p.inside != nil {
		rows = append(rows, dim.Render("  kept namespace ")+strong.Render(clean(p.inside.Namespace))+dim.Render(" of "+clean(p.inside.Scenario)))
	}
	kindWidth, nameWidth := 4, 4
	for _, it := range items {
		kindWidth, nameWidth = clamp(len(it.kind), kindWidth, width/5), clamp(len(it.name), nameWidth, width*2/5)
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
	case len(p.listing.Objects) == 0 && p.inside == nil:
		foot = paragraph("The cluster has none of the operator's custom resources.", width)
	case len(p.listing.Objects) == 0:
		foot = paragraph("The namespace is empty, or gone.", width)
	}
	foot = foot[:min(len(foot), height/2)]
	if len(items) == 0 {
		return append(rows, foot...)
	}
	rows = append(rows, dim.Render("  "+fit("KIND", kindWidth)+"  "+fit("NAME", nameWidth)+"    AGE  STATE"))
	return slices.Concat(rows, p.window(len(items), width, height-len(rows)-len(foot), focused, func(i int) string {
		row := "  " + fit(clean(items[i].kind), kindWidth) + "  " + fitEnd(clean(items[i].name), nameWidth)
		if kept := items[i].kept; kept != nil {
			return row + "         " + warn.Render("kept") + " from " + ui.Shorten(clean(kept.Scenario), max(20, width-widthOf(row)-20))
		}
		o := items[i].object
		return row + dim.Render(fmt.Sprintf("%7s  ", duration.ShortHumanDuration(time.Since(o.Created)))) + conditions(o)
	}), foot)
}

// conditions shows each status by a sign. Only Ready is coloured, because for other conditions True may be bad.
func conditions(o *namespace.Object) string {
	parts := []string{clean(o.Phase)}
	for _, c := range o.Conditions {
		ready := c.Type == namespace.Ready
		switch c.Status {
		case "True":
			parts = append(parts, pick(ready, good, plain).Render("✓ "+clean(c.Type)))
		case "False":
			parts = append(parts, pick(ready, bad, dim).Render("✗ "+clean(c.Type+pick(ready && c.Reason != "", " ("+c.Reason+")", ""))))
		default:
			parts = append(parts, dim.Render("? "+clean(c.Type)))
		}
	}
	return joined("  ", parts...)
}
