package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor"
)

const (
	// readyTimeout is how long an operator may take before it is reported as unready. deniedTimeout replaces it once
	// waiting is unlikely to help, as when the operator has logged that RBAC forbids a list.
	readyTimeout  = 45 * time.Second
	deniedTimeout = 5 * time.Second
	// debuggerTimeout is how long Delve may take to load the operator.
	debuggerTimeout = 3 * time.Minute
	// An operator that has not logged the start of a controller counts as ready this long after its probe passes or,
	// without a probe, this long after it starts.
	probeGrace   = 700 * time.Millisecond
	processGrace = 2 * time.Second
	// logPatience is how long an operator whose log showed its last start is not probed. Each probe opens a port-forward,
	// which takes the processor from a start that the user waits for.
	logPatience = time.Second
	// remountInterval is the time between requests that the kubelet refresh the volumes of an operator that is not ready.
	remountInterval = 2 * time.Second
)

// startupProgress reports whether the operator's log says anything about its start and, if so, what is still
// awaited. The log is better evidence than a probe, which passes while the caches cannot sync.
func startupProgress(s logline.Startup) (logged bool, awaited error) {
	if s.AwaitingLease {
		return true, errors.New("it is waiting for its leader lease")
	}
	for _, name := range slices.Sorted(maps.Keys(s.WorkersStarted)) {
		switch {
		case s.WorkersStarted[name]:
		case s.ListForbidden:
			return true, fmt.Errorf("controller %s cannot start, because its role does not allow it to list what it watches; "+
				"add the +kubebuilder:rbac marker or the rule", name)
		case s.MissingKind != "":
			return true, fmt.Errorf("controller %s cannot start, because the cluster has no CRD for %s; add it to `dependencies` in %s",
				name, s.MissingKind, config.FileName)
		default:
			return true, fmt.Errorf("controller %s has not started its workers", name)
		}
	}
	return len(s.WorkersStarted) > 0, nil
}

// checks say which build should run, and how to check its health. Each function may be nil.
type checks struct {
	// build is the sum of the operator's binary, and version is Release.Version.
	build, version string
	// grace is the termination grace period of the operator's pod.
	grace time.Duration
	// allowance replaces readyTimeout if it is longer.
	allowance time.Duration
	// remount has the kubelet refresh the pod's mounted Secrets and ConfigMaps.
	remount func(context.Context)

	probe, liveness, webhooks func(context.Context) error
	metrics                   func(context.Context) ([]byte, error)
	// advise explains a line of output that shows what the operator lacks on the host.
	advise func(line string) string
	// user is the name by which the API server knows the operator.
	user string
	// key is a digest of the settings that can change the result for an operator that keeps running.
	key string
}

