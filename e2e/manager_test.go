package e2e

import (
	"context"
	"errors"
	"net/http"
	"path"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A step is what the test's controller does in its nth reconcile of an object. It reports whether the object is done.
type step func(n int) (done bool, result reconcile.Result, err error)

// startManager runs a manager in this process, as an envtest suite does. Its controller marks Secrets as done.
// Listing them is slow, so that the controller takes a while to start.
func startManager(t *testing.T, s *Scenario, next step) {
	t.Helper()
	log.SetLogger(logr.New(log.NullLogSink{}))
	config := rest.CopyConfig(s.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(req *http.Request) (*http.Response, error) {
			if path.Base(req.URL.Path) == "secrets" {
				time.Sleep(untappedDelivery + 4*tick)
			}
			return next.RoundTrip(req)
		})
	})
	m, err := manager.New(config, manager.Options{
		Metrics: server.Options{BindAddress: "0"}, Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{s.Namespace: {}}},
	})
	check(t, err)
	count := 0
	reconciler := reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		count++
		done, result, err := next(count)
		if done {
			mark := client.RawPatch("application/merge-patch+json", []byte(`{"metadata": {"labels": {"done": "true"}}}`))
			err = m.GetClient().Patch(ctx, &corev1.Secret{ObjectMeta: namedIn(request.Namespace, request.Name)}, mark)
		}
		return result, err
	})
	check(t, builder.ControllerManagedBy(m).Named("c"+rand.String(8)).For(&corev1.Secret{}).Complete(reconciler))
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- m.Start(ctx) }()
	t.Cleanup(func() {
		stop()
		check(t, <-stopped)
	})
}

func TestSettleAfterConnect(t *testing.T) {
	for name, next := range map[string]step{
		"a slow reconcile": func(n int) (bool, reconcile.Result, error) {
			if n == 1 {
				time.Sleep(2 * untappedDelivery)
			}
			return true, reconcile.Result{}, nil
		},
		// The last backoff is 640 ms.
		"errors": func(n int) (bool, reconcile.Result, error) {
			if n <= 8 {
				return false, reconcile.Result{}, errors.New("not yet")
			}
			return true, reconcile.Result{}, nil
		},
		"a RequeueAfter, and then polling": func(n int) (bool, reconcile.Result, error) {
			if n == 1 {
				return false, reconcile.Result{RequeueAfter: 1200 * time.Millisecond}, nil
			}
			return true, reconcile.Result{RequeueAfter: 300 * time.Millisecond}, nil
		},
	} {
		next := next
		t.Run(name, func(t *testing.T) {
			s := connect(t)
			secret := &corev1.Secret{ObjectMeta: named("work")}
			s.Apply(secret)
			startManager(t, s, next)
			Connect(t, s.Config, s.Namespace).Settle()
			check(t, s.Client.Get(s.Context(), client.ObjectKeyFromObject(secret), secret))
			if secret.Labels["done"] == "" {
				t.Error("Settle returned before the controller was done")
			}
		})
	}
	t.Run("a reconcile that does not end", func(t *testing.T) {
		s, began, release := connect(t), make(chan struct{}), make(chan struct{})
		defer close(release)
		s.Apply(&corev1.Secret{ObjectMeta: named("work")})
		startManager(t, s, func(n int) (bool, reconcile.Result, error) {
			if n == 1 {
				close(began)
			}
			<-release
			return false, reconcile.Result{}, nil
		})
		<-began
		wantFailure(t, s, (*Scenario).Settle, "timed out", "is in the middle of a reconcile")
	})
	t.Run("no manager", func(t *testing.T) {
		s := connect(t)
		wantFailure(t, s, (*Scenario).Settle, "no controller-runtime manager is running", "e2e.QuietPeriod")
		Connect(t, s.Config, s.Namespace, QuietPeriod(time.Millisecond)).Settle()
	})
}

func TestSettleAsksAnEnvtestSuitesTap(t *testing.T) {
	loop := startFakeLoop(t)
	t.Setenv(envSocket, loop.socket)
	t.Setenv(envEnvtest, "process")
	for profile, settles := range map[string]bool{"settled": true, "tap-failed": true, "busy": false} {
		loop.mu.Lock()
		loop.profile = profile
		loop.mu.Unlock()
		if _, err := awaitIdle(context.Background()); (err == nil) != settles {
			t.Errorf("with the tap's answer %+v: got %v", settleAnswers[profile], err)
		}
	}
}
