package apply

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRolloutFindsPodsOfAnEarlierBuild(t *testing.T) {
	r := Rollout{Ref{Group: "apps", Kind: "Deployment", Name: "web"}, map[string]string{"server": "local/web:new"}}
	for _, c := range []struct {
		owner, image string
		phase        corev1.PodPhase
		old          bool
	}{
		{"web-1", "local/web:old", corev1.PodRunning, true},
		{"web-1", "local/web:old", corev1.PodFailed, false},
		{"web-1", "mirror/local/web:new", corev1.PodRunning, false},
		{"web-cache-1", "local/web:old", corev1.PodRunning, false},
	} {
		pod := corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "pod", Labels: map[string]string{"pod-template-hash": "1"}, OwnerReferences: []metav1.OwnerReference{{Name: c.owner, Controller: new(true)}}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "server", Image: c.image}, {Name: "proxy", Image: "proxy:1"}}},
			Status:     corev1.PodStatus{Phase: c.phase},
		}
		if old, _ := r.status([]corev1.Pod{pod}); (old != "") != c.old {
			t.Errorf("%+v: got %q", c, old)
		}
	}
}
