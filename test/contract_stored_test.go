package test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/config"
)

// recorded returns a file of testdata/contract as if devloop had written it for this project.
func (p *project) recorded(name string) string {
	p.t.Helper()
	root, err := config.FindRoot(p.dir)
	must(p.t, err)
	return strings.NewReplacer("/src/widget", p.dir, "fa6c41b4", root.ID).Replace(readFixture(p.t, contractDir, name))
}

// newRecordedProject has the scenarios of the project for which the files were recorded.
func newRecordedProject(t *testing.T) *project {
	p := newPlainProject(t)
	p.withoutEngine()
	p.write("check/check_test.go", `package check

import "testing"

//devloop:labels quick
func TestPasses(t *testing.T) {}

func TestFails(t *testing.T) {}

func TestSkips(t *testing.T) {}
`)
	p.write(config.FileName, "scenarios: [{go: ./check}, {name: order, command: ['true']}]\n")
	return p
}

// installRecordedState gives the project the recorded .devloop folder, with no loop.
func (p *project) installRecordedState() {
	must(p.t, os.Mkdir(p.path(config.StateDirName), 0o700))
	// No cluster is behind these files, so `down` must not see them.
	p.t.Cleanup(func() { must(p.t, os.RemoveAll(p.path(config.StateDirName))) })
	must(p.t, fs.WalkDir(os.DirFS(filepath.Join(contractDir, "state")), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != "loop.json" {
			p.write(filepath.Join(config.StateDirName, name), p.recorded("state/"+name))
		}
		return err
	}))
}

// serveRecordedNamespace points the private kubeconfig at a server that can only list the recorded namespace.
func (p *project) serveRecordedNamespace() {
	var namespace corev1.Namespace
	must(p.t, json.Unmarshal([]byte(p.recorded("cluster/kept-namespace.json")), &namespace))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		selector, err := labels.Parse(r.FormValue("labelSelector"))
		if err != nil || r.URL.Path != "/api/v1/namespaces" {
			http.NotFound(w, r)
			return
		}
		list := corev1.NamespaceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NamespaceList"}}
		if selector.Matches(labels.Set(namespace.Labels)) {
			list.Items = []corev1.Namespace{namespace}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(list)
	}))
	p.t.Cleanup(server.Close)
	p.write(".devloop/kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}`, server.URL))
}

func TestContractWithNoState(t *testing.T) {
	t.Parallel()
	p := newRecordedProject(t)
	wantJSON(t, p.recorded("output/status-no-cluster.json"), p.devloop("status", "--json"), sameValue)
	wantJSON(t, p.recorded("output/list.json"), p.devloop("test", "--list", "--json"), sameValue)
}

// TestContractStoredFiles runs the commands that need no loop on what an earlier devloop stored.
func TestContractStoredFiles(t *testing.T) {
	t.Parallel()
	p := newRecordedProject(t)
	p.installRecordedState()

	p.step("failures.json", func(t *testing.T, p *project) {
		wantJSON(t, `[{"id": "check:TestFails"}]`, p.devloop("test", "--failed", "--list", "--json"), sameValue)
	})

	p.step("timings.jsonl", func(t *testing.T, p *project) {
		if got, want := p.devloop("timings", "--prometheus"), p.recorded("output/timings.prom"); series(got) != series(want) {
			t.Errorf("the metrics are:\n%swant:\n%s", got, want)
		}
	})

	p.step("evidence", func(t *testing.T, p *project) {
		contains(t, p.devloop("inspect", "fails"), "fails-tb9d", "build fcd0c9", "the widget is broken", "ServiceAccount/default")
	})

	p.step("cluster.json and a kept namespace", func(t *testing.T, p *project) {
		p.serveRecordedNamespace()
		var status map[string]json.RawMessage
		must(t, json.Unmarshal([]byte(p.recorded("output/status.json")), &status))
		want := fmt.Sprintf(`{"running": false, "cluster": %s, "kept": %s}`, status["cluster"], status["kept"])
		wantJSON(t, want, p.devloop("status", "--json"), sameValue)
	})
}

// series returns Prometheus's text format without its help texts, which may be reworded.
func series(metrics string) string {
	lines := slices.DeleteFunc(strings.Split(metrics, "\n"), func(line string) bool { return strings.HasPrefix(line, "# HELP") })
	return strings.Join(lines, "\n")
}

// storedFormats checks what a running loop has written. It needs the embedded cluster, a generator and manifests in deploy/.
func storedFormats(t *testing.T, p *project) {
	p.write("deploy/reader.yaml", "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}}")
	p.write("deploy/stored.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: stored}}")
	p.devloop("reload")

	wantJSON(t, p.recorded("state/cluster.json"), p.read(".devloop/cluster.json"), sameType)
	wantJSON(t, p.recorded("state/loop.json"), p.read(".devloop/loop.json"), sameType)
	// The keys below "inputs" are the project's own, and a recorded certificate would hold a private key.
	wantJSON(t, `{"version": 1, "inputs": {}}`, p.read(".devloop/generated.json"), sameValue)
	wantJSON(t, `{"version": 1, "cert": "", "key": ""}`, p.read(".devloop/certs/ca.json"), sameType)

	var want corev1.ConfigMap
	must(t, json.Unmarshal([]byte(p.recorded("cluster/inventory.json")), &want))
	got, err := p.kube().CoreV1().ConfigMaps(want.Namespace).Get(t.Context(), want.Name, metav1.GetOptions{})
	must(t, err)
	if !maps.Equal(got.Labels, want.Labels) {
		t.Errorf("the inventory has the labels %v; want %v", got.Labels, want.Labels)
	}
	contains(t, got.Data["objects.v1"],
		`{"kind":"ConfigMap","namespace":"default","name":"stored"}`,
		`{"group":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"reader"}`)
}
