package leftover

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/remove"
)

const (
	// Timeout is the usual Remover.Timeout. It allows for a pod's grace period and a namespace's termination.
	Timeout = time.Minute
	// forceDelay gives a running operator time to run its finalizers before they are removed by force.
	forceDelay = 3 * time.Second
)

// The steps of a removal. Webhooks go first, since one whose server has gone refuses deletions. Custom resources go
// while their controllers can still finalize them.
const (
	stepWebhooks = iota
	stepCustom
	stepOthers
	stepCRDs
	steps
)

func stepOf(o remove.Object) int {
	switch {
	case o.Group == admissionv1.GroupName:
		return stepWebhooks
	case IsCustom(o.Listable):
		return stepCustom
	case IsCRD(o):
		return stepCRDs
	}
	return stepOthers
}

// Remover removes objects of any kinds, by UID and in an order that lets their finalizers run.
type Remover struct {
	Client *kube.Client
	// Timeout limits the wait for each step.
	Timeout time.Duration
	// Force removes the finalizers that no controller handles.
	Force bool
}

// Remove returns once the objects have gone. It stops at a step that is stuck, since later steps may remove the
// controller that this one waits for.
func (r Remover) Remove(ctx context.Context, objects ...remove.Object) error {
	objects, err := r.withContents(ctx, objects, IsCustom)
	for step := 0; step < steps && err == nil; step++ {
		err = r.removeTogether(ctx, slices.DeleteFunc(slices.Clone(objects), func(o remove.Object) bool { return stepOf(o) != step }))
	}
	return err
}

func (r Remover) removeTogether(ctx context.Context, objects []remove.Object) error {
	remover, deadline := remove.Remover{Client: r.Client}, time.Now().Add(r.Timeout)
	err := remover.Delete(ctx, objects, false)
	for err == nil {
		objects = remover.Await(ctx, min(forceDelay, r.Timeout), objects)
		overdue := time.Now().After(deadline)
		if len(objects) == 0 || ctx.Err() != nil {
			return ctx.Err()
		} else if !overdue && !r.Force {
			continue
		}
		// If the contents cannot be listed, the objects themselves still name the cause well enough.
		blocking, _ := r.withContents(ctx, objects, nil)
		if overdue {
			return fmt.Errorf("%s did not go within %s; `devloop clean --force` removes finalizers",
				strings.Join(phrase.Few(remove.Describe(blocking), 3), ", "), r.Timeout)
		}
		err = remover.Delete(ctx, blocking, true)
	}
	return err
}

// withContents returns objects, and what the namespaces and CRDs among them contain of the wanted kinds.
func (r Remover) withContents(ctx context.Context, objects []remove.Object, wanted func(kube.Listable) bool) ([]remove.Object, error) {
	if !slices.ContainsFunc(objects, IsNamespace) && !slices.ContainsFunc(objects, IsCRD) {
		return objects, nil
	}
	g, err := ReadGraph(ctx, r.Client, wanted)
	contents := slices.DeleteFunc(g.Objects, func(inner remove.Object) bool {
		return slices.ContainsFunc(objects, func(o remove.Object) bool { return o.UID == inner.UID }) ||
			!slices.ContainsFunc(objects, func(outer remove.Object) bool { return Contains(outer, inner) })
	})
	return slices.Concat(objects, contents), err
}
