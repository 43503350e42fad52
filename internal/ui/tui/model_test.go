package tui

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

var compileError = &api.Problem{Stage: "build", Message: "the build failed", Output: "# example.com/m\ninternal/a.go:12:3: undefined: x"}

func debugged(s *api.Status) {
	s.Mode, s.Debug = config.ModeDebug, api.Debug{Address: "127.0.0.1:2345", Clients: []string{"DAP"}, Paused: true, File: "/src/appliance/a.go", Line: 7}
}

func TestStates(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*api.Status)
		want   []string
	}{
		"healthy":    {func(*api.Status) {}, []string{"✓ up to date", "3f9a1c", "pod mode", "kind cluster devloop-appliance"}},
		"paused":     {func(s *api.Status) { s.Paused, s.Operator.Stale = true, true }, []string{"STALE until r or p", "watching paused", "p resume"}},
		"under test": {func(s *api.Status) { s.Held, s.Operator.Stale = true, true }, []string{"STALE until the scenarios end"}},
		"debugged":   {debugged, []string{"debug mode", "127.0.0.1:2345; attached: DAP; paused at a.go:7"}},
		"compile error": {func(s *api.Status) { s.Problem, s.Operator.Stale = compileError, true },
			[]string{"STALE", "✗ the build failed", "internal/a.go:12:3: undefined: x"}},
		"crash": {func(s *api.Status) {
			s.Operator.State = api.Crashed
			s.Problem = &api.Problem{Stage: api.StageOperator, Message: "the operator exited", Output: strings.Repeat("noise\n", 30) +
				"panic: boom" + escapeSequence + "\n\ngoroutine 1 [running]:\nlib.F()\n\t/mod/lib/f.go:3 +0x1\nmain.main()\n\t/src/appliance/cmd/main.go:42 +0x1"}
		}, []string{"✗ CRASHED", "the operator exited at cmd/main.go:42", `panic: boom\x1b]0;owned\a`}},
		"first compile": {func(s *api.Status) {
			began := time.Now().Add(-75 * time.Second)
			s.Operator = api.Operator{State: api.Starting}
			s.Round = &api.Round{Number: 1, Cause: "start", Began: began, Stages: []api.Stage{
				{Name: "cluster", Began: began, Detail: "starting the control plane"}, {Name: "build", Began: began, Done: 400, Total: 800, Detail: "400 of 800 packages compiled"},
			}}
		}, []string{"starting the control plane", "1m15s ■■■■■■■■■■·········· 400 of 800"}},
	} {
		t.Run(name, func(t *testing.T) {
			onScreen(t, func(s *screen) {
				s.set(c.change)
				s.shows(c.want...)
				s.send(tea.WindowSizeMsg{Width: 200, Height: 60})
				s.shows(c.want...)
			})
		})
	}
}

func TestProblemClearsItself(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.set(func(s *api.Status) { s.Problem = compileError })
		s.press("esc")
		s.shows("the build failed")
		s.hides("undefined")
		s.press("e")
		s.shows("# example.com/m", "undefined")
		s.set(func(s *api.Status) { s.Problem = nil })
		s.hides("the build failed", "undefined")
	})
}

func TestReloadBars(t *testing.T) {
	onScreen(t, func(s *screen) {
		for i := range 6 {
			s.reload(i+2, fmt.Sprintf("internal/controller/of/some/depth/file%d.go", i))
		}
		s.emit(api.Event{Type: api.EventRoundEnded, Round: &api.Round{Number: 8, Cause: "restart", Outcome: api.RoundSucceeded}})
		s.shows("✓ #7 file5.go", "✓ #5 file3.go", "4.0s ■■■■■■■■■■□□□  ■ build 3.0s □ swap 1.0s", "━━━ #7")
		s.hides("✓ #2", "restart")
		s.press("H")
		s.shows("✓ #2 file0.go", "✓ #8 restart")
	})
}

