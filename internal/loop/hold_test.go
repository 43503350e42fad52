package loop

import (
	"cmp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/keep"
)

func TestAdmit(t *testing.T) {
	granted := func(h keep.Hold) *hold { return &hold{Hold: h, granted: true} }
	asks := func(h keep.Hold) *hold { return &hold{Hold: h} }
	for name, c := range map[string]struct {
		holds   []*hold
		profile string
		behind  bool
		failure *Problem
		// want has a word for each hold, and then the next round's cause.
		want string
	}{
		"scenarios share":                    {holds: []*hold{granted(keep.Hold{}), asks(keep.Hold{})}, want: "held held"},
		"alone waits, and is overtaken":      {holds: []*hold{granted(keep.Hold{}), asks(keep.Hold{Alone: true}), asks(keep.Hold{})}, want: "held waits held"},
		"alone shuts others out":             {holds: []*hold{granted(keep.Hold{Run: true}), asks(keep.Hold{Alone: true}), asks(keep.Hold{})}, want: "held held waits"},
		"a profile waits for the others":     {holds: []*hold{asks(keep.Hold{Profile: "fast"}), asks(keep.Hold{})}, want: "waits held"},
		"then it is switched to":             {holds: []*hold{asks(keep.Hold{Profile: "fast"})}, want: "waits profile fast"},
		"its group goes first":               {profile: "fast", holds: []*hold{asks(keep.Hold{}), asks(keep.Hold{Profile: "fast"})}, want: "waits held"},
		"it stays within a run":              {profile: "fast", holds: []*hold{granted(keep.Hold{Run: true})}, want: "held"},
		"the default comes back":             {profile: "fast", want: "the default profile"},
		"an unknown profile":                 {holds: []*hold{asks(keep.Hold{Profile: "fasd"})}, want: `did you mean "fast"?`},
		"a run waits for the disk":           {behind: true, holds: []*hold{granted(keep.Hold{}), asks(keep.Hold{Run: true})}, want: "held waits"},
		"a failed build refuses":             {failure: &Problem{Message: "broken"}, holds: []*hold{asks(keep.Hold{Run: true})}, want: "broken"},
		"a run does not take an older build": {failure: &Problem{Stage: StageDebugger, Message: "detach"}, holds: []*hold{asks(keep.Hold{Run: true})}, want: "detach"},
		"a test started by hand does":        {failure: &Problem{Stage: StageDebugger}, holds: []*hold{asks(keep.Hold{})}, want: "held"},
	} {
		l := &Loop{board: newBoard(Status{}), release: &deploy.Release{}, profiles: map[string]config.Profile{"fast": {}}, profile: c.profile}
		l.board.fail(c.failure)
		for _, h := range c.holds {
			h.answer = make(chan error, 1)
			l.holds = append(l.holds, h)
		}
		next, _ := l.admit(c.behind)
		var words []string
		for _, h := range c.holds {
			switch {
			case h.granted:
				words = append(words, "held")
			case len(h.answer) == 0:
				words = append(words, "waits")
			default:
				text := (<-h.answer).Error()
				words = append(words, strings.TrimSpace(text[strings.LastIndex(text, ";")+1:]))
			}
		}
		if got := strings.TrimSpace(strings.Join(append(words, next.why), " ")); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAdmitAfterACrash(t *testing.T) {
	crashed := deploy.Health{State: deploy.Crashed, Fault: &deploy.OperatorError{Reason: "it crashed"}}
	synctest.Test(t, func(t *testing.T) {
		l := &Loop{board: newBoard(Status{}), release: &deploy.Release{}}
		ask := func() *hold {
			h := &hold{answer: make(chan error, 1)}
			l.holds = []*hold{h}
			l.admit(false)
			return h
		}
		l.board.Health(crashed)
		h := ask()
		if len(h.answer) > 0 {
			t.Fatalf("a scenario did not wait for the restart: %v", <-h.answer)
		}
		l.board.Health(deploy.Health{State: deploy.Running})
		<-l.board.freed
		if l.admit(false); !h.granted {
			t.Fatal("it was not let in once the operator ran again")
		}

		l.board.Health(crashed)
		h = ask()
		for began := time.Now(); len(h.answer) == 0; l.admit(false) {
			if <-l.board.freed; time.Since(began) != recoveryPatience {
				t.Fatalf("the loop was woken after %s", time.Since(began))
			}
			l.board.Health(crashed)
		}
		if err := <-h.answer; err == nil || len(ask().answer) == 0 {
			t.Errorf("with an operator that stays down the answer is %v; want a refusal, and the next one at once", err)
		}
	})
}

func TestByScenario(t *testing.T) {
	for name, c := range map[string]struct {
		loop     *Loop
		requests []*request
		files    []string
		want     bool
	}{
		"a save":                    {files: []string{"/restart"}},
		"the user's reload":         {requests: []*request{{Request: Request{Insist: true}}}},
		"a restart":                 {requests: []*request{{Request: Request{restart: true}}}, want: true},
		"a version":                 {requests: []*request{{Request: Request{version: new("main")}}}, want: true},
		"the working version again": {loop: &Loop{pinned: &deploy.Release{}}, want: true},
		"a profile":                 {loop: &Loop{holds: []*hold{{Hold: keep.Hold{Profile: "fast"}}}}, want: true},
		"the default profile again": {loop: &Loop{profile: "fast"}, want: true},
	} {
		l := cmp.Or(c.loop, &Loop{})
		l.board, l.release, l.profiles = newBoard(Status{}), &deploy.Release{}, map[string]config.Profile{"fast": {}}
		next, due := l.decide(c.requests, false, c.files, false)
		var round Round
		if round.Cause, round.Files = next.describe("/"); !due || round.ByScenario() != c.want {
			t.Errorf("%s: due = %t, and ByScenario of %q = %t", name, due, round.Cause, round.ByScenario())
		}
	}
}
