// This is an envtest suite for the tests of package envtest, which compile it in the module of examples/appliance.
package suite

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

var (
	environment    *envtest.Environment
	direct, cached client.Client
	answers        = bufio.NewReader(os.Stdin)
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// pause tells the runner where the suite is, and waits for its answer.
func pause(at string) {
	fmt.Println("PAUSED", at)
	must(answers.ReadString('\n'))
}

// turn pauses before and after a test, as the runner's hook does.
func turn(t *testing.T) {
	pause("before " + t.Name())
	t.Cleanup(func() { pause(map[bool]string{false: "passed", true: "failed"}[t.Failed()]) })
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	tokens := filepath.Join(os.TempDir(), "tokens.csv")
	check(os.WriteFile(tokens, []byte("open-sesame,ali,1\n"), 0o600))
	environment = &envtest.Environment{CRDDirectoryPaths: []string{"config/crd/bases"}, ErrorIfCRDPathMissing: true}
	environment.ControlPlane.GetAPIServer().Configure().Set("token-auth-file", tokens)
	hooks := &environment.WebhookInstallOptions
	hooks.ValidatingWebhooks = []*admissionv1.ValidatingWebhookConfiguration{{
		ObjectMeta: metav1.ObjectMeta{Name: "refuse"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "refuse.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Path: new("refuse")}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"limitranges"}},
			}},
		}},
	}}
	config := must(environment.Start())
	manager := must(ctrl.NewManager(config, ctrl.Options{
		Metrics:       metricsserver.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(webhook.Options{Host: hooks.LocalServingHost, Port: hooks.LocalServingPort, CertDir: hooks.LocalServingCertDir}),
	}))
	manager.GetWebhookServer().Register("/refuse", &admission.Webhook{Handler: admission.HandlerFunc(
		func(_ context.Context, r admission.Request) admission.Response {
			return admission.Denied("not for " + r.UserInfo.Username)
		})})
	direct, cached = must(client.New(config, client.Options{})), manager.GetClient()
	check(ctrl.NewControllerManagedBy(manager).For(&corev1.ServiceAccount{}).Complete(reconcile.Func(addConfigMap)))
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- manager.Start(ctx) }()
	<-manager.Elected()
	check(cached.List(ctx, &corev1.ConfigMapList{}))
	code := m.Run()
	stop()
	check(errors.Join(<-stopped, environment.Stop()))
	os.Exit(code)
}

// addConfigMap is silent for longer than the time that counts as settled without metrics.
func addConfigMap(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
	time.Sleep(1500 * time.Millisecond)
	return reconcile.Result{}, client.IgnoreAlreadyExists(cached.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("for-" + r.Name)}))
}

func TestUsers(t *testing.T) {
	turn(t)
	whoIs := func(config *rest.Config) (authenticationv1.UserInfo, error) {
		review, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().
			Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		return review.Status.UserInfo, err
	}
	jane := must(environment.AddUser(envtest.User{Name: "jane", Groups: []string{"cooks"}}, nil))
	if got, err := whoIs(jane.Config()); got.Username != "jane" || !slices.Equal(got.Groups, []string{"cooks", "system:authenticated"}) {
		t.Errorf("jane is %+v, %v", got, err)
	}
	if err := must(client.New(jane.Config(), client.Options{})).List(t.Context(), &corev1.SecretList{}); !apierrors.IsForbidden(err) {
		t.Errorf("jane's list of Secrets: %v", err)
	}
	config := rest.CopyConfig(environment.Config)
	config.Impersonate.UserName = "joe"
	if got, err := whoIs(config); got.Username != "joe" {
		t.Errorf("joe is %+v, %v", got, err)
	}
	config = rest.AnonymousClientConfig(config)
	if _, err := whoIs(config); !apierrors.IsForbidden(err) {
		t.Errorf("with no credentials: %v", err)
	}
	config.BearerToken = "open-sesame"
	if got, err := whoIs(config); got.Username != "ali" {
		t.Errorf("ali is %+v, %v", got, err)
	}
	config = rest.AnonymousClientConfig(config)
	config.CertData, config.KeyData, _ = cert.GenerateSelfSignedCertKey("stranger", nil, nil)
	if _, err := whoIs(config); !apierrors.IsUnauthorized(err) {
		t.Errorf("with a certificate of another CA: %v", err)
	}
	if os.Getenv("TEST_ASSET_KUBECTL") != "" {
		out, _, err := must(jane.Kubectl()).Run("auth", "whoami", "--cache-dir", t.TempDir())
		if text := must(io.ReadAll(out)); !strings.Contains(string(text), "jane") {
			t.Errorf("kubectl says %q, %v", text, err)
		}
	}
	if err := direct.Create(t.Context(), &corev1.LimitRange{ObjectMeta: named("any")}); !strings.Contains(fmt.Sprint(err), "not for admin") {
		t.Errorf("the webhook's answer: %v", err)
	}
	if host := must(ctrl.GetConfig()).Host; host != "https://127.0.0.1:0" {
		t.Errorf("the kubeconfig leads to %s", host)
	}
}

