// Package tui is the interactive terminal screen of `devloop up`. It shows the loop's events, and has
// keys that control the loop, run scenarios and browse the cluster.
//
// Only Bubble Tea's event loop touches the model. Anything that blocks runs as a tea.Cmd, and returns an
// update for the event loop to apply, or an error to show. If a tea.Cmd panics, Bubble Tea restores the terminal.
package tui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// Backend is what the keys act on. Its methods may be called concurrently.
type Backend interface {
	Sync(ctx context.Context, r api.Request) (api.Status, error)
	Pause(ctx context.Context, on bool) error

	// Scenarios returns every scenario, and the IDs of those whose latest result is a failure. Without compile it is
	// quick, but has the specs of a Ginkgo suite as they were last listed.
	Scenarios(ctx context.Context, compile bool) (all []scenario.Scenario, failed []string, err error)
	Run(ctx context.Context, ids []string, debug bool, report func(scenario.Event)) (scenario.Report, error)
	// WatchScenarios calls edited after each save of the scenarios' code, until ctx ends.
	WatchScenarios(ctx context.Context, edited func()) error
	// Evidence reads a folder of evidence. LastFailure returns the folder of a scenario's latest failure, or "".
	Evidence(dir string) ([]evidence.Section, error)
	LastFailure(s scenario.Scenario) (dir string)
	// Timeline lists the operator's writes in a namespace. It returns "" if the loop no longer has them.
	Timeline(namespace string) string

	// Resources lists the operator's custom resources, and Namespace every object in a namespace.
	Resources(ctx context.Context) (namespace.Listing, error)
	Namespace(ctx context.Context, name string) (namespace.Listing, error)
	Describe(ctx context.Context, o namespace.Object) ([]evidence.Section, error)
	Why(ctx context.Context, q api.WhyQuery) (api.Why, error)
	Shell(namespace string) (*exec.Cmd, error)
	DeleteKept(ctx context.Context, namespace string) error
}

// Options are the arguments of Run.
type Options struct {
	// In and Out are the terminal, which Env describes.
	In  io.Reader
	Out io.Writer
	Env []string

	Events  iter.Seq[api.Event]
	Backend Backend
	// Attached is set if the loop was running already, and so keeps running after the screen closes.
	Attached bool
}

// Ending is the state at the moment when the screen closed.
type Ending struct {
	// LoopEnded is set if the events ended before the user quit.
	LoopEnded bool
	Status    api.Status
}

// Run shows the screen until the user quits, Events ends or ctx ends. Before it returns, it restores
// the terminal and stops the scenarios that it started. The caller must then end Events.
func Run(ctx context.Context, o Options) (Ending, error) {
	life, stop := context.WithCancel(ctx)
	m := newModel(life, o)
	program := tea.NewProgram(m, tea.WithInput(o.In), tea.WithOutput(o.Out), tea.WithEnvironment(o.Env), tea.WithoutSignalHandler())
	defer context.AfterFunc(ctx, program.Quit)()
	_, err := program.Run()
	stop()
	m.scenarios.awaitRun()
	if errors.Is(err, tea.ErrProgramPanic) {
		err = errors.New("the screen crashed, which is a bug in devloop; `devloop up --plain` does without it")
	}
	return Ending{LoopEnded: m.loopEnded, Status: m.loop.status}, err
}

// project is the Backend of a real project. Like the loop, it reads the configuration again for each use.
type project struct {
	*api.Client
	*namespace.Browser
	root      config.Root
	overrides config.Overrides
	options   scenario.Options
	kept      *namespace.Cluster
	// edits is nil unless the scenarios are being watched.
	edits atomic.Pointer[scenario.Edits]
}

// NewBackend returns a Backend that acts on a project's loop and cluster. o has the options that all its runs share.
func NewBackend(root config.Root, overrides config.Overrides, o scenario.Options) Backend {
	kept := namespace.Of(root)
	return &project{Client: api.NewClient(root), Browser: namespace.NewBrowser(kept), root: root, overrides: overrides, options: o, kept: kept}
}

