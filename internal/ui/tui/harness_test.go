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

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// escapeSequence would set the terminal's title if it were drawn unescaped.
const escapeSequence = "\x1b]0;owned\a"

// backend records what the keys ask for. A run reports what is sent to steps, until steps is closed.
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

func (b *backend) Sync(_ context.Context, r api.Request) (api.Status, error) {
	b.record("sync %s", joined(" ", r.Operator, pick(r.Force, "force", string(r.Mode))))
	return api.Status{}, b.refuse
}

func (b *backend) Pause(_ context.Context, on bool) error { b.record("pause %v", on); return nil }

func (b *backend) Scenarios(context.Context, bool) (all []scenario.Scenario, failed []string, err error) {
	for _, name := range []string{"create", "scale-up", "scale-down"} {
		all = append(all, scenario.Scenario{ID: name, Name: name})
	}
	return all, nil, nil
}

func (b *backend) Run(ctx context.Context, ids []string, debug bool, report func(scenario.Event)) (scenario.Report, error) {
	b.steps = make(chan scenario.Event)
	b.record("%s %s", pick(debug, "debug", "run"), strings.Join(ids, " "))
	began := time.Now()
	var results []scenario.Result
	for {
		select {
		case e, more := <-b.steps:
			if !more {
				return scenario.NewReport(began, results), nil
			}
			e.Time = time.Now()
			if e.Result != nil {
				results = append(results, *e.Result)
			}
			report(e)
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

func (b *backend) Evidence(dir string) ([]evidence.Section, error) {
	return []evidence.Section{{Title: "Events", Text: "events in " + dir + escapeSequence}, {Title: "A new kind", Text: strings.Repeat("filler\n", 100) + "the needle"}}, nil
}

func (b *backend) Timeline(namespace string) string { return "create things in " + namespace }

func (b *backend) LastFailure(scenario.Scenario) string { return "" }

func (b *backend) Resources(context.Context) (namespace.Listing, error) {
	b.record("list")
	return namespace.Listing{Objects: []namespace.Object{{
		Kind: "Appliance", Namespace: "default", Name: "sample", Created: time.Now(),
		Conditions: []evidence.Condition{{Type: "Ready", Status: "False", Reason: "Broken" + escapeSequence}},
	}}}, b.refuse
}

func (b *backend) Namespace(_ context.Context, name string) (namespace.Listing, error) {
	return namespace.Listing{Objects: []namespace.Object{{Kind: "ConfigMap", Namespace: name, Name: "inner", Created: time.Now()}}, Events: []string{"it happened"}}, nil
}

func (b *backend) Describe(_ context.Context, o namespace.Object) ([]evidence.Section, error) {
	return []evidence.Section{{Title: "YAML", Text: "name: " + o.Name}}, nil
}

func (b *backend) Why(_ context.Context, q api.WhyQuery) (api.Why, error) {
	failed := api.Reconcile{Controller: "appliance", Cause: api.CauseStart, Error: "too small" + escapeSequence}
	return api.Why{Object: q.Kind + "/" + q.Name, Namespace: q.Namespace, Reconciles: []api.Reconcile{failed}}, nil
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
	events   chan api.Event
	messages chan tea.Msg
	status   api.Status
	quit     bool
}

func healthy() api.Status {
	return api.Status{
		Running: true, Project: "/src/appliance", Mode: config.ModePod, Reload: config.ReloadSwap,
		Cluster: api.Cluster{Name: "devloop-appliance", Provider: config.ProviderKind}, Operator: api.Operator{State: api.Running, Build: "3f9a1c"},
	}
}

// onScreen runs a test on an 80×24 screen of a healthy loop.
func onScreen(t *testing.T, test func(s *screen)) {
	synctest.Test(t, func(t *testing.T) {
		s := &screen{t: t, backend: &backend{}, events: make(chan api.Event, 10000), messages: make(chan tea.Msg, 1000)}
		ctx, stop := context.WithCancel(t.Context())
		s.m = newModel(ctx, Options{Backend: s.backend, Events: func(yield func(api.Event) bool) {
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
		s.set(func(status *api.Status) { *status = healthy() })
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
			// This orders what the commands wrote to the backend before what the test reads.
			synctest.Wait()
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

func (s *screen) emit(events ...api.Event) {
	for _, e := range events {
		e.Time = time.Now()
		s.events <- e
	}
	s.pass(3 * batchTime)
}

func (s *screen) set(change func(*api.Status)) {
	change(&s.status)
	// The loop lists the first operator too.
	now := &s.status
	first := api.NamedOperator{Name: config.FirstOperator, Operator: now.Operator, Mode: now.Mode, Reload: now.Reload, WantedMode: now.WantedMode, Debug: now.Debug}
	now.Operators = append([]api.NamedOperator{first}, now.Operators[min(1, len(now.Operators)):]...)
	s.emit(api.Event{Type: api.EventStatus, Status: new(s.status)})
}

func (s *screen) log(lines ...string) {
	var events []api.Event
	for _, line := range lines {
		events = append(events, api.Event{Type: api.EventLog, Text: line})
	}
	s.emit(events...)
}

func (s *screen) reload(number int, file string) {
	now := time.Now()
	round := api.Round{Number: number, Cause: file, Files: []string{file}, Began: now}
	ended := round
	ended.Outcome, ended.Seconds = api.RoundSucceeded, 4
	ended.Stages = []api.Stage{{Name: "build", Began: now, Seconds: 3, Ended: true}, {Name: "swap", Began: now.Add(3 * time.Second), Seconds: 1, Ended: true}}
	s.emit(api.Event{Type: api.EventRoundBegan, Round: &round}, api.Event{Type: api.EventRoundEnded, Round: &ended})
}

// text returns the screen without its styles. It also checks the frame's size, and that no control character got through.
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
