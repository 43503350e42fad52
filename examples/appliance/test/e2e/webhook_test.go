package e2e_test

import (
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
	"github.com/devloop-k8s/devloop/examples/appliance/api/v1beta1"
)

//devloop:labels smoke,webhook
func TestAdmission(t *testing.T) {
	s := e2e.New(t, scheme)
	appliance := ready(s, v1alpha1.ApplianceSpec{})
	if appliance.Spec.Size != v1alpha1.SizeSmall {
		t.Errorf("the size defaults to %q, want small", appliance.Spec.Size)
	}

	invalid := &v1alpha1.Appliance{ObjectMeta: named("invalid")}
	invalid.Spec.Components.Backup.Enabled = true
	err := s.Client.Create(s.Context(), invalid)
	if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "backup needs size medium or large") {
		t.Errorf("a small Appliance with a backup: got %v, want it refused", err)
	}
}

//devloop:labels webhook
func TestConversion(t *testing.T) {
	s := e2e.New(t, scheme)
	components := []v1beta1.Component{v1beta1.Dashboard, v1beta1.Backup}
	beta := &v1beta1.Appliance{ObjectMeta: named("demo"), Spec: v1beta1.ApplianceSpec{Size: v1alpha1.SizeMedium, Components: components}}
	s.Apply(beta)
	s.WaitCondition(beta, v1alpha1.ConditionReady, metav1.ConditionTrue)
	if !slices.Equal(beta.Spec.Components, components) {
		t.Errorf("v1beta1 has the components %v, want %v", beta.Spec.Components, components)
	}

	alpha := &v1alpha1.Appliance{ObjectMeta: named("demo")}
	s.WaitExists(alpha)
	want := v1alpha1.Components{
		Dashboard: v1alpha1.Switch{Enabled: true},
		Backup:    v1alpha1.Backup{Enabled: true, Schedule: v1alpha1.DefaultBackupSchedule},
	}
	if alpha.Spec.Components != want {
		t.Errorf("v1alpha1 has the components %+v, want %+v", alpha.Spec.Components, want)
	}
}
