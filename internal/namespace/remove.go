package namespace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/remove"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// DefaultFinalizerTimeout is how long a finalizer may take before it counts as stuck.
	DefaultFinalizerTimeout = 20 * time.Second
	// forceDelay gives a running operator time to run its finalizers before they are removed by force.
	forceDelay = 3 * time.Second
	// terminationTimeout applies when no finalizer is the cause. It is long because pods stop slowly.
	terminationTimeout = 2 * time.Minute
	// diagnoseInterval spaces the expensive listing of everything in a namespace that is slow to terminate.
	diagnoseInterval = 2 * time.Second
	passTimeout      = time.Minute
	parallelRequests = 4
)

// Deleting a namespace costs the control plane a few requests for every kind. These limit how many
// terminate at once: when no scenario is running, and when one is.
const (
	MaxTerminatingIdle = 64
	MaxTerminatingBusy = 8
)

// Removal is the progress of removing one namespace. Its custom resources are deleted first, while
// the operator can still write there, and then the namespace itself.
type Removal struct {
	Namespace string
	// Gone is also set for a namespace that is kept, as by another scenario that shares it. That is left alone.
	Terminating, Gone bool
	// Stuck says what blocks the removal, once it has timed out.
	Stuck string
	// Since is when the current step began. Timeouts count from it.
	Since time.Time
	// diagnosed is when the namespace's content was last listed.
	diagnosed time.Time
	// deleting is set once the deletion of its custom resources has been requested.
	deleting bool
}

// Remover advances many removals together, with one list request for each kind. It is not safe for concurrent use.
type Remover struct {
	Cluster          *Cluster
	FinalizerTimeout time.Duration
	// force removes finalizers after FinalizerTimeout.
	force bool
	kinds kindCache
}

// Remove deletes scenario namespaces, and waits until each is gone or stuck. It returns the reason for
// each stuck one. With force, it removes the finalizers that no controller handles.
func (c *Cluster) Remove(ctx context.Context, force bool, records ...api.Record) (stuck map[string]string, err error) {
	r := &Remover{Cluster: c, FinalizerTimeout: DefaultFinalizerTimeout, force: force}
	if force {
		r.FinalizerTimeout = forceDelay
	}
	var jobs []*Removal
	for _, record := range records {
		if err := c.MarkRemoving(ctx, record); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		jobs = append(jobs, &Removal{Namespace: record.Namespace})
	}
	stuck = map[string]string{}
	for {
		if err := r.Pass(ctx, jobs, MaxTerminatingIdle); err != nil {
			return nil, err
		}
		jobs = slices.DeleteFunc(jobs, func(job *Removal) bool {
			if !job.Gone && job.Stuck != "" {
				stuck[job.Namespace] = job.Stuck
			}
			return job.Gone || job.Stuck != ""
		})
		if len(jobs) == 0 {
			return stuck, nil
		}
		if sleep.For(ctx, remove.Interval) != nil {
			return nil, ctx.Err()
		}
	}
}

// Pass advances each removal as far as it can without waiting.
func (r *Remover) Pass(ctx context.Context, jobs []*Removal, maxTerminating int) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	client, err := r.Cluster.Client()
	if err != nil {
		return err
	}
	list, err := client.CoreV1().Namespaces().List(ctx, r.Cluster.selector(""))
	if err != nil {
		return err
	}
	if err := r.kinds.refresh(ctx, client); err != nil {
		return err
	}
	present := map[string]*corev1.Namespace{}
	for i := range list.Items {
		present[list.Items[i].Name] = &list.Items[i]
	}
	var work errgroup.Group
	work.SetLimit(parallelRequests)
	var emptying []*Removal
	room := maxTerminating
	for _, job := range jobs {
		namespace := present[job.Namespace]
		if namespace == nil {
			_ = os.Remove(filepath.Join(r.Cluster.kubeconfigDir(), job.Namespace))
		}
		job.Gone = namespace == nil || isKept(namespace)
		if job.Gone {
			continue
		}
		if terminating := namespace.DeletionTimestamp != nil; job.Since.IsZero() || terminating != job.Terminating {
			job.Since, job.Terminating, job.Stuck = time.Now(), terminating, ""
		}
		if !job.Terminating {
			emptying = append(emptying, job)
		} else if job.Stuck == "" {
			room--
			work.Go(func() error { r.diagnose(ctx, client, job, namespace); return nil })
		}
	}
	if len(emptying) == 0 {
		return work.Wait()
	}
	resources := listObjects(ctx, client, r.kinds.custom, metav1.NamespaceAll)
	for _, job := range emptying {
		switch objects := resources[job.Namespace]; {
		case len(objects) > 0:
			// On a busy cluster the job may have waited long for this pass, which must not count against its finalizers.
			if !job.deleting {
				job.deleting, job.Since = true, time.Now()
			}
			work.Go(func() error { r.deleteObjects(ctx, client, job, objects); return nil })
		case room > 0:
			room--
			work.Go(func() error {
				if err := client.CoreV1().Namespaces().Delete(ctx, job.Namespace, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
					r.checkStuck(job, nil, err)
				}
				return nil
			})
		default:
			job.Since, job.Stuck = time.Now(), ""
		}
	}
	return work.Wait()
}

