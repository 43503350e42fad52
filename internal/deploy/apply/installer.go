package apply

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/manifest"
)

// Prerequisites returns the namespaces and CRDs among objects, which other objects may need.
func Prerequisites(objects []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return !IsKind(o, KindNamespace) && !IsKind(o, KindCRD) })
}

// Installer runs the steps of an installation that are more than an apply: waits for workloads, and jobs that must
// run only once. A job is a named piece of work, not a Kubernetes Job. An Installer is for one goroutine.
type Installer struct {
	applier *Applier
	// runsPods is false for a cluster without nodes, where Jobs and Pods never run.
	runsPods bool
	// done maps each job that has run to the digest of its content. It is nil until read from the cluster.
	done map[string]string
}

// NewInstaller returns an Installer that applies objects with a.
func NewInstaller(a *Applier, runsPods bool) *Installer {
	return &Installer{applier: a, runsPods: runsPods}
}

// Forget makes Done and Once read the cluster's record again.
func (in *Installer) Forget() { in.done = nil }

func (in *Installer) recordName() string { return "devloop-done-" + in.applier.checkout }

// Done returns the content with which a job last ran in the cluster, or "" if it never has.
func (in *Installer) Done(ctx context.Context, job string) (content string, _ error) {
	if in.done == nil {
		stored, err := in.applier.kube.CoreV1().ConfigMaps(InventoryNamespace).Get(ctx, in.recordName(), metav1.GetOptions{})
		if IgnoreNotFound(err) != nil {
			return "", err
		}
		in.done = labels.Merge(stored.Data, nil)
	}
	return in.done[job], nil
}

// Once calls do, unless the cluster records that the job has already run with this content. The record is a
// ConfigMap, so that it goes with the cluster. Set undone if the job's results are gone although the record is not.
func (in *Installer) Once(ctx context.Context, job, content string, undone bool, do func() error) error {
	done, err := in.Done(ctx, job)
	if err != nil || done == content && !undone {
		return err
	}
	// If do stops half-way, the job must run again even for its earlier content.
	if done != "" {
		if err := in.record(ctx, job, ""); err != nil {
			return err
		}
	}
	if err := do(); err != nil {
		return err
	}
	return in.record(ctx, job, content)
}

func (in *Installer) record(ctx context.Context, job, content string) error {
	in.done[job] = content
	// Ignore cancellation, or the next loop would not know what has run.
	return in.applier.Apply(context.WithoutCancel(ctx), record(in.recordName(), in.done))
}
