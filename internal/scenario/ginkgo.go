package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/ginkgo"
	"github.com/devloop-k8s/devloop/internal/shim"
)

// freshness says how far the listing of a Ginkgo suite is known to be right.
type freshness int

const (
	// sameBinary is enough to run a spec by its name. The zero value is a listing of any age, or none.
	sameBinary freshness = iota + 1
	// listedNow also covers the specs that are generated from files or variables.
	listedNow
)

const listingFormat = 1

// listing is the content of the file in which a suite's specs are cached. Binary is the checksum of the binary that had them.
type listing struct {
	Version int           `json:"version"`
	Binary  string        `json:"binary"`
	Specs   []ginkgo.Spec `json:"specs"`
}

// ginkgoSuite is the specs of a package. The chosen ones run in one process, or under Ginkgo's command in several.
type ginkgoSuite struct {
	*goPackage
	ginkgo.Suite
	// plain is the Go test that runs the specs, and whole the scenario that stands for all of them.
	plain, whole Scenario

	listed     []ginkgo.Spec
	listedFrom string
	freshness  freshness
	// compileErr is why listed is outdated. unlistable is set if the dry run has failed, so that plain must run.
	compileErr error
	unlistable bool

	// processes is how many run the specs. If that is more than one, command starts them. prepare sets both.
	processes int
	command   []string
}

func newGinkgoSuite(p *goPackage, specs ginkgo.Suite, test Scenario) *ginkgoSuite {
	g := &ginkgoSuite{goPackage: p, Suite: specs, plain: test, whole: test}
	g.whole.suite, g.whole.spec = g, &ginkgo.Spec{}
	if test.inCluster() {
		g.whole.Kind = Ginkgo
	}
	if cached, err := disk.ReadVersioned[listing](g.listingPath(), listingFormat); err == nil {
		g.listed, g.listedFrom = cached.Specs, cached.Binary
	}
	return g
}

func (g *ginkgoSuite) listingPath() string {
	return g.file(fmt.Sprint(g.source.Args, g.source.Env)) + ".specs.json"
}

func (g *ginkgoSuite) scenarios() (all []Scenario) {
	if g.unlistable {
		return []Scenario{g.plain}
	} else if len(g.listed) == 0 {
		return []Scenario{g.whole}
	}
	for _, spec := range g.listed {
		all = append(all, g.scenario(spec))
	}
	return all
}

func (g *ginkgoSuite) scenario(spec ginkgo.Spec) Scenario {
	s := g.whole
	s.ID, s.Name, s.Test, s.File, s.Line = s.ID+"/"+spec.ID, spec.Name, spec.ID, spec.File, spec.Line
	s.Labels, s.spec = distinct(slices.Concat(s.Labels, spec.Labels)), &spec
	return s
}

// list compiles the suite, and makes its listing as fresh as needed.
func (g *ginkgoSuite) list(ctx context.Context, f Finder, needed freshness) {
	g.freshness = listedNow
	g.compileErr = g.withBuild(ctx, f.Variant, time.Time{}, f.View, func(b testBuild) error {
		if needed == sameBinary && b.sum == g.listedFrom {
			g.freshness = sameBinary
			return nil
		}
		// TestMain may run, and must not make a cluster.
		env := append(withoutReserved(f.Env), withoutReserved(child.Environ(g.source.Env))...)
		home, err := newHome(ctx, g.source, env, "")
		if err != nil {
			return err
		}
		defer home.remove()
		env = append(env, home.env...)
		shims, err := shim.New("", shim.Options{Self: f.Self, Project: g.project, Env: env, UserEnv: f.Env})
		if err != nil {
			return err
		}
		defer func() { _ = shims.Remove() }()
		specs, err := g.List(ctx, b.path, ginkgoArgs(g.whole), append(env, shims.Env...))
		if err != nil && ctx.Err() == nil {
			g.unlistable = true
			f.View(Event{Type: EventNotice, Text: fmt.Sprintf("%s runs as one test, since devloop cannot %v", g.plain.ID, err)})
		} else if err == nil {
			g.listed, g.listedFrom = specs, b.sum
			// Without the file, the next command only has to list again.
			_ = disk.WriteJSON(g.listingPath(), listing{listingFormat, b.sum, specs})
		}
		return nil
	})
}

// ginkgoArgs returns the configured args without the flags that choose Go tests.
func ginkgoArgs(s Scenario) []string {
	_, _, rest := splitFilters(s.source.Args)
	return rest
}

func (g *ginkgoSuite) prepare(ctx context.Context, r *run, chosen []Scenario, changed time.Time) error {
	err := g.goPackage.prepare(ctx, r, chosen, changed)
	g.processes = 1
	if err != nil || !r.parallelGiven || r.Debug || min(r.Parallel, len(units(chosen))) == 1 {
		return err
	}
	g.processes = min(r.Parallel, len(units(chosen)))
	dir, err := r.tempDir()
	if err == nil {
		g.command, err = g.ParallelCommand(ctx, g.binary, g.processes, dir, g.tools.env, g.tools.flags(g.source, config.Variant{}))
	}
	if err != nil && !errors.Is(err, ctx.Err()) {
		return &obstacle{"Ginkgo's command cannot be built", err.Error()}
	}
	return err
}

func (g *ginkgoSuite) plan(r *run, chosen []Scenario) plan {
	p := plan{name: g.name(), turn: g.turn(true), slots: 1, serial: [][]Scenario{chosen}}
	if r.parallelGiven {
		p.slots = min(r.Parallel, len(units(chosen)))
	}
	return p
}

// suiteID returns the ID of the scenario that stands for a spec's whole suite, or else the scenario's own.
func (s Scenario) suiteID() string {
	if g, ok := s.suite.(*ginkgoSuite); ok {
		return g.whole.ID + s.variantSuffix()
	}
	return s.ID
}

// orderedWith reports whether two specs are in the same Ordered container.
func (s Scenario) orderedWith(other Scenario) bool {
	return s.IsSpec() && other.IsSpec() && s.suite == other.suite && s.spec.Ordered != "" && s.spec.Ordered == other.spec.Ordered
}

func (s Scenario) listError() error {
	if g, ok := s.suite.(*ginkgoSuite); ok {
		return g.compileErr
	}
	return nil
}
