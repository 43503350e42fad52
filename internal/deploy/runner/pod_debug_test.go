package runner

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestRoomForDelve(t *testing.T) {
	memory := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(amount)}
	}
	for _, test := range []struct {
		name, limit, most, want string
		refused                 bool
	}{
		{name: "no limit", limit: "0", most: "8Gi"},
		{name: "plenty", limit: "128Mi", most: "8Gi", want: "2176Mi"},
		{name: "some", limit: "128Mi", most: "1Gi", want: "640Mi"},
		{name: "none to spare", limit: "128Mi", most: "200Mi", refused: true},
		{name: "a full quota", limit: "128Mi", most: "1Mi", refused: true},
	} {
		admit := func(r corev1.ResourceRequirements) (corev1.ResourceRequirements, error) {
			if r.Limits == nil {
				r = corev1.ResourceRequirements{Limits: memory(test.limit), Requests: memory("64Mi")}
			}
			if r.Limits.Memory().Cmp(resource.MustParse(test.most)) > 0 {
				return r, errors.New("exceeded quota")
			}
			return r, nil
		}
		got, err := roomForDelve(corev1.ResourceRequirements{}, admit)
		if (err != nil) != test.refused || (got == nil) != (test.want == "") ||
			got != nil && (got.Limits.Memory().String() != test.want || got.Requests.Memory().String() != "64Mi") {
			t.Errorf("%s: got %v, %v; want the limit %q", test.name, got, err, test.want)
		}
	}
}
