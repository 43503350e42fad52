package scenario

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// entry runs the setup and the teardown of one entry of the configuration, each at most once in a run.
type entry struct {
	// job's leftovers stay open for the whole run, so that nothing removes what the setup has created.
	job  job
	name string
	// pending counts the entry's suites that have yet to end in this iteration.
	pending atomic.Int32

	settingUp, tearingDown sync.Once
	// ready is when the setup ended, and err is set if it failed.
	ready time.Time
	err   error

	mu sync.Mutex
	// kept names the namespaces that hold the failures of the entry's scenarios.
	kept []string
}

type entries map[*config.Scenarios]*entry

// add returns the entry of a suite's scenarios.
func (all entries) add(r *run, chosen []Scenario) *entry {
	source := chosen[0].source
	if all[source] == nil {
		_, name := source.Suite()
		name = strings.TrimPrefix(name, r.Project.Dir+"/")
		left := &leftovers{run: r, suite: "the setup of " + name}
		all[source] = &entry{name: name, job: job{run: r, leftovers: left, scenarios: chosen}}
	}
	return all[source]
}

func (e *entry) keep(namespaces []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.kept = append(e.kept, namespaces...)
}

func (e *entry) setUp(ctx context.Context) error {
	e.settingUp.Do(func() {
		if err := e.runCommand(ctx, "setup", e.job.scenarios[0].source.Setup); err != nil {
			e.err = &obstacle{"its setup failed", err.Error()}
		}
		e.ready = time.Now()
	})
	return e.err
}

// tearDown runs even if ctx has ended, but not if the entry's turn never came. It cannot delete what is kept.
func (e *entry) tearDown(ctx context.Context) {
	e.tearingDown.Do(func() {
		defer e.job.leftovers.close()
		if e.ready.IsZero() {
			return
		} else if err := e.runCommand(context.WithoutCancel(ctx), "teardown", e.job.scenarios[0].source.Teardown); err != nil {
			e.job.run.addProblems(err.Error())
		}
	})
}

func (e *entry) runCommand(ctx context.Context, role string, argv []string) error {
	if len(argv) == 0 {
		return nil
	}
	j, s := &e.job, e.job.scenarios[0]
	s.ID, s.Name, s.Dir = "", fmt.Sprintf("the %s of %s", role, e.name), j.run.Project.Dir
	j.emit(s, Event{Type: EventRunning})
	e.mu.Lock()
	a := &access{job: j, keep: slices.Clone(e.kept)}
	e.mu.Unlock()
	defer a.close()
	if err := a.equip(ctx, s, api.Grant{}); err != nil {
		return fmt.Errorf("%s cannot start: %w", s.Name, err)
	}
	log, began := j.transcriptOf(s), j.run.clock.now()
	end := j.runProgram(ctx, program{argv, a.env, s.Dir}, log, func(p *process, end *ending) {
		if j.expired(began, s.setupTimeout()) {
			end.overdue = fmt.Sprint("a timeout after ", s.setupTimeout())
			p.stop(syscall.SIGTERM)
		}
	})
	if end.clean && end.overdue == "" {
		return nil
	}
	return fmt.Errorf("%s ended with %s", s.Name, strings.TrimSpace(cmp.Or(end.overdue, end.exit)+"\n"+log.take()))
}
