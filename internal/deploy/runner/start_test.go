package runner

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestOneCleanExitDuringTheStartIsNoCrash(t *testing.T) {
	const clean = "exit status 0"
	start := func(run int) wire.Event {
		return wire.Event{Run: run, Status: &wire.Status{Run: run, State: wire.Running, Build: "new"}}
	}
	exit := func(run int, how string) wire.Event {
		return wire.Event{Run: run, Status: &wire.Status{Run: run, State: wire.Exited, Build: "new", Exit: how}}
	}
	ready := func(run int) wire.Event { return wire.Event{Run: run, Line: "Starting workers"} }
	stop := wire.Event{Run: 2, Status: &wire.Status{Run: 2, State: wire.Stopped}}
	late := exit(1, clean)
	late.Time = late.Time.Add(time.Minute)
	for name, c := range map[string]struct {
		events  []wire.Event
		want    string
		crashes int
	}{
		"once":                 {[]wire.Event{start(1), exit(1, clean), start(2), ready(2)}, "running", 0},
		"just after it is up":  {[]wire.Event{start(1), ready(1), exit(1, clean), start(2), ready(2)}, "running", 0},
		"once for each reload": {[]wire.Event{start(1), exit(1, clean), start(2), stop, start(3), exit(3, clean), start(4)}, "running", 0},
		"again and again":      {[]wire.Event{start(1), exit(1, clean), start(2), exit(2, clean)}, "crashed", 1},
		"with an error":        {[]wire.Event{start(1), exit(1, "exit status 1")}, "crashed", 1},
		"once with an error":   {[]wire.Event{start(1), exit(1, "exit status 1"), start(2), ready(2)}, "running", 1},
		"after a panic":        {[]wire.Event{start(1), {Run: 1, Line: "panic: boom"}, exit(1, clean)}, "crashed", 1},
		"long after its start": {[]wire.Event{start(1), ready(1), late}, "crashed", 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMonitor(t.Context(), nil, &healthLog{}, checks{build: "new"}, wire.Status{})
				m.crashes = &CrashLog{}
				m.tasks.Go(func() { m.follow(slowly(m.life, c.events), nil) })
				<-time.After(time.Minute)
				m.end()
				m.tasks.Wait()
				if crashes, _ := m.crashes.List(t.Context()); string(m.current().State) != c.want || len(crashes) != c.crashes {
					t.Errorf("it is %s with the crashes %+v, want %s with %d", m.current().State, crashes, c.want, c.crashes)
				}
			})
		})
	}
}

func TestAStartOutlastsOneExitWithAnError(t *testing.T) {
	status := func(run int, state wire.State, exit string) wire.Event {
		return wire.Event{Run: run, Status: &wire.Status{Run: run, State: state, Build: "new", Exit: exit}}
	}
	for _, c := range []struct{ line, exit, want string }{
		{"registered the CRD; restarting", "exit status 1", "<nil>"},
		{"panic: boom", "exit status 2", "the operator crashed (exit status 2)"},
		{"allocating", "signal: killed", "the operator crashed (signal: killed)"},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newMonitor(t.Context(), nil, &healthLog{}, checks{build: "new", probe: func(context.Context) error { return errors.New("refused") }}, wire.Status{})
			m.crashes = &CrashLog{}
			events := []wire.Event{status(1, wire.Running, ""), {Run: 1, Line: c.line}, status(1, wire.Exited, c.exit),
				status(2, wire.Running, ""), {Run: 2, Line: "Starting workers"}}
			m.tasks.Go(func() { m.follow(slowly(m.life, events), nil) })
			got := fmt.Sprint(m.await(t.Context()))
			m.end()
			m.tasks.Wait()
			if got != c.want {
				t.Errorf("after %q, await returned %s, want %s", c.line, got, c.want)
			}
		})
	}
}

func TestReadinessOfAnOperatorThatHasLoggedItsWorkers(t *testing.T) {
	for name, c := range map[string]struct {
		// probe is the readiness probe's error for the first 50 seconds.
		probe             error
		remounts, patient bool
		want              string
	}{
		"its probe cannot be reached":       {probe: errors.New("connection refused"), want: "<nil>"},
		"its probe says no":                 {probe: errSaysUnready, want: "the operator is not ready"},
		"its startup probe allows for that": {probe: errSaysUnready, patient: true, want: "<nil>"},
		"it waits for its Secret's volume":  {probe: errSaysUnready, remounts: true, want: "<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				until := time.Now().Add(50 * time.Second)
				expected := checks{build: "new", probe: func(context.Context) error {
					if time.Now().Before(until) {
						return c.probe
					}
					return nil
				}}
				if c.remounts {
					expected.remount = func(context.Context) { until = time.Now() }
				}
				if c.patient {
					expected.allowance = startupAllowance(&corev1.Container{StartupProbe: &corev1.Probe{FailureThreshold: 6}})
				}
				m := newMonitor(t.Context(), nil, &healthLog{}, expected, wire.Status{})
				events := []wire.Event{{Run: 1, Status: &wire.Status{Run: 1, State: wire.Running, Build: "new"}}, {Run: 1, Line: "Starting workers"}}
				m.tasks.Go(func() { m.follow(slowly(m.life, events), nil) })
				got := fmt.Sprint(m.await(t.Context()))
				m.end()
				m.tasks.Wait()
				if !strings.HasPrefix(got, c.want) {
					t.Errorf("await returned %s, want %s", got, c.want)
				}
			})
		})
	}
}

// clientWith returns a client of a server that answers with JSON for the given paths in the namespace ns.
func clientWith(t *testing.T, answers map[string]string) kubernetes.Interface {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, found := answers[strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/ns/")]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, answer)
	}))
	t.Cleanup(server.Close)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})
}

func TestRestrictsResources(t *testing.T) {
	for _, c := range []struct {
		hard, limits string
		want         bool
	}{
		{`"pods": "3", "requests.storage": "1Gi"`, `{"type": "PersistentVolumeClaim"}`, false},
		{`"limits.cpu": "1"`, ``, true},
		{`"memory": "1Gi"`, ``, true},
		{``, `{"type": "Container"}`, true},
	} {
		client := clientWith(t, map[string]string{
			"resourcequotas": `{"items": [{"spec": {"hard": {` + c.hard + `}}}]}`,
			"limitranges":    `{"items": [{"spec": {"limits": [` + c.limits + `]}}]}`,
		})
		if got, err := restrictsResources(t.Context(), client, "ns"); got != c.want || err != nil {
			t.Errorf("%+v: got %t, %v", c, got, err)
		}
	}
}

func TestAFailedMountIsOverOnceItsObjectExists(t *testing.T) {
	client := clientWith(t, map[string]string{"secrets/late": "{}", "configmaps/settings": "{}"})
	over := []string{`MountVolume.SetUp failed for volume "v" : secret "late" not found`, `configmap "settings" not found`,
		"failed to sync secret cache: timed out waiting for the condition"}
	for _, message := range append([]string{`secret "settings" not found`, "permission denied"}, over...) {
		if got := clearsByItself(t.Context(), client, "ns", message); got != slices.Contains(over, message) {
			t.Errorf("%s: got %t", message, got)
		}
	}
}
