package controller

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

// A component is a switch and the objects that exist while it is on. They are
// all named <appliance>-<component>.
type component struct {
	name      string
	condition string
	enabled   bool
	parts     []part
}

// A part is an empty object to read into, and a function that sets the fields
// of it that the operator owns.
type part struct {
	kind   string
	object client.Object
	fill   func()
}

func components(appliance *v1alpha1.Appliance) []component {
	spec := appliance.Spec.WithDefaults()
	size, backup := string(spec.Size), spec.Components.Backup
	return []component{{
		name: "dashboard", condition: v1alpha1.ConditionDashboard, enabled: spec.Components.Dashboard.Enabled,
		parts: []part{configMap(map[string]string{"size": size, "title": appliance.Name}), service()},
	}, {
		name: "metrics", condition: v1alpha1.ConditionMetrics, enabled: spec.Components.Metrics.Enabled,
		parts: []part{configMap(map[string]string{"size": size})},
	}, {
		name: "backup", condition: v1alpha1.ConditionBackup, enabled: backup.Enabled,
		parts: []part{configMap(map[string]string{"size": size, "schedule": backup.Schedule}), tokenSecret()},
	}}
}

func configMap(data map[string]string) part {
	object := &corev1.ConfigMap{}
	return part{"ConfigMap", object, func() { object.Data = data }}
}

func service() part {
	object := &corev1.Service{}
	return part{"Service", object, func() {
		// Fields that the API server would default are spelt out, or each pass would write.
		object.Spec.Ports = []corev1.ServicePort{{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt32(8080)}}
	}}
}

func tokenSecret() part {
	object := &corev1.Secret{}
	return part{"Secret", object, func() {
		if len(object.Data["token"]) == 0 {
			object.Data = map[string][]byte{"token": []byte(rand.Text())}
		}
	}}
}

func (r *ApplianceReconciler) syncComponent(ctx context.Context, appliance *v1alpha1.Appliance, c component) error {
	sync := r.removePart
	if c.enabled {
		sync = r.ensurePart
	}
	for _, p := range c.parts {
		p.object.SetNamespace(appliance.Namespace)
		p.object.SetName(appliance.Name + "-" + c.name)
		if err := sync(ctx, appliance, p); err != nil {
			return fmt.Errorf("%s %s: %w", p.kind, p.object.GetName(), err)
		}
	}
	return nil
}

func (r *ApplianceReconciler) ensurePart(ctx context.Context, appliance *v1alpha1.Appliance, p part) error {
	_, err := controllerutil.CreateOrUpdate(ctx, r.Client, p.object, func() error {
		if p.object.GetUID() != "" && !metav1.IsControlledBy(p.object, appliance) {
			return fmt.Errorf("it exists and does not belong to %s; delete it or rename the Appliance", appliance.Name)
		}
		p.fill()
		setLabels(p.object, appliance)
		return controllerutil.SetControllerReference(appliance, p.object, r.Scheme())
	})
	return err
}

func (r *ApplianceReconciler) removePart(ctx context.Context, appliance *v1alpha1.Appliance, p part) error {
	if err := r.Get(ctx, client.ObjectKeyFromObject(p.object), p.object); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !metav1.IsControlledBy(p.object, appliance) {
		return nil
	}
	uid := p.object.GetUID()
	return client.IgnoreNotFound(r.Delete(ctx, p.object, client.Preconditions{UID: &uid}))
}