func TestSettle(t *testing.T) {
	turn(t)
	socket := filepath.Join(filepath.Dir(os.Getenv("DEVLOOP_SOCKET")), fmt.Sprint(os.Getpid(), ".sock"))
	go http.Serve(must(net.Listen("unix", socket)), promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}))
	devloop := http.Client{Transport: &http.Transport{Dial: func(_, _ string) (net.Conn, error) { return net.Dial("unix", os.Getenv("DEVLOOP_SOCKET")) }}}
	check(direct.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: named("slow")}))
	request := must(json.Marshal(map[string]string{"metricsSocket": socket}))
	response := must(devloop.Post("http://devloop/v1/scenarios/"+os.Getenv("DEVLOOP_ENVTEST")+"/settle", "", strings.NewReader(string(request))))
	if answer := string(must(io.ReadAll(response.Body))); !strings.HasSuffix(answer, `{"settled":true}`+"\n") {
		t.Fatal(answer)
	}
	if err := cached.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "for-slow"}, &corev1.ConfigMap{}); err != nil {
		t.Error(err)
	}
}

func TestFailsAndCleansUp(t *testing.T) {
	turn(t)
	const password = "correct-horse-7"
	secret := &corev1.Secret{ObjectMeta: named("login"), StringData: map[string]string{"password": password}}
	check(direct.Create(t.Context(), secret))
	defer direct.Delete(t.Context(), secret)
	settings := &corev1.ConfigMap{ObjectMeta: named("settings"), Data: map[string]string{"size": "1", "url": "db://" + password}}
	check(direct.Create(t.Context(), settings))
	// The response to this patch has only the metadata.
	header := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: named("settings")}
	check(direct.Patch(t.Context(), header, client.RawPatch("application/merge-patch+json", []byte(`{"data": {"size": "large"}}`))))
	check(direct.Create(t.Context(), &corev1.Event{
		ObjectMeta: named("grown"), Reason: "Grown", Message: "it has grown",
		InvolvedObject: corev1.ObjectReference{Kind: "ConfigMap", Namespace: "default", Name: "settings"},
	}))
	t.Error("cannot log in with", password)
}

// TestTrustsTheCache expects to read its own write from the manager's cache soon.
func TestTrustsTheCache(t *testing.T) {
	for range 2 {
		t.Run("", func(t *testing.T) {
			turn(t)
			made := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "fresh-"}}
			check(direct.Create(t.Context(), made))
			for began := time.Now(); cached.Get(t.Context(), client.ObjectKeyFromObject(made), made) != nil; time.Sleep(10 * time.Millisecond) {
				if time.Since(began) > 3*time.Second {
					t.Fatal("the cache lacks", made.Name)
				}
			}
		})
	}
}

func TestTwoEnvironments(t *testing.T) {
	config := must(new(envtest.Environment).Start())
	second := must(client.New(config, client.Options{}))
	watcher := must(kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("default").Watch(t.Context(), metav1.ListOptions{}))
	check(direct.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("in-first")}))
	check(second.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("in-second")}))
	select {
	case <-watcher.ResultChan():
		pause("after an event")
	case <-time.After(500 * time.Millisecond):
		pause("with no event")
	}
}
