package keep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// DefaultPatience is how long a finalizer may take before it counts as stuck.
	DefaultPatience = 20 * time.Second
	// forcePatience is a live operator's chance to run its finalizers before they are forced.
	forcePatience = 3 * time.Second
	// namespacePatience is for a namespace with no finalizer to blame; its pods take their time.
	namespacePatience = 2 * time.Minute
	passInterval      = 250 * time.Millisecond
	// lookInterval spaces the costly looks at everything in a namespace that is slow to go.
	lookInterval = 2 * time.Second
	kindsTTL     = 10 * time.Second
	passTimeout  = time.Minute

	// Emptying a namespace costs the control plane a few requests for every kind, so only so many
	// are deleted at once, and fewer beside running scenarios.
	terminatingIdle = 64
	terminatingBusy = 8
)

// removal is a namespace on its way out: its custom resources first, while the operator can
// still write there, and then the namespace.
type removal struct {
	namespace string
	// since is when its present step began, and looked when it was last examined.
	since, looked     time.Time
	terminating, gone bool
	// asked is set once its custom resources have been told to go.
	asked bool
	// stuck says what is in the way, once that has taken too long.
	stuck string
}

// remover advances many removals with one list for each kind. It is for one goroutine.
type remover struct {
	cluster  *Cluster
	patience time.Duration
	force    bool

	all, custom []kube.Listable
	discovered  time.Time
}

// item is an object that is in a removal's way.
type item struct {
	kind kube.Listable
	metav1.ObjectMeta
}

// Remove deletes scenario namespaces, and waits until each is gone or stuck. With force, it takes
// away the finalizers that nothing acts on.
func (c *Cluster) Remove(ctx context.Context, force bool, records ...Record) (stuck map[string]string, err error) {
	r := &remover{cluster: c, patience: DefaultPatience, force: force}
	if force {
		r.patience = forcePatience
	}
	var jobs []*removal
	for _, record := range records {
		// If this process is interrupted, the next loop finishes the work.
		if err := c.mark(ctx, record, stateRemoving); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		jobs = append(jobs, &removal{namespace: record.Namespace})
	}
	stuck = map[string]string{}
	for {
		if err := r.pass(ctx, jobs, terminatingIdle); err != nil {
			return nil, err
		}
		jobs = slices.DeleteFunc(jobs, func(job *removal) bool {
			if !job.gone && job.stuck != "" {
				stuck[job.namespace] = job.stuck
			}
			return job.gone || job.stuck != ""
		})
		if len(jobs) == 0 {
			return stuck, nil
		}
		if sleep.For(ctx, passInterval) != nil {
			return nil, ctx.Err()
		}
	}
}

// Delete removes one kept namespace, and returns when it has gone. Its evidence stays.
func (c *Cluster) Delete(ctx context.Context, r Record) error {
	stuck, err := c.Remove(ctx, false, r)
	if reason, ok := stuck[r.Namespace]; ok {
		return errors.New(reason)
	}
	return err
}

// pass takes each removal as far as it can go without waiting.
func (r *remover) pass(ctx context.Context, jobs []*removal, maxTerminating int) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	a, err := r.cluster.connect()
	if err != nil {
		return err
	}
	list, err := a.CoreV1().Namespaces().List(ctx, r.cluster.selector(""))
	if err != nil {
		return err
	}
	if err := r.discover(ctx, a); err != nil {
		return err
	}
	present := map[string]*corev1.Namespace{}
	for i := range list.Items {
		present[list.Items[i].Name] = &list.Items[i]
	}
	var work errgroup.Group
	work.SetLimit(requestLimit)
	var emptying []*removal
	for _, job := range jobs {
		namespace := present[job.namespace]
		if job.gone = namespace == nil; job.gone {
			_ = os.Remove(r.cluster.kubeconfigPath(job.namespace))
			continue
		}
		if terminating := namespace.DeletionTimestamp != nil; job.since.IsZero() || terminating != job.terminating {
			job.since, job.terminating, job.stuck = time.Now(), terminating, ""
		}
		if !job.terminating {
			emptying = append(emptying, job)
		} else if job.stuck == "" {
			maxTerminating--
			work.Go(func() error { r.examine(ctx, a, job, namespace); return nil })
		}
	}
	if len(emptying) == 0 {
		return work.Wait()
	}
	resources := a.items(ctx, r.custom, metav1.NamespaceAll)
	for _, job := range emptying {
		if items := resources[job.namespace]; len(items) > 0 {
			// On a busy cluster it may have waited long for this pass, through no fault of its objects.
			if !job.asked {
				job.asked, job.since = true, time.Now()
			}
			work.Go(func() error { r.judge(job, items, r.delete(ctx, a, job, items)); return nil })
		} else if maxTerminating--; maxTerminating >= 0 {
			work.Go(func() error {
				if err := a.CoreV1().Namespaces().Delete(ctx, job.namespace, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
					r.judge(job, nil, err)
				}
				return nil
			})
		} else {
			job.since, job.stuck = time.Now(), ""
		}
	}
	return work.Wait()
}

