package loop

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/testrun"
)

var goodRelease = &release.Release{Profiles: map[string]config.Profile{"fast": {}}}

// runPatch has the operator run a patched binary.
func runPatch(s *state) {
	patched := *goodRelease
	patched.Operators = []release.Operator{{Program: release.Program{Binary: build.Binary{Patch: &build.Patch{}}}}}
	s.wanted.release, s.observed.release = &patched, &patched
}

// steady returns the state of a loop whose operator is up to date, after change has been applied to it.
func steady(change func(*state)) state {
	s := state{wanted: wanted{release: goodRelease}, observed: observed{release: goodRelease, converged: true}}
	if change != nil {
		change(&s)
	}
	return s
}

func granted(h testrun.Hold) *hold { return &hold{Hold: h, granted: true} }
func asked(h testrun.Hold) *hold   { return &hold{Hold: h} }

func TestDecide(t *testing.T) {
	saved, held := []string{"/a.go"}, []*hold{granted(testrun.Hold{Alone: true})}
	ask := func(r api.Request) []*request { return []*request{{Request: r}} }
	continued, restarted := []*request{{fromEditor: true}}, []*request{{fromEditor: true, restart: true}}
	starting := api.Status{Operators: []api.NamedOperator{{Operator: api.Operator{State: api.Running}}, {Operator: api.Operator{State: api.Starting}}}}
	running := api.Status{Operators: []api.NamedOperator{{Operator: api.Operator{State: api.Running}}}}
	for name, c := range map[string]struct {
		state func(*state)
		facts facts
		// want is the next round's cause and flags, and then what becomes of the request.
		want       string
		byScenario bool
	}{
		"nothing happens":            {},
		"a save":                     {facts: facts{files: saved}, want: "a.go build"},
		"a save of a file 'restart'": {facts: facts{files: []string{"/restart"}}, want: "restart build"},
		"a save while paused":        {facts: facts{files: saved, status: api.Status{Paused: true}}},
		"and a test that waits":      {facts: facts{files: saved, status: api.Status{Paused: true}, holds: []*hold{asked(testrun.Hold{Run: true})}}, want: "a.go build stock"},
		"a save during a hold":       {facts: facts{files: saved, holds: held}},

		"a sync with nothing to do":      {facts: facts{requests: ask(api.Request{})}, want: "answered"},
		"a sync after a save":            {facts: facts{requests: ask(api.Request{}), files: saved}, want: "a.go build"},
		"a sync after a save, when held": {facts: facts{requests: ask(api.Request{}), files: saved, holds: held}, want: "postponed"},
		"a reload":                       {facts: facts{requests: ask(api.Request{Force: true})}, want: "reload build"},
		"a reload that saw a failure":    {facts: facts{requests: ask(api.Request{Force: true}), justFailed: true}, want: "answered"},
		"a reload during a hold":         {facts: facts{requests: ask(api.Request{Force: true}), holds: held}, want: "answered owed"},
		"is carried out after it":        {state: func(s *state) { s.wanted.reload = true }, want: "reload build force"},
		"a confirmation":                 {facts: facts{requests: ask(api.Request{Confirm: true}), justFailed: true}, want: "reload build"},
		"another mode":                   {facts: facts{requests: ask(api.Request{Mode: config.ModeHost})}, want: "reload build"},
		"another mode during a hold":     {facts: facts{requests: ask(api.Request{Mode: config.ModeHost}), holds: held}, want: "postponed"},

		"a restart":                  {facts: facts{requests: []*request{{restart: true}}, holds: held, files: saved}, want: "restart stock", byScenario: true},
		"a version":                  {facts: facts{requests: []*request{{version: new("main")}}, holds: held}, want: "version main stock", byScenario: true},
		"a version lasts for a hold": {state: func(s *state) { s.wanted.version = &release.Release{} }, facts: facts{holds: held}},
		"and nobody is admitted to it": {state: func(s *state) { s.wanted.version = &release.Release{} }, facts: facts{holds: []*hold{asked(testrun.Hold{})}},
			want: "the working version interrupt stock", byScenario: true},
		"a profile":                 {facts: facts{holds: []*hold{asked(testrun.Hold{Profile: "fast"})}}, want: "profile fast interrupt stock", byScenario: true},
		"the default profile again": {state: func(s *state) { s.wanted.profile = "fast" }, want: "the default profile interrupt", byScenario: true},

		"a patch keeps running":           {state: runPatch},
		"even when a command asks":        {state: runPatch, facts: facts{requests: ask(api.Request{})}, want: "answered"},
		"no hold is granted on a patch":   {state: runPatch, facts: facts{holds: []*hold{asked(testrun.Hold{Run: true})}}, want: "the stock linker's build stock", byScenario: true},
		"a refused hold needs no link":    {state: runPatch, facts: facts{holds: []*hold{asked(testrun.Hold{})}, status: api.Status{Problem: &api.Problem{}}}},
		"a save under `test --watch`":     {facts: facts{files: saved, testing: true}, want: "a.go build stock"},
		"a patch dies":                    {state: runPatch, facts: facts{patchDied: true, requests: ask(api.Request{})}, want: "the stock linker's build stock", byScenario: true},
		"a save replaces it anyway":       {state: runPatch, facts: facts{patchDied: true, files: saved}, want: "a.go build"},
		"unless watching is paused":       {state: runPatch, facts: facts{patchDied: true, files: saved, status: api.Status{Paused: true}}, want: "the stock linker's build stock", byScenario: true},
		"a failed link is not repeated":   {state: runPatch, facts: facts{patchDied: true, justFailed: true}},
		"background work follows a round": {state: func(s *state) { s.observed.unprepared = true }, want: "prepare"},
		"but not if another is due":       {state: func(s *state) { s.observed.unprepared = true }, facts: facts{files: saved}, want: "a.go build"},

		"a build waits for the debugger": {state: func(s *state) { s.observed.deferred = true }, facts: facts{status: api.Status{Operators: []api.NamedOperator{{Debug: api.Debug{Paused: true}}}}}},
		"and then for a hold":            {state: func(s *state) { s.observed.deferred = true }, facts: facts{holds: held}},
		"and then starts":                {state: func(s *state) { s.observed.deferred = true }, want: causeContinued},
		"a continue takes it":            {state: func(s *state) { s.observed.deferred = true }, facts: facts{requests: continued}, want: causeContinued},
		"with a save since":              {state: func(s *state) { s.observed.deferred = true }, facts: facts{requests: continued, files: saved}, want: causeContinued + " build"},
		"but a scenario's goes ahead":    {state: func(s *state) { s.observed.deferred = true }, facts: facts{requests: continued, holds: held}, want: "answered"},
		"as does one with no new build":  {facts: facts{requests: continued}, want: "answered"},
		"an editor's restart builds":     {facts: facts{requests: restarted, files: saved}, want: "restart build"},
		"but not during a hold":          {facts: facts{requests: restarted, files: saved, holds: held}, want: "restart stock", byScenario: true},
		"until one of two pauses ends": {state: func(s *state) { s.observed.deferred, s.observed.debugged = true, []string{"a", "b"} },
			facts: facts{status: api.Status{Operators: []api.NamedOperator{{Name: "a", Debug: api.Debug{Paused: true}}, {Name: "b"}}}}, want: causeContinued},
		"even if another has begun since": {state: func(s *state) { s.observed.deferred, s.observed.debugged = true, []string{"b"} },
			facts: facts{status: api.Status{Operators: []api.NamedOperator{{Name: "a", Debug: api.Debug{Paused: true}}, {Name: "b"}}}}, want: causeContinued},
		"objects wait for the operator": {state: func(s *state) { s.observed.unfinished = true }, facts: facts{status: starting}},
		"until it runs":                 {state: func(s *state) { s.observed.unfinished = true }, facts: facts{status: running}, want: "the operator is ready for the rest of the manifests"},
		"but not after a failed build": {state: func(s *state) { s.observed.unfinished, s.wanted.releaseErr = true, errors.New("broken") },
			facts: facts{status: running}},
	} {
		next, d := decide(steady(c.state), c.facts)
		var words []string
		var round api.Round
		if d.next != nil {
			round.Cause, round.Files = d.next.describe("/")
			words = append(words, round.Cause)
		}
		flags := cmp.Or(d.next, &trigger{})
		for _, flag := range []struct {
			word string
			set  bool
		}{
			{"build", flags.build}, {"force", flags.force}, {"interrupt", flags.interrupt}, {"stock", flags.stock},
			{"prepare", d.prepare}, {"granted", len(d.grant) > 0},
			{"answered", len(d.answer) > 0}, {"postponed", len(d.postpone) > 0}, {"owed", next.wanted.reload},
		} {
			if flag.set {
				words = append(words, flag.word)
			}
		}
		if got := strings.Join(words, " "); got != c.want || round.ByScenario() != c.byScenario {
			t.Errorf("%s: got %q, by a scenario: %t; want %q, %t", name, got, round.ByScenario(), c.want, c.byScenario)
		}
	}
}

