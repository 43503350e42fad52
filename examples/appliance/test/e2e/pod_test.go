package e2e_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

// dashboardPod serves each key of the dashboard's ConfigMap as a page.
const dashboardPod = `
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  terminationGracePeriodSeconds: 0
  automountServiceAccountToken: false
  volumes: [{name: settings, configMap: {name: demo-dashboard}}]
  containers:
    - name: httpd
      image: %q
      command: [httpd, -f, -vv, -p, "8080", -h, /settings]
      volumeMounts: [{name: settings, mountPath: /settings}]
      readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
`

//devloop:labels slow
func TestDashboardInPod(t *testing.T) {
	s := e2e.New(t, scheme, e2e.NeedsPods())
	ready(s, v1alpha1.ApplianceSpec{Components: v1alpha1.Components{Dashboard: v1alpha1.Switch{Enabled: true}}})
	image := cmp.Or(os.Getenv("APPLIANCE_TEST_IMAGE"), "busybox:1.37")
	s.WaitCondition(s.ApplyYAML(fmt.Sprintf(dashboardPod, image))[0], "Ready", metav1.ConditionTrue)

	if size, err := s.Exec("web", "cat", "/settings/size"); err != nil || size != "small" {
		t.Errorf("the pod sees the size %q (%v), want small", size, err)
	}
	if _, err := s.Exec("web/httpd", "cat", "/settings/schedule"); err == nil || !strings.Contains(err.Error(), "No such file") {
		t.Errorf("reading the backup's schedule: got %v, want no such file", err)
	}

	response, err := http.Get("http://" + s.PortForward("web", 8080) + "/title")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if title, err := io.ReadAll(response.Body); err != nil || string(title) != "demo" {
		t.Errorf("the pod serves the title %q (%v), want demo", title, err)
	}

	s.Eventually("the request to be logged", func(context.Context) error {
		if logs := s.Logs("web"); !strings.Contains(logs, "url:/title") {
			return fmt.Errorf("the log is %q", logs)
		}
		return nil
	})
}
