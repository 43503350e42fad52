// Package cluster keeps one Kubernetes cluster per checkout, its own or an existing one, and gets
// images to its nodes.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Options say which cluster is wanted, and for which checkout.
type Options struct {
	// Config may leave the provider at auto.
	Config config.Cluster
	// Checkout is the project's real path, and CheckoutID its short hash.
	Checkout, CheckoutID string
	// StateDir is the project's .devloop.
	StateDir string
	// CacheDir is devloop's cache, which the user's projects share.
	CacheDir string
	// Env is the environment. kind's library runs the engine's CLI in this process's own, so the
	// two must lead to the same engine.
	Env []string
	// Progress receives one line of plain text per step or notice. It may be nil.
	Progress func(step string)
}

// Info describes a cluster.
type Info struct {
	// Name is, for an existing cluster, that of its context.
	Name     string          `json:"name"`
	Provider config.Provider `json:"provider"`
	// Engine is the container engine's CLI; empty for the embedded cluster.
	Engine string `json:"engine,omitempty"`
	// Arch is the GOARCH of the nodes.
	Arch string `json:"arch"`
	// Kubeconfig is the path of the private kubeconfig.
	Kubeconfig string `json:"kubeconfig"`
	// Registry is where an existing cluster's images are pushed, if anywhere.
	Registry string `json:"registry,omitempty"`
}

// Shared reports whether the cluster may hold other people's objects.
func (i Info) Shared() bool { return i.Provider == config.ProviderExisting }

// RunsPods reports whether the cluster has nodes.
func (i Info) RunsPods() bool { return i.Provider != config.ProviderEmbedded }

// TakesImages reports whether devloop can run its own images there, and so the operator in a pod.
func (i Info) TakesImages() bool { return i.Provider == config.ProviderKind || i.Registry != "" }

// Cluster is a checkout's cluster, which need not exist yet.
type Cluster interface {
	Info() Info
	// Ensure creates, starts or repairs the cluster as far as needed, and returns with the
	// kubeconfig written and the cluster ready for work. It may rewrite the kubeconfig, so connect
	// again after it.
	Ensure(ctx context.Context) error
	// Images is nil where none can reach a node.
	Images() ImageStore
}

// ImageStore holds the images of all nodes. Names are in full: host, path and tag.
type ImageStore interface {
	// Repository names the images of the program with that ID. Programs may share one.
	Repository(id string) string
	// PullPolicy is for a container that runs such an image, by a tag that moves or one that does not.
	PullPolicy(moving bool) corev1.PullPolicy
	// Load imports a docker-style tarball. A tag that is already there moves.
	Load(ctx context.Context, archive string) error
	// Has reports whether every node has the image.
	Has(ctx context.Context, ref string) (bool, error)
	// Tag moves alias to the image of ref.
	Tag(ctx context.Context, ref, alias string) error
	// Prune removes the images whose name starts with prefix, and imported ones whose last tag has
	// moved away, except those in keep and those that a container uses. It must not overlap a Load
	// of an image that is not in keep.
	Prune(ctx context.Context, prefix string, keep []string) (removed int, err error)
}

// KubeconfigPath returns where the private kubeconfig is kept.
func KubeconfigPath(stateDir string) string { return filepath.Join(stateDir, "kubeconfig") }

// Open settles the provider, the engine and the architecture. It changes nothing: the choice is
// recorded by the first Ensure, and holds until Delete.
func Open(ctx context.Context, o Options) (Cluster, error) {
	if o.Config.Name == "" {
		o.Config.Name = o.defaultName()
	}
	rec, err := readRecord(o.StateDir)
	switch {
	case err == nil:
		return openRecorded(ctx, o, rec)
	case errors.Is(err, errNoRecord), errors.Is(err, errDamagedRecord):
		return openUnrecorded(ctx, o, errors.Is(err, errDamagedRecord))
	default:
		return nil, err
	}
}

