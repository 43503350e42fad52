package deploy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// Reporter receives what happens to the operators. Its methods are called from any goroutine. They must not block,
// or call back into the caller.
type Reporter interface {
	apply.Progress
	// Operators receives the list of operators at each reload. Started receives the settings with which one now runs.
	Operators([]config.Operator)
	Started(config.Operator)
	// Log, Health and Lost are those of runner.Reporter. The first two also get the operator's name.
	Log(operator string, line runner.LogLine)
	Health(operator string, h runner.Health)
	Lost()
}

// operatorReporter is the runner.Reporter of one operator.
type operatorReporter struct {
	Reporter
	name string
}

func (r operatorReporter) Notice(text string)      { r.Reporter.Notice(config.About(r.name, text)) }
func (r operatorReporter) NoticeOnce(text string)  { r.Reporter.NoticeOnce(config.About(r.name, text)) }
func (r operatorReporter) Log(line runner.LogLine) { r.Reporter.Log(r.name, line) }
func (r operatorReporter) Health(h runner.Health)  { r.Reporter.Health(r.name, h) }

// Operators has a Runner for each of a project's operators, and uses them together. Its methods are called one at a time.
type Operators struct {
	life context.Context
	// common are the options that every Runner has.
	common    runner.Options
	report    Reporter
	taps      *tap.Set
	crashes   *runner.CrashLogs
	inventory *apply.Inventory
	forwards  *forwarder

	runners map[string]*runner.Runner
	// placement is a digest of the operators' names and Deployments, as of the last call of retire that succeeded.
	placement string
	// pruning lets one Runner at a time use the inventory. wanted are the objects that it must not prune.
	pruning sync.Mutex
	wanted  []apply.Ref
	// ranAt is when run was last called.
	ranAt time.Time
}

func (s *Operators) runner(name string) *runner.Runner {
	if s.runners[name] == nil {
		o := s.common
		o.Name, o.Report, o.Tap, o.Crashes = name, operatorReporter{s.report, name}, s.taps.Of(name), s.crashes.Of(name)
		o.PruneBlocking = func(ctx context.Context) error {
			s.pruning.Lock()
			defer s.pruning.Unlock()
			return s.inventory.PruneBlocking(ctx, s.wanted)
		}
		s.runners[name] = runner.New(s.life, o)
	}
	return s.runners[name]
}

// Say shows a text in the console of every editor that debugs an operator.
func (s *Operators) Say(text string) {
	for _, r := range s.runners {
		r.Say(text)
	}
}

// keepOnly makes a Runner for each given operator, and closes the others. That stops an operator on the host, but no pod.
func (s *Operators) keepOnly(operators []config.Operator) {
	var names []string
	for _, o := range operators {
		names = append(names, o.Name)
		s.runner(o.Name)
	}
	for name, r := range s.runners {
		if !slices.Contains(names, name) {
			r.Close()
			delete(s.runners, name)
		}
	}
	s.taps.Keep(names)
	s.forwards.keepOnly(names)
	s.report.Operators(operators)
}

// retire removes the operators that the plan lacks, including those of an earlier loop. It also stops a Deployment that
// the plan has for something other than the operator that it runs now. Applying that Deployment would not be
// enough: a rollout keeps the old pod until a new one is ready, which a published image may never be.
func (s *Operators) retire(ctx context.Context, p *plan) error {
	var settings []config.Operator
	deployments := map[string]apply.Ref{}
	for _, spec := range p.operators {
		settings, deployments[spec.Settings.Name] = append(settings, spec.Settings), deploymentOf(spec)
	}
	s.keepOnly(settings)
	if s.placement == apply.Digest(deployments) {
		return nil
	}
	s.placement = ""
	dirs, _ := os.ReadDir(s.common.StateDir)
	for _, entry := range dirs {
		if name, ok := runner.OwnerOfDir(entry.Name()); ok && deployments[name].Name == "" {
			_ = os.RemoveAll(filepath.Join(s.common.StateDir, entry.Name()))
		}
	}
	if s.common.Images != nil {
		if err := s.stopDeployments(ctx, deployments, p.Refs); err != nil {
			return err
		}
	}
	s.placement = apply.Digest(deployments)
	return nil
}

// stopDeployments stops those of devloop's Deployments whose operator is not in own, or that wanted has for another purpose.
func (s *Operators) stopDeployments(ctx context.Context, own map[string]apply.Ref, wanted []apply.Ref) error {
	live, err := runner.ListDeployments(ctx, s.common.Kube, s.common.Checkout)
	if err != nil {
		return err
	}
	for _, deployment := range live {
		name, found := runner.NameOf(&deployment), deploymentRef(&deployment)
		if now, stays := own[name]; stays && (now == found || !slices.Contains(wanted, found)) {
			continue
		}
		s.report.Notice("stopping " + found.String() + ", which no longer runs the operator " + name)
		// The Applier would otherwise skip the Deployment if it is later wanted as it was.
		s.inventory.Forget()
		if err := runner.StopPod(ctx, s.common.Kube, s.common.Checkout, name); err != nil {
			return err
		}
	}
	return nil
}

