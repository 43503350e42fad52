package scenario

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/ginkgo"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/shim"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// cleanupGrace is the time that a spec has for its clean-up after its timeout. A test shortens it.
var cleanupGrace = 30 * time.Second

// interruptReason is how Ginkgo reports the signal with which a spec is timed out.
const interruptReason = "Interrupted by User"

// runningSpec is a spec that has begun. ginkgoRun.mu guards the fields from hold on.
type runningSpec struct {
	Scenario
	access *access
	// written is what it has written to GinkgoWriter.
	written *transcript
	// hold is nil until the loop has answered, and for good if refused says why the spec cannot run.
	hold    *hold
	refused error
	// since is when it got its hold, or when it timed out as overdue says.
	since   time.Duration
	overdue string
}

// lookUp returns a copy of a running spec, or the zero value.
func (x *ginkgoRun) lookUp(id string) runningSpec {
	x.mu.Lock()
	defer x.mu.Unlock()
	return *cmp.Or(x.running[id], &runningSpec{})
}

// scenarioOf makes up a scenario for a spec that was not listed.
func (x *ginkgoRun) scenarioOf(spec ginkgo.Spec) Scenario {
	if i := slices.IndexFunc(x.job.scenarios, func(s Scenario) bool { return s.spec.ID == spec.ID }); i >= 0 {
		return x.job.scenarios[i]
	}
	s := x.suite.scenario(spec)
	s.Variant = x.job.scenarios[0].Variant
	s.ID, s.Name = s.ID+s.variantSuffix(), s.Name+s.variantSuffix()
	return s
}

// switchOutput says to which spec the command's output belongs from now on, and returns that since the last call.
// The output of several processes cannot be told apart, but Ginkgo then puts it in its reports.
func (x *ginkgoRun) switchOutput(to *Scenario) string {
	if x.suite.processes > 1 {
		return ""
	} else if p := x.process.Load(); p != nil {
		p.drain()
	}
	defer x.printing.Store(to)
	return x.stdout.take()
}

func (x *ginkgoRun) beginSpec(ctx context.Context, a *access, s Scenario) agent.Answer {
	spec, before := &runningSpec{Scenario: s, access: a, written: x.job.transcriptOf(s)}, x.switchOutput(&s)
	x.mu.Lock()
	x.running[s.spec.ID] = spec
	x.stray.add(before)
	x.mu.Unlock()
	h, err := x.job.begin(ctx, s, api.Begin{Within: a.own.ID})
	x.mu.Lock()
	defer x.mu.Unlock()
	spec.hold, spec.refused, spec.since = h, err, x.job.run.clock.now()
	if err != nil {
		return agent.Answer{Fail: err.Error()}
	}
	a.enter(h)
	return agent.Answer{Skip: x.job.run.whySkipped(s)}
}

// whySkipped returns why a spec cannot pass with the present cluster and mode, or "".
func (r *run) whySkipped(s Scenario) string {
	if !s.IsSpec() || !s.inCluster() {
		return ""
	}
	mode := r.status.Mode
	if r.status.DebugInPod {
		mode = config.ModePod
	}
	return shim.SkipReason(s.spec.Text, r.status.Cluster, mode)
}

// canPass is false for a spec that is always skipped, which --failed would otherwise choose for ever.
func (r *run) canPass(s Scenario) bool {
	return !s.IsSpec() || !s.spec.Pending && !s.spec.Filtered && r.whySkipped(s) == ""
}

// fail saves a spec's evidence. That covers the namespaces of the earlier specs of its Ordered container, in which
// BeforeAll has run. A spec that has written nothing looks at those that the suite's own nodes made.
func (x *ginkgoRun) fail(ctx context.Context, spec runningSpec, output string, certain bool) {
	x.mu.Lock()
	inherited := x.ordered[spec.spec.Ordered]
	x.mu.Unlock()
	if len(inherited)+len(spec.hold.used()) == 0 {
		inherited = slices.DeleteFunc(spec.access.own.used(), func(use api.Use) bool { return !use.Made })
	}
	for _, use := range inherited {
		spec.hold.use(ctx, use)
	}
	spec.hold.fail(ctx, output, certain)
}

