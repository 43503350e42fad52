package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// connect returns a scenario in a new namespace of the cluster that DEVLOOP_TEST_KUBECONFIG names.
func connect(t *testing.T) *Scenario {
	t.Helper()
	path := os.Getenv("DEVLOOP_TEST_KUBECONFIG")
	if path == "" {
		t.Skip("needs a cluster: set DEVLOOP_TEST_KUBECONFIG to the output of `devloop kubeconfig`")
	}
	cluster, err := sharedCluster(path)
	check(t, err)
	s := Connect(t, cluster.config, "library-"+rand.String(8))
	namespace := &corev1.Namespace{ObjectMeta: named(s.Namespace)}
	s.Apply(namespace)
	t.Cleanup(func() { s.Delete(namespace) })
	return s
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func namedIn(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// A recorder records a failure, which then does not fail the real test.
type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Error(args ...any) { r.failure += fmt.Sprint(args...) }
func (r *recorder) Fatal(args ...any) { r.Error(args...); runtime.Goexit() }

// wantFailure runs step in the namespace of s, until it fails with a message that has all of parts.
// The timeout starts short and grows, so that a slow cluster makes the test slower and not flaky.
func wantFailure(t *testing.T, s *Scenario, step func(*Scenario), parts ...string) string {
	t.Helper()
	for limit := 200 * time.Millisecond; ; limit *= 2 {
		r, done := &recorder{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			step(Connect(r, s.Config, s.Namespace, WaitTimeout(limit)))
		}()
		<-done
		if r.failure == "" || strings.Contains(r.failure, parts[len(parts)-1]) || limit > 10*time.Second {
			wantText(t, r.failure, parts...)
			return r.failure
		}
	}
}

func TestFailuresSayWhatWasSeen(t *testing.T) {
	s := connect(t)
	secret := &corev1.Secret{ObjectMeta: named("key"), StringData: map[string]string{"token": "hunter2"}}
	secret.Finalizers = []string{"example.com/hold"}
	s.Apply(secret)
	t.Cleanup(func() { s.Update(secret, func() { secret.Finalizers = nil }) })

	wantFailure(t, s, func(s *Scenario) { s.WaitExists(&corev1.Pod{ObjectMeta: named("web")}) },
		"waiting for existence of Pod/web: timed out after", "last seen: it does not exist")
	wantFailure(t, s, func(s *Scenario) { s.WaitCondition(secret, "Ready", metav1.ConditionTrue) },
		"waiting for Ready=True of Secret/key", "it has no condition Ready")
	message := wantFailure(t, s, func(s *Scenario) {
		WaitFor(s, secret, "a second key", func(s *corev1.Secret) bool { return len(s.Data) == 2 })
	}, "waiting for a second key of Secret/key", "token: <redacted>")
	if strings.Contains(message, "aHVudGVyMg") {
		t.Errorf("a Secret's value is in:\n%s", message)
	}
	s.Delete(secret)
	wantFailure(t, s, func(s *Scenario) { s.WaitDeleted(secret) }, "held by the finalizers example.com/hold")
	wantFailure(t, s, func(s *Scenario) {
		s.Eventually("a leader", func(context.Context) error { return errors.New("no quorum") })
	}, "waiting for a leader", "last seen: no quorum")
	wantFailure(t, s, func(s *Scenario) { s.ApplyYAML("# empty\n---\nmetadata: {name: a}") }, "document 2: it needs an apiVersion and a kind")
	wantFailure(t, s, func(s *Scenario) { s.Logs("web") }, `pods "web" not found`)
	wantFailure(t, s, func(s *Scenario) { s.PortForward("web", 80) }, `pods "web" not found`)
}

func TestWaitSeesLaterChanges(t *testing.T) {
	s := connect(t)
	settings := &corev1.ConfigMap{ObjectMeta: named("settings"), Data: map[string]string{"old": "1"}}
	s.Apply(settings)
	writer := settings.DeepCopy()
	WaitFor(s, settings, "the new key", func(c *corev1.ConfigMap) bool {
		if c.Data["new"] == "" {
			s.Update(writer, func() { writer.Data = map[string]string{"new": "2"} })
		}
		return c.Data["new"] != ""
	})
	if len(settings.Data) != 1 {
		t.Errorf("got %v, want only the new key", settings.Data)
	}

	s.Delete(settings)
	s.Apply(writer)
	s.WaitDeleted(settings)
}

func TestClientDefaultsTheNamespace(t *testing.T) {
	s := connect(t)
	check(t, s.Client.Create(s.Context(), &corev1.Secret{ObjectMeta: named("mine")}))
	var secret corev1.Secret
	check(t, s.Client.Get(s.Context(), client.ObjectKey{Name: "mine"}, &secret))
	if secret.Namespace != s.Namespace {
		t.Errorf("it is in %q, want %q", secret.Namespace, s.Namespace)
	}
	var here, elsewhere corev1.ServiceList
	check(t, s.Client.List(s.Context(), &here))
	check(t, s.Client.List(s.Context(), &elsewhere, client.InNamespace("default")))
	if len(here.Items) != 0 || len(elsewhere.Items) == 0 {
		t.Errorf("got %d Services here and %d in default, want none and some", len(here.Items), len(elsewhere.Items))
	}
}

func TestGolden(t *testing.T) {
	populate := func(s *Scenario) {
		role := &rbacv1.ClusterRole{ObjectMeta: named("reader:" + s.Namespace)}
		s.Apply(role)
		t.Cleanup(func() { s.Delete(role) })
		s.ApplyFile("testdata/objects.yaml")
	}
	first, second := connect(t), connect(t)
	populate(first)
	populate(second)
	path := filepath.Join(t.TempDir(), "new", "golden.yaml")
	t.Setenv(envUpdate, "")
	wantFailure(t, first, func(s *Scenario) { s.Golden(path) }, "does not exist", "devloop test --update")

	t.Setenv(envUpdate, "1")
	first.Golden(path)
	t.Setenv(envUpdate, "")
	file, err := os.ReadFile(path)
	check(t, err)
	wantText(t, string(file), "name: reader:<namespace>", "token: <redacted>", "clusterIP: <ip>", "kind: Deployment")
	if strings.Contains(string(file), "kind: ReplicaSet") {
		t.Errorf("it has what Kubernetes made:\n%s", file)
	}
	second.Golden(path)

	settings := &corev1.ConfigMap{ObjectMeta: named("web")}
	second.Update(settings, func() { settings.Data["size"] = "large" })
	second.Delete(&corev1.Secret{ObjectMeta: named("web")})
	wantFailure(t, second, func(s *Scenario) { s.Golden(path) }, `ConfigMap/web data.size: want "small", got "large"`, "Secret/web: missing")
	second.Golden(path, "ConfigMap/web data.size", "Secret/*")
}
