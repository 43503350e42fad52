package testrun

import (
	"slices"
	"time"
)

// scenario returns nil if no known scenario has the ID.
func (g *registry) scenario(id string) *scenario {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.scenarios[id]
}

// filter returns the scenarios that match, in the order in which they ended, and the latest end. match runs under g.mu.
func (g *registry) filter(match func(*scenario) bool) (found []*scenario, lastEnd time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, sc := range g.scenarios {
		if match(sc) {
			found = append(found, sc)
		}
	}
	slices.SortFunc(found, func(a, b *scenario) int { return a.progress.ended.Compare(b.progress.ended) })
	if len(found) > 0 {
		lastEnd = found[len(found)-1].progress.ended
	}
	return found, lastEnd
}

// runningSetup returns nil unless the ID is that of a Setup scenario that has not ended.
func (g *registry) runningSetup(id string) *scenario {
	g.mu.Lock()
	defer g.mu.Unlock()
	if sc := g.scenarios[id]; sc != nil && sc.request.Setup && sc.progress.ended.IsZero() {
		return sc
	}
	return nil
}

// innermost returns the latest scenario that is running within the one with the ID, or else that one, or nil.
func (g *registry) innermost(id string) *scenario {
	running, _ := g.filter(func(sc *scenario) bool { return id != "" && sc.request.Within == id && sc.progress.ended.IsZero() })
	if len(running) == 0 {
		return g.scenario(id)
	}
	return slices.MaxFunc(running, func(a, b *scenario) int { return a.began.Compare(b.began) })
}

// busyNamespaces returns the namespaces that scenarios may still use. It is never nil, so that its JSON is a list.
func (g *registry) busyNamespaces() []string {
	scenarios, _ := g.filter(func(sc *scenario) bool { return sc.progress.needsNamespace(sc.run.open) })
	names := []string{}
	for _, sc := range scenarios {
		names = append(names, sc.usage.ofProcess().Namespaces...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
