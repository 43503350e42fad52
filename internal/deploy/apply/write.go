package apply

import (
	"context"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// writer creates or updates the objects of one resource.
type writer struct {
	resource dynamic.ResourceInterface
	dryRun   bool
}

// written is the result of a write.
type written struct {
	object *unstructured.Unstructured
	// changed is false if the cluster's object was up to date.
	changed bool
	left    []leftField
}

// write creates desired, or merges it into the live object. remembered is the object's last kube.AnnotationApplied,
// if that is known.
func (w writer) write(ctx context.Context, desired *unstructured.Unstructured, remembered string) (result written, err error) {
	role := desired.GetLabels()[kube.LabelRole]
	if role == kube.RoleRecord {
		// devloop's records have no other writer. One of them is written on every save, so use a single request.
		err = kube.Retry(ctx, SettleTimeout, raced, func() (err error) {
			result.object, err = w.serverSide(ctx, desired)
			return err
		})
		return result, err
	}
	hashes := hashFields(desired.Object)
	record := encodeHistory(desired, hashes)
	desired = desired.DeepCopy()
	Annotate(desired, kube.AnnotationApplied, record)
	err = kube.Retry(ctx, SettleTimeout, raced, func() error {
		live, err := w.resource.Get(ctx, desired.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			result = written{changed: true}
			result.object, err = w.create(ctx, desired)
			return err
		} else if err != nil {
			return err
		}
		previous := historyOf(live, remembered)
		merged, err := merge(previous.fields, desired, live)
		if err != nil {
			return apierrors.NewBadRequest(err.Error())
		}
		// devloop alone decides the content of the operator's Deployment.
		if role != kube.RoleOperator {
			result.left = leaveFilledIn(merged, desired, live, previous, hashes)
		}
		Annotate(merged, kube.AnnotationApplied, record)
		result.object, err = w.update(ctx, live, merged)
		result.changed = err == nil && result.object.GetResourceVersion() != live.GetResourceVersion()
		return err
	})
	return result, err
}

// raced reports whether a write failed because of another writer, or came before a new ResourceQuota had counted its namespace.
func raced(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), "status unknown for quota")
}

func (w writer) create(ctx context.Context, desired *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	desired = desired.DeepCopy()
	removeNulls(desired.Object)
	// The API server delays a create by two seconds if the CRD is new, but not a server-side apply. That is stricter,
	// and an aggregated API server may lack it, so a create has the last word.
	if isCustom(desired.GroupVersionKind().GroupKind()) {
		if created, err := w.serverSide(ctx, desired); !isRejected(err) && !apierrors.IsMethodNotSupported(err) && !apierrors.IsUnsupportedMediaType(err) {
			return created, err
		}
	}
	return w.resource.Create(ctx, desired,
		metav1.CreateOptions{FieldManager: kube.FieldManager, FieldValidation: metav1.FieldValidationStrict, DryRun: w.dryRunOption()})
}

// removeNulls removes the fields that are null, as kubectl does before a create, since a merge would remove them too.
func removeNulls(content any) {
	switch content := content.(type) {
	case map[string]any:
		for name, field := range content {
			if field == nil {
				delete(content, name)
			}
			removeNulls(field)
		}
	case []any:
		for _, item := range content {
			removeNulls(item)
		}
	}
}

// update replaces live by merged, unless they are equal. It sends no patch, because the API server's refusal of a
// patch quotes the whole object, even a Secret.
func (w writer) update(ctx context.Context, live, merged *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	// Generated manifests often have a null here, which the API server ignores.
	merged.SetCreationTimestamp(live.GetCreationTimestamp())
	if reflect.DeepEqual(live.Object, merged.Object) {
		return live, nil
	}
	return w.resource.Update(ctx, merged,
		metav1.UpdateOptions{FieldManager: kube.FieldManager, FieldValidation: metav1.FieldValidationStrict, DryRun: w.dryRunOption()})
}

func (w writer) serverSide(ctx context.Context, desired *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	body, err := desired.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return w.resource.Patch(ctx, desired.GetName(), types.ApplyPatchType, body,
		metav1.PatchOptions{FieldManager: kube.FieldManager, Force: new(true), FieldValidation: metav1.FieldValidationStrict, DryRun: w.dryRunOption()})
}

func (w writer) dryRunOption() []string {
	if w.dryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}