func TestAdmit(t *testing.T) {
	shared, alone, run, byHand, fast := testrun.Hold{}, testrun.Hold{Alone: true}, testrun.Hold{Run: true}, testrun.Hold{ByHand: true}, testrun.Hold{Profile: "fast"}
	broken := &api.Problem{Stage: api.StageBuild, Message: "broken"}
	crashed := &api.Problem{Stage: api.StageOperator, Message: "crashed"}
	for name, c := range map[string]struct {
		holds              []*hold
		profile            string
		behind, recovering bool
		problem            *api.Problem
		// want has a word for each hold, and then the next profile.
		want string
	}{
		"scenarios share":                    {holds: []*hold{granted(shared), asked(shared)}, want: "held held"},
		"alone waits, and is overtaken":      {holds: []*hold{granted(shared), asked(alone), asked(shared)}, want: "held waits held"},
		"alone shuts others out":             {holds: []*hold{granted(run), asked(alone), asked(shared)}, want: "held held waits"},
		"a profile waits for the others":     {holds: []*hold{asked(fast), asked(shared)}, want: "waits held"},
		"then it is switched to":             {holds: []*hold{asked(fast)}, want: "waits fast"},
		"its group goes first":               {profile: "fast", holds: []*hold{asked(shared), asked(fast)}, want: "waits held fast"},
		"it stays within a run":              {profile: "fast", holds: []*hold{granted(run)}, want: "held fast"},
		"the default comes back":             {profile: "fast", want: ""},
		"an unknown profile":                 {holds: []*hold{asked(testrun.Hold{Profile: "fasd"})}, want: `did you mean "fast"?`},
		"a run waits for the disk":           {behind: true, holds: []*hold{granted(shared), asked(run)}, want: "held waits"},
		"so does a test started by hand":     {behind: true, holds: []*hold{granted(byHand), asked(byHand)}, want: "held waits"},
		"a run's own scenarios do not":       {behind: true, holds: []*hold{granted(run), asked(shared)}, want: "held held"},
		"a failed build refuses":             {problem: broken, holds: []*hold{asked(run), asked(byHand)}, want: "broken broken"},
		"a run does not take an older build": {problem: &api.Problem{Stage: api.StageDebugger, Message: "detach"}, holds: []*hold{asked(run)}, want: "detach"},
		"a test started by hand does":        {problem: &api.Problem{Stage: api.StageDebugger}, holds: []*hold{asked(byHand)}, want: "held"},
		"a scenario waits for a restart":     {problem: crashed, recovering: true, holds: []*hold{asked(shared)}, want: "waits"},
		"but not for ever":                   {problem: crashed, holds: []*hold{asked(shared)}, want: "crashed"},
	} {
		f := facts{holds: c.holds, status: api.Status{Problem: c.problem}, recovering: c.recovering}
		if c.behind {
			f.files = []string{"a.go"}
		}
		a := admit(wanted{release: goodRelease, profile: c.profile}, f)
		var words []string
		for _, h := range c.holds {
			refused := slices.IndexFunc(a.refuse, func(r refusal) bool { return r.hold == h })
			switch {
			case h.granted || slices.Contains(a.grant, h):
				words = append(words, "held")
			case refused < 0:
				words = append(words, "waits")
			default:
				text := a.refuse[refused].problem.Message
				words = append(words, strings.TrimSpace(text[strings.LastIndex(text, ";")+1:]))
			}
		}
		if got := strings.TrimSpace(strings.Join(append(words, a.profile), " ")); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAfterConverge(t *testing.T) {
	newer := &release.Release{}
	crash, refused := &runner.OperatorError{Reason: "it crashed"}, &apply.ManifestError{Err: errors.New("invalid")}
	for name, c := range map[string]struct {
		err, releaseErr error
		want            string
	}{
		"success":                 {want: "converged, newer; error <nil>, problem <nil>"},
		"the operator crashes":    {err: crash, want: "converged, newer; error it crashed, problem <nil>"},
		"the debugger is at work": {err: runner.ErrDebugging, want: "deferred, newer; error the operator is being debugged, problem debugger"},
		"the cluster fails":       {err: errors.New("timeout"), want: "retry, newer; error timeout, problem deploy"},
		"a manifest is refused":   {err: refused, want: "converged, older; error invalid, problem deploy"},
		"the source is broken":    {releaseErr: errors.New("broken"), want: "converged, newer; error broken, problem build"},
		"both fail":               {err: errors.New("timeout"), releaseErr: errors.New("broken"), want: "retry, newer; error timeout, problem build"},
	} {
		s, res, problem := steady(func(s *state) { s.wanted.release, s.wanted.releaseErr = newer, c.releaseErr }).afterConverge(c.err)
		var flags string
		for word, set := range map[string]bool{"converged": s.observed.converged, "deferred": s.observed.deferred, "retry": res.retry} {
			if set {
				flags += word
			}
		}
		stage := "<nil>"
		if problem != nil {
			stage = problem.Stage
		}
		which := map[*release.Release]string{newer: "newer", goodRelease: "older"}[s.wanted.release]
		if got := fmt.Sprintf("%s, %s; error %v, problem %s", flags, which, res.err, stage); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestARoundDisturbsOnlyTheOperatorsThatItIsFor(t *testing.T) {
	now := api.Status{Operators: []api.NamedOperator{{Name: "operator", Mode: config.ModeDebug}, {Name: "webhook", Mode: config.ModePod}}}
	for want, c := range map[string]struct {
		request request
		mode    config.Mode
	}{
		"[] []":                                 {request{}, config.ModePod},
		"[webhook] []":                          {request{}, config.ModeHost},
		"[operator webhook] []":                 {request{Request: api.Request{Force: true}}, config.ModePod},
		"[webhook] [webhook]":                   {request{Request: api.Request{Operator: "webhook"}, restart: true}, config.ModePod},
		"[operator webhook] [operator webhook]": {request{restart: true}, config.ModePod},
	} {
		options := trigger{}.with(&c.request).options([]config.Operator{{Name: "operator", Mode: config.ModeDebug}, {Name: "webhook", Mode: c.mode}}, now)
		if got := fmt.Sprint(options.Interrupt, options.Restart); got != want {
			t.Errorf("the operators to interrupt and to restart are %s, want %s", got, want)
		}
	}
}