// run starts the operators at the same time, since each may need another to get a pod or a Secret. It does not wait
// for readiness. An operator that cannot be started does not keep the others from it.
func (s *Operators) run(ctx context.Context, p *plan, specs []*runner.Spec, options ConvergeOptions) error {
	s.wanted, s.ranAt = p.Refs, time.Now()
	errs := make([]error, len(specs))
	var running sync.WaitGroup
	for i, spec := range specs {
		name := spec.Settings.Name
		r := s.runner(name)
		restart := runner.RestartPolicy{Always: slices.Contains(options.Restart, name), Interrupt: slices.Contains(options.Interrupt, name)}
		anotherMayProvide := func(err error) bool { return len(p.operators) > 1 && runner.LacksObject(err) }
		running.Go(func() {
			errs[i] = config.ErrorAbout(name, kube.Retry(ctx, apply.SettleTimeout, anotherMayProvide, func() error { return r.Run(ctx, spec, restart) }))
			if errs[i] == nil {
				s.report.Started(spec.Settings)
				s.forwards.point(p, spec, r)
			}
		})
	}
	running.Wait()
	// A wait for the debugger must not hide a failure.
	failures := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, runner.ErrDebugging) })
	return cmp.Or(ctx.Err(), cmp.Or(failures...), cmp.Or(errs...))
}

// awaited is how the wait for the operators has ended.
type awaited struct {
	// failed are the operators whose build does not work.
	failed []*runner.Spec
	// early is set if one of them crashed while another operator was starting, and that other one has since become ready.
	early bool
}

// await returns once each operator is ready, is paused or has failed. If some have failed, the error is the
// *runner.OperatorError of one that crashed, since the others may have been waiting for that one.
func (s *Operators) await(ctx context.Context, specs []*runner.Spec) (result awaited, _ error) {
	crashes, others := make([]error, len(specs)), make([]error, len(specs))
	group, waiting := errgroup.WithContext(ctx)
	for i, spec := range specs {
		name := spec.Settings.Name
		r := s.runner(name)
		group.Go(func() error {
			err := r.Await(waiting)
			switch failure, failed := errors.AsType[*runner.OperatorError](err); {
			case !failed:
				return config.ErrorAbout(name, err)
			case r.Crashed():
				crashes[i] = failure.About(name)
			default:
				others[i] = failure.About(name)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return result, err
	}
	for i, spec := range specs {
		if crashes[i] != nil || others[i] != nil {
			result.failed = append(result.failed, spec)
		} else if s.runner(spec.Settings.Name).ReadyAt().After(s.ranAt) {
			result.early = cmp.Or(crashes...) != nil
		}
	}
	return result, cmp.Or(slices.Concat(crashes, others)...)
}

// deleteStalePods calls DeleteStalePod for each of the operators, and reports whether that deleted any pod.
func (s *Operators) deleteStalePods(ctx context.Context, specs []*runner.Spec) (deleted bool) {
	for _, spec := range specs {
		deleted = s.runner(spec.Settings.Name).DeleteStalePod(ctx) || deleted
	}
	return deleted
}

// running reports whether every operator is ready for work. Call it only after run has succeeded for each.
func (s *Operators) running() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(s.runners)), func(r *runner.Runner) bool { return !r.Running() })
}

// LoadSwappedImages calls LoadSwappedImage for each operator.
func (s *Operators) LoadSwappedImages(ctx context.Context) (err error) {
	for name, r := range s.runners {
		err = errors.Join(err, config.ErrorAbout(name, r.LoadSwappedImage(ctx)))
	}
	return err
}

// StageBases calls StageBase for each operator. After a failure, the next save only takes longer.
func (s *Operators) StageBases(ctx context.Context) {
	for _, r := range s.runners {
		_ = r.StageBase(ctx)
	}
}

// occupiesHostPorts reports whether the named operator may be listening on ports of this machine.
func (s *Operators) occupiesHostPorts(name string) bool {
	return s.runners[name] != nil && s.runners[name].OccupiesHostPorts()
}

// Adopt follows the operators that an earlier loop left in their pods, while there is no release to run. known are
// those of the settings. Adopt reports whether to try again, because there is a pod that has not answered yet.
func (s *Operators) Adopt(ctx context.Context, known []config.Operator) (again bool) {
	all := slices.Clone(known)
	pods, _ := runner.ListOperatorPods(ctx, s.common.Kube, s.common.Checkout)
	for _, pod := range pods {
		if name := runner.NameOf(&pod); !slices.ContainsFunc(all, func(o config.Operator) bool { return o.Name == name }) {
			all = append(all, config.Operator{Name: name, Mode: config.ModePod, Reload: known[0].Reload})
		}
	}
	s.keepOnly(all)
	for _, o := range all {
		again = s.runner(o.Name).Adopt(ctx) || again
	}
	return again
}

// StageInPod gives the pod of an operator on the host a stock Linux build of its code, so that the pod can take over.
func (s *Operators) StageInPod(ctx context.Context, name string, program release.Program) error {
	if s.runners[name] == nil {
		return nil
	}
	return config.ErrorAbout(name, s.runners[name].StageInPod(ctx, program))
}

// Leave puts the cluster in a state that needs no loop, in which each operator runs in its pod.
func (s *Operators) Leave(ctx context.Context) (err error) {
	// Even if no plan has been made, an earlier loop may have left webhooks that nothing serves.
	s.runner(config.FirstOperator)
	for _, name := range slices.Sorted(maps.Keys(s.runners)) {
		err = errors.Join(err, config.ErrorAbout(name, s.runners[name].Leave(ctx)))
	}
	return err
}

// close stops the operators on the host. It leaves the pods running.
func (s *Operators) close() {
	var closing sync.WaitGroup
	for _, r := range s.runners {
		closing.Go(r.Close)
	}
	closing.Wait()
}
