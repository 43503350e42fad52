package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kindexec "sigs.k8s.io/kind/pkg/exec"

	"github.com/devloop-k8s/devloop/internal/config"
)

// checkError checks that err contains the wanted text, or is nil if that text is empty.
func checkError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Fatalf("error = %v, want %q", err, want)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		t.Fatal(err)
	}
}

func fakeNode(role, checkout string) node {
	var n node
	n.Config.Labels = map[string]string{roleLabel: role}
	if checkout != "" {
		n.Mounts = append(n.Mounts, struct{ Destination string }{ownerMount(checkout).ContainerPath})
	}
	return n
}

func TestOwnerMount(t *testing.T) {
	for _, checkout := range []string{"/", "/home/a b/c:d,e", "/" + strings.Repeat("日本語", 80)} {
		if got := owner([]node{fakeNode("worker", checkout)}); got != checkout {
			t.Errorf("owner = %q, want %q", got, checkout)
		}
		for part := range strings.SplitSeq(ownerMount(checkout).ContainerPath, "/") {
			if len(part) > 255 || strings.ContainsAny(part, ":, ") {
				t.Errorf("%q cannot be part of a mount's target", part)
			}
		}
	}
}

func TestClaim(t *testing.T) {
	const here, named = "/src/op", "mine"
	standard := Options{Checkout: here, CheckoutID: "1234"}.defaultName()
	balancer, byHand := fakeNode("external-load-balancer", ""), fakeNode("control-plane", "")
	begun := record{Info: Info{Name: standard}}
	for _, tt := range []struct {
		what, name string
		rec        record
		nodes      []node
		handMade   bool
		err        string
	}{
		{what: "nothing there", name: standard},
		{what: "ours", name: named, nodes: []node{balancer, fakeNode("control-plane", here)}},
		{what: "only our load balancer", name: standard, rec: begun, nodes: []node{balancer}},
		{what: "another checkout's, whatever the record says", name: standard, rec: begun,
			nodes: []node{fakeNode("worker", "/other")}, err: "checkout /other"},
		{what: "by hand and named", name: named, nodes: []node{byHand}, handMade: true},
		{what: "by hand after ours was deleted", name: named, rec: record{Info: Info{Name: named}, ControlPlane: "old"},
			nodes: []node{byHand}, handMade: true},
		{what: "by hand and not named", name: standard, rec: begun, nodes: []node{byHand}, err: "did not make"},
		{what: "by hand and gone", name: named, rec: record{ByHand: true}, err: "is gone"},
	} {
		t.Run(tt.what, func(t *testing.T) {
			k := kindCluster{o: Options{Config: config.Cluster{Name: tt.name}, Checkout: here, CheckoutID: "1234"}}
			handMade, err := k.checkOwner(tt.rec, tt.nodes)
			checkError(t, err, tt.err)
			if handMade != tt.handMade {
				t.Errorf("handMade = %v", handMade)
			}
		})
	}
}

func TestKindConfig(t *testing.T) {
	const header = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n"
	file := filepath.Join(t.TempDir(), "kind.yaml")
	o := Options{Checkout: "/src/op", Config: config.Cluster{Name: "op", Image: "node:2", KindConfig: file}}
	for content, want := range map[string]string{
		"":                                 "must begin with",
		"kind: Pod\n":                      "must begin with",
		header + "nodez: []":               "line 3: field nodez",
		header + "nodes: [":                "yaml:",
		header + "nodes: [{role: master}]": `role "master"`,
		header + "nodes: [{role: worker}]": "only workers",
	} {
		writeFile(t, file, content)
		_, _, err := kindConfig(o)
		checkError(t, err, want)
		checkError(t, err, file)
	}

	content := header + "name: other\nnodes: [{image: 'node:1', extraMounts: [{hostPath: data, containerPath: /data}]}, {role: worker}]\n"
	writeFile(t, file, content)
	cfg, from, err := kindConfig(o)
	checkError(t, err, "")
	if cfg.Name != "op" || len(cfg.Nodes) != 2 || cfg.Nodes[0].ExtraMounts[0].HostPath != "/src/op/data" {
		t.Errorf("config = %+v", cfg)
	}
	for _, n := range cfg.Nodes {
		if n.Image != "node:2" || n.ExtraMounts[len(n.ExtraMounts)-1] != ownerMount(o.Checkout) {
			t.Errorf("node = %+v", n)
		}
	}
	writeFile(t, file, content+"# a comment\n")
	if _, again, _ := kindConfig(o); again != from {
		t.Error("a comment counts as a change")
	}
}

func TestCheckNode(t *testing.T) {
	started := time.Unix(1000, 5e8)
	for _, tt := range []struct {
		status     corev1.ConditionStatus
		heartbeat  int64
		taint, err string
	}{
		{corev1.ConditionTrue, 1000, "example.test/mine", ""},
		{corev1.ConditionTrue, 999, "", "has not reported"},
		{corev1.ConditionFalse, 1001, "", "no network"},
		{corev1.ConditionTrue, 1001, corev1.TaintNodeNotReady, "taint"},
	} {
		var n corev1.Node
		n.Spec.Taints = []corev1.Taint{{Key: tt.taint}}
		n.Status.Conditions = []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: tt.status, Message: "no network", LastHeartbeatTime: metav1.Unix(tt.heartbeat, 0),
		}}
		checkError(t, checkNode(&n, started), tt.err)
	}
}

