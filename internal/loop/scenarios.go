package loop

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/timing"
)

const (
	// pointerFile tells a test that was started by hand where the loop listens.
	pointerFile = "loop.json"
	// keptTimeout bounds the question to a cluster that may be stopped.
	keptTimeout = 3 * time.Second
	// logSlack allows for a node whose clock is behind this machine's.
	logSlack = 5 * time.Second
)

// scenarios joins the loop to the server of the scenario protocol, whose keep.Loop it is. It owns
// one goroutine, which follows the feed.
type scenarios struct {
	loop      *Loop
	server    *keep.Server
	git       git.Repository
	following *attempt
	recording sync.WaitGroup
	// max is the cap of the latest configuration.
	max atomic.Int64
	// failpoints and images are those of the release that the operator runs.
	failpoints, images atomic.Pointer[map[string]string]
}

// Namespaces gives access to a project's scenario namespaces, with or without a loop.
func Namespaces(root config.Root) *keep.Cluster {
	return &keep.Cluster{StateDir: StateDir(root), Kubeconfig: cluster.KubeconfigPath(StateDir(root)), Checkout: root.ID}
}

// KeptNow asks the project's cluster what it keeps. One that is absent or does not answer keeps nothing.
func KeptNow(ctx context.Context, root config.Root) []Kept {
	if _, ok := cluster.Recorded(StateDir(root)); !ok {
		return []Kept{}
	}
	ctx, cancel := context.WithTimeout(ctx, keptTimeout)
	defer cancel()
	records, _ := Namespaces(root).Kept(ctx)
	return keptOf(records)
}

func keptOf(records []keep.Record) []Kept {
	kept := []Kept{}
	for _, r := range records {
		kept = append(kept, Kept{Scenario: r.Scenario, Namespace: r.Namespace, Evidence: r.Evidence})
	}
	return kept
}

// newScenarios starts the server. The caller must call close.
func newScenarios(l *Loop) *scenarios {
	s := &scenarios{loop: l, git: git.Repository{Dir: l.Root.Path, Env: l.Env}}
	s.configure(l.maker.project)
	s.failpoints.Store(new(map[string]string))
	s.images.Store(new(map[string]string))
	s.server = keep.NewServer(keep.Options{Loop: s, Tap: l.tap, Cluster: Namespaces(l.Root), Revision: s.git.Revision})
	s.following = try(l.life, s.follow)
	return s
}

func (s *scenarios) configure(project *config.Project) { s.max.Store(int64(project.Keep.Max)) }

func (s *scenarios) pointerPath() string { return filepath.Join(StateDir(s.loop.Root), pointerFile) }

// announce writes the pointer to the socket.
func (s *scenarios) announce() {
	content, err := json.Marshal(struct {
		Version int    `json:"version"`
		Socket  string `json:"socket"`
	}{1, SocketPath(s.loop.Root)})
	if err == nil {
		err = disk.WritePrivate(s.pointerPath(), append(content, '\n'))
	}
	if err != nil {
		s.Notice("tests that `devloop test` does not start will not find this loop: " + err.Error())
	}
}

func (s *scenarios) close() {
	_ = os.Remove(s.pointerPath())
	s.following.abandon()
	s.recording.Wait()
	s.server.Close()
}

func (s *scenarios) follow(ctx context.Context) error {
	resumed := false
	for batch := range s.loop.board.feed.batches(ctx, true) {
		for _, e := range batch {
			if e.Type == EventStatus {
				s.server.SetPaused(e.Status.Debug.Paused || e.Status.Debug.Waiting)
			} else if e.warning {
				s.server.TellRuns(e.Text)
			} else if e.Type == EventProblem && e.Problem.Stage == StageOperator {
				s.server.TellRuns("during this run, " + e.Problem.Error())
			} else if e.Type == EventRoundEnded && e.Round.Outcome == Succeeded {
				// An earlier loop's clean-up needs the operator, for its finalizers.
				first := !resumed
				if resumed = true; first {
					s.server.Reap()
				}
				s.recording.Go(func() { s.record(context.WithoutCancel(ctx), e.Round, first) })
			}
		}
	}
	return nil
}

// record notes the stages of a start, and of a reload of changed files. Other rounds are too
// unlike each other to be compared.
func (s *scenarios) record(ctx context.Context, round *Round, first bool) {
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
	if err := timing.Append(timing.Path(StateDir(s.loop.Root)), samples...); err != nil {
		s.Notice("cannot record timings: " + err.Error())
	}
}

// Hold implements keep.Loop.
func (s *scenarios) Hold(ctx context.Context, h keep.Hold) (func(), error) {
	release, err := s.loop.Hold(ctx, h)
	return release, refusal(err)
}

// Restart implements keep.Loop.
func (s *scenarios) Restart(ctx context.Context) error { return refusal(s.loop.Restart(ctx)) }

// Switch implements keep.Loop.
func (s *scenarios) Switch(ctx context.Context, version string) error {
	return refusal(s.loop.Switch(ctx, version))
}

func refusal(err error) error {
	if err == nil {
		return nil
	}
	problem := problemOf("loop", err)
	return &keep.Refusal{Stage: problem.Stage, Message: problem.Message, Output: problem.Output}
}

// State implements keep.Loop.
func (s *scenarios) State() keep.State {
	status := s.loop.board.current()
	return keep.State{
		Build: status.Operator.Build, Provider: string(status.Cluster.Provider), Mode: string(status.Mode),
		Pods: status.Cluster.RunsPods(), Max: int(s.max.Load()), Failpoints: *s.failpoints.Load(),
		Images: *s.images.Load(),
	}
}

// Log implements keep.Loop.
func (s *scenarios) Log(since time.Time) (lines []string) {
	for batch := range s.loop.board.feed.batches(s.loop.life, true) {
		for _, e := range batch {
			if e.Type == EventLog && e.Time.After(since.Add(-logSlack)) {
				lines = append(lines, e.Text)
			}
		}
		break
	}
	return lines
}

// Notice implements keep.Loop.
func (s *scenarios) Notice(text string) { s.loop.board.Notice(text) }

// SetKept implements keep.Loop.
func (s *scenarios) SetKept(records []keep.Record) {
	if kept := keptOf(records); !slices.Equal(kept, s.loop.board.current().Kept) {
		s.loop.board.update(func(status *Status) { status.Kept = kept })
	}
}