// checksFor returns the checks of the spec's operator, which runs under the supervisor behind client.
func (r *Runner) checksFor(client *supervisor.Client) checks {
	spec := r.spec
	deployment, container := spec.Workload.Deployment, spec.Workload.Container()
	grace := ptr.Deref(deployment.Spec.Template.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	c := checks{
		build: spec.Binary.Sum, version: spec.Version, grace: time.Duration(grace) * time.Second,
		key: apply.Digest(spec.Routes) + apply.Digest(container.LivenessProbe), user: ServiceAccountUser(spec.Workload),
		allowance: startupAllowance(container),
	}
	if len(spec.Routes) > 0 {
		c.webhooks = func(ctx context.Context) error { return r.probeRoutes(ctx, spec.Routes) }
	}
	probes := prober{dial: client.Dial, hosts: []string{"127.0.0.1"}}
	probes.port = func(port intstr.IntOrString) int { return spec.Ports.Lookup(ResolvePort(spec.Workload, port)) }
	running := spec.OnHost
	if spec.Settings.InPod() {
		running = spec.Workload
		// A pod's name resolves to its IP address, which is the only one that some operators bind.
		probes.hosts = append(probes.hosts, r.pods.link.pod.Name)
		// Swapping removes the kubelet's liveness probe, and a short test run would end before the kubelet acted on it.
		// A paused operator would fail it.
		if !spec.Settings.DebugInPod {
			c.liveness = probes.check("liveness", container.LivenessProbe)
		}
		c.remount = r.remounter(spec.Workload, r.pods.link.pod)
	}
	if port := metricsPortOf(running); port != 0 {
		c.metrics = newScraper(r.Options, client, deployment.Namespace, port).scrape
	}
	c.probe = probes.check("readiness", cmp.Or(container.ReadinessProbe, container.StartupProbe))
	return c
}

// annotationRemount holds the time at which devloop last had the kubelet refresh a pod's volumes.
const annotationRemount = kube.LabelPrefix + "remount"

// remounter returns checks.remount, or nil if the operator mounts no Secret or ConfigMap. An operator that makes its own
// certificate writes it to a Secret, and waits for that to appear in its volume. The kubelet refreshes a volume
// only about once a minute, or when the pod changes.
func (o *Options) remounter(operator manifest.Operator, pod *corev1.Pod) func(context.Context) {
	changes := func(source corev1.VolumeProjection) bool { return source.Secret != nil || source.ConfigMap != nil }
	if !slices.ContainsFunc(operator.Deployment.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool {
		return slices.ContainsFunc(manifest.Projections(v), changes)
	}) {
		return nil
	}
	return func(ctx context.Context) {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotationRemount, time.Now().Format(time.RFC3339))
		// After an error, the kubelet still refreshes the volumes in its own time.
		_, _ = o.Kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
}

// serving checks an operator that seems to have started. An operator whose log says so may still wait to add
// controllers, as for its certificate, so a server error from its readiness probe overrules the log.
func (c checks) serving(ctx context.Context, logged bool) error {
	var probeErr, err error
	var probing sync.WaitGroup
	if logged && c.probe != nil {
		probing.Go(func() { probeErr = c.probe(ctx) })
	}
	if c.liveness != nil {
		err = c.liveness(ctx)
	}
	if err == nil && c.webhooks != nil {
		err = c.webhooks(ctx)
	}
	probing.Wait()
	if err == nil && errors.Is(probeErr, errSaysUnready) {
		return probeErr
	}
	return err
}

// ResolvePort returns the number of a port of the operator's container, given its number or its name.
func ResolvePort(operator manifest.Operator, port intstr.IntOrString) int {
	if port.Type == intstr.String {
		return operator.Port(port.StrVal)
	}
	return port.IntValue()
}

// checkReadiness checks the current run until it is ready. ctx ends when the run does.
func (m *monitor) checkReadiness(ctx context.Context) {
	if !m.outlastRestart(ctx) {
		return
	}
	launched, began, remounted, passing := time.Now(), time.Now(), time.Now(), time.Time{}
	for attempt := 0; ; attempt++ {
		// Check often at first, while the user waits, and then back off to once a second.
		if sleep.For(ctx, min(time.Duration(10+attempt)*time.Millisecond, time.Second)) != nil {
			return
		}
		m.mu.Lock()
		logged, awaited := startupProgress(m.startup)
		// hopeless is set if waiting longer is unlikely to help.
		c, hopeless := m.checks, m.startup.ListForbidden
		expectsLog := m.readyByLog && time.Since(began) < logPatience
		loading := m.session != nil && m.debug == nil
		paused := m.debug != nil && (m.debug.Paused || m.debug.Waiting)
		m.mu.Unlock()
		// Do not count the time that Delve takes to load the program, or that the program is paused.
		if paused || loading && time.Since(launched) < debuggerTimeout {
			began, attempt = time.Now(), 0
			continue
		}
		if loading {
			logged, awaited, hopeless = true, errors.New("the debugger has not loaded it; on macOS, look for a prompt that asks for permission"), true
		}

		by := "log"
		switch {
		case logged:
		case expectsLog:
			continue
		case c.probe == nil:
			by = "process"
			if time.Since(began) < processGrace {
				continue
			}
		default:
			by = "probe"
			awaited = c.probe(ctx)
			if awaited != nil {
				passing = time.Time{}
			} else if passing.IsZero() {
				passing = time.Now()
			}
			if awaited == nil && time.Since(passing) < probeGrace {
				continue
			}
		}
		if awaited == nil {
			awaited = c.serving(ctx, logged)
			hopeless = errors.Is(awaited, errNoSuchPath)
		}
		if awaited != nil && time.Since(began) < max(readyTimeout, c.allowance) && (!hopeless || time.Since(began) < deniedTimeout) {
			if c.remount != nil && time.Since(remounted) > remountInterval {
				c.remount(ctx)
				remounted = time.Now()
			}
			continue
		}
		m.update(func() {
			switch {
			case ctx.Err() != nil:
			case awaited == nil:
				m.readyBy, m.readyAt, m.problem, m.crash = by, time.Now(), nil, nil
				m.readyByLog = logged
				m.noticeAdvice(m.output...)
			case m.problem == nil:
				m.problem = &OperatorError{Reason: "the operator is not ready: " + awaited.Error() + m.advice(), Output: lastOutput(m.output)}
			}
		})
		if awaited == nil {
			return
		}
	}
}

// outlastRestart waits for processGrace if the current run follows an exit that mayRestart allows, so that an
// operator that keeps exiting never counts as ready. It reports whether the run has lasted.
func (m *monitor) outlastRestart(ctx context.Context) bool {
	m.mu.Lock()
	restarting := m.restarting
	m.mu.Unlock()
	if restarting && sleep.For(ctx, processGrace) == nil {
		m.update(func() { m.restarting = m.restarting && ctx.Err() != nil })
	}
	return ctx.Err() == nil
}