// ended reports the result of a spec, which may never have begun.
func (x *ginkgoRun) ended(ctx context.Context, r ginkgo.Result) {
	spec := x.lookUp(r.Spec.ID)
	x.mu.Lock()
	reason := r.Reason
	if x.interrupted {
		reason = strings.ReplaceAll(reason, interruptReason, cmp.Or(x.problem, "an earlier spec timed out"))
	}
	x.mu.Unlock()
	result := resultOf(x.scenarioOf(r.Spec), x.job.iteration, Status(r.Status), firstLine(reason))
	if spec.written != nil {
		result.Output = cmp.Or(r.Report.Output, spec.written.take()) + x.switchOutput(nil)
	}
	// cutShort is set if the spec did not come to an end of its own.
	cutShort := r.Status == ginkgo.NotRun || r.Status == ginkgo.Failed && (r.Report.State == "" || r.Report.State == "interrupted")
	switch stopped := ctx.Err() != nil && (cutShort || spec.refused != nil); {
	case spec.overdue != "" && result.Status == Failed:
		result.Reason, result.Output = spec.overdue, strings.ReplaceAll(result.Output, interruptReason, spec.overdue)
	case cutShort && x.job.run.Debug && spec.hold != nil && (stopped || !strings.Contains(result.Output, "\ngoroutine ")):
		result.Reason = stoppedInDebugger
	case stopped && (spec.hold == nil || !spec.hold.hasFailed()):
		result.Status, result.Reason = NotRun, whyStopped(ctx)
	case spec.refused != nil:
		result.Status, result.Reason, result.Output, result.blocked = NotRun, spec.refused.Error(), "", true
	case result.Status == NotRun:
		result.blocked = x.job.run.canPass(x.scenarioOf(r.Spec))
	case result.Status == Failed && r.Report.Output != "":
		result.Reason = ""
	case x.job.run.Race && !x.job.scenarios[0].inCluster() && strings.Contains(result.Output, logline.RaceWarning):
		// Ginkgo fails only the suite, at its end, and the report would be lost with the output of a spec that passed.
		result.Status, result.Reason = Failed, "the race detector has found a data race"
	}
	x.mu.Lock()
	delete(x.running, r.Spec.ID)
	x.active = x.job.run.clock.now()
	if spec.hold != nil && r.Spec.Ordered != "" {
		x.ordered[r.Spec.Ordered] = append(x.ordered[r.Spec.Ordered], spec.hold.used()...)
	}
	x.mu.Unlock()
	if spec.hold != nil {
		spec.access.end(ctx, spec.hold, &result)
	}
	x.job.run.finish(result)
}

// enforceTimeouts interrupts the process of a spec that has timed out. It ends the command if that does not help, or
// if the suite hangs outside its specs.
func (x *ginkgoRun) enforceTimeouts(ctx context.Context, p *process, end *ending) {
	var late []runningSpec
	hung := ""
	x.mu.Lock()
	specs, accesses := slices.Collect(maps.Values(x.running)), slices.Clone(x.accesses)
	if limit := x.job.scenarios[0].setupTimeout(); len(specs) == 0 && x.job.expired(x.active, limit) {
		hung = fmt.Sprint("it timed out outside its specs, after ", limit)
	}
	for _, spec := range specs {
		switch limit := x.specs.Timeout(); {
		case spec.hold == nil:
			continue
		case spec.overdue != "":
			if x.job.expired(spec.since, cleanupGrace) {
				hung = "the clean-up of " + spec.Name + " did not end after its timeout"
			}
			continue
		case x.job.expired(spec.since, spec.timeout()):
			spec.overdue = fmt.Sprint("timed out after ", spec.timeout())
		case limit > 0 && x.job.expired(x.began, limit):
			spec.overdue = fmt.Sprintf("the suite timed out after %s; -ginkgo.timeout in `args` sets that", limit)
			x.problem = spec.overdue
		default:
			continue
		}
		spec.since, x.interrupted = x.job.run.clock.now(), true
		late = append(late, *spec)
	}
	x.mu.Unlock()
	for _, spec := range late {
		x.fail(ctx, spec, spec.overdue, true)
		spec.access.hook.Load().Interrupt()
	}
	if hung != "" && end.overdue == "" {
		end.overdue = hung
		// Another process can run the specs that follow one whose clean-up hangs.
		if len(specs) == 0 {
			x.setProblem(hung)
			accesses[0].own.fail(ctx, hung, true)
		}
		p.stop(syscall.SIGQUIT)
	}
}
