package v1beta1

import (
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/conversion"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

// ConvertTo fills in the stored version from this one.
func (a *Appliance) ConvertTo(hub conversion.Hub) error {
	stored, ok := hub.(*v1alpha1.Appliance)
	if !ok {
		return fmt.Errorf("cannot convert an Appliance to %T", hub)
	}
	has := func(c Component) bool { return slices.Contains(a.Spec.Components, c) }
	stored.ObjectMeta, stored.Status = a.ObjectMeta, a.Status
	stored.Spec = v1alpha1.ApplianceSpec{
		Size: a.Spec.Size,
		Components: v1alpha1.Components{
			Dashboard: v1alpha1.Switch{Enabled: has(Dashboard)},
			Metrics:   v1alpha1.Switch{Enabled: has(Metrics)},
			Backup:    v1alpha1.Backup{Enabled: has(Backup), Schedule: a.Spec.BackupSchedule},
		},
	}
	return nil
}

// ConvertFrom fills in this version from the stored one.
func (a *Appliance) ConvertFrom(hub conversion.Hub) error {
	stored, ok := hub.(*v1alpha1.Appliance)
	if !ok {
		return fmt.Errorf("cannot convert %T to an Appliance", hub)
	}
	components := stored.Spec.Components
	a.ObjectMeta, a.Status = stored.ObjectMeta, stored.Status
	a.Spec = ApplianceSpec{Size: stored.Spec.Size, BackupSchedule: components.Backup.Schedule}
	if components.Dashboard.Enabled {
		a.Spec.Components = append(a.Spec.Components, Dashboard)
	}
	if components.Metrics.Enabled {
		a.Spec.Components = append(a.Spec.Components, Metrics)
	}
	if components.Backup.Enabled {
		a.Spec.Components = append(a.Spec.Components, Backup)
	}
	return nil
}
