package testrun

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// in returns a fixture for a subtest, with a new Server on the same cluster.
func (b *fixture) in(t *testing.T, namespaces *namespace.Cluster, shared bool) *fixture {
	sub := &fixture{t: t, namespaces: namespaces, api: b.api, shared: shared}
	sub.serve()
	return sub
}

func secretWith(name, value string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"value": value}}
}

func (b *fixture) putSecret(namespace, name, value string) {
	_, err := b.api.CoreV1().Secrets(namespace).Create(b.t.Context(), secretWith(name, value), metav1.CreateOptions{})
	must(b.t, err)
}

// shortLivedSecret makes a Secret, rotates it and deletes it.
func (b *fixture) shortLivedSecret(namespace, first, second string) {
	b.putSecret(namespace, "passing", first)
	_, err := b.api.CoreV1().Secrets(namespace).Update(b.t.Context(), secretWith("passing", second), metav1.UpdateOptions{})
	must(b.t, err)
	must(b.t, b.api.CoreV1().Secrets(namespace).Delete(b.t.Context(), "passing", metav1.DeleteOptions{}))
}

// failWith fails a scenario with text in its output, the operator's log and an object, and returns its evidence.
func (b *fixture) failWith(g api.Grant, text string) string {
	b.create(g.Namespace, fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"copy"},"data":{"text":%q}}`, "object: "+text))
	b.locked(func() { b.log = []string{g.Namespace + " log: " + text} })
	sections, err := evidence.Sections(b.end(g, api.End{Outcome: api.Failed, Output: "output: " + text}))
	must(b.t, err)
	return fmt.Sprint(sections)
}

// allow lets the user "colleague" use resources in a namespace, or in all if that is empty.
func (b *fixture) allow(namespace, role string, resources ...string) {
	binding := "RoleBinding"
	if namespace == "" {
		binding = "ClusterRoleBinding"
	}
	const group = `"apiVersion":"rbac.authorization.k8s.io/v1"`
	b.create("", fmt.Sprintf(`{%s,"kind":"ClusterRole","metadata":{"name":%q},"rules":[{"apiGroups":[""],"verbs":["*"],"resources":["%s"]}]}`, group, role, strings.Join(resources, `","`)))
	b.create(namespace, fmt.Sprintf(`{%s,"kind":%q,"metadata":{"name":%q},"roleRef":{"kind":"ClusterRole","name":%[3]q},"subjects":[{"kind":"User","name":"colleague"}]}`, group, binding, role))
	testenv.Eventually(b.t, "the role "+role, func() error {
		question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "colleague", ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "list", Resource: resources[0]},
		}}
		answer, err := b.api.AuthorizationV1().SubjectAccessReviews().Create(b.t.Context(), question, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			return errors.New("it does not apply yet")
		}
		return err
	})
}

// asColleague returns the cluster as a user sees it who may not read Secrets.
func (b *fixture) asColleague() *namespace.Cluster {
	b.allow("", "no-secrets", "namespaces", "serviceaccounts", "configmaps")
	config, err := clientcmd.LoadFromFile(b.namespaces.Kubeconfig)
	must(b.t, err)
	for _, user := range config.AuthInfos {
		user.Impersonate = "colleague"
	}
	c := &namespace.Cluster{StateDir: b.t.TempDir(), Kubeconfig: filepath.Join(b.t.TempDir(), "kubeconfig"), Checkout: "colleague"}
	must(b.t, clientcmd.WriteToFile(*config, c.Kubeconfig))
	return c
}

func wantNoText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}

// TestRedactionAndCrashes shares one cluster among subtests that do not depend on each other.
func TestRedactionAndCrashes(t *testing.T) {
	t.Parallel()
	base := newFixture(t)
	base.server.Close()
	base.putSecret("default", "operators", "operators-key")
	colleague := base.asColleague()
	own := func(t *testing.T) *fixture { return base.in(t, base.namespaces, false) }

	for name, shared := range map[string]bool{"devloop's own cluster": false, "a shared cluster": true} {
		t.Run("deleted, rotated and distant Secrets in "+name, func(t *testing.T) {
			b := base.in(t, base.namespaces, shared)
			g := b.begin(t.Context(), api.Begin{Test: "TestBackup"})
			b.shortLivedSecret("kube-public", "made-elsewhere", "rotated-elsewhere")
			b.shortLivedSecret(g.Namespace, "q7Zk+Vw2/Hx9m==", "admin")
			dsn := url.URL{Scheme: "db", User: url.UserPassword("app", "q7Zk+Vw2/Hx9m=="), Host: "db"}
			saved := b.failWith(g, dsn.String()+" admin made-elsewhere rotated-elsewhere operators-key.")
			const want = "db://app:[redacted]@db [redacted] [redacted] [redacted]"
			wantText(t, saved, "output: "+want, "log: "+want, "object: db://app:[redacted]@db")
			wantNoText(t, saved, "Hx9m", "admin", "elsewhere", "operators-key", "Could not be read")
		})
	}

	t.Run("a Secret beyond the first page", func(t *testing.T) {
		for i := range 201 {
			base.putSecret("kube-node-lease", fmt.Sprintf("s%03d", i), fmt.Sprintf("one-of-many-%03d", i))
		}
		got, err := api.Call[api.Redacted](t.Context(), own(t).client, api.PathRedactReport, api.Redaction{Since: time.Now(), Texts: []string{"one-of-many-200"}})
		must(t, err)
		same(t, got, api.Redacted{Texts: []string{"[redacted]"}})
	})

	t.Run("each kind of file has its scope", func(t *testing.T) {
		b, began := own(t), time.Now()
		mine, other := b.begin(t.Context(), api.Begin{Test: "TestMine"}), b.begin(t.Context(), api.Begin{Test: "TestOther"})
		b.putSecret(mine.Namespace, "short", "mine")
		b.putSecret(other.Namespace, "short", "theirs")
		b.putSecret(other.Namespace, "long", "the-others-key")
		text := "mine theirs the-others-key operators-key " + mine.Namespace

		golden, err := api.Call[api.Redacted](t.Context(), b.client, api.PathScenarios+"/"+mine.ID+api.PathRedact, api.Redaction{Texts: []string{text}, Names: []string{"mine"}})
		must(t, err)
		same(t, golden, api.Redacted{Texts: []string{"<redacted> theirs the-others-key <redacted> " + mine.Namespace}, Names: []string{"mine"}})
		wantText(t, b.failWith(mine, text), "output: [redacted] theirs [redacted] [redacted] "+mine.Namespace)
		report, err := api.Call[api.Redacted](t.Context(), b.client, api.PathRedactReport, api.Redaction{Since: began, Texts: []string{text}})
		must(t, err)
		same(t, report.Texts, []string{"[redacted] [redacted] [redacted] [redacted] " + mine.Namespace})
		later, err := api.Call[api.Redacted](t.Context(), b.client, api.PathRedactReport, api.Redaction{Since: time.Now(), Texts: []string{text}})
		must(t, err)
		same(t, later.Texts, []string{"mine theirs [redacted] [redacted] " + mine.Namespace})
	})

	t.Run("Secrets that cannot be read", func(t *testing.T) {
		b, began := base.in(t, colleague, false), time.Now()
		g := b.begin(t.Context(), api.Begin{Test: "TestBlind"})
		b.putSecret(g.Namespace, "unseen", "never-read")
		saved := b.failWith(g, "never-read")
		wantText(t, saved, "[not saved, because the Secrets could not be read and their values may be in it]",
			"the Secrets, so no logs", "forbidden", "ConfigMap/copy")
		wantNoText(t, saved, "never-read")
		report, err := api.Call[api.Redacted](t.Context(), b.client, api.PathRedactReport, api.Redaction{Since: began, Texts: []string{"never-read"}})
		must(t, err)
		wantText(t, report.Unread, "forbidden")
	})

	t.Run("a shared cluster needs no right to all Secrets", func(t *testing.T) {
		b := base.in(t, colleague, true)
		b.allow("default", "operators-secrets", "secrets")
		g := b.begin(t.Context(), api.Begin{Test: "TestConfined"})
		b.allow(g.Namespace, "scenarios-secrets", "secrets")
		b.putSecret(g.Namespace, "seen", "scenarios-key")
		saved := b.failWith(g, "scenarios-key operators-key")
		wantText(t, saved, "output: [redacted] [redacted]", "object: [redacted] [redacted]", "Secret/seen")
	})

	t.Run("a crash fails what was running", func(t *testing.T) { testCrashWhileRunning(t, own(t)) })
	t.Run("a crash after the last scenario fails the run", func(t *testing.T) { testCrashAtTheEnd(t, own(t)) })
	t.Run("an older build fails a test started by hand", func(t *testing.T) { testOlderBuild(t, own(t)) })
	t.Run("existing suites", func(t *testing.T) { testSuites(t, base) })
}
