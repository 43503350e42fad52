package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// Backlog holds objects that are still to be applied. The zero value is empty.
type Backlog struct {
	// Objects are those that have not been tried, or that wait for something.
	Objects []manifest.Object
	// Changed is set once applying an object has changed the cluster.
	Changed bool
}

// WaitingError lists the objects that the cluster cannot take yet, each with its reason.
type WaitingError struct{ reasons []string }

func (e *WaitingError) Error() string {
	return "the cluster cannot take some objects yet; start what they wait for, or add it to `dependencies`\n" +
		strings.Join(phrase.Few(e.reasons, MaxListed), "\n")
}

// IsWaiting reports whether an error only says that objects wait.
func IsWaiting(err error) bool {
	_, waiting := errors.AsType[*WaitingError](err)
	return waiting
}

// IgnoreWaiting returns nil for a WaitingError, and any other error as it is.
func IgnoreWaiting(err error) error {
	if IsWaiting(err) {
		return nil
	}
	return err
}

// mustWait reports whether an object failed for want of something that may yet appear: its kind, its namespace, its
// ServiceAccount, a webhook, a CA bundle or an aggregated API server.
func mustWait(err error) bool {
	if _, invalid := errors.AsType[*ManifestError](err); invalid || err == nil {
		return false
	}
	return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsServiceUnavailable(err) || errors.Is(err, errInvalidBundle) ||
		kube.IsWebhookFailure(err) || strings.Contains(err.Error(), "conversion webhook for") ||
		strings.Contains(err.Error(), "error looking up service account")
}

// LacksWebhook reports whether a write failed because an admission webhook did not answer. A failed hook whose log says
// the same does not count, since it may not be safe to run again.
func LacksWebhook(err error) bool { return mustWait(err) && kube.IsWebhookFailure(err) }

// isRefusal reports whether the cluster has refused one object, and may well take others.
func isRefusal(err error) bool {
	_, invalid := errors.AsType[*ManifestError](err)
	return invalid || apierrors.IsForbidden(err)
}

// Try applies the backlog's changed objects in order of rank, and waits until each CRD is established. Objects that
// must wait stay in the backlog, and give a WaitingError. Like kubectl, Try goes on past an object that the cluster
// refuses, and then returns the first such error. Any other error ends the try at once.
func (a *Applier) Try(ctx context.Context, b *Backlog) error {
	for {
		pass := Backlog{Objects: b.Objects}
		err := a.tryOnce(ctx, &pass)
		b.Objects, b.Changed = pass.Objects, b.Changed || pass.Changed
		// A webhook or a policy may have refused an object for want of one that came after it.
		if !isRefusal(err) || !pass.Changed {
			return err
		}
	}
}

// tryOnce is like Try, but sends each object at most once.
func (a *Applier) tryOnce(ctx context.Context, b *Backlog) error {
	objects := slices.DeleteFunc(slices.Clone(b.Objects), a.IsCurrent)
	slices.SortStableFunc(objects, func(x, y manifest.Object) int { return cmp.Compare(rank(x), rank(y)) })
	var left []manifest.Object
	var reasons []string
	var refusal error
	note := func(object manifest.Object, err error) error {
		switch {
		case mustWait(err):
			reasons = append(reasons, err.Error())
		case isRefusal(err):
			refusal = cmp.Or(refusal, err)
		default:
			return err
		}
		left = append(left, object)
		return nil
	}
	// The CRDs must be established before any object that may be of their kinds is applied.
	prerequisites := len(Prerequisites(objects))
	for _, step := range [][]manifest.Object{objects[:prerequisites], objects[prerequisites:]} {
		for _, object := range step {
			changed, err := a.apply(ctx, object)
			b.Changed = b.Changed || changed
			if err := note(object, err); err != nil {
				return err
			}
		}
		for _, crd := range CRDs(step) {
			if !a.IsCurrent(crd) {
				continue
			} else if err := note(crd, a.awaitEstablished(ctx, crd)); err != nil {
				return err
			}
		}
	}
	b.Objects = left
	if refusal == nil && len(left) > 0 {
		return &WaitingError{reasons}
	}
	return refusal
}

// Drain tries the backlog at least once, and again until it is empty or patience has run out.
func (a *Applier) Drain(ctx context.Context, b *Backlog, patience time.Duration) error {
	b.Objects = slices.DeleteFunc(slices.Clone(b.Objects), a.IsCurrent)
	if len(b.Objects) == 0 {
		return nil
	}
	defer a.report.Stage("apply")()
	return kube.Retry(ctx, patience, IsWaiting, func() error { return a.Try(ctx, b) })
}

// ApplyAll tries the changed objects once. It returns a WaitingError if some must wait.
func (a *Applier) ApplyAll(ctx context.Context, objects []manifest.Object) error {
	return a.Drain(ctx, &Backlog{Objects: objects}, 0)
}
