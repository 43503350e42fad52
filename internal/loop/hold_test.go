package loop

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
)

func TestAdmit(t *testing.T) {
	granted := func(h Hold) *hold { return &hold{Hold: h, granted: true} }
	asks := func(h Hold) *hold { return &hold{Hold: h} }
	for name, c := range map[string]struct {
		holds   []*hold
		profile string
		behind  bool
		failure *Problem
		// want has a word for each hold, and then the next round's cause.
		want string
	}{
		"scenarios share":                    {holds: []*hold{granted(Hold{}), asks(Hold{})}, want: "held held"},
		"alone waits, and is overtaken":      {holds: []*hold{granted(Hold{}), asks(Hold{Alone: true}), asks(Hold{})}, want: "held waits held"},
		"alone shuts others out":             {holds: []*hold{granted(Hold{Run: true}), asks(Hold{Alone: true}), asks(Hold{})}, want: "held held waits"},
		"a profile waits for the others":     {holds: []*hold{asks(Hold{Profile: "fast"}), asks(Hold{})}, want: "waits held"},
		"then it is switched to":             {holds: []*hold{asks(Hold{Profile: "fast"})}, want: "waits profile fast"},
		"its group goes first":               {profile: "fast", holds: []*hold{asks(Hold{}), asks(Hold{Profile: "fast"})}, want: "waits held"},
		"it stays within a run":              {profile: "fast", holds: []*hold{granted(Hold{Run: true})}, want: "held"},
		"the default comes back":             {profile: "fast", want: "the default profile"},
		"an unknown profile":                 {holds: []*hold{asks(Hold{Profile: "fasd"})}, want: `did you mean "fast"?`},
		"a run waits for the disk":           {behind: true, holds: []*hold{granted(Hold{}), asks(Hold{Run: true})}, want: "held waits"},
		"a failed build refuses":             {failure: &Problem{Message: "broken"}, holds: []*hold{asks(Hold{Run: true})}, want: "broken"},
		"a run does not take an older build": {failure: &Problem{Stage: StageDebugger, Message: "detach"}, holds: []*hold{asks(Hold{Run: true})}, want: "detach"},
		"a test started by hand does":        {failure: &Problem{Stage: StageDebugger}, holds: []*hold{asks(Hold{})}, want: "held"},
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
