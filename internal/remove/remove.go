// Package remove deletes objects from a cluster, waits until they have gone, and names those that are stuck.
//
// Callers delete custom resources first, while the operator can still run their finalizers, and
// namespaces and CRDs afterwards. Finalizers are removed only on request.
package remove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"

	"github.com/devloop-k8s/devloop/internal/kube"
)

const (
	// Interval is the time between two checks of objects that are being deleted.
	Interval    = 250 * time.Millisecond
	listTimeout = 30 * time.Second
)

// Namespaces is the kind Namespace.
var Namespaces = kube.Listable{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("namespaces"), Kind: "Namespace"}

// Object is the kind and the metadata of an object in the cluster.
type Object struct {
	kube.Listable
	metav1.ObjectMeta
}

// String returns the kind and the name, such as "Secret default/login".
func (o Object) String() string {
	return o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

// Finalizing reports whether the object has been deleted and waits for a finalizer.
func (o Object) Finalizing() bool { return o.DeletionTimestamp != nil && len(o.Finalizers) > 0 }

// Describe names each object with its finalizers.
func Describe(objects []Object) []string {
	var names []string
	for _, o := range objects {
		name := o.String()
		if len(o.Finalizers) > 0 {
			name += " (finalizer " + strings.Join(o.Finalizers, " and ") + ")"
		}
		names = append(names, name)
	}
	return names
}

// List returns the objects of the given kinds that match a label selector, and the error for each
// kind that could not be listed. Cluster-scoped kinds are listed only if namespace is empty.
func List(ctx context.Context, client *kube.Client, kinds []kube.Listable, namespace, selector string) ([]Object, map[schema.GroupKind]error) {
	lists := make([]*metav1.PartialObjectMetadataList, len(kinds))
	errs := make([]error, len(kinds))
	var requests errgroup.Group
	requests.SetLimit(8)
	for i, kind := range kinds {
		if !kind.Namespaced && namespace != metav1.NamespaceAll {
			continue
		}
		requests.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, listTimeout)
			defer cancel()
			resource := client.Metadata.Resource(kind.GroupVersionResource).Namespace(namespace)
			lists[i], errs[i] = resource.List(ctx, metav1.ListOptions{LabelSelector: selector})
			return nil
		})
	}
	_ = requests.Wait()
	var objects []Object
	unlisted := map[schema.GroupKind]error{}
	for i, kind := range kinds {
		if errs[i] == nil && lists[i] != nil {
			for _, item := range lists[i].Items {
				objects = append(objects, Object{kind, item.ObjectMeta})
			}
		} else if errs[i] != nil && !apierrors.IsNotFound(errs[i]) {
			unlisted[kind.GroupKind()] = errs[i]
		}
	}
	return objects, unlisted
}

// Remover deletes objects by UID, so it never touches a newer object of the same name. It is safe for concurrent use.
type Remover struct {
	Client *kube.Client
	// WebhookTimeout is how long one call of Delete retries while a webhook does not answer. Zero means no retry.
	WebhookTimeout time.Duration
	// OnForce, if set, is called for each object whose finalizers have been removed.
	OnForce func(Object)
}

func (r Remover) resource(o Object) metadata.ResourceInterface {
	return r.Client.Metadata.Resource(o.GroupVersionResource).Namespace(o.Namespace)
}

// Delete requests the deletion of objects, and does not wait. With force, it also removes the
// finalizers of those that were being deleted already. It tries every object, and joins the errors.
func (r Remover) Delete(ctx context.Context, objects []Object, force bool) error {
	var errs []error
	retryUntil := time.Now().Add(r.WebhookTimeout)
	for _, o := range objects {
		if o.DeletionTimestamp == nil {
			errs = append(errs, r.delete(ctx, o, retryUntil))
		} else if force && o.Finalizing() {
			errs = append(errs, r.removeFinalizers(ctx, o))
		}
	}
	return errors.Join(errs...)
}

func (r Remover) delete(ctx context.Context, o Object, retryUntil time.Time) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &o.UID}, PropagationPolicy: new(metav1.DeletePropagationBackground)}
	err := kube.Retry(ctx, time.Until(retryUntil), kube.IsWebhookFailure, func() error { return r.resource(o).Delete(ctx, o.Name, options) })
	// A conflict means that another object has taken the name.
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return fmt.Errorf("delete %s: %w", o, err)
}

func (r Remover) removeFinalizers(ctx context.Context, o Object) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"finalizers":null}}`, o.UID)
	_, err := r.resource(o).Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("remove the finalizers of %s: %w", o, err)
	}
	if err == nil && r.OnForce != nil {
		r.OnForce(o)
	}
	return nil
}

// Drain calls Delete on what list returns until the list is empty, so it also catches objects that are
// created meanwhile. After timeout it returns the objects that are left, and the last error of Delete.
func (r Remover) Drain(ctx context.Context, timeout time.Duration, force bool, list func() []Object) (left []Object, err error) {
	_ = wait.PollUntilContextTimeout(ctx, Interval, timeout, true, func(context.Context) (bool, error) {
		left = list()
		err = r.Delete(ctx, left, force)
		return len(left) == 0, nil
	})
	return left, errors.Join(err, ctx.Err())
}

// Await waits until objects have gone. After timeout it returns those that are left, with their current metadata.
func (r Remover) Await(ctx context.Context, timeout time.Duration, objects []Object) []Object {
	left := slices.Clone(objects)
	_ = wait.PollUntilContextTimeout(ctx, Interval, timeout, true, func(context.Context) (bool, error) {
		var present []Object
		for _, o := range left {
			live, err := r.resource(o).Get(ctx, o.Name, metav1.GetOptions{})
			if err == nil && live.UID == o.UID {
				present = append(present, Object{o.Listable, live.ObjectMeta})
			} else if err != nil && !apierrors.IsNotFound(err) {
				present = append(present, o)
			}
		}
		left = present
		return len(left) == 0, nil
	})
	return left
}
