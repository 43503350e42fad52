// Package cluster creates, starts and deletes a checkout's Kubernetes cluster, and loads images into it. The cluster is
// one of kind, an embedded control plane with no nodes, or an existing cluster that the user names.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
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
	// Env is the environment for child processes. kind's library runs the container engine's CLI in this process's
	// environment instead, so both must lead to the same engine.
	Env []string
	// Progress receives one line of plain text per step or notice. It may be nil.
	Progress func(step string)
}

// Cluster is a checkout's cluster, which need not exist yet.
type Cluster interface {
	Info() Info
	// Ensure creates, starts or repairs the cluster as far as needed, and returns with the
	// kubeconfig written and the cluster ready for work. It may rewrite the kubeconfig, so connect
	// again after it.
	Ensure(ctx context.Context) error
	// Images returns nil if the cluster has no nodes, or no registry from which they can pull.
	Images() ImageStore
}

// ImageStore gets images to all nodes of a cluster. Image names are complete: host, path and tag.
type ImageStore interface {
	// Repository returns the repository for the images of the program with that ID. Programs may share one.
	Repository(id string) string
	// PullPolicy returns the policy for a container with such an image. moving says that its tag gets reused.
	PullPolicy(moving bool) corev1.PullPolicy
	// Load imports a docker-style tarball. A tag that is already there moves.
	Load(ctx context.Context, archive string) error
	// Has reports whether every node has the image.
	Has(ctx context.Context, ref string) (bool, error)
	// Tag makes alias another name for the image ref.
	Tag(ctx context.Context, ref, alias string) error
	// Prune removes the images whose name starts with prefix, and imported ones whose last tag has
	// moved away, except those in keep and those that a container uses. It must not overlap a Load
	// of an image that is not in keep.
	Prune(ctx context.Context, prefix string, keep []string) (removed int, err error)
}

// KubeconfigPath returns where the private kubeconfig is kept.
func KubeconfigPath(stateDir string) string { return filepath.Join(stateDir, "kubeconfig") }

// Open chooses the provider, the container engine and the architecture. It changes nothing: the first Ensure records the
// choice, which then applies until Delete.
func Open(ctx context.Context, o Options) (Cluster, error) {
	o.Config.Name = cmp.Or(o.Config.Name, o.defaultName())
	rec, err := readRecord(o.StateDir)
	if errors.Is(err, errNoRecord) {
		return openUnrecorded(ctx, o)
	} else if err != nil {
		return nil, err
	}
	return openRecorded(ctx, o, rec)
}

func openRecorded(ctx context.Context, o Options, have record) (Cluster, error) {
	if have.Shared() && o.Config.Provider == config.ProviderExisting {
		return openExisting(ctx, o, have)
	} else if have.Shared() {
		return nil, fmt.Errorf("this checkout uses the existing cluster %s, which its settings no longer name; "+
			"name it again, or run `devloop down` first, which removes what devloop made there", have.Name)
	}
	o = o.withDefaultName(have.Name)
	if err := o.checkMatches(have.Info); err != nil {
		return nil, err
	}
	if have.Provider == config.ProviderEmbedded {
		return newEmbedded(o), nil
	}
	return openKind(ctx, o, have.Engine)
}

// openUnrecorded is for a checkout with no usable record. It looks for the checkout's cluster before choosing a new one.
func openUnrecorded(ctx context.Context, o Options) (Cluster, error) {
	e := newEmbedded(o)
	if e.exists() {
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
	// Fall back only if no engine is installed. A stopped engine is usually about to be started, and the choice of the
	// embedded cluster would be recorded for good.
	case errors.As(err, &none) && !none.installed:
		o.progressf(ctx, "using the embedded cluster, which runs no pods, as %v", none)
		return e, nil
	}
	return c, err
}

// Exists reports whether the checkout has a cluster, even if its state folder has been deleted.
func Exists(ctx context.Context, o Options) bool {
	if _, recorded := Recorded(o.StateDir); recorded || newEmbedded(o).exists() {
		return true
	}
	e, err := findEngine(ctx, o.Env, "")
	if err != nil {
		return false
	}
	name, _ := e.ownedCluster(ctx, o.Checkout)
	return name != ""
}

// Delete removes the recorded cluster or, if the record is lost, a cluster that is marked as this checkout's. It needs no
// o.Config. It returns the cluster's name, or "" if it deleted none. For an existing cluster, use Reopen.
func Delete(ctx context.Context, o Options) (deleted string, err error) {
	// Without a state folder there is no work to wait for, and locking would create the folder.
	if disk.Exists(o.StateDir) {
		unlock, err := lockState(ctx, o)
		if err != nil {
			return "", err
		}
		defer unlock()
	}
	rec, err := readRecord(o.StateDir)
	switch e, lost := newEmbedded(o), errors.Is(err, errNoRecord); {
	case rec.Shared():
		err = fmt.Errorf("%s is an existing cluster, which devloop never deletes", rec.Name)
	case rec.Provider == config.ProviderKind:
		deleted, err = deleteRecordedKind(ctx, o, rec)
	case rec.Provider == config.ProviderEmbedded, lost && e.exists():
		deleted, err = e.delete(ctx, cmp.Or(rec.Name, o.Config.Name, o.defaultName()))
	case lost:
		deleted, err = deleteUnrecordedKind(ctx, o, errors.Is(err, errDamagedRecord))
	}
	if err != nil {
		return "", err
	}
	return deleted, removeRecord(o.StateDir)
}

// checkMatches returns an error if the configuration asks for another cluster than the one that the checkout has.
func (o Options) checkMatches(have Info) error {
	const next = "run `devloop down` first, which deletes it"
	if want := o.Config.Provider; want != "" && want != config.ProviderAuto && want != have.Provider {
		return fmt.Errorf("this checkout already has the %s cluster %s; to change to %s, %s", have.Provider, have.Name, want, next)
	}
	if o.Config.Name != have.Name {
		return fmt.Errorf("this checkout already has the %s cluster %s; to use the name %s, %s", have.Provider, have.Name, o.Config.Name, next)
	}
	return nil
}

func (o Options) root() config.Root { return config.Root{Path: o.Checkout, ID: o.CheckoutID} }

func (o Options) defaultName() string { return o.root().ClusterName() }

// isDefaultName also accepts the shorter default of a cluster with several control planes.
func (o Options) isDefaultName(name string) bool {
	return name == o.defaultName() || name == o.root().ClusterNameWithin(config.MaxBalancedClusterName)
}

// withDefaultName sets the cluster's name, if the old and the new name are both defaults. A user's choice stays.
func (o Options) withDefaultName(name string) Options {
	if o.isDefaultName(o.Config.Name) && o.isDefaultName(name) {
		o.Config.Name = name
	}
	return o
}

// progressf reports a step. It is silent once ctx has ended, because kind may go on creating after Ensure returns.
func (o Options) progressf(ctx context.Context, format string, args ...any) {
	if o.Progress != nil && ctx.Err() == nil {
		o.Progress(fmt.Sprintf(format, args...))
	}
}

// Info describes a cluster, as `status --json` does.
type Info = api.Cluster
