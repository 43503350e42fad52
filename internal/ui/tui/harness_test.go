package tui

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/devloop-k8s/devloop/internal/browse"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// hostile retitles a terminal that obeys it.
const hostile = "\x1b]0;owned\a"

// backend records what the keys ask for. A run reports what is sent to steps, until that is closed.
type backend struct {
	mu     sync.Mutex
	calls  []string
	refuse error
	steps  chan scenario.Event
	edited func()
}

func (b *backend) record(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls = append(b.calls, fmt.Sprintf(format, args...))
}

func (b *backend) Sync(_ context.Context, r loop.Request) (loop.Status, error) {
	b.record("sync %s", pick(r.Insist, "insist", string(r.Mode)))
	return loop.Status{}, b.refuse
}

func (b *backend) Pause(_ context.Context, on bool) error { b.record("pause %v", on); return nil }

func (b *backend) Scenarios(context.Context) (all []scenario.Scenario, failed []string, err error) {
	for _, name := range []string{"create", "scale-up", "scale-down"} {
		all = append(all, scenario.Scenario{ID: name, Name: name})
	}
	return all, nil, nil
}

func (b *backend) Run(ctx context.Context, ids []string, debug bool, tell func(scenario.Event)) (scenario.Report, error) {
	b.steps = make(chan scenario.Event)
	b.record("%s %s", pick(debug, "debug", "run"), strings.Join(ids, " "))
	began := time.Now()
	var results []scenario.Result
	for {
		select {
		case e, more := <-b.steps:
			if !more {
				return scenario.NewReport(began, results), nil
			} else if e.Time = time.Now(); e.Result != nil {
				results = append(results, *e.Result)
			}
			tell(e)
		case <-ctx.Done():
			return scenario.Report{}, ctx.Err()
		}
	}
}

func (b *backend) WatchScenarios(ctx context.Context, edited func()) error {
	b.edited = edited
	<-ctx.Done()
	return nil
}

func (b *backend) Evidence(dir string) ([]keep.Section, error) {
	return []keep.Section{{Title: "Events", Text: "events in " + dir + hostile}, {Title: "A new kind", Text: strings.Repeat("filler\n", 100) + "the needle"}}, nil
}

func (b *backend) Timeline(namespace string) string { return "create things in " + namespace }

func (b *backend) LastFailure(scenario.Scenario) string { return "" }

func (b *backend) Resources(context.Context) (browse.Listing, error) {
	b.record("list")
	return browse.Listing{Objects: []browse.Object{{
		Kind: "Appliance", Namespace: "default", Name: "sample", Created: time.Now(),
		Conditions: []browse.Condition{{Type: "Ready", Status: "False", Reason: "Broken" + hostile}},
	}}}, b.refuse
}

func (b *backend) Namespace(_ context.Context, name string) (browse.Listing, error) {
	return browse.Listing{Objects: []browse.Object{{Kind: "ConfigMap", Namespace: name, Name: "inner", Created: time.Now()}}, Events: []string{"it happened"}}, nil
}

func (b *backend) Describe(_ context.Context, o browse.Object) ([]keep.Section, error) {
	return []keep.Section{{Title: "YAML", Text: "name: " + o.Name}}, nil
}

func (b *backend) Shell(namespace string) (*exec.Cmd, error) {
	return nil, errors.New("no shell in " + namespace)
}

func (b *backend) DeleteKept(_ context.Context, namespace string) error {
	b.record("delete %s", namespace)
	return nil
}

// screen stands in for Bubble Tea's event loop, on a synthetic clock.
type screen struct {
	*backend
	t        *testing.T
	m        *model
	events   chan loop.Event
	messages chan tea.Msg
	status   loop.Status
	quit     bool
}

func healthy() loop.Status {
	return loop.Status{
		Running: true, Project: "/src/appliance", Mode: config.ModePod, Reload: config.ReloadSwap,
		Cluster: cluster.Info{Name: "devloop-appliance", Provider: config.ProviderKind}, Operator: loop.Operator{State: deploy.Running, Build: "3f9a1c"},
	}
}