func (p *project) Scenarios(ctx context.Context, compile bool) (all []scenario.Scenario, failed []string, err error) {
	loaded, err := config.Load(p.root, p.overrides)
	if finder := (scenario.Finder{Env: p.options.Env, Self: p.options.Self}); err == nil && compile {
		all, err = finder.Choose(ctx, loaded, scenario.Selection{})
	} else if err == nil {
		all, err = finder.Find(ctx, loaded)
	}
	if err != nil {
		return nil, nil, err
	}
	// A damaged record of failures must not hide the list, and the next run replaces it.
	failures, _ := scenario.Failures(loaded, all)
	for _, s := range failures {
		failed = append(failed, s.ID)
	}
	return all, failed, nil
}

func (p *project) Run(ctx context.Context, ids []string, debug bool, report func(scenario.Event)) (scenario.Report, error) {
	loaded, err := config.Load(p.root, p.overrides)
	if err != nil {
		return scenario.Report{}, err
	}
	chosen, err := scenario.Finder{Env: p.options.Env, Self: p.options.Self, Variant: config.Variant{Debug: debug}, View: report}.Choose(ctx, loaded, scenario.Selection{IDs: ids})
	if err != nil {
		return scenario.Report{}, err
	} else if len(chosen) == 0 {
		return scenario.Report{}, errors.New("the scenarios have been renamed or removed; press 2 to read the list again")
	}
	if edits := p.edits.Load(); edits != nil {
		defer edits.Running()()
	}
	o := p.options
	o.Project, o.Scenarios, o.Debug = loaded, chosen, debug
	if debug && o.NeedsLoop() {
		if err := o.Check(); err != nil {
			return scenario.Report{}, err
		}
		back, err := scenario.DebugOperator(ctx, p.Client, false, func(r api.Request) error {
			_, err := p.Sync(ctx, r)
			return err
		})
		defer func() {
			if note := back(); note != "" {
				report(scenario.Event{Time: time.Now(), Type: scenario.EventNotice, Text: note})
			}
		}()
		if err != nil {
			return scenario.Report{}, err
		}
	}
	return scenario.Run(ctx, o, report)
}

func (p *project) WatchScenarios(ctx context.Context, edited func()) error {
	edits := scenario.NewEdits(p.root, p.overrides, p.options.Env, func(string) {})
	defer edits.Close()
	p.edits.Store(edits)
	defer p.edits.CompareAndSwap(edits, nil)
	err := edits.Rerun(ctx, func(first bool) error {
		if !first {
			edited()
		}
		return nil
	}, nil)
	if err != nil {
		return fmt.Errorf("edits of the tests will not rerun them: %w", err)
	}
	return nil
}

func (p *project) Evidence(dir string) ([]evidence.Section, error) {
	sections, err := evidence.Sections(api.Record{Evidence: dir})
	records, _ := evidence.List(p.kept.StateDir)
	if i := slices.IndexFunc(records, func(r api.Record) bool { return r.Evidence == dir }); i >= 0 && records[i].ReconcileError != nil {
		sections = slices.Insert(sections, 0, evidence.Section{Title: "Reconcile error", Text: records[i].ReconcileError.String()})
	}
	return sections, err
}

func (p *project) Timeline(namespace string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	text, _ := p.Client.Timeline(ctx, namespace)
	return strings.TrimSpace(text)
}

func (p *project) LastFailure(s scenario.Scenario) string {
	records, _ := evidence.List(p.kept.StateDir)
	for _, r := range records {
		if r.Of(s.Dir, s.Test) {
			return r.Evidence
		}
	}
	return ""
}

func (p *project) Shell(namespace string) (*exec.Cmd, error) {
	return p.kept.Shell(namespace, p.options.Env)
}

func (p *project) DeleteKept(ctx context.Context, namespace string) error {
	records, err := p.kept.Kept(ctx)
	i := slices.IndexFunc(records, func(r api.Record) bool { return r.Namespace == namespace })
	if i < 0 {
		return err
	}
	stuck, err := p.kept.Remove(ctx, false, records[i])
	if reason, ok := stuck[namespace]; ok {
		return errors.New(reason)
	}
	return err
}
