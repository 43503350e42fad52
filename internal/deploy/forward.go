package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// forwardPatience is how long a connection waits for something to lead to, as during a reload.
const forwardPatience = 30 * time.Second

// forwards are the user's port-forwards. Each connection finds its own way, so they outlast any
// pod, process or mode.
type forwards struct {
	listeners map[config.Forward]net.Listener
	// spokenFor are the ports that they have, or are about to take.
	spokenFor []int
	// plan is that of the operator which they lead to.
	plan     *plan
	operator atomic.Pointer[reachable]
}

// reachable is the operator, wherever it runs.
type reachable struct {
	manifest.Operator
	client *supervisor.Client
	ports  hostPorts
	// locals are the forwards' own ports.
	locals []int
}

// closeForwards frees every port but those of wanted.
func (d *Deployer) closeForwards(wanted []config.Forward) {
	maps.DeleteFunc(d.forwards.listeners, func(f config.Forward, listener net.Listener) bool {
		if !slices.Contains(wanted, f) {
			_ = listener.Close()
		}
		return !slices.Contains(wanted, f)
	})
}

// wantedForwards leaves out those whose port an operator on the host binds itself.
func wantedForwards(r *Release) []config.Forward {
	return slices.DeleteFunc(slices.Clone(r.Forward), func(f config.Forward) bool {
		return r.Settings.Mode != config.ModePod && f.Service == "" && f.Local == f.Port
	})
}

func localPorts(r *Release) (ports []int) {
	for _, f := range wantedForwards(r) {
		ports = append(ports, f.Local)
	}
	return ports
}

// openForwards points the forwards at the operator that the monitor follows.
func (d *Deployer) openForwards(p *plan) {
	d.forwards.operator.Store(&reachable{Operator: p.operator, client: d.monitor.client, ports: p.ports, locals: localPorts(p.Release)})
	d.forwards.plan = p
	d.listen(p)
}

// listen opens the forwards that are not open. A port that is taken is no reason to fail, and is
// tried again at the next reload.
func (d *Deployer) listen(p *plan) {
	for _, f := range wantedForwards(p.Release) {
		if d.forwards.listeners[f] != nil {
			continue
		}
		address, target := fmt.Sprint("127.0.0.1:", f.Local), fmt.Sprintf("port %d of the operator", f.Port)
		if f.Service != "" {
			target = fmt.Sprintf("port %d of the Service %s", f.Port, f.Service)
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			d.Report.NoticeOnce(fmt.Sprintf("cannot forward to %s: %v; free the port and run `devloop reload`, or set `local` to another", target, err))
			continue
		}
		d.Report.Notice(fmt.Sprintf("forwarding %s to %s", address, target))
		d.forwards.listeners[f] = listener
		go func() {
			for {
				conn, err := listener.Accept()
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err == nil {
					go d.carry(conn, f, target)
				} else {
					// As when descriptors have run out.
					time.Sleep(5 * pollInterval)
				}
			}
		}()
	}
}

func (d *Deployer) carry(conn net.Conn, f config.Forward, target string) {
	var far net.Conn
	var err error
	ctx, cancel := context.WithCancel(d.life)
	defer cancel()
	_ = wait.PollUntilContextTimeout(ctx, 5*pollInterval, forwardPatience, true, func(context.Context) (bool, error) {
		far, err = d.dialForward(ctx, f)
		return err == nil, nil
	})
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err == nil {
		wire.Splice(conn, far)
	} else if ctx.Err() == nil {
		d.Report.NoticeOnce(fmt.Sprintf("a connection to %s failed: %v", target, err))
	}
}

// dialForward returns a connection that lasts no longer than ctx.
func (d *Deployer) dialForward(ctx context.Context, f config.Forward) (net.Conn, error) {
	operator := d.forwards.operator.Load()
	dialOperator := func(port int) (net.Conn, error) {
		if operator.ports != nil && slices.Contains(operator.locals, operator.ports.onHost(port)) {
			return nil, fmt.Errorf("on this machine, port %d is a forward's and not the operator's", port)
		}
		return operator.client.Dial(ctx, "tcp", fmt.Sprint("127.0.0.1:", operator.ports.onHost(port)))
	}
	if f.Service == "" {
		return dialOperator(f.Port)
	}
	namespace := cmp.Or(f.Namespace, operator.Deployment.Namespace)
	service, err := d.kube.CoreV1().Services(namespace).Get(ctx, f.Service, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("in the namespace %s: %w", namespace, err)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return int(port.Port) == f.Port })
	if i < 0 || len(service.Spec.Selector) == 0 {
		return nil, errors.New("the Service has no such port, or no selector")
	}
	port, selector := service.Spec.Ports[i].TargetPort, labels.SelectorFromSet(service.Spec.Selector)
	if namespace == operator.Deployment.Namespace && selector.Matches(labels.Set(operator.Deployment.Spec.Template.Labels)) {
		if own := resolvePort(operator.Operator, port); own != 0 {
			if conn, err := dialOperator(own); err == nil || operator.ports == nil {
				return conn, err
			}
			// On the host, the port may be that of a sidecar, which is still in the pod.
		}
	}
	pods, err := d.kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
		if !ready || pod.DeletionTimestamp != nil {
			continue
		}
		tunnel, err := d.kube.Tunnel(ctx, namespace, pod.Name)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, tunnel.Close)
		return tunnel.Dial(podPort(pod, port))
	}
	return nil, errors.New("the Service has no pod that is ready")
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
