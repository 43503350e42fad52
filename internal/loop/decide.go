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
}

// decision is what the loop does next.
type decision struct {
	// next starts a round. If it is nil, the loop waits.
	next *trigger
	// answer lists the requests that need no round, and postpone those that wait for the holds to end.
	answer, postpone []*request
	admission
}

// decide answers what needs no round, and says whether a round is due. It is pure.
func decide(s state, f facts) (state, decision) {
	held, behind := slices.ContainsFunc(f.holds, isGranted), len(f.files) > 0
	if s.wanted.version != nil && !slices.ContainsFunc(f.holds, func(h *hold) bool { return h.granted && h.Alone }) {
		s.wanted.version, s.observed.converged = nil, false
		return s, decision{next: &trigger{cause: api.CauseWorkingVersion, interrupt: true}}
	}

	var d decision
	for _, r := range f.requests {
		// A reload that waited through a failed round takes that failure as its answer. One that comes
		// during a hold does not wait, since the scenario itself may have sent it.
		nothingToDo := !behind && !r.switches() && !r.Confirm && (!r.Force || f.justFailed || held)
		switch {
		case r.restart:
			return s, decision{next: &trigger{cause: api.CauseRestart}}
		case r.version != nil:
			return s, decision{next: &trigger{cause: api.CauseVersion + cmp.Or(*r.version, "on disk")}}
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

	// A test that waits to start needs the code on disk, even while watching is paused.
	watching := !f.status.Paused || len(f.holds) > 0
	upToDate := s.observed.converged && s.observed.release == s.wanted.release && s.wanted.releaseErr == nil
	switch {
	case !held && s.wanted.reload:
		s.wanted.reload = false
		d.next = &trigger{cause: api.CauseReload, files: f.files, build: true, force: true}
	case !held && behind && watching:
		d.next = &trigger{files: f.files, build: true}
	case !held && s.observed.deferred && sessionEnded(s.observed.debugged, debugged(f.status)):
		d.next = &trigger{cause: "the debugger let go"}
	case upToDate && s.observed.unfinished && f.status.Count(api.NamedOperator.IsRunning) == len(f.status.Operators):
		d.next = &trigger{cause: "the operator is ready for the rest of the manifests"}
	default:
		d.admission = admit(s.wanted, f)
		if d.profile != s.wanted.profile {
			s.wanted.profile = d.profile
			d.next = &trigger{cause: profileCause(d.profile), interrupt: true}
		}
	}
	return s, d
}

// debugged names the operators that are being debugged.
func debugged(s api.Status) (names []string) {
	for _, o := range s.Operators {
		if o.IsDebugged() {
			names = append(names, o.Name)
		}
	}
	return names
}

// sessionEnded reports whether an operator that was being debugged before no longer is, or none is.
func sessionEnded(before, now []string) bool {
	return len(now) == 0 || slices.ContainsFunc(before, func(name string) bool { return !slices.Contains(now, name) })
}

func profileCause(profile string) string {
	if profile == "" {
		return api.CauseDefaultProfile
	}
	return api.CauseProfile + profile
}
