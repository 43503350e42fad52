package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

const (
	// finalizerPatience is how long a running operator gets for its finalizers, and lastChance how
	// long any other controller does.
	finalizerPatience = 20 * time.Second
	lastChance        = 2 * time.Second
	// departurePatience is for what has been deleted. Pods and volumes take their time.
	departurePatience = 2 * time.Minute
	withdrawInterval  = 250 * time.Millisecond
)

var resourceNamespaces = kube.Listable{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("namespaces"), Kind: kindNamespace.Kind}

// Withdrawal takes what devloop made for a checkout out of a shared cluster, and nothing else. If
// it is interrupted, another carries on.
type Withdrawal struct {
	kube     *kube.Client
	checkout string
	// selector picks the scenarios' namespaces, and scenarios holds their names.
	selector  string
	scenarios map[string]bool
	progress  func(string)

	resources   []kube.Listable
	definitions []definition
	inventory   []ref
	made        map[ref]bool
	// owners outlasts the objects, so that what they owned is still known.
	owners map[types.UID]whose
}

// NewWithdrawal takes a label selector for the namespaces that are wholly the checkout's.
func NewWithdrawal(kubeconfig, checkout, selector string, progress func(string)) (*Withdrawal, error) {
	client, err := kube.Connect(kubeconfig)
	return &Withdrawal{kube: client, checkout: checkout, selector: selector, progress: progress,
		scenarios: map[string]bool{}, made: map[ref]bool{}, owners: map[types.UID]whose{}}, err
}

// Finalize deletes the custom resources, and then the scenarios' namespaces, while the operator
// can still run its finalizers. Call it before the loop is stopped; what fails is left to Finish.
func (w *Withdrawal) Finalize(ctx context.Context, loopRunsOperator bool) {
	pods, _ := listOperatorPods(ctx, w.kube, w.checkout)
	if !loopRunsOperator && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }) {
		return
	}
	namespaces, err := w.scenarioNamespaces(ctx)
	if err != nil || w.findDefinitions(ctx) != nil {
		return
	}
	w.progress("deleting devloop's custom resources while the operator runs")
	if left, err := w.deleteResources(ctx, finalizerPatience, false); err == nil && len(left) == 0 && w.delete(ctx, namespaces) == nil {
		w.await(ctx, finalizerPatience, namespaces)
	}
}

