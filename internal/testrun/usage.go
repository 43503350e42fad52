package testrun

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
)

// usage records the namespaces to which one scenario has written. It is safe for concurrent use.
type usage struct {
	// given is the namespace that devloop made for the scenario's process, and since is when.
	given string
	since time.Time
	// setup is the usage of the Setup scenario that this one runs within, or nil.
	setup *usage

	mu sync.Mutex
	// version is the cluster's resource version when given was created.
	version uint64
	// used is in the order of the first reports. foreign holds those of them that were there before.
	used, foreign []string
	// process holds what has been used by this scenario or within it, and latest is the usage that grew last.
	process []string
	latest  *usage
}

// within returns the usage for a scenario that runs within this one.
func (u *usage) within() *usage {
	return &usage{given: u.given, since: u.since, version: u.scope().Version, setup: u}
}

func (u *usage) setVersion(version uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.version = version
}

func (u *usage) outermost() *usage { return cmp.Or(u.setup, u) }

// add records a namespace, and reports whether it is new. One that is the test's own stays so.
func (u *usage) add(name string, own bool) (added bool) {
	outer := u.outermost()
	outer.mu.Lock()
	outer.latest = u
	if !slices.Contains(outer.process, name) {
		outer.process = append(outer.process, name)
	}
	outer.mu.Unlock()

	u.mu.Lock()
	defer u.mu.Unlock()
	added = !slices.Contains(u.used, name)
	if added {
		u.used, u.foreign = append(u.used, name), append(u.foreign, name)
	}
	if own {
		u.foreign = slices.DeleteFunc(u.foreign, func(other string) bool { return other == name })
	}
	return added
}

// wrote reports whether any namespace has been reported.
func (u *usage) wrote() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.used) > 0
}

// scope covers the namespaces that have been reported, or else the given one.
func (u *usage) scope() evidence.Scope {
	u.mu.Lock()
	defer u.mu.Unlock()
	scope := evidence.Scope{Namespaces: slices.Clone(u.used), Foreign: slices.Clone(u.foreign), Since: u.since, Version: u.version}
	if len(u.used) == 0 {
		scope.Namespaces = []string{u.given}
	}
	return scope
}

// compared is the scope of golden files and of the end state.
func (u *usage) compared() evidence.Scope {
	scope := u.scope()
	scope.Compared, scope.Process = true, u.ofProcess().Namespaces
	return scope
}

// observed is the scope of evidence and of Settle. A spec that has written nothing looks at what the set-up or
// an earlier spec made, so for such a spec it adds the namespaces of the last that wrote.
func (u *usage) observed() evidence.Scope {
	scope := u.scope()
	if u.setup == nil || u.wrote() {
		return scope
	}
	u.setup.mu.Lock()
	latest := u.setup.latest
	u.setup.mu.Unlock()
	if latest != nil {
		earlier := latest.scope()
		scope.Namespaces, scope.Foreign = union(scope.Namespaces, earlier.Namespaces), earlier.Foreign
	}
	return scope
}

// ofProcess covers every namespace that the scenario's process has used. Their Secrets may all be in its output.
func (u *usage) ofProcess() evidence.Scope {
	outer := u.outermost()
	outer.mu.Lock()
	defer outer.mu.Unlock()
	return evidence.Scope{Namespaces: union([]string{u.given}, outer.process), Since: u.since}
}

// union joins lists in their order, without repeats.
func union(lists ...[]string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(lists...), func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// use makes the scenario cover a namespace. It does not take sc.mu, so that no write waits for the saving of evidence.
func (sc *scenario) use(_ context.Context, use api.Use) (none struct{}, err error) {
	s, name := sc.server, use.Namespace
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return none, fmt.Errorf("%q is not the name of a namespace: %s", name, problems[0])
	}
	ctx, cancel := context.WithTimeout(s.life, stepTimeout)
	defer cancel()
	own := name == sc.usage.given
	if use.Made && !own {
		own, err = s.Cluster.Admit(ctx, name, sc.run.version.Load(), s.Shared)
	}
	if own {
		s.secrets.AddScenario(name)
	}
	if sc.usage.add(name, own) {
		s.changes.broadcast()
		// Only a shared cluster has a watch for each namespace.
		if s.Shared && name != sc.usage.given {
			sc.followSecrets(ctx, name)
		}
	}
	if err != nil {
		return none, fmt.Errorf("cannot prepare the namespace %s for %s: %w", name, sc.name, err)
	}
	return none, nil
}

// followSecrets returns once every Secret that is written in a namespace will be seen, until the test disconnects.
// It ignores errors, because a Redactor meets and reports them again.
func (sc *scenario) followSecrets(ctx context.Context, name string) {
	s := sc.server
	s.secrets.Follow(name)
	context.AfterFunc(sc.connected, func() { s.secrets.Release(s.life, name) })
	_ = s.secrets.CatchUp(ctx)
}

// locate records the scenario's namespaces, and those that are to be kept if it ends with this outcome. Once there
// is evidence they stay as they are, since `devloop test` has been told. The caller holds sc.mu.
func (sc *scenario) locate(outcome api.Outcome) {
	r, scope, wrote := &sc.record, sc.usage.scope(), sc.usage.wrote()
	if r.Evidence != "" || sc.sandbox != nil {
		return
	}
	own, keeps := scope.Own(), sc.keeps(outcome)
	if wrote && (keeps || outcome == api.Failed) {
		ctx, cancel := context.WithTimeout(sc.server.life, stepTimeout)
		defer cancel()
		own = slices.DeleteFunc(own, func(name string) bool { return sc.server.Cluster.Deleted(ctx, name) })
	}
	r.KeptNamespaces = nil
	if keeps && (wrote || !r.Setup || outcome == api.Failed) {
		r.KeptNamespaces = own
	}
	if outcome == api.Failed {
		scope = sc.usage.observed()
	}
	all := union(own, scope.Foreign, scope.Namespaces)
	r.Namespace, r.Namespaces, r.Foreign = all[0], all, scope.Foreign
	if slices.Equal(all, []string{sc.usage.given}) {
		r.Namespaces = nil
	}
}

func (sc *scenario) keeps(outcome api.Outcome) bool {
	grouped := sc.trial != nil && sc.trial.group != nil
	return sc.run.policy == api.KeepAll || sc.run.policy == api.KeepFailed && outcome == api.Failed && !grouped
}
