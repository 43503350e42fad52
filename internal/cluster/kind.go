package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
	kindlog "sigs.k8s.io/kind/pkg/log"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	kindReadyTimeout = 5 * time.Minute
	adviceDown       = "run `devloop down` to start afresh"
)

type kindCluster struct {
	o      Options
	engine engine
	config *v1alpha4.Cluster
	origin origin
	images *nodeImages
	// warned is set once the user has been told of a changed configuration. lockState guards it.
	warned bool
}

// openKind opens a kind cluster. recordedEngine is the engine in the checkout's record, or "" with no record.
func openKind(ctx context.Context, o Options, recordedEngine string) (Cluster, error) {
	e, err := findEngine(ctx, o.Env, recordedEngine)
	switch noAnswer, _ := EngineAbsence(err); {
	case noAnswer && recordedEngine != "":
		return nil, stoppedEngineError(o, o.Config.Name, recordedEngine, err)
	case noAnswer:
		return nil, fmt.Errorf("%w\nstart Docker, Podman or nerdctl, or use `--cluster embedded`, which needs none", err)
	case err != nil:
		return nil, err
	}
	k := &kindCluster{engine: e}
	k.config, k.origin, err = kindConfig(o)
	if err != nil {
		return nil, err
	}
	if recordedEngine == "" {
		owned, err := e.ownedCluster(ctx, o.Checkout)
		if err != nil {
			return nil, err
		}
		if owned != "" {
			o = o.withDefaultName(owned)
			if err := o.checkMatches(Info{Name: owned, Provider: config.ProviderKind}); err != nil {
				return nil, err
			}
		} else if hasLoadBalancer(k.config) {
			o = o.withDefaultName(o.root().ClusterNameWithin(config.MaxBalancedClusterName))
		}
	}
	k.o, k.config.Name, k.images = o, o.Config.Name, &nodeImages{engine: e, cluster: o.Config.Name}
	return k, nil
}

func stoppedEngineError(o Options, cluster, engine string, cause error) error {
	return fmt.Errorf("%w\nthe cluster %s lives in %s: start it and try again, or, if it is gone for good, remove %s",
		cause, cluster, engine, recordPath(o.StateDir))
}

func (k *kindCluster) Info() Info {
	return Info{Name: k.o.Config.Name, Provider: config.ProviderKind, Engine: k.engine.name, Arch: k.engine.arch,
		Kubeconfig: KubeconfigPath(k.o.StateDir)}
}

func (k *kindCluster) Images() ImageStore { return k.images }

