package loop

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/testrun"
	"github.com/devloop-k8s/devloop/internal/timing"
)

const (
	// pointerFile tells a test that was started by hand where the loop listens.
	pointerFile = "loop.json"
	// logSlack allows for a node whose clock is behind this machine's.
	logSlack = 5 * time.Second
)

type scenarioOptions struct {
	root      config.Root
	env       []string
	publisher *publisher
	queue     *queue
	tap       *tap.Set
	crashes   *runner.CrashLogs
	findings  *runner.Findings
}

// scenarios gives the server of test runs what it needs of the loop. It owns one goroutine that follows
// the loop's events, and those that record timings.
type scenarios struct {
	scenarioOptions
	life      context.Context
	server    *testrun.Server
	git       git.Repository
	following *task
	recording sync.WaitGroup

	mu sync.Mutex
	// known holds the fields of State that are not in the loop's status.
	known testrun.State
}

// newScenarios starts the server. The caller must call close.
func newScenarios(life context.Context, o scenarioOptions) *scenarios {
	s := &scenarios{scenarioOptions: o, life: life, git: git.Repository{Dir: o.root.Path, Env: o.env}}
	s.server = testrun.NewServer(testrun.Options{
		Loop: s, Tap: o.tap, Cluster: namespace.Of(o.root), Shared: o.publisher.current().Cluster.Shared(), Revision: s.git.Revision,
	})
	s.following = startTask(life, s.follow)
	return s
}

func (s *scenarios) close() {
	_ = os.Remove(s.pointerPath())
	s.following.abandon()
	s.recording.Wait()
	s.server.Close()
}

func (s *scenarios) configure(project *config.Project) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known.MaxKept = project.Keep.Max
}

// operatorStarted records the release that scenarios now run against, the names of its images, and what
// issues its certificates.
func (s *scenarios) operatorStarted(r *release.Release, images map[string]string, certManager api.CertManager) {
	variant := r.Operators[0].Settings.Variant
	s.publisher.update(func(status *api.Status) { status.BuiltFor = variant.String() })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known.Failpoints, s.known.Images, s.known.Namespaces = map[string]string{}, images, namespacesOf(r.Objects)
	s.known.CertManager, s.known.Variant, s.known.Release = certManager, variant, r.Digest
	for _, o := range slices.Backward(r.Operators) {
		maps.Copy(s.known.Failpoints, o.Binary.Failpoints)
	}
}