func TestStepLogger(t *testing.T) {
	var steps []string
	logger := stepLogger{step: func(step string) { steps = append(steps, step) }, warn: func(text string) { steps = append(steps, "warning: "+text) }}
	logger.Warnf("cgroup v%d", 1)
	logger.V(0).Infof(" • %s  ...\n", "Starting control-plane 🕹️")
	logger.V(0).Info(" ✓ Starting control-plane 🕹️\n")
	logger.V(1).Info(" • Detail")
	if diff := cmp.Diff([]string{"warning: cgroup v1", "starting control-plane"}, steps); diff != "" {
		t.Error(diff)
	}
}

func TestKindErrorsHoldTheOutput(t *testing.T) {
	err := kindexec.Command("sh", "-c", "echo no space | tr ' ' - >&2; exit 1").Run()
	checkError(t, withOutput(err), "no-space")
}

func TestImportFlags(t *testing.T) {
	for dump, want := range map[string]string{
		"version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".containerd]\nsnapshotter = \"overlayfs\"":                                                     "--snapshotter=overlayfs",
		"version = 3\n[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'fuse-overlayfs'\n[plugins.'io.containerd.cri.v1.runtime']\nsnapshotter = ''": "--local --snapshotter=fuse-overlayfs",
		"version = 3": "",
	} {
		if got, err := importFlags(dump); strings.Join(got, " ") != want || (err != nil) != (want == "") {
			t.Errorf("importFlags(%q) = %q, %v", dump, got, err)
		}
	}
}

func TestStaleImages(t *testing.T) {
	const imported = "import-2026-01-02@"
	table := "REF TYPE DIGEST SIZE PLATFORMS LABELS\n"
	for digest, refs := range map[string][]string{
		"sha256:01": {"devloop.local/op:old", imported + "sha256:01", "sha256:a1"},
		"sha256:02": {imported + "sha256:02", "sha256:a2"},
		"sha256:03": {"devloop.local/op:kept", imported + "sha256:03"},
		"sha256:04": {"devloop.local/op:used-by-id", "sha256:a4"},
		"sha256:05": {"devloop.local/op:used-by-digest", imported + "sha256:05"},
		"sha256:06": {"devloop.local/op:shared", "example.test/op:1", imported + "sha256:06"},
		"sha256:07": {"registry.k8s.io/pause:3.10", imported + "sha256:07"},
		"sha256:08": {"sha256:a8"},
		"sha256:09": {"devloop.local/op@sha256:09", "sha256:a9"},
		// containerd 2's transfer service stored an index beside each manifest.
		"sha256:11": {imported + "sha256:11"},
		"sha256:13": {imported + "sha256:13", "sha256:a3"},
	} {
		for _, ref := range refs {
			table += fmt.Sprintf("%s application/vnd.oci.image.manifest.v1+json %s 1.0 MiB linux/amd64 -\n", ref, digest)
		}
	}
	used, err := parseUsedImages(`{"containers": [{"imageRef": "sha256:a4"}, {"imageRef": "docker.io/library/import-2026-01-01@sha256:05"}]}`)
	checkError(t, err, "")
	images, err := parseImages(table, `{"images": [
		{"id": "sha256:a1", "repoDigests": ["docker.io/library/import-2026-01-02@sha256:01", "docker.io/library/import-2026-01-02@sha256:11"]},
		{"id": "sha256:a3", "repoDigests": ["docker.io/library/import-2026-01-02@sha256:03", "docker.io/library/import-2026-01-02@sha256:13"]},
		{"id": "sha256:a9", "repoDigests": ["devloop.local/op@sha256:09"]}]}`)
	checkError(t, err, "")
	want := refsByImage{
		"sha256:a1": {"devloop.local/op:old", imported + "sha256:01", imported + "sha256:11", "sha256:a1"},
		"sha256:02": {imported + "sha256:02", "sha256:a2"},
		"sha256:06": {"devloop.local/op:shared"},
		"sha256:a9": {"devloop.local/op@sha256:09", "sha256:a9"},
	}
	got := staleImages(images, "devloop.local/", append(used, "devloop.local/op:kept"))
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); diff != "" {
		t.Error(diff)
	}
}

func TestAClusterIsNotReadyBeforeKubeProxy(t *testing.T) {
	for phase, want := range map[corev1.PodPhase]string{corev1.PodPending: "kube-proxy has not started", corev1.PodRunning: ""} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"items": [{"status": {"phase": %q}}]}`, phase)
		}))
		defer server.Close()
		kubeconfig := fmt.Appendf(nil, "{current-context: a, contexts: [{name: a, context: {cluster: a}}], "+
			"clusters: [{name: a, cluster: {server: %q}}]}", server.URL)
		checkError(t, checkReady(t.Context(), kubeconfig, nil), want)
	}
}
