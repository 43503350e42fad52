package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/peer"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// forwardTimeout is how long a connection waits for its target, as during a reload.
const forwardTimeout = 30 * time.Second

// forwarder serves the user's port-forwards. It finds the target anew for each connection, so a
// forward keeps working when the pod, the process or the mode changes. Its goroutines end when
// their listener is closed and life has ended.
type forwarder struct {
	life   context.Context
	kube   *kube.Client
	report apply.Progress
	// shared is set on an existing cluster.
	shared    bool
	listeners map[config.Forward]net.Listener
	// wanted are the forwards of the release whose operators run.
	wanted []config.Forward
	// targets maps the name of each operator that has been started to its *forwardTarget.
	targets sync.Map
}

// forwardTarget says how to reach an operator, in its pod or on the host.
type forwardTarget struct {
	manifest.Operator
	client *supervisor.Client
	// pod is the supervisor in the operator's pod, if other pods are to be reached through it.
	pod   *supervisor.Client
	ports runner.HostPorts
	// forwardPorts are the local ports on which the forwards listen.
	forwardPorts []int
}

func (fw *forwarder) closeExcept(wanted []config.Forward) {
	for f, listener := range fw.listeners {
		if !slices.Contains(wanted, f) {
			_ = listener.Close()
			delete(fw.listeners, f)
		}
	}
}

// wantedForwards returns a release's forwards, except those whose local port the first operator on the host binds itself.
func wantedForwards(r *release.Release) []config.Forward {
	return slices.DeleteFunc(slices.Clone(r.Forward), func(f config.Forward) bool {
		return !r.Operators[0].Settings.InPod() && f.Service == "" && f.Local == f.Port
	})
}

func localPorts(r *release.Release) (ports []int) {
	for _, f := range wantedForwards(r) {
		ports = append(ports, f.Local)
	}
	return ports
}

// point leads the forwards to one of a plan's operators, which r has just started.
func (fw *forwarder) point(p *plan, spec *runner.Spec, r *runner.Runner) {
	client, pod := r.Supervisors()
	if fw.shared {
		// An existing cluster may have a service mesh, which accepts a connection between pods and then breaks it.
		pod = nil
	}
	fw.targets.Store(spec.Settings.Name, &forwardTarget{Operator: spec.Workload, client: client, pod: pod, ports: spec.Ports, forwardPorts: localPorts(p.Release)})
}

// keepOnly forgets every operator but the named ones.
func (fw *forwarder) keepOnly(operators []string) {
	for name := range fw.targets.Range {
		if !slices.Contains(operators, name.(string)) {
			fw.targets.Delete(name)
		}
	}
}

// open listens for the forwards of a plan whose operators have all been started.
func (fw *forwarder) open(p *plan) {
	fw.wanted = wantedForwards(p.Release)
	fw.listen()
}

// listen opens the wanted forwards that are not open yet. If a port is taken, it tells the user, and the next reload tries again.
func (fw *forwarder) listen() {
	for _, f := range fw.wanted {
		if fw.listeners[f] != nil {
			continue
		}
		address, target := fmt.Sprint("127.0.0.1:", f.Local), fmt.Sprintf("port %d of the operator", f.Port)
		if f.Service != "" {
			target = fmt.Sprintf("port %d of the Service %s", f.Port, f.Service)
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			fw.report.NoticeOnce(fmt.Sprintf("cannot forward to %s: %v; free the port and run `devloop reload`, or set `local` to another", target, err))
			continue
		}
		fw.report.Notice(fmt.Sprintf("forwarding %s to %s", address, target))
		fw.listeners[f] = listener
		go func() {
			for {
				conn, err := listener.Accept()
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err == nil {
					go fw.serve(conn, f, target)
				} else {
					// Accept fails, for example, while the process has no free file descriptor.
					time.Sleep(5 * apply.PollInterval)
				}
			}
		}()
	}
}

func (fw *forwarder) serve(conn net.Conn, f config.Forward, target string) {
	if err := peer.CheckUser(conn); err != nil {
		_ = conn.Close()
		fw.report.NoticeOnce(fmt.Sprintf("refused a connection to %s: %v", target, err))
		return
	}
	var far net.Conn
	ctx, cancel := context.WithCancel(fw.life)
	defer cancel()
	err := kube.Retry(ctx, forwardTimeout, func(error) bool { return true }, func() (err error) {
		far, err = fw.dial(ctx, f)
		return err
	})
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err == nil {
		context.AfterFunc(ctx, func() { _ = far.Close() })
		wire.Splice(conn, far)
	} else if ctx.Err() == nil {
		fw.report.NoticeOnce(fmt.Sprintf("a connection to %s failed: %v", target, err))
	}
}

func (fw *forwarder) dial(ctx context.Context, f config.Forward) (net.Conn, error) {
	stored, _ := fw.targets.Load(config.FirstOperator)
	operator := stored.(*forwardTarget)
	if f.Service == "" {
		return operator.dial(ctx, f.Port)
	}
	namespace := cmp.Or(f.Namespace, operator.Deployment.Namespace)
	service, err := fw.kube.CoreV1().Services(namespace).Get(ctx, f.Service, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("in the namespace %s: %w", namespace, err)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return int(port.Port) == f.Port })
	if i < 0 || len(service.Spec.Selector) == 0 {
		return nil, errors.New("the Service has no such port, or no selector")
	}
	port, selector := service.Spec.Ports[i].TargetPort, labels.SelectorFromSet(service.Spec.Selector)
	for _, stored := range fw.targets.Range {
		o := stored.(*forwardTarget)
		own := runner.ResolvePort(o.Operator, port)
		if own == 0 || namespace != o.Deployment.Namespace || !selector.Matches(labels.Set(o.Deployment.Spec.Template.Labels)) {
			continue
		}
		// On the host, the port may be that of a sidecar, which is still in the pod.
		if conn, err := o.dial(ctx, own); err == nil || o.ports == nil {
			return conn, err
		}
	}
	pods, err := fw.kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if !ready || pod.DeletionTimestamp != nil {
			continue
		}
		if conn := operator.dialPod(ctx, pod.Status.PodIP, podPort(pod, port)); conn != nil {
			return conn, nil
		}
		return fw.kube.DialPod(ctx, namespace, pod.Name, podPort(pod, port))
	}
	return nil, errors.New("the Service has no pod that is ready")
}

// dial connects to a port of the operator's container.
func (r *forwardTarget) dial(ctx context.Context, port int) (net.Conn, error) {
	if r.ports != nil && slices.Contains(r.forwardPorts, r.ports.Lookup(port)) {
		return nil, fmt.Errorf("on this machine, port %d is a forward's and not the operator's", port)
	}
	return r.client.Dial(ctx, "tcp", fmt.Sprint("127.0.0.1:", r.ports.Lookup(port)))
}

// dialPod connects to another pod from the operator's pod, or returns nil. Unlike a port-forward, this route
// passes on a half-close.
func (r *forwardTarget) dialPod(ctx context.Context, ip string, port int) net.Conn {
	if r.pod == nil {
		return nil
	}
	// A network policy drops the attempt without an answer.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	conn, _ := r.pod.Dial(ctx, "tcp", net.JoinHostPort(ip, strconv.Itoa(port)))
	return conn
}

func podPort(pod corev1.Pod, port intstr.IntOrString) int {
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, declared := range c.Ports {
			if port.Type == intstr.String && declared.Name == port.StrVal {
				return int(declared.ContainerPort)
			}
		}
	}
	return port.IntValue()
}