func (r *remover) discover(ctx context.Context, a *api) error {
	if time.Since(r.discovered) < kindsTTL {
		return nil
	}
	all, err := a.Listables(ctx)
	if err != nil {
		return err
	}
	r.all = slices.DeleteFunc(all, func(k kube.Listable) bool { return !k.Namespaced })
	if r.custom, err = a.customKinds(ctx, r.all); err == nil {
		r.discovered = time.Now()
	}
	return err
}

// items lists by namespace. A kind that cannot be listed is left to the namespace's controller,
// whose conditions then tell of it.
func (a *api) items(ctx context.Context, kinds []kube.Listable, namespace string) map[string][]item {
	found := map[string][]item{}
	for _, k := range kinds {
		if list, err := a.Metadata.Resource(k.GroupVersionResource).Namespace(namespace).List(ctx, metav1.ListOptions{}); err == nil {
			for _, object := range list.Items {
				found[object.Namespace] = append(found[object.Namespace], item{k, object.ObjectMeta})
			}
		}
	}
	return found
}

// delete asks for the deletion of items, and forces it when the time has come.
func (r *remover) delete(ctx context.Context, a *api, job *removal, items []item) (failure error) {
	for _, it := range items {
		var err error
		resource := a.Metadata.Resource(it.kind.GroupVersionResource).Namespace(it.Namespace)
		if it.DeletionTimestamp == nil {
			err = resource.Delete(ctx, it.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		} else if r.force && len(it.Finalizers) > 0 && time.Since(job.since) > r.patience {
			_, err = resource.Patch(ctx, it.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			failure = fmt.Errorf("%s/%s: %w", it.kind.Kind, it.Name, err)
		}
	}
	return failure
}

// examine looks for the reason why a deleted namespace is still there.
func (r *remover) examine(ctx context.Context, a *api, job *removal, namespace *corev1.Namespace) {
	if time.Since(job.since) < r.patience || time.Since(job.looked) < lookInterval {
		return
	}
	job.looked = time.Now()
	items := a.items(ctx, r.all, job.namespace)[job.namespace]
	// A pod within its grace period is what holds, for one, its volume claim.
	stopping := slices.ContainsFunc(items, func(it item) bool { return it.kind.Kind == "Pod" && len(it.Finalizers) == 0 })
	items = slices.DeleteFunc(items, func(it item) bool { return len(it.Finalizers) == 0 || it.DeletionTimestamp == nil })
	if len(namespace.Finalizers) > 0 {
		items = append(items, item{kube.Listable{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("namespaces"), Kind: "Namespace"}, namespace.ObjectMeta})
	}
	overdue := time.Since(job.since) > namespacePatience
	if len(items) > 0 && (!stopping || overdue) {
		r.judge(job, items, r.delete(ctx, a, job, items))
	} else if overdue {
		reasons := []string{"it is still terminating"}
		for _, condition := range namespace.Status.Conditions {
			if condition.Status == corev1.ConditionTrue {
				reasons = append(reasons, condition.Message)
			}
		}
		r.judge(job, nil, errors.New(strings.Join(reasons, "; ")))
	}
}

// judge declares a removal stuck if it has had its time.
func (r *remover) judge(job *removal, items []item, failure error) {
	const named = 3
	waited := time.Since(job.since)
	if waited < r.patience || r.force && failure == nil && waited < namespacePatience {
		return
	}
	if failure != nil {
		job.stuck = fmt.Sprintf("the namespace %s cannot be removed: %v", job.namespace, failure)
		return
	}
	var reasons []string
	for _, it := range items {
		if len(it.Finalizers) > 0 && it.DeletionTimestamp != nil {
			reasons = append(reasons, fmt.Sprintf("%s/%s waits for the finalizer %s", it.kind.Kind, it.Name, strings.Join(it.Finalizers, " and ")))
		}
	}
	reasons = phrase.Few(reasons, named)
	if len(reasons) > 0 {
		job.stuck = fmt.Sprintf("the namespace %s is stuck: %s; `devloop clean --force %[1]s` removes the finalizers", job.namespace, strings.Join(reasons, ", "))
	} else if waited > namespacePatience {
		job.stuck = fmt.Sprintf("the namespace %s cannot be removed: something keeps creating %s/%s", job.namespace, items[0].kind.Kind, items[0].Name)
	}
}
