package webhook

import (
	"reflect"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

func appliance(size v1alpha1.Size, backup bool, schedule string) *v1alpha1.Appliance {
	return &v1alpha1.Appliance{Spec: v1alpha1.ApplianceSpec{
		Size:       size,
		Components: v1alpha1.Components{Backup: v1alpha1.Backup{Enabled: backup, Schedule: schedule}},
	}}
}

func TestDefault(t *testing.T) {
	tests := map[string]struct{ given, want *v1alpha1.Appliance }{
		"size":       {appliance("", false, ""), appliance("small", false, "")},
		"schedule":   {appliance("large", true, ""), appliance("large", true, "0 3 * * *")},
		"all is set": {appliance("medium", true, "@daily"), appliance("medium", true, "@daily")},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			if err := (defaulter{}).Default(t.Context(), tt.given); err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(tt.given, tt.want) {
				t.Errorf("spec = %+v, want %+v", tt.given.Spec, tt.want.Spec)
			}
		})
	}
}

func TestValidate(t *testing.T) {
	tests := map[string]struct {
		old, next *v1alpha1.Appliance
		refusal   string
	}{
		"create with backup":          {nil, appliance("medium", true, ""), ""},
		"create small with backup":    {nil, appliance("small", true, ""), "backup needs size"},
		"create unsized with backup":  {nil, appliance("", true, ""), "backup needs size"},
		"enable backup on small":      {appliance("small", false, ""), appliance("small", true, ""), "backup needs size"},
		"grow":                        {appliance("", false, ""), appliance("large", true, ""), ""},
		"shrink":                      {appliance("large", false, ""), appliance("medium", false, ""), "cannot shrink"},
		"shrink by unsetting":         {appliance("medium", false, ""), appliance("", false, ""), "cannot shrink"},
		"invalid, but only defaulted": {appliance("", true, ""), appliance("small", true, "0 3 * * *"), ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			var err error
			if tt.old == nil {
				_, err = validator{}.ValidateCreate(t.Context(), tt.next)
			} else {
				_, err = validator{}.ValidateUpdate(t.Context(), tt.old, tt.next)
			}
			if (err != nil) != (tt.refusal != "") || err != nil && !strings.Contains(err.Error(), tt.refusal) {
				t.Errorf("error = %v, want refusal %q", err, tt.refusal)
			}
		})
	}
}
