package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

const (
	// AnnotationVersion marks a CRD that belongs to another version of the operator than the one on disk.
	AnnotationVersion = kube.LabelPrefix + "version"
	// annotationKept lists the versions that a CRD still has only because objects may be stored in them.
	annotationKept = kube.LabelPrefix + "kept-versions"
)

// MaxListed is how many objects a message names at most.
const MaxListed = 20

// CRDs returns the CustomResourceDefinitions among objects.
func CRDs(objects []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return !IsKind(o, KindCRD) })
}

// crdVersion returns one of a CRD's versions, or nil.
func crdVersion(crd *unstructured.Unstructured, name string) map[string]any {
	for _, item := range Nested[[]any](crd.Object, "spec", "versions") {
		if version, ok := item.(map[string]any); ok && version["name"] == name {
			return version
		}
	}
	return nil
}

// keepStoredVersions adds to crd the versions that it lacks and in which the cluster may hold
// objects, and returns their names. The API server would refuse to drop them.
func keepStoredVersions(ctx context.Context, crds dynamic.ResourceInterface, crd *unstructured.Unstructured) (kept []string, err error) {
	live, err := crds.Get(ctx, crd.GetName(), metav1.GetOptions{})
	if err != nil {
		return nil, IgnoreNotFound(err)
	}
	stored, _, _ := unstructured.NestedStringSlice(live.Object, "status", "storedVersions")
	for _, name := range stored {
		if version := crdVersion(live, name); version != nil && crdVersion(crd, name) == nil {
			version["storage"] = false
			kept = append(kept, name)
			Annotate(crd, annotationKept, strings.Join(kept, ","))
			versions := append(Nested[[]any](crd.Object, "spec", "versions"), version)
			if err := unstructured.SetNestedSlice(crd.Object, versions, "spec", "versions"); err != nil {
				return nil, err
			}
		}
	}
	return kept, nil
}

// LossError says that a CRD change needs confirmation, because stored objects would lose fields.
type LossError struct{ losses []string }

func (e *LossError) Error() string {
	return "a CRD change needs confirmation, because it would strip data from stored objects; undo it, or apply it with `devloop reload --confirm`\n" +
		strings.Join(phrase.Few(e.losses, MaxListed), "\n")
}

// Consent tracks what one `reload --confirm` allows: a CRD change that strips fields if there is one, and
// otherwise the deletion of protected objects. A user who confirms the first has not agreed to the second.
type Consent struct {
	given, spent bool
	// interrupted is set if the reload was cancelled, for example by a newer save.
	interrupted bool
}

// Begin starts a reload. confirmed is the user's --confirm, and mayDelete whether that may apply to deletions.
// A reload that continues an interrupted one inherits its used consent, although the CRD has been applied by then.
func (c *Consent) Begin(confirmed, mayDelete bool) {
	*c = Consent{given: confirmed, spent: !mayDelete || c.given && c.spent && c.interrupted}
}

// End records whether the reload was cancelled.
func (c *Consent) End(interrupted bool) { c.interrupted = interrupted }

// overrule returns loss, unless the user has confirmed the reload. That uses up the consent.
func (c *Consent) overrule(loss error) error {
	if !c.given {
		return loss
	}
	c.spent = true
	return nil
}

func (c *Consent) toDelete() bool { return c.given && !c.spent }

// LossCheck finds the fields that the cluster's objects would lose when their CRD changes.
type LossCheck struct {
	applier   *Applier
	transient string
	reapplied []Ref
}

// NewLossCheck returns a check that ignores the namespaces that match the label selector transient, and
// the fields that the manifests give to the objects in reapplied.
func NewLossCheck(a *Applier, transient string, reapplied []Ref) LossCheck {
	return LossCheck{a, transient, reapplied}
}

