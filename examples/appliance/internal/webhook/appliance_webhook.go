// Package webhook defaults, validates and converts Appliances.
package webhook

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

// +kubebuilder:webhook:name=default.appliance.demo.devloop.dev,mutating=true,path=/mutate-demo-devloop-dev-v1alpha1-appliance,groups=demo.devloop.dev,versions=v1alpha1,resources=appliances,verbs=create;update,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1
// +kubebuilder:webhook:name=validate.appliance.demo.devloop.dev,mutating=false,path=/validate-demo-devloop-dev-v1alpha1-appliance,groups=demo.devloop.dev,versions=v1alpha1,resources=appliances,verbs=create;update,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1

// Setup registers the webhooks. Conversion comes with them, provided that the
// manager's scheme holds every version.
func Setup(mgr ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(mgr, &v1alpha1.Appliance{}).
		WithDefaulter(defaulter{}).
		WithValidator(validator{}).
		Complete()
}

type defaulter struct{}

func (defaulter) Default(_ context.Context, appliance *v1alpha1.Appliance) error {
	appliance.Spec = appliance.Spec.WithDefaults()
	return nil
}

type validator struct{}

func (validator) ValidateCreate(_ context.Context, appliance *v1alpha1.Appliance) (admission.Warnings, error) {
	return nil, invalid(appliance, checkSpec(appliance.Spec.WithDefaults()))
}

func (validator) ValidateUpdate(_ context.Context, old, appliance *v1alpha1.Appliance) (admission.Warnings, error) {
	was, is := old.Spec.WithDefaults(), appliance.Spec.WithDefaults()
	// An Appliance older than the webhook may be invalid, and must still be able
	// to lose its finalizer.
	if equality.Semantic.DeepEqual(was, is) {
		return nil, nil
	}
	return nil, invalid(appliance, append(checkSpec(is), checkResize(was.Size, is.Size)...))
}

func (validator) ValidateDelete(context.Context, *v1alpha1.Appliance) (admission.Warnings, error) {
	return nil, nil
}

func checkSpec(spec v1alpha1.ApplianceSpec) field.ErrorList {
	if spec.Components.Backup.Enabled && spec.Size == v1alpha1.SizeSmall {
		path := field.NewPath("spec", "components", "backup", "enabled")
		return field.ErrorList{field.Forbidden(path, "backup needs size medium or large")}
	}
	return nil
}

func checkResize(from, to v1alpha1.Size) field.ErrorList {
	order := []v1alpha1.Size{v1alpha1.SizeSmall, v1alpha1.SizeMedium, v1alpha1.SizeLarge}
	if slices.Index(order, to) < slices.Index(order, from) {
		reason := fmt.Sprintf("cannot shrink from %s to %s; create a new Appliance instead", from, to)
		return field.ErrorList{field.Forbidden(field.NewPath("spec", "size"), reason)}
	}
	return nil
}

func invalid(appliance *v1alpha1.Appliance, problems field.ErrorList) error {
	if len(problems) == 0 {
		return nil
	}
	return apierrors.NewInvalid(v1alpha1.GroupVersion.WithKind("Appliance").GroupKind(), appliance.Name, problems)
}