func (k *kindCluster) Ensure(ctx context.Context) error {
	unlock, err := lockState(ctx, k.o)
	if err != nil {
		return err
	}
	// kind's Create cannot be cancelled. The goroutine keeps the lock until it returns, so the next Ensure or Delete waits
	// for it. If the process exits first, the next Ensure removes the unfinished cluster.
	done := make(chan error, 1)
	go func() {
		err := k.ensure(ctx)
		for tries := 1; errors.Is(err, errNodesChanged) && tries < 3; tries++ {
			err = k.ensure(ctx)
		}
		unlock()
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *kindCluster) ensure(ctx context.Context) error {
	name := k.o.Config.Name
	// Ignore an unreadable record: it is written again below, from the nodes.
	rec, _ := readRecord(k.o.StateDir)
	nodes, err := k.engine.nodes(ctx, name)
	if err != nil {
		return err
	}
	byHand, err := k.checkOwner(rec, nodes)
	if err != nil {
		return err
	}
	nodes, err = k.start(ctx, nodes)
	if err != nil {
		return err
	}
	known := rec.ControlPlane != "" && rec.ControlPlane == controlPlaneID(nodes)
	from := rec.Origin
	if !known && !byHand {
		nodes, from, err = k.finishCreation(ctx, nodes)
		if err != nil {
			return err
		}
	}
	if controlPlaneID(nodes) == "" {
		return fmt.Errorf("the kind cluster %s has lost its control plane; %s", name, adviceDown)
	}
	if !known {
		if byHand {
			k.o.progressf(ctx, "using the kind cluster %s, which was made by hand; `devloop down` will leave it in place", name)
		}
		// An earlier kubeconfig may point to another cluster.
		if err := os.RemoveAll(KubeconfigPath(k.o.StateDir)); err != nil {
			return err
		}
		if err := writeRecord(k.o.StateDir, record{Info: k.Info(), ByHand: byHand, ControlPlane: controlPlaneID(nodes), Origin: from}); err != nil {
			return err
		}
	}
	if !byHand {
		k.warnIfChanged(ctx, from)
	}
	k.images.setNodes(nodes)
	return k.waitReady(ctx, nodes)
}

// checkOwner decides whether the checkout may use the nodes, and whether they were made by hand.
func (k *kindCluster) checkOwner(rec record, nodes []node) (byHand bool, err error) {
	name, madeBy := k.o.Config.Name, owner(nodes)
	begunHere := rec.Name == name && !rec.ByHand && rec.ControlPlane == ""
	switch {
	case len(nodes) == 0 && rec.ByHand:
		return false, fmt.Errorf("the kind cluster %s, which was made by hand, is gone; "+
			"create it again, or run `devloop down` to let devloop make its own", name)
	case len(nodes) == 0, madeFor(k.o.Checkout, nodes...):
		return false, nil
	case madeBy != "":
		return false, fmt.Errorf("the kind cluster %s belongs to the checkout %s; run `devloop down` there "+
			"(`kind delete cluster --name %[1]s` if that folder is gone), or set another cluster.name in %[3]s", name, madeBy, config.LocalFileName)
	case begunHere && len(kubernetesNodes(nodes)) == 0:
		// An interrupted creation left only the load balancer, which cannot have the owner mount.
		return false, nil
	case k.o.isDefaultName(name) && !rec.ByHand:
		return false, fmt.Errorf("a kind cluster %s exists that devloop did not make; "+
			"delete it with `kind delete cluster --name %[1]s`, or set another cluster.name", name)
	}
	return true, nil
}

// start starts the nodes that are stopped or paused, and returns the new state of all nodes.
func (k *kindCluster) start(ctx context.Context, nodes []node) ([]node, error) {
	idle := slices.DeleteFunc(slices.Clone(nodes), func(n node) bool { return n.State.Running && !n.State.Paused })
	if len(idle) == 0 {
		return nodes, nil
	}
	k.o.progressf(ctx, "starting the kind cluster %s again", k.o.Config.Name)
	// One at a time and by name, so that the nodes get the same addresses at every start.
	for _, n := range idle {
		verb := "start"
		if n.State.Paused {
			verb = "unpause"
		}
		if _, err := k.engine.run(ctx, verb, n.Name); err != nil {
			return nil, fmt.Errorf("start the node %s: %w\nremove the cause, or %s", n.Name, err, adviceDown)
		}
	}
	return k.engine.nodes(ctx, k.o.Config.Name)
}

func (k *kindCluster) waitReady(ctx context.Context, nodes []node) error {
	path, started := KubeconfigPath(k.o.StateDir), nodes
	if k.config.Networking.DisableDefaultCNI {
		// The nodes become ready only once the project's manifests have brought a network plugin.
		nodes = nil
	}
	if content, err := os.ReadFile(path); err == nil && checkReady(ctx, content, nodes) == nil {
		return os.Chmod(path, 0o600)
	}
	k.o.progressf(ctx, "waiting for the cluster to be ready")
	var kubeconfig []byte
	inspected := time.Now()
	err := poll(ctx, kindReadyTimeout, 4*pollInterval, func(ctx context.Context) error {
		if time.Since(inspected) > 2*time.Second {
			inspected = time.Now()
			if now, err := k.engine.nodes(ctx, k.o.Config.Name); err == nil && !slices.EqualFunc(started, now, sameRun) {
				return permanentError{errNodesChanged}
			}
		}
		if kubeconfig == nil {
			text, err := k.engine.kind(kindlog.NoopLogger{}).KubeConfig(k.o.Config.Name, false)
			if err != nil {
				return withOutput(err)
			}
			if err := disk.WritePrivate(path, []byte(text)); err != nil {
				return permanentError{err}
			}
			kubeconfig = []byte(text)
		}
		return checkReady(ctx, kubeconfig, nodes)
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("the kind cluster %s is not ready: %w\nsee `%s logs %[1]s-control-plane`, or %[4]s",
			k.o.Config.Name, err, k.engine.name, adviceDown)
	}
	return err
}

// errNodesChanged makes Ensure try again, as when a node that seemed to be running was shutting down.
var errNodesChanged = errors.New("a node was stopped, restarted or deleted meanwhile")

func sameRun(a, b node) bool { return a.ID == b.ID && a.State == b.State }

func controlPlaneID(nodes []node) string {
	if i := slices.IndexFunc(nodes, node.isControlPlane); i >= 0 {
		return nodes[i].ID
	}
	return ""
}

// PodFile names a file in an emptyDir volume of a running pod.
type PodFile struct{ Node, PodUID, Volume, Name string }

// Placer is a Cluster whose nodes are on this machine.
type Placer interface {
	// Place copies a program into a pod through the container engine. That is quicker than a port-forward, which passes
	// through the API server and the kubelet. An error may leave a partial file.
	Place(ctx context.Context, program string, to PodFile) error
}

func (k *kindCluster) Place(ctx context.Context, program string, to PodFile) error {
	// End the copy if the engine has stalled, so that the caller can upload the program instead.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	file, err := os.Open(program)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	target := path.Join("/var/lib/kubelet/pods", to.PodUID, "volumes/kubernetes.io~empty-dir", to.Volume, to.Name)
	_, err = k.engine.exec(ctx, node{Name: to.Node}, file, "sh", "-c", `cat >"$0" && chmod 755 "$0"`, target)
	return err
}