// Refuse returns a LossError if the changed CRDs among objects would strip fields, and the user has not confirmed
// that. working are the objects that were applied before a scenario switched versions, or nil if they are unknown.
func (c LossCheck) Refuse(ctx context.Context, objects, working []manifest.Object) error {
	var losses []string
	for _, crd := range slices.DeleteFunc(CRDs(objects), c.applier.IsCurrent) {
		live, err := LiveCRD(ctx, c.applier.kube, crd.GetName())
		if err != nil {
			return err
		} else if live == nil {
			continue
		}
		same := func(o manifest.Object) bool { return Digest(o.Object) == Digest(crd.Object) }
		if live.GetAnnotations()[AnnotationVersion] != "" && (working == nil || slices.ContainsFunc(CRDs(working), same)) {
			// Always allow the switch back from another version, unless the CRD has been edited meanwhile.
			continue
		}
		lost, err := c.losses(ctx, crd, live, true)
		if _, invalid := errors.AsType[*ManifestError](err); invalid {
			return err
		} else if err != nil && ctx.Err() == nil {
			// This happens when the objects need a conversion webhook that is not running.
			lost = []string{fmt.Sprintf("the objects of %s cannot be checked: %v", crd.GetName(), err)}
		}
		losses = append(losses, lost...)
	}
	if len(losses) > 0 {
		return c.applier.Consent.overrule(&ManifestError{&LossError{losses}})
	}
	return ctx.Err()
}

// droppedVersions returns the stored versions that crd lacks, except those that an earlier reload has already dropped.
func droppedVersions(crd manifest.Object, live *unstructured.Unstructured) []string {
	stored, _, _ := unstructured.NestedStringSlice(live.Object, "status", "storedVersions")
	return slices.DeleteFunc(stored, func(name string) bool {
		return crdVersion(crd.Unstructured, name) != nil || slices.Contains(strings.Split(live.GetAnnotations()[annotationKept], ","), name)
	})
}

// RefuseVersion returns an error if the CRDs among objects, which belong to another version of the
// operator, would strip fields from objects in the cluster. The user cannot confirm such a loss.
func (c LossCheck) RefuseVersion(ctx context.Context, objects []manifest.Object) error {
	var losses []string
	for _, crd := range CRDs(objects) {
		live, err := LiveCRD(ctx, c.applier.kube, crd.GetName())
		if err != nil {
			return err
		} else if live == nil {
			continue
		}
		lost, err := c.losses(ctx, crd, live, false)
		if err != nil {
			return fmt.Errorf("check the objects of %s: %w", crd.GetName(), err)
		}
		losses = append(losses, lost...)
	}
	if len(losses) == 0 {
		return nil
	}
	return fmt.Errorf("its CRDs would strip fields from these objects; remove kept namespaces with `devloop clean`, and delete any others:\n%s",
		strings.Join(phrase.Few(losses, MaxListed), "\n"))
}

// LiveCRD returns the cluster's CRD of that name, or nil if there is none.
func LiveCRD(ctx context.Context, client *kube.Client, name string) (*unstructured.Unstructured, error) {
	live, err := client.Dynamic.Resource(kube.CRDs).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, IgnoreNotFound(err)
	}
	return live, nil
}

// losses lists what the cluster's objects would lose if crd replaced live. A dropped version counts only if
// lasting is set, which it is not for a scenario's temporary switch of versions.
func (c LossCheck) losses(ctx context.Context, crd manifest.Object, live *unstructured.Unstructured, lasting bool) ([]string, error) {
	old, err := schemasOf(live)
	if err != nil {
		return nil, err
	}
	dropped := droppedVersions(crd, live)
	if next, err := schemasOf(crd.Unstructured); err == nil && len(dropped) == 0 && len(narrowings(old, next, nil)) == 0 {
		return nil, nil
	}
	// Use the result of a dry run, which includes what the operator filled in, such as the conversion webhook.
	result, err := c.applier.send(ctx, crd, true)
	if result.object == nil {
		return nil, err
	}
	next, err := schemasOf(result.object)
	if err != nil {
		return nil, err
	}

	var losses []string
	// unseen records a loss whose fields are unknown, if the CRD has any object that devloop cannot apply again.
	unseen := func(loss string) error {
		objects, err := c.objects(ctx, live, kube.Stored(live).Version)
		if slices.ContainsFunc(objects, func(o unstructured.Unstructured) bool { return !slices.Contains(c.reapplied, RefOf(&o)) }) {
			losses = append(losses, loss)
		}
		return err
	}
	if lasting && len(dropped) > 0 {
		loss := fmt.Sprintf("%s drops the version %s, in which objects may be stored", crd.GetName(), strings.Join(dropped, " and "))
		if err := unseen(loss); err != nil {
			return nil, err
		}
	}
	for _, n := range narrowings(old, next, dropped) {
		if !slices.Contains(old.served, n.version) {
			loss := fmt.Sprintf("%s may strip what is stored in the version %s, which is not served and so cannot be checked", crd.GetName(), n.version)
			if err := unseen(loss); err != nil {
				return nil, err
			}
			continue
		}
		objects, err := c.objects(ctx, live, n.version)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			if loss := c.describe(&object, n); loss != "" && !slices.Contains(losses, loss) {
				losses = append(losses, loss)
			}
		}
	}
	return losses, nil
}