// deleteObjects requests the deletion of the objects that block a removal, and checks whether it is stuck.
func (r *Remover) deleteObjects(ctx context.Context, client *kube.Client, job *Removal, objects []remove.Object) {
	force := r.force && time.Since(job.Since) > r.FinalizerTimeout
	err := remove.Remover{Client: client}.Delete(ctx, objects, force)
	// Delete joins one error for each object. One is enough, since they usually have the same cause.
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		err = joined.Unwrap()[0]
	}
	r.checkStuck(job, objects, err)
}

// diagnose looks for the reason why a deleted namespace still exists.
func (r *Remover) diagnose(ctx context.Context, client *kube.Client, job *Removal, namespace *corev1.Namespace) {
	if time.Since(job.Since) < r.FinalizerTimeout || time.Since(job.diagnosed) < diagnoseInterval {
		return
	}
	job.diagnosed = time.Now()
	objects := listObjects(ctx, client, r.kinds.all, job.Namespace)[job.Namespace]
	// A pod in its grace period delays other objects, such as its volume claim. Their finalizers are not stuck.
	podStopping := slices.ContainsFunc(objects, func(o remove.Object) bool { return o.Kind == "Pod" && len(o.Finalizers) == 0 })
	objects = slices.DeleteFunc(objects, func(o remove.Object) bool { return !o.Finalizing() })
	if len(namespace.Finalizers) > 0 {
		objects = append(objects, remove.Object{Listable: remove.Namespaces, ObjectMeta: namespace.ObjectMeta})
	}
	overdue := time.Since(job.Since) > terminationTimeout
	if len(objects) > 0 && (!podStopping || overdue) {
		r.deleteObjects(ctx, client, job, objects)
	} else if overdue {
		reasons := []string{"it is still terminating"}
		for _, condition := range namespace.Status.Conditions {
			if condition.Status == corev1.ConditionTrue {
				reasons = append(reasons, condition.Message)
			}
		}
		r.checkStuck(job, nil, errors.New(strings.Join(reasons, "; ")))
	}
}

// checkStuck sets job.Stuck if the removal has timed out. It needs the objects that are left, or an error.
func (r *Remover) checkStuck(job *Removal, left []remove.Object, err error) {
	const maxNamed = 3
	waited := time.Since(job.Since)
	if waited < r.FinalizerTimeout || r.force && err == nil && waited < terminationTimeout {
		return
	}
	if err != nil {
		job.Stuck = fmt.Sprintf("the namespace %s cannot be removed: %v", job.Namespace, err)
		return
	}
	var reasons []string
	for _, o := range left {
		if o.Finalizing() {
			reasons = append(reasons, fmt.Sprintf("%s/%s waits for the finalizer %s", o.Kind, o.Name, strings.Join(o.Finalizers, " and ")))
		}
	}
	if len(reasons) > 0 {
		job.Stuck = fmt.Sprintf("the namespace %s is stuck: %s; `devloop clean --force %[1]s` removes the finalizers",
			job.Namespace, strings.Join(phrase.Few(reasons, maxNamed), ", "))
	} else if waited > terminationTimeout {
		job.Stuck = fmt.Sprintf("the namespace %s cannot be removed: something keeps creating %s/%s", job.Namespace, left[0].Kind, left[0].Name)
	}
}

const kindsTTL = 10 * time.Second

// kindCache holds a cluster's namespaced kinds. custom holds those that a CRD defines.
type kindCache struct {
	all, custom []kube.Listable
	refreshed   time.Time
}

// refresh asks the cluster again if the cache is older than kindsTTL.
func (k *kindCache) refresh(ctx context.Context, client *kube.Client) error {
	if time.Since(k.refreshed) < kindsTTL {
		return nil
	}
	all, err := client.Listables(ctx)
	if err != nil {
		return err
	}
	crds, err := client.Metadata.Resource(kube.CRDs).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	k.all = slices.DeleteFunc(all, func(kind kube.Listable) bool { return !kind.Namespaced })
	k.custom = slices.DeleteFunc(slices.Clone(k.all), func(kind kube.Listable) bool {
		return !slices.ContainsFunc(crds.Items, func(crd metav1.PartialObjectMetadata) bool { return crd.Name == kind.GroupResource().String() })
	})
	k.refreshed = time.Now()
	return nil
}

// listObjects returns objects by namespace. It skips a kind that cannot be listed: Kubernetes'
// namespace controller meets the same error, and reports it in the namespace's conditions.
func listObjects(ctx context.Context, client *kube.Client, kinds []kube.Listable, namespace string) map[string][]remove.Object {
	objects, _ := remove.List(ctx, client, kinds, namespace, "")
	found := map[string][]remove.Object{}
	for _, o := range objects {
		found[o.Namespace] = append(found[o.Namespace], o)
	}
	return found
}
