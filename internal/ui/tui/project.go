package tui

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/browse"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// project is the Backend of a real project. It reads the configuration anew for each use, as the loop does.
type project struct {
	*loop.Client
	*browse.Cluster
	options loop.Options
	kept    *keep.Cluster
	// edits is nil unless the scenarios are being watched.
	edits atomic.Pointer[scenario.Edits]
}

// NewBackend returns the Backend of the project whose loop has these options.
func NewBackend(o loop.Options) Backend {
	kept := loop.Namespaces(o.Root)
	return &project{Client: loop.NewClient(o.Root), Cluster: browse.New(kept), options: o, kept: kept}
}

func (p *project) find(ctx context.Context) (*config.Project, []scenario.Scenario, error) {
	loaded, err := config.Load(p.options.Root, p.options.Overrides)
	if err != nil {
		return nil, nil, err
	}
	all, err := scenario.Find(ctx, loaded, p.options.Env)
	return loaded, all, err
}

func (p *project) Scenarios(ctx context.Context) (all []scenario.Scenario, failed []string, err error) {
	loaded, all, err := p.find(ctx)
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

func (p *project) Run(ctx context.Context, ids []string, debug bool, tell func(scenario.Event)) (scenario.Report, error) {
	loaded, all, err := p.find(ctx)
	if err != nil {
		return scenario.Report{}, err
	}
	chosen := slices.DeleteFunc(all, func(s scenario.Scenario) bool { return !slices.Contains(ids, s.ID) })
	if len(chosen) == 0 {
		return scenario.Report{}, errors.New("they have been renamed or removed; 2 reads the list again")
	}
	if edits := p.edits.Load(); edits != nil {
		defer edits.Running()()
	}
	o := p.options
	return scenario.Run(ctx, scenario.Options{Project: loaded, Scenarios: chosen, Env: o.Env, Self: o.Self, CacheDir: o.CacheDir, Keep: keep.KeepFailed, Debug: debug}, tell)
}

func (p *project) WatchScenarios(ctx context.Context, edited func()) error {
	edits := scenario.NewEdits(p.options.Root, p.options.Overrides, p.options.Env, func(string) {})
	defer edits.Close()
	p.edits.Store(edits)
	defer p.edits.CompareAndSwap(edits, nil)
	for first := true; ; first = false {
		if err := edits.Mark(ctx); err != nil {
			return fmt.Errorf("edits of the tests will not rerun them: %w", err)
		} else if !first {
			edited()
		}
		for !edits.Edited() {
			select {
			case <-edits.Touched():
			case <-ctx.Done():
				return nil
			}
		}
	}
}

func (p *project) Evidence(dir string) ([]keep.Section, error) {
	return keep.Sections(keep.Record{Evidence: dir})
}

func (p *project) Timeline(namespace string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	text, _ := keep.NewClient(loop.SocketPath(p.options.Root)).Timeline(ctx, namespace)
	return strings.TrimSpace(text)
}

func (p *project) LastFailure(s scenario.Scenario) string {
	records, _ := keep.List(p.kept.StateDir)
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
	if i := slices.IndexFunc(records, func(r keep.Record) bool { return r.Namespace == namespace }); i >= 0 {
		return p.kept.Delete(ctx, records[i])
	}
	return err
}