// Finish removes everything else. No loop may run. It returns a sentence for each thing that it keeps.
func (w *Withdrawal) Finish(ctx context.Context) (kept []string, err error) {
	// Dead webhooks would refuse what follows.
	if err := removeAdmission(ctx, w.kube, w.checkout); err != nil {
		return nil, err
	}
	scenarios, err := w.scenarioNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	objects, err := w.survey(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.forceResources(ctx); err != nil {
		return nil, err
	}
	objects = append(objects, w.bereaved(ctx)...)
	w.progress("deleting the operator and the rest of what devloop applied")
	take := func(chosen func(found) bool) (taken []found) {
		objects = slices.DeleteFunc(objects, func(f found) bool {
			if chosen(f) {
				taken = append(taken, f)
			}
			return chosen(f)
		})
		return taken
	}
	namespaces := take(func(f found) bool { return f.ref().kind() == kindNamespace })
	crds := take(func(f found) bool { return f.ref().kind() == kindCRD })
	// It goes last, since another attempt needs it.
	inventory := take(func(f found) bool { return f.Namespace == inventoryNamespace && f.Name == inventoryName(w.checkout) })
	// The webhooks of dependencies go before what they would be asked about.
	objects = append(take(func(f found) bool { return obstructs(f.ref()) && f.Namespace == "" }), objects...)
	if err := w.delete(ctx, objects); err != nil {
		return nil, err
	}

	// Only now, when the operator has been told to stop, is it asked what else they hold.
	going := slices.Concat(objects, scenarios)
	for _, holder := range slices.Concat(crds, namespaces) {
		if why := w.inUse(ctx, holder); why != "" {
			kept = append(kept, fmt.Sprintf("Kept %s: %s.", holder.ref(), why))
		} else {
			going = append(going, holder)
		}
	}
	if err := w.delete(ctx, going[len(objects):]); err != nil {
		return kept, err
	}
	if left := w.await(ctx, departurePatience, going); len(left) > 0 {
		return kept, stillThere(left)
	}
	return kept, w.delete(ctx, inventory)
}

func (w *Withdrawal) scenarioNamespaces(ctx context.Context) ([]found, error) {
	namespaces, unlisted := w.list(ctx, []kube.Listable{resourceNamespaces}, metav1.NamespaceAll, w.selector)
	for _, namespace := range namespaces {
		w.scenarios[namespace.Name] = true
	}
	return namespaces, unlisted[kindNamespace]
}

// deleteResources deletes the checkout's objects of the project's CRDs, and returns those that outlast
// its patience. With force, it takes their finalizers away.
func (w *Withdrawal) deleteResources(ctx context.Context, patience time.Duration, force bool) (left []found, err error) {
	var resources []kube.Listable
	for _, d := range w.definitions {
		resources = append(resources, d.Listable)
	}
	_ = wait.PollUntilContextTimeout(ctx, withdrawInterval, patience, true, func(context.Context) (bool, error) {
		// A kind that cannot be listed keeps its CRD.
		left, _ = w.list(ctx, resources, metav1.NamespaceAll, "")
		left = slices.DeleteFunc(left, func(f found) bool { return w.owner(ctx, &f) != ours })
		err = w.delete(ctx, left)
		for _, f := range left {
			if force && f.DeletionTimestamp != nil && len(f.Finalizers) > 0 {
				err = errors.Join(err, w.dropFinalizers(ctx, f))
			}
		}
		return len(left) == 0, nil
	})
	return left, errors.Join(err, ctx.Err())
}

// forceResources is for when the operator has had its chance, or does not run.
func (w *Withdrawal) forceResources(ctx context.Context) error {
	if left, _ := w.deleteResources(ctx, lastChance, false); len(left) == 0 {
		return ctx.Err()
	}
	// It would put them back.
	if err := stopOperator(ctx, w.kube, w.checkout); err != nil {
		return err
	}
	left, err := w.deleteResources(ctx, settleTimeout, true)
	if err == nil && len(left) > 0 {
		return stillThere(left)
	}
	return err
}

func (w *Withdrawal) dropFinalizers(ctx context.Context, f found) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"finalizers":null}}`, f.UID)
	_, err := w.kube.Metadata.Resource(f.GroupVersionResource).Namespace(f.Namespace).Patch(ctx, f.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil {
		w.progress(fmt.Sprintf("nothing ran the finalizer %s of %s, so it was removed; what it would have cleaned up may remain", strings.Join(f.Finalizers, " and "), f.ref()))
	}
	return ignoreNotFound(err)
}

// inUse says why a CRD or a namespace must stay, or nothing.
func (w *Withdrawal) inUse(ctx context.Context, holder found) string {
	resources, namespace, warning := w.resources, holder.Name, ""
	if holder.ref().kind() == kindCRD {
		i := slices.IndexFunc(w.definitions, func(d definition) bool { return d.crd.GetUID() == holder.UID })
		if i < 0 || w.definitions[i].Version == "" {
			return "its objects cannot be listed, so it may hold other people's"
		}
		resources, namespace = []kube.Listable{w.definitions[i].Listable}, metav1.NamespaceAll
		if kube.Text(w.definitions[i].crd.Object, "spec", "conversion", "strategy") == "Webhook" {
			warning = "; its conversion webhook is gone, so only " + resources[0].Version + " can be read"
		}
	}
	objects, unlisted := w.list(ctx, resources, namespace, "")
	var others []string
	for _, f := range objects {
		if !furniture(f.ref(), &f) && w.owner(ctx, &f) == theirs {
			others = append(others, f.ref().String())
		}
	}
	if len(others) > 0 {
		return "it holds " + strings.Join(phrase.Few(others, 3), ", ") + ", which devloop did not make" + warning
	}
	for kind, err := range unlisted {
		return fmt.Sprintf("it may hold other people's objects, as no %s can be listed: %v", kind, err)
	}
	return ""
}

// delete deletes these very objects, and not others that have taken their names.
func (w *Withdrawal) delete(ctx context.Context, objects []found) error {
	var errs []error
	// The API server calls a webhook for a moment after it has been deleted.
	patience, cancel := context.WithTimeout(ctx, lastChance)
	defer cancel()
	for _, f := range objects {
		if f.DeletionTimestamp != nil {
			continue
		}
		var err error
		for again := true; again; {
			err = w.kube.Metadata.Resource(f.GroupVersionResource).Namespace(f.Namespace).Delete(ctx, f.Name, metav1.DeleteOptions{
				Preconditions: &metav1.Preconditions{UID: &f.UID}, PropagationPolicy: new(metav1.DeletePropagationBackground)})
			if again = unanswered(err) && patience.Err() == nil; again {
				time.Sleep(5 * pollInterval)
			}
		}
		if ignoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			errs = append(errs, fmt.Errorf("delete %s: %w", f.ref(), err))
		}
	}
	return errors.Join(errs...)
}

// await returns the objects that outlast its patience, as they then are.
func (w *Withdrawal) await(ctx context.Context, patience time.Duration, objects []found) []found {
	left := slices.Clone(objects)
	_ = wait.PollUntilContextTimeout(ctx, withdrawInterval, patience, true, func(context.Context) (bool, error) {
		var present []found
		for _, f := range left {
			live, err := w.kube.Metadata.Resource(f.GroupVersionResource).Namespace(f.Namespace).Get(ctx, f.Name, metav1.GetOptions{})
			if err == nil && live.UID == f.UID {
				present = append(present, found{f.Listable, live.ObjectMeta})
			} else if ignoreNotFound(err) != nil {
				present = append(present, f)
			}
		}
		left = present
		return len(left) == 0, nil
	})
	return left
}

func stillThere(left []found) error {
	var names []string
	for _, f := range left {
		name := f.ref().String()
		if len(f.Finalizers) > 0 {
			name += " (finalizer " + strings.Join(f.Finalizers, " and ") + ")"
		}
		names = append(names, name)
	}
	return fmt.Errorf("deleted, but still there: %s\n`kubectl describe` shows what each waits for, and `devloop clean --force` frees a scenario's namespace", strings.Join(phrase.Few(names, 3), ", "))
}
