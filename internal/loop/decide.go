package loop

import (
	"cmp"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
)

// facts are what the loop finds between two rounds.
type facts struct {
	// requests and holds are those that had arrived before the disk was scanned for files. So nothing
	// is answered from a scan that could have missed a save made just before it was asked for.
	requests []*request
	holds    []*hold
	// files are those that differ from the last release.
	files  []string
	status api.Status
	// recovering is whether the status's problem is a crash that the operator's restart may yet clear.
	recovering bool
	// justFailed is whether a round has failed since the last decision.
	justFailed bool
	// patchDied is whether a patched process has died of a runtime fault.
	patchDied bool
	// testing is whether a `devloop test` uses the loop, and so will ask for a hold after each save.
	testing bool
	// testsOnly is whether the loop ends with the run that started it, so that nobody wants a plain build afterwards.
	testsOnly bool
}

// decision is what the loop does next.
type decision struct {
	// next starts a round. If it is nil, the loop waits.
	next *trigger
	// answer lists the requests that need no round, and postpone those that wait for the holds to end.
	answer, postpone []*request
	admission
	// prepare starts the work that follows a round, in the background. It is never set together with next.
	prepare bool
}

// decide answers what needs no round, and says whether a round is due. It is pure.
func decide(s state, f facts) (state, decision) {
	s, d := decideRound(s, f)
	s.wanted.used = s.wanted.used || s.wanted.variant.Instrumented() && len(d.grant)+len(d.refuse) > 0
	if d.next == nil {
		d.prepare, s.observed.unprepared = s.observed.unprepared, false
	} else if f.testing || len(f.holds) > 0 {
		// A patched binary would only have to be replaced before the scenarios start.
		d.next.stock = true
	}
	return s, d
}

func decideRound(s state, f facts) (state, decision) {
	held, behind := slices.ContainsFunc(f.holds, isGranted), len(f.files) > 0
	// A test that waits to start needs the code on disk, even while watching is paused.
	watching := !f.status.Paused || len(f.holds) > 0
	if s.wanted.version != nil && !slices.ContainsFunc(f.holds, func(h *hold) bool { return h.granted && h.Alone }) {
		s.wanted.version, s.observed.converged = nil, false
		return s, decision{next: &trigger{cause: api.CauseWorkingVersion, interrupt: true}}
	}
	if variant, due := nextVariant(s.wanted, f); due {
		s.wanted.variant, s.wanted.used = variant, false
		return s, decision{next: &trigger{cause: variantCause(variant), files: f.files, build: true}}
	}
	// This comes before the requests, which must not be told that all is well.
	if f.patchDied && s.wanted.patched() && !f.justFailed && (!behind || !watching) {
		return s, decision{next: &trigger{cause: api.CauseStock, stock: true}}
	}

	var d decision
	for _, r := range f.requests {
		// A reload that waited through a failed round takes that failure as its answer. One that comes
		// during a hold does not wait, since the scenario itself may have sent it.
		nothingToDo := !behind && !r.switches() && !r.Confirm && (!r.Force || f.justFailed || held)
		switch {
		case r.restart && r.fromEditor && behind && !held:
			return s, decision{next: &trigger{cause: api.CauseRestart, files: f.files, build: true}}
		case r.restart:
			return s, decision{next: &trigger{cause: api.CauseRestart}}
		case r.version != nil:
			return s, decision{next: &trigger{cause: api.CauseVersion + cmp.Or(*r.version, "on disk")}}
		case r.fromEditor && (held || !s.observed.deferred):
			d.answer = append(d.answer, r)
		case r.fromEditor:
			return s, decision{next: &trigger{cause: causeContinued, files: f.files, build: behind && watching}}
		case nothingToDo:
			d.answer = append(d.answer, r)
		case held:
			d.postpone = append(d.postpone, r)
		default:
			return s, decision{next: &trigger{cause: api.CauseReload, files: f.files, build: true}}
		}
	}
	if held && slices.ContainsFunc(d.answer, func(r *request) bool { return r.Force }) {
		s.wanted.reload = true
	}

	upToDate := s.observed.converged && s.observed.release == s.wanted.release && s.wanted.releaseErr == nil
	switch {
	case !held && s.wanted.reload:
		s.wanted.reload = false
		d.next = &trigger{cause: api.CauseReload, files: f.files, build: true, force: true}
	case !held && behind && watching:
		d.next = &trigger{files: f.files, build: true}
	case !held && s.observed.deferred && pauseEnded(s.observed.debugged, debugged(f.status)):
		d.next = &trigger{cause: causeContinued}
	case upToDate && s.observed.unfinished && f.status.Count(api.NamedOperator.IsRunning) == len(f.status.Operators):
		d.next = &trigger{cause: "the operator is ready for the rest of the manifests"}
	default:
		d.admission = admit(s.wanted, f)
		if d.profile != s.wanted.profile {
			s.wanted.profile = d.profile
			d.next = &trigger{cause: profileCause(d.profile), interrupt: true}
		} else if d.needsStock {
			d.next = &trigger{cause: api.CauseStock}
		}
	}
	return s, d
}

const causeContinued = "the operator was continued"

// debugged names the operators that are paused in the debugger.
func debugged(s api.Status) (names []string) {
	for _, o := range s.Operators {
		if o.IsDebugged() {
			names = append(names, o.Name)
		}
	}
	return names
}

// pauseEnded reports whether an operator that was paused before no longer is, or none is.
func pauseEnded(before, now []string) bool {
	return len(now) == 0 || slices.ContainsFunc(before, func(name string) bool { return !slices.Contains(now, name) })
}

func profileCause(profile string) string {
	if profile == "" {
		return api.CauseDefaultProfile
	}
	return api.CauseProfile + profile
}