// onScreen runs a test on an 80×24 screen of a healthy loop.
func onScreen(t *testing.T, test func(s *screen)) {
	synctest.Test(t, func(t *testing.T) {
		s := &screen{t: t, backend: &backend{}, events: make(chan loop.Event, 10000), messages: make(chan tea.Msg, 1000)}
		ctx, stop := context.WithCancel(t.Context())
		s.m = newModel(ctx, Options{Backend: s.backend, Events: func(yield func(loop.Event) bool) {
			for {
				select {
				case e, more := <-s.events:
					if !more || !yield(e) {
						return
					}
				case <-ctx.Done():
					return
				}
			}
		}})
		defer func() {
			stop()
			<-time.After(2 * flashTime)
		}()
		s.start(s.m.Init())
		s.send(tea.WindowSizeMsg{Width: 80, Height: 24})
		s.set(func(status *loop.Status) { *status = healthy() })
		test(s)
	})
}

func (s *screen) start(cmd tea.Cmd) {
	if cmd != nil {
		go func() { s.messages <- cmd() }()
	}
}

// pass handles messages until some time has gone by.
func (s *screen) pass(d time.Duration) {
	for over := time.After(d); ; {
		select {
		case <-over:
			return
		case msg := <-s.messages:
			switch msg := msg.(type) {
			case tea.BatchMsg:
				for _, cmd := range msg {
					s.start(cmd)
				}
			case tea.QuitMsg:
				s.quit = true
			default:
				_, cmd := s.m.Update(msg)
				s.start(cmd)
				s.m.View()
			}
		}
	}
}

func (s *screen) send(msg tea.Msg) {
	s.messages <- msg
	s.pass(3 * batchTime)
}

var namedKeys = map[string]rune{
	"enter": tea.KeyEnter, "esc": tea.KeyEscape, "tab": tea.KeyTab, "space": tea.KeySpace, "up": tea.KeyUp, "down": tea.KeyDown, "right": tea.KeyRight,
}

// press takes the names of keys, and types any other word.
func (s *screen) press(words string) {
	for word := range strings.FieldsSeq(words) {
		if code, named := namedKeys[word]; named {
			s.send(tea.KeyPressMsg{Code: code, Text: pick(code == tea.KeySpace, " ", "")})
			continue
		}
		for _, r := range word {
			s.send(tea.KeyPressMsg{Code: r, Text: string(r)})
		}
	}
}

func (s *screen) emit(events ...loop.Event) {
	for _, e := range events {
		e.Time = time.Now()
		s.events <- e
	}
	s.pass(3 * batchTime)
}

func (s *screen) set(change func(*loop.Status)) {
	change(&s.status)
	s.emit(loop.Event{Type: loop.EventStatus, Status: new(s.status)})
}

func (s *screen) log(lines ...string) {
	var events []loop.Event
	for _, line := range lines {
		events = append(events, loop.Event{Type: loop.EventLog, Text: line})
	}
	s.emit(events...)
}

func (s *screen) reload(number int, file string) {
	now := time.Now()
	round := loop.Round{Number: number, Cause: file, Files: []string{file}, Began: now}
	ended := round
	ended.Outcome, ended.Seconds = loop.Succeeded, 4
	ended.Stages = []loop.Stage{{Name: "build", Began: now, Seconds: 3, Ended: true}, {Name: "swap", Began: now.Add(3 * time.Second), Seconds: 1, Ended: true}}
	s.emit(loop.Event{Type: loop.EventRoundBegan, Round: &round}, loop.Event{Type: loop.EventRoundEnded, Round: &ended})
}

// text is the screen without its styles. It checks what holds for every frame.
func (s *screen) text() string {
	s.t.Helper()
	content := s.m.View().Content
	rows := strings.Split(content, "\n")
	if len(rows) != s.m.height || slices.ContainsFunc(rows, func(row string) bool { return widthOf(row) > s.m.width }) {
		s.t.Fatalf("the frame is not %d×%d:\n%s", s.m.width, s.m.height, content)
	} else if strings.Contains(content, "\x1b]") || strings.ContainsAny(content, "\a\r\t") {
		s.t.Fatalf("the frame holds a control character: %q", content)
	}
	return ansi.Strip(content)
}

func (s *screen) shows(parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if text := s.text(); !strings.Contains(text, part) {
			s.t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func (s *screen) hides(parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if text := s.text(); strings.Contains(text, part) {
			s.t.Fatalf("%q is on:\n%s", part, text)
		}
	}
}

// asked checks what the backend was asked for since the last check.
func (s *screen) asked(want ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.calls, want) {
		s.t.Fatalf("the backend was asked for %q; want %q", s.calls, want)
	}
	s.calls = nil
}
