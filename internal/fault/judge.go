package fault

import (
	"regexp"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// webhookDown matches the API server's error for a webhook that it could not call.
var webhookDown = regexp.MustCompile(`failed calling webhook|conversion webhook for .* failed: Post`)

// endingOf returns how one test of a trial ended, or zero if it did not begin.
func endingOf(attempt scenario.Attempt, test string) api.Ending {
	if i := slices.IndexFunc(attempt.Endings, func(e api.Ending) bool { return e.Test == test }); i >= 0 {
		return attempt.Endings[i]
	}
	return api.Ending{}
}

// wasProgressing reports whether, in the last third of a run, the operator made a write that a clean run makes too. An operator
// that is stuck has made those long before.
func (t *sweptTest) wasProgressing(e api.Ending) bool {
	return slices.ContainsFunc(e.Timed, func(s api.Step) bool { return s.Seconds > e.Seconds*2/3 && t.stepAt(s.Point) >= 0 })
}

// judge records the outcome of one trial. resends is whether the scenario's client retries a request while the operator restarts.
func (r *PointResult) judge(attempt scenario.Attempt, test string, timeout time.Duration, resends bool) {
	e := endingOf(attempt, test)
	r.Failure, r.Differences, r.Why = failureOf(attempt), e.Differences, e.Impossible
	recovered := len(e.Unmet) == 0 && e.Unsettled == "" && len(e.Differences) == 0
	r.Unanswered = r.Fault == api.SweepCrash && e.Reached && !resends && recovered && r.Failure != nil && webhookDown.MatchString(r.Failure.Output)
	switch {
	case !e.Reached, r.Unanswered:
		r.Verdict = NotReached
	case r.Failure == nil && e.Outcome == api.Passed:
		r.Verdict = Survived
	case r.Failure == nil:
		r.Verdict, r.Failure = Failed, &Failure{Reason: "it was skipped, and it passes with no fault"}
	case len(e.Unmet) > 0:
		r.Verdict = Failed
	case e.Unsettled != "":
		r.Verdict, r.Failure.Reason = Unsettled, e.Unsettled
	case len(e.Differences) > 0:
		r.Verdict = Differs
	default:
		r.Verdict = Failed
		if timeout > 0 && e.Seconds >= timeout.Seconds() {
			r.CutShort = timeout.Seconds()
		}
	}
}
