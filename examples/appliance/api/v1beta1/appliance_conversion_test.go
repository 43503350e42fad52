package v1beta1

import (
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

func TestConversionRoundTrip(t *testing.T) {
	on := v1alpha1.Switch{Enabled: true}
	tests := map[string]struct {
		stored v1alpha1.Components
		listed []Component
	}{
		"nothing":                  {},
		"dashboard":                {v1alpha1.Components{Dashboard: on}, []Component{Dashboard}},
		"metrics and backup":       {v1alpha1.Components{Metrics: on, Backup: v1alpha1.Backup{Enabled: true, Schedule: "@daily"}}, []Component{Metrics, Backup}},
		"schedule with backup off": {v1alpha1.Components{Backup: v1alpha1.Backup{Schedule: "@weekly"}}, nil},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			stored := v1alpha1.Appliance{
				ObjectMeta: metav1.ObjectMeta{Name: "a", Generation: 2},
				Spec:       v1alpha1.ApplianceSpec{Size: v1alpha1.SizeLarge, Components: tt.stored},
				Status:     v1alpha1.ApplianceStatus{ObservedGeneration: 2, Message: "hi"},
			}
			var served Appliance
			if err := served.ConvertFrom(stored.DeepCopy()); err != nil {
				t.Fatal(err)
			}
			want := ApplianceSpec{Size: v1alpha1.SizeLarge, Components: tt.listed, BackupSchedule: tt.stored.Backup.Schedule}
			if !reflect.DeepEqual(served.Spec, want) {
				t.Errorf("served spec = %+v, want %+v", served.Spec, want)
			}
			var back v1alpha1.Appliance
			if err := served.ConvertTo(&back); err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(back, stored) {
				t.Errorf("after a round trip = %+v, want %+v", back, stored)
			}
		})
	}
}