// namespacesOf returns the namespaces in which the objects put an operator or a Secret.
func namespacesOf(objects []manifest.Object) (namespaces []string) {
	for _, o := range objects {
		if slices.Contains([]string{"Deployment", "Secret", "ServiceAccount"}, o.GetKind()) {
			namespaces = append(namespaces, cmp.Or(o.GetNamespace(), metav1.NamespaceDefault))
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

func (s *scenarios) pointerPath() string { return filepath.Join(s.root.StateDir(), pointerFile) }

// announce writes the socket's path to the pointer file.
func (s *scenarios) announce() {
	pointer := struct {
		Version int    `json:"version"`
		Socket  string `json:"socket"`
	}{1, api.SocketPath(s.root)}
	if err := disk.WriteJSON(s.pointerPath(), pointer); err != nil {
		s.Notice("tests that `devloop test` does not start will not find this loop: " + err.Error())
	}
}

// follow passes on to the server the events that concern running tests.
func (s *scenarios) follow(ctx context.Context) error {
	succeeded := 0
	for batch := range s.publisher.feed.batches(ctx, true) {
		for _, e := range batch {
			switch {
			case e.Type == api.EventStatus:
				s.server.SetPaused(e.Status.Count(func(o api.NamedOperator) bool { return o.Debug.Paused || o.Debug.Waiting }) > 0)
			case e.Warning:
				s.server.TellRuns(e.Text)
			case e.Type == api.EventProblem && e.Problem.Stage == api.StageOperator:
				s.server.TellRuns("during this run, " + e.Problem.Error())
			case e.Type == api.EventRoundEnded && e.Round.Outcome == api.RoundSucceeded:
				succeeded++
				first := succeeded == 1
				if first {
					// An earlier loop's clean-up waits until now, since finalizers need the operator.
					s.server.Reap()
				}
				s.recording.Go(func() { s.recordTimings(context.WithoutCancel(ctx), e.Round, first) })
			}
		}
	}
	return nil
}

// recordTimings saves the stages of the loop's start, and of a reload of changed files. Other rounds
// are too unlike each other to be compared.
func (s *scenarios) recordTimings(ctx context.Context, round *api.Round, first bool) {
	name := "reload"
	if first {
		name = "start"
	} else if len(round.Files) == 0 {
		return
	}
	state, revision := s.State(), s.git.Revision(ctx)
	sample := func(name string, seconds float64) timing.Sample {
		series := timing.Series{Kind: timing.Stage, Name: name, Provider: state.Provider, Mode: state.Mode}
		return timing.Sample{Time: round.Began, Series: series, Seconds: seconds, Revision: revision}
	}
	samples := []timing.Sample{sample(name, round.Seconds)}
	for _, stage := range round.Stages {
		if stage.Ended {
			samples = append(samples, sample(name+"/"+stage.Name, stage.Seconds))
		}
	}
	if err := timing.Append(timing.Path(s.root.StateDir()), samples...); err != nil {
		s.Notice("cannot record timings: " + err.Error())
	}
}

// Hold returns once h is granted.
func (s *scenarios) Hold(ctx context.Context, h testrun.Hold) (release func(), err error) {
	return s.queue.Hold(ctx, h)
}

// Restart replaces an operator's process by another of the same release, and returns when that is ready. An empty name
// stands for all operators.
func (s *scenarios) Restart(ctx context.Context, operator string) error {
	return s.ask(ctx, &request{Request: api.Request{Operator: operator}, restart: true})
}

// Switch runs another version until the caller's hold ends. An empty version is the code on disk.
func (s *scenarios) Switch(ctx context.Context, version string) error {
	return s.ask(ctx, &request{version: &version})
}

// Finish restarts the operators, since a process delivers its coverage when it ends.
func (s *scenarios) Finish(ctx context.Context) (api.Counters, error) {
	// The run's conclusion reports a crash, or that the operator is out of reach. Its counters then count as lost.
	_, _ = s.crashes.List(ctx)
	s.findings.Seal()
	_ = s.Restart(ctx, "")
	_, _ = s.crashes.List(ctx)
	return s.findings.Counters(), ctx.Err()
}

func (s *scenarios) ask(ctx context.Context, r *request) error {
	status, err := s.queue.ask(ctx, r)
	if err == nil && status.Problem != nil {
		return status.Problem
	}
	return err
}

// State describes the operator that scenarios run against.
func (s *scenarios) State() testrun.State {
	s.mu.Lock()
	state := s.known
	s.mu.Unlock()
	status := s.publisher.current()
	state.Build, state.Mode = status.Operator.Build, string(status.Mode)
	state.Provider, state.Pods = string(status.Cluster.Provider), status.Cluster.RunsPods()
	if status.Problem != nil && status.Problem.Stage != api.StageOperator {
		state.Stale = status.Problem.Message
	}
	return state
}

// Crashes returns the operator's recovered panics, its exits and its data races. It asks for the panics first, since
// looking for them takes longer.
func (s *scenarios) Crashes(ctx context.Context) (crashes []testrun.Crash, err error) {
	for _, p := range s.tap.Panics(ctx) {
		crash := testrun.Crash{Time: p.Time, Reason: config.About(p.Operator, "the operator panicked: "+p.Message)}
		if p.Namespace != "" {
			crash.Reason += " (reconciling in the namespace " + p.Namespace + ")"
		}
		if p.Stack != "" {
			crash.Output = strings.Split(p.Stack, "\n")
		}
		crashes = append(crashes, crash)
	}
	exits, err := s.crashes.List(ctx)
	for _, exit := range exits {
		crashes = append(crashes, testrun.Crash{Time: exit.Time, Reason: exit.Reason, Output: exit.Output})
	}
	for _, race := range s.findings.Races() {
		crashes = append(crashes, testrun.Crash{Time: race.Time, Reason: race.Reason, Output: race.Output, Race: true})
	}
	return crashes, err
}

// Log returns each operator's lines since a time.
func (s *scenarios) Log(since time.Time) (logs []testrun.OperatorLog) {
	lines := map[string][]string{}
	for history := range s.publisher.feed.batches(s.life, true) {
		for _, e := range history {
			if name := cmp.Or(e.Operator, config.FirstOperator); e.Type == api.EventLog && e.Time.After(since.Add(-logSlack)) {
				lines[name] = append(lines[name], e.Text)
			}
		}
		break
	}
	for _, name := range s.publisher.current().Names() {
		logs = append(logs, testrun.OperatorLog{Operator: name, Lines: lines[name]})
	}
	return logs
}

// Notice tells the user something that is not a failure.
func (s *scenarios) Notice(text string) { s.publisher.Notice(text) }

// SetKept puts the kept namespaces in the status.
func (s *scenarios) SetKept(records []api.Record) {
	if kept := namespace.Summarise(records); !slices.Equal(kept, s.publisher.current().Kept) {
		s.publisher.update(func(status *api.Status) { status.Kept = kept })
	}
}

// SetRuns puts the open test runs in the status.
func (s *scenarios) SetRuns(runs []api.RunStatus) {
	s.publisher.update(func(status *api.Status) { status.Runs = runs })
}
