package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// world is a project of one file and a cluster, which serve a driver as its source and its target. A
// build is named after the file's content, and is patched once PrepareSaves has ended. Each step takes a second of
// synctest's clock.
type world struct {
	t         *testing.T
	users     users
	publisher *publisher
	queue     *queue
	changes   chan struct{}

	mu sync.Mutex
	// disk is the file's content, and scanned what the last Scan saw. The content "broken" does not compile.
	disk, scanned string
	mode          config.Mode
	// running is what the cluster runs, and starts counts the operator's processes.
	running *release.Release
	starts  int
	// debugging is set while the operator is paused. failures is how many calls of Converge will fail.
	debugging bool
	// said is what editors were shown. Only the driver writes it.
	said     []string
	failures int
	// clusterHangs has Check wait until it is cancelled.
	clusterHangs bool
	// prepared is set once saves can be patched, and image is the build that the nodes have.
	prepared bool
	image    string
	// badPatch is the content whose patched binary dies as it starts. patchDied is set while one that died is the running build.
	badPatch  string
	patchDied bool
}

// startWorld runs a driver until the test ends. It must be called in a synctest bubble, which fails
// the test if the driver leaves a goroutine behind.
func startWorld(t *testing.T) *world {
	life, stop := context.WithCancel(t.Context())
	w := &world{t: t, publisher: newPublisher(api.Status{}), changes: make(chan struct{}, 1), disk: "0", mode: config.ModePod}
	w.publisher.Operators(w.Settings())
	w.queue = newQueue(life, w.publisher.current)
	d := &driver{life: life, root: "/", source: w, changes: w.changes, target: w, queue: w.queue, publisher: w.publisher, users: &w.users, log: slog.New(slog.DiscardHandler)}
	var running sync.WaitGroup
	running.Go(func() {
		for next := startTrigger; life.Err() == nil; {
			next = d.step(next)
		}
		d.preparing.abandon()
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return w
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// save writes the file, and tells the driver as a watcher would.
func (w *world) save(content string) {
	w.locked(func() { w.disk = content })
	signal(w.changes)
}

// build names what the cluster runs.
func (w *world) build() (name string) {
	w.locked(func() {
		if w.running != nil {
			name = w.running.Operators[0].Binary.Sum
		}
	})
	return name
}

func (w *world) setDebugging(on bool) {
	w.locked(func() {
		// A patched binary cannot be debugged.
		w.debugging = on && !w.running.Patched()
		w.reportHealth()
	})
}

func (w *world) reportHealth() {
	if w.running != nil {
		w.publisher.Health(config.FirstOperator, runner.Health{State: api.Running, Build: w.running.Operators[0].Binary.Sum,
			Patched: w.running.Patched(), PatchDied: w.patchDied, Debug: &debug.State{Paused: w.debugging}})
	}
}

func (w *world) patched() (patched bool) {
	w.locked(func() { patched = w.running.Patched() })
	return patched
}

// killPatch has the running process die of a runtime fault, if it is patched.
func (w *world) killPatch() {
	w.locked(func() {
		w.patchDied = w.running.Patched()
		w.reportHealth()
	})
}

// inBackground takes a second, and fails the test if a round is under way meanwhile.
func (w *world) inBackground(ctx context.Context, done func()) error {
	before := w.publisher.current().Round
	err := sleep.For(ctx, time.Second)
	if round := cmp.Or(before, w.publisher.current().Round); round != nil {
		w.t.Errorf("background work ran during the round for %s", round.Cause)
	}
	if err == nil {
		w.locked(done)
	}
	return err
}

func (w *world) LoadImages(ctx context.Context, _ state) error {
	return w.inBackground(ctx, func() { w.image = w.running.Operators[0].Binary.Sum })
}

func (w *world) PrepareSaves(ctx context.Context, _ *release.Release) map[string]string {
	_ = w.inBackground(ctx, func() { w.prepared = true })
	return nil
}

func (w *world) Prebuild(ctx context.Context, _ wanted) error { return w.inBackground(ctx, func() {}) }

func (w *world) Stock(ctx context.Context, r *release.Release) (*release.Release, error) {
	if !r.Patched() {
		return r, nil
	}
	stock := *r
	stock.Operators = slices.Clone(r.Operators)
	stock.Operators[0].Binary.Patch = nil
	return &stock, sleep.For(ctx, time.Second)
}

func (w *world) Changed() (files []string) {
	w.locked(func() {
		if w.disk != w.scanned {
			files = []string{"/main.go"}
		}
	})
	return files
}

func (w *world) Instrument(config.Variant) {}

func (w *world) Choose(r api.Request) { w.locked(func() { w.mode = cmp.Or(r.Mode, w.mode) }) }

func (w *world) Settings() (settings []config.Operator) {
	w.locked(func() { settings = []config.Operator{{Name: config.FirstOperator, Mode: w.mode}} })
	return settings
}

func (w *world) Scan(bool) error {
	w.locked(func() { w.scanned = w.disk })
	return nil
}

func (w *world) releaseOf(name string) *release.Release {
	return &release.Release{Operators: []release.Operator{{Settings: w.Settings()[0], Program: release.Program{Binary: build.Binary{Sum: name}}}},
		Profiles: map[string]config.Profile{"fast": {Settings: config.Settings{Args: []string{"fast"}}}}}
}

func (w *world) Build(ctx context.Context, running *release.Release) (*release.Release, error) {
	if err := sleep.For(ctx, time.Second); err != nil {
		return nil, err
	}
	var content string
	var patch *build.Patch
	w.locked(func() {
		content = w.scanned
		if running != nil && running.Operators[0].Binary.Sum == content {
			patch = running.Operators[0].Binary.Patch
		} else if w.prepared {
			patch = &build.Patch{}
		}
	})
	if content == "broken" {
		return nil, errors.New("it does not compile")
	}
	built := w.releaseOf(content)
	built.Operators[0].Binary.Patch = patch
	return built, nil
}

func (w *world) Version(_ context.Context, name string, _ *release.Release) (*release.Release, error) {
	return w.releaseOf(name), nil
}

func (w *world) Converge(ctx context.Context, r *release.Release, options deploy.ConvergeOptions) (reached convergence, err error) {
	if err := sleep.For(ctx, time.Second); err != nil || r == nil {
		return reached, err
	}
	identity := func(r *release.Release) string {
		return fmt.Sprint(r.Operators[0].Binary.Sum, r.Operators[0].Settings.Mode, r.Profile.Args, r.Patched())
	}
	w.locked(func() {
		switch {
		case w.failures > 0:
			w.failures--
			err = errors.New("the cluster timed out")
		case w.running != nil && identity(w.running) == identity(r) && options.Restart == nil:
			reached.started = true
		case w.debugging && options.Interrupt == nil:
			err = runner.ErrDebugging
		default:
			w.running, w.debugging, reached.started = r, false, true
			w.starts++
			w.patchDied = r.Patched() && r.Operators[0].Binary.Sum == w.badPatch
			w.publisher.Started(r.Operators[0].Settings)
			w.reportHealth()
		}
		if err == nil && w.patchDied {
			err = runner.ErrPatchFailed
		}
	})
	return reached, err
}

func (w *world) Say(text string) { w.said = append(w.said, text) }

func (w *world) Check(ctx context.Context) *trigger {
	var hangs bool
	w.locked(func() { hangs = w.clusterHangs })
	if hangs {
		<-ctx.Done()
	}
	return nil
}

func (*world) Retain(state)                                        {}
func (*world) Prepare(bool) bool                                   { return false }
func (*world) CheckLosses(context.Context, *release.Release) error { return nil }