func TestLoopKeys(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*api.Status)
		keys   string
		want   []string
		quit   bool
	}{
		"pod":               {func(*api.Status) {}, "r p d m", []string{"sync force", "pause true", "sync debug", "sync host"}, false},
		"host":              {func(s *api.Status) { s.Mode, s.Paused = config.ModeHost, true }, "m p", []string{"sync pod", "pause false"}, false},
		"no pods":           {func(s *api.Status) { s.Mode, s.Cluster.Provider = config.ModeHost, config.ProviderEmbedded }, "m", nil, false},
		"debug and back":    {func(s *api.Status) { s.Mode = config.ModeDebug }, "d", []string{"sync pod"}, false},
		"debug was refused": {func(s *api.Status) { s.Mode, s.WantedMode = config.ModeHost, config.ModeDebug }, "d", []string{"sync host"}, false},
		"declined":          {debugged, "r n d esc m enter q n", nil, false},
		"confirmed":         {debugged, "r y q y", []string{"sync force"}, true},
		"quit":              {func(*api.Status) {}, "q", nil, true},
		"q closes help":     {func(*api.Status) {}, "? q", nil, false},
		"typing a search":   {func(*api.Status) {}, "/ rpdmq enter", nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			onScreen(t, func(s *screen) {
				s.set(c.change)
				s.press(c.keys)
				s.asked(c.want...)
				if s.quit != c.quit {
					s.t.Errorf("quit is %v", s.quit)
				}
			})
		})
	}
}

func TestPickingAnOperator(t *testing.T) {
	onScreen(t, func(s *screen) {
		webhook := api.NamedOperator{Name: "webhook", Operator: api.Operator{State: api.Crashed, Build: "77aa00"}, Mode: config.ModeHost}
		s.set(func(s *api.Status) { s.Operators = append(s.Operators, webhook) })
		s.emit(api.Event{Type: api.EventLog, Text: "from the first"}, api.Event{Type: api.EventLog, Operator: "webhook", Text: "from the second"})
		s.shows("✗ CRASHED", "[operator] running, pod", "webhook  crashed, host", "from the first")
		s.hides("from the second")
		s.press("o m")
		s.shows("[webhook]", "77aa00", "host mode", "from the second")
		s.hides("from the first")
		s.asked("sync webhook pod")
		s.set(func(s *api.Status) { s.Operators = s.Operators[:1] })
		s.shows("✓ up to date", "from the first")
		s.hides("webhook")
	})
}

func TestRefusalIsShown(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.refuse = errors.New("the port is taken")
		s.press("d")
		s.shows("✗ the port is taken")
		s.pass(flashTime)
		s.shows("? keys")
	})
}

func TestEndsWithTheLoop(t *testing.T) {
	onScreen(t, func(s *screen) {
		close(s.events)
		s.pass(time.Second)
		if !s.quit || !s.m.loopEnded {
			s.t.Error("the screen stayed open after the loop ended")
		}
	})
}

func TestEveryViewAtEverySize(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.reload(2, "世界"+escapeSequence+".go")
		s.log(escapeSequence, strings.Repeat("世", 1<<19), "a\rb\tc")
		s.set(func(s *api.Status) {
			debugged(s)
			s.Problem, s.Kept = compileError, []api.Kept{{Scenario: escapeSequence, Namespace: "ns"}}
		})
		for _, keys := range []string{"1", "up up enter", "esc c", "esc 2", "3", "enter", "?", "H", "e"} {
			s.press(keys)
			for _, size := range [][2]int{{1, 1}, {39, 5}, {40, 12}, {149, 13}, {150, 12}, {200, 60}, {80, 24}} {
				s.send(tea.WindowSizeMsg{Width: size[0], Height: size[1]})
				s.text()
			}
		}
	})
}

func TestHelpListsEveryPane(t *testing.T) {
	onScreen(t, func(s *screen) {
		s.press("?")
		s.shows("reload now", "stop the loop; the cluster is kept")
		s.press("G")
		s.shows("delete a kept namespace")
	})
}
