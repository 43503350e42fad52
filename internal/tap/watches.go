package tap

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// checkWatches returns an error if one of the operator's watches has not yet delivered a change. It lists
// objects from the API server with each watch's selectors, and so sees the writes of every client.
func checkWatches(ctx context.Context, cluster *kube.Client, watches []wire.Watch, namespaces []string) error {
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, w := range watches {
		for _, namespace := range namespaces {
			group.Go(func() error { return checkWatch(ctx, cluster, w, namespace) })
		}
	}
	return group.Wait()
}

func checkWatch(ctx context.Context, cluster *kube.Client, w wire.Watch, namespace string) error {
	resource := schema.GroupVersionResource{Group: w.Group, Version: w.Version, Resource: w.Resource}
	namespaced, err := cluster.Namespaced(resource)
	if meta.IsNoMatchError(err) {
		// A kind that is no longer served has nothing to deliver.
		return nil
	} else if err != nil {
		return err
	}
	if w.Syncing {
		return fmt.Errorf("the operator's watch of %s is still sending the objects that exist", w.Resource)
	}
	if !namespaced {
		namespace = ""
	} else if w.Namespace != "" {
		namespace = w.Namespace
	}
	list := func(options metav1.ListOptions) (map[string]uint64, error) {
		options.LabelSelector, options.FieldSelector = w.Labels, w.Fields
		found, err := cluster.Metadata.Resource(resource).Namespace(namespace).List(ctx, options)
		if err != nil {
			return nil, err
		}
		versions := map[string]uint64{}
		for _, item := range found.Items {
			versions[path.Join(item.Namespace, item.Name)], _ = strconv.ParseUint(item.ResourceVersion, 10, 64)
		}
		return versions, nil
	}
	now, err := list(metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		// The kind has gone since it was discovered.
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if now[name] > w.Delivered {
			return fmt.Errorf("a change to %s %s has not reached the operator's watch", w.Resource, name)
		}
	}
	if w.Delivered == 0 {
		return nil
	}
	// To find deletions, compare with the list at the last delivered version. If etcd has compacted that
	// version, the watch has had no event for minutes, and is assumed to be up to date.
	delivered := strconv.FormatUint(w.Delivered, 10)
	then, err := list(metav1.ListOptions{ResourceVersion: delivered, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
	if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		return err
	}
	for name := range then {
		if _, still := now[name]; !still {
			return fmt.Errorf("the deletion of %s %s has not reached the operator's watch", w.Resource, name)
		}
	}
	return nil
}