func openRecorded(ctx context.Context, o Options, have record) (Cluster, error) {
	if have.Shared() && o.Config.Provider == config.ProviderExisting {
		return openExisting(ctx, o, have)
	} else if have.Shared() {
		return nil, fmt.Errorf("this checkout uses the existing cluster %s, which its settings no longer name; "+
			"name it again, or run `devloop down` first, which removes what devloop made there", have.Name)
	}
	if err := o.agreesWith(have.Info); err != nil {
		return nil, err
	}
	if have.Provider == config.ProviderEmbedded {
		return newEmbedded(o), nil
	}
	return openKind(ctx, o, have.Engine)
}

// openUnrecorded prefers whatever cluster the checkout turns out to have to a new one.
func openUnrecorded(ctx context.Context, o Options, damaged bool) (Cluster, error) {
	e := newEmbedded(o)
	if e.present() {
		return openRecorded(ctx, o, record{Info: e.Info()})
	}
	switch o.Config.Provider {
	case config.ProviderEmbedded:
		return e, nil
	case config.ProviderKind:
		return openKind(ctx, o, "")
	case config.ProviderExisting:
		return openExisting(ctx, o, record{})
	case config.ProviderAuto, "":
	default:
		return nil, fmt.Errorf("unknown cluster provider %q; use auto, kind, embedded or existing", o.Config.Provider)
	}
	c, err := openKind(ctx, o, "")
	var none *noEngineError
	switch {
	case err == nil:
		o.progressf(ctx, "using kind, as %s is running", c.Info().Engine)
	// A damaged record without an embedded cluster was that of a kind cluster.
	case errors.As(err, &none) && (!damaged || !none.installed):
		o.progressf(ctx, "using the embedded cluster, which runs no pods, as %v", none)
		return e, nil
	}
	return c, err
}

// Delete removes the recorded cluster or, with the record lost, one that shows itself to be this
// checkout's. It needs no o.Config, and reports false where it deleted nothing. For an existing
// cluster, use Reopen.
func Delete(ctx context.Context, o Options) (deleted Info, ok bool, err error) {
	unlock, err := lockState(ctx, o)
	if err != nil {
		return Info{}, false, err
	}
	defer unlock()
	rec, err := readRecord(o.StateDir)
	damaged := errors.Is(err, errDamagedRecord)
	lost := damaged || errors.Is(err, errNoRecord)
	switch e := newEmbedded(o); {
	case rec.Shared():
		err = fmt.Errorf("%s is an existing cluster, which devloop never deletes", rec.Name)
	case rec.Provider == config.ProviderKind:
		deleted, ok, err = deleteRecordedKind(ctx, o, rec)
	case rec.Provider == config.ProviderEmbedded, lost && e.present():
		deleted, ok, err = e.delete(ctx, cmp.Or(rec.Name, o.Config.Name, o.defaultName()))
	case lost:
		deleted, ok, err = deleteUnrecordedKind(ctx, o, damaged)
	}
	if err != nil {
		return Info{}, false, err
	}
	return deleted, ok, forget(o.StateDir)
}

// agreesWith refuses a configuration that would leave the checkout's cluster behind.
func (o Options) agreesWith(have Info) error {
	const next = "run `devloop down` first, which deletes it"
	if want := o.Config.Provider; want != "" && want != config.ProviderAuto && want != have.Provider {
		return fmt.Errorf("this checkout already has the %s cluster %s; to change to %s, %s", have.Provider, have.Name, want, next)
	}
	if o.Config.Name != have.Name {
		return fmt.Errorf("this checkout already has the %s cluster %s; to use the name %s, %s", have.Provider, have.Name, o.Config.Name, next)
	}
	return nil
}

func (o Options) defaultName() string {
	return config.Root{Path: o.Checkout, ID: o.CheckoutID}.ClusterName()
}

// progressf is silent once ctx has ended, since a creation can outlive the call that began it.
func (o Options) progressf(ctx context.Context, format string, args ...any) {
	if o.Progress != nil && ctx.Err() == nil {
		o.Progress(fmt.Sprintf(format, args...))
	}
}