// describe names the fields that an object would lose and that the manifests cannot restore. It is empty if there are none.
func (c LossCheck) describe(object *unstructured.Unstructured, n narrowing) string {
	content := object.Object
	if slices.Contains(c.reapplied, RefOf(object)) {
		content = extractFields(content, othersFields(object))
	}
	var fields []string
	for _, schema := range n.schemas {
		fields = append(fields, strippedFields(content, schema)...)
	}
	if len(fields) == 0 {
		return ""
	}
	slices.Sort(fields)
	return fmt.Sprintf("%s: %s", RefOf(object), strings.Join(slices.Compact(fields), ", "))
}

// objects lists a CRD's objects in one version. It leaves out those that are being deleted, those in transient
// namespaces, and cluster-scoped ones that are named after a transient namespace.
func (c LossCheck) objects(ctx context.Context, crd *unstructured.Unstructured, version string) ([]unstructured.Unstructured, error) {
	if version == "" {
		return nil, errors.New("none of its versions is served")
	}
	client := c.applier.kube
	objects, err := client.Dynamic.Resource(kube.Stored(crd).GroupResource().WithVersion(version)).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	transient, err := client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: c.transient})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(objects.Items, func(object unstructured.Unstructured) bool {
		return object.GetDeletionTimestamp() != nil || slices.ContainsFunc(transient.Items, func(namespace corev1.Namespace) bool {
			return object.GetNamespace() == namespace.Name || object.GetNamespace() == "" && nsset.Set{namespace.Name}.NamedBy(object.GetName())
		})
	}), nil
}

// discoveryTimeout limits awaitDiscovery. After it, the next use of the kind reports the error.
const discoveryTimeout = 10 * time.Second

// errInvalidBundle means that a CRD is not established until somebody injects the CA of its conversion webhook.
var errInvalidBundle = errors.New("its conversion webhook needs a valid caBundle")

// awaitEstablished returns once the API server accepts objects of a CRD.
func (a *Applier) awaitEstablished(ctx context.Context, crd manifest.Object) error {
	var why string
	err := wait.PollUntilContextTimeout(ctx, PollInterval, SettleTimeout, true, func(ctx context.Context) (bool, error) {
		live, err := a.kube.Dynamic.Resource(kube.CRDs).Get(ctx, crd.GetName(), metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		var status struct {
			Conditions []metav1.Condition `json:"conditions"`
		}
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(Nested[map[string]any](live.Object, "status"), &status)
		why = ""
		for _, name := range []string{"NamesAccepted", "Established"} {
			if c := meta.FindStatusCondition(status.Conditions, name); c != nil && c.Status == metav1.ConditionFalse {
				why += ": " + c.Message
				if c.Reason == "InvalidCABundle" {
					return false, errInvalidBundle
				}
			}
		}
		return meta.IsStatusConditionTrue(status.Conditions, "Established"), err
	})
	if err != nil {
		a.applied.Delete(RefOf(crd.Unstructured))
		return fmt.Errorf("%s: CRD %s is not established%s: %w", crd.Source, crd.GetName(), why, err)
	}
	a.awaitDiscovery(ctx, crd)
	return nil
}

// awaitDiscovery waits until discovery lists an established CRD. Until then the cluster would seem to lack its kind.
func (a *Applier) awaitDiscovery(ctx context.Context, crd manifest.Object) {
	kind := schema.GroupKind{Group: kube.Text(crd.Object, "spec", "group"), Kind: kube.Text(crd.Object, "spec", "names", "kind")}
	for _, entry := range Nested[[]any](crd.Object, "spec", "versions") {
		if version, _ := entry.(map[string]any); version["served"] == true {
			_ = wait.PollUntilContextTimeout(ctx, PollInterval, discoveryTimeout, true, func(context.Context) (bool, error) {
				_, err := a.kube.Mapping(kind.WithVersion(kube.Text(version, "name")))
				return !meta.IsNoMatchError(err), nil
			})
		}
	}
}
