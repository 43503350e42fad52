// Package e2e_test holds the operator's scenarios. Run them with `devloop test`, or with `go test`
// while `devloop up` runs.
package e2e_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
	"github.com/devloop-k8s/devloop/examples/appliance/api/v1beta1"
)

var scheme = e2e.Scheme(v1alpha1.AddToScheme, v1beta1.AddToScheme)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// ready creates the Appliance "demo" and waits until it is ready.
func ready(s *e2e.Scenario, spec v1alpha1.ApplianceSpec) *v1alpha1.Appliance {
	appliance := &v1alpha1.Appliance{ObjectMeta: named("demo"), Spec: spec}
	s.Apply(appliance)
	s.WaitCondition(appliance, v1alpha1.ConditionReady, metav1.ConditionTrue)
	return appliance
}

//devloop:labels smoke
func TestCreate(t *testing.T) {
	s := e2e.New(t, scheme)
	s.Time("start-up", func() {
		sample := s.ApplyFile("../../config/samples/appliance.yaml")[0]
		s.WaitCondition(sample, v1alpha1.ConditionReady, metav1.ConditionTrue)
	})
	// The message is the greeting, which is there to be edited.
	s.Golden("testdata/create.yaml", "Appliance/* status.message")
}

func TestSwitchComponents(t *testing.T) {
	s := e2e.New(t, scheme)
	appliance := ready(s, v1alpha1.ApplianceSpec{Components: v1alpha1.Components{Dashboard: v1alpha1.Switch{Enabled: true}}})
	dashboard := &corev1.Service{ObjectMeta: named("demo-dashboard")}
	s.WaitExists(dashboard)

	s.Update(appliance, func() {
		appliance.Spec.Size = v1alpha1.SizeLarge
		appliance.Spec.Components = v1alpha1.Components{Metrics: v1alpha1.Switch{Enabled: true}}
	})

	s.WaitDeleted(dashboard)
	s.WaitCondition(appliance, v1alpha1.ConditionDashboard, metav1.ConditionFalse)
	e2e.WaitFor(s, &corev1.ConfigMap{ObjectMeta: named("demo-metrics")}, "the new size", func(c *corev1.ConfigMap) bool {
		return c.Data["size"] == "large"
	})
}

func TestFinalizer(t *testing.T) {
	s := e2e.New(t, scheme)
	appliance := ready(s, v1alpha1.ApplianceSpec{})
	role := &rbacv1.ClusterRole{ObjectMeta: named("appliance:" + s.Namespace + ":demo")}
	s.WaitExists(role)

	s.Delete(appliance)

	s.WaitDeleted(appliance)
	s.WaitDeleted(role)
}

// An operator that dies halfway through a deletion must finish it when it comes back.
func TestCrashWhileDeleting(t *testing.T) {
	s := e2e.New(t, scheme, e2e.Alone())
	appliance := ready(s, v1alpha1.ApplianceSpec{})
	crash := s.CrashAt("AfterRoleDeleted")

	s.Delete(appliance)

	crash.Wait()
	s.WaitDeleted(appliance)
}

func TestSizes(t *testing.T) {
	e2e.NewMatrix(scheme).
		Axis("size", "small", "large").
		Axis("component", "metrics", "backup").
		Exclude("size=small,component=backup").
		Run(t, func(t *testing.T, s *e2e.Scenario, c e2e.Combination) {
			spec := v1alpha1.ApplianceSpec{Size: v1alpha1.Size(c["size"])}
			spec.Components.Metrics.Enabled = c["component"] == "metrics"
			spec.Components.Backup.Enabled = c["component"] == "backup"
			ready(s, spec)

			settings := &corev1.ConfigMap{ObjectMeta: named("demo-" + c["component"])}
			s.WaitExists(settings)
			if settings.Data["size"] != c["size"] {
				t.Errorf("%s has the size %q, want %q", settings.Name, settings.Data["size"], c["size"])
			}
		})
}

//devloop:labels slow
func TestRestartKeepsToken(t *testing.T) {
	s := e2e.New(t, scheme, e2e.Alone())
	appliance := ready(s, v1alpha1.ApplianceSpec{Size: v1alpha1.SizeMedium, Components: v1alpha1.Components{Backup: v1alpha1.Backup{Enabled: true}}})
	secret := &corev1.Secret{ObjectMeta: named("demo-backup")}
	s.WaitExists(secret)
	token := string(secret.Data["token"])

	s.RestartOperator()
	// A new generation proves that the new process has reconciled.
	s.Update(appliance, func() { appliance.Spec.Size = v1alpha1.SizeLarge })
	s.WaitCondition(appliance, v1alpha1.ConditionReady, metav1.ConditionTrue)

	s.WaitExists(secret)
	if token == "" || string(secret.Data["token"]) != token {
		t.Error("the backup token did not survive the restart")
	}
}
