package evidence

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func TestOwned(t *testing.T) {
	cache, err := testenv.ControlPlane()
	must(t, err)
	dir := t.TempDir()
	o := cluster.Options{
		Config: config.Cluster{Provider: config.ProviderEmbedded}, Checkout: dir, CheckoutID: testenv.CheckoutID(),
		StateDir: filepath.Join(dir, config.StateDirName), CacheDir: cache, Env: os.Environ(),
	}
	must(t, os.Mkdir(o.StateDir, 0o700))
	c, err := cluster.Open(t.Context(), o)
	must(t, err)
	t.Cleanup(func() {
		_, err := cluster.Delete(context.Background(), o)
		must(t, err)
	})
	must(t, c.Ensure(t.Context()))
	client, err := kube.Connect(c.Info().Kubeconfig)
	must(t, err)

	// create also sets the object's status, if it has one.
	create := func(namespace, text string, owners ...*unstructured.Unstructured) *unstructured.Unstructured {
		wanted := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal([]byte(text), wanted))
		for _, owner := range owners {
			reference := metav1.OwnerReference{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID()}
			wanted.SetOwnerReferences(append(wanted.GetOwnerReferences(), reference))
		}
		resource, err := client.Resource(wanted.GroupVersionKind(), namespace)
		must(t, err)
		made, err := resource.Create(t.Context(), wanted, metav1.CreateOptions{})
		must(t, err)
		if status, ok := wanted.Object["status"]; ok {
			made.Object["status"] = status
			made.SetResourceVersion("")
			_, err = resource.UpdateStatus(t.Context(), made, metav1.UpdateOptions{})
			must(t, err)
		}
		return made
	}
	// The embedded cluster has no kubelet, so this one serves the pod's log.
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%s logs in with hunter2-\x1b[1mhunter3\n", r.URL.Path)
	}))
	defer kubelet.Close()
	create("", fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: node},
  status: {addresses: [{type: InternalIP, address: 127.0.0.1}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}}`, kubelet.Listener.Addr().(*net.TCPAddr).Port))
	top := create("", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: top}}`)
	owner := create("default", `{apiVersion: v1, kind: ConfigMap, metadata: {name: owner}}`, top)
	middle := create("default", `{apiVersion: v1, kind: ConfigMap, metadata: {name: middle}}`, owner)
	create("default", `{apiVersion: v1, kind: ConfigMap, metadata: {name: bystander}}`)
	create("default", `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter2-hunter3}}`, middle, owner)
	create("default", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: none}, spec: {replicas: 0, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: db, image: db}]}}}}`, owner)
	create("default", `{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeName: node, containers: [{name: app, image: app}]},
  status: {phase: Running, containerStatuses: [{name: app, restartCount: 2, state: {running: {}}}]}}`, middle)

	reader := Reader{Connect: func() (*kube.Client, error) { return client, nil }}
	for root, tree := range map[*unstructured.Unstructured][]string{
		owner: {"ConfigMap/owner\n├─ ConfigMap/middle\n│  └─ Pod/web: Running; app restarts: 2", "\n├─ Secret/login\n└─ StatefulSet/none: 0 of 0 ready\n"},
		top:   {"ClusterRole/top\n└─ ConfigMap/owner in default\n   ├─ ConfigMap/middle in default\n   │  └─ Pod/web"},
	} {
		sections, err := reader.Owned(t.Context(), root)
		must(t, err)
		title := map[*unstructured.Unstructured]string{owner: "Pod web, container app", top: "Pod default/web, container app"}[root]
		same(t, sections[1:], []Section{{title, "/containerLogs/default/web/app logs in with [redacted]\n"}})
		for _, part := range tree {
			if text := sections[0].Text; !strings.Contains(text, part) || strings.Contains(text, "bystander") || strings.Count(text, "login") != 1 {
				t.Errorf("want %q in:\n%s", part, text)
			}
		}
	}
}
