package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// fakeLoop grants every scenario, and records what it and its API server are asked.
type fakeLoop struct {
	socket string
	// proxied is a kubeconfig such as `devloop test` gives to a process that is a scenario.
	proxied string
	mu      sync.Mutex
	calls   []string
	// profile is that of the latest scenario.
	profile string
}

// settleAnswers are by the scenario's profile.
var settleAnswers = map[string]settling{
	"settled":    {Settled: true},
	"busy":       {Waiting: "a watch is behind"},
	"no-metrics": {Impossible: "the operator serves no metrics"},
	"tap-failed": {Impossible: "the pod has its own token", Untapped: true},
	"tap-false":  {Impossible: "the tap is off", Untapped: true, Disabled: true},
}

func (l *fakeLoop) record(parts ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, strings.Join(strings.Fields(strings.Join(parts, " ")), " "))
}

func startFakeLoop(t *testing.T) *fakeLoop {
	dir, err := os.MkdirTemp("", "e2e") // t.TempDir is too long for a socket on macOS.
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	l := &fakeLoop{socket: filepath.Join(dir, "socket"), proxied: filepath.Join(dir, "proxied")}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.record(r.Method, map[bool]string{true: "proxied"}[strings.HasPrefix(r.URL.Path, "/proxied")])
		w.Header().Set("Content-Type", "application/json")
		if path.Base(r.URL.Path) == "absent" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write([]byte("{}"))
	}))
	t.Cleanup(api.Close)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	writeKubeconfig(t, kubeconfig, api.URL, "granted")
	writeKubeconfig(t, l.proxied, api.URL+"/proxied", "granted")

	listener, err := net.Listen("unix", l.socket)
	check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			begin
			end
			use
			Disarm bool
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			t.Error(err)
		}
		switch {
		case request.Profile == "unknown":
			http.Error(w, `{"message": "no such profile"}`, http.StatusBadRequest)
		case r.URL.Path == pathBusy:
		case path.Base(r.URL.Path) == path.Base(pathSettle):
			l.mu.Lock()
			defer l.mu.Unlock()
			_ = json.NewEncoder(w).Encode(settleAnswers[l.profile])
		case strings.HasSuffix(r.URL.Path, pathAttach):
			id := path.Base(path.Dir(r.URL.Path))
			l.record("attach", id)
			_ = json.NewEncoder(w).Encode(update{Grant: &grant{ID: "spec", Namespace: "granted", Kubeconfig: kubeconfig}})
			w.(http.Flusher).Flush()
			if id != "ending" {
				<-r.Context().Done()
			}
		case strings.HasSuffix(r.URL.Path, pathArm), strings.HasSuffix(r.URL.Path, pathFault):
			l.record(strings.TrimPrefix(r.URL.Path, pathScenarios+"/"), map[bool]string{true: "disarm"}[request.Disarm])
			_ = json.NewEncoder(w).Encode(faultState{})
		case r.URL.Path == pathScenarios:
			l.mu.Lock()
			l.profile = request.Profile
			l.mu.Unlock()
			l.record("begin", request.Name, request.Profile, map[bool]string{true: "alone"}[request.Alone], map[bool]string{true: "debugged"}[request.Debugged])
			_ = json.NewEncoder(w).Encode(update{Grant: &grant{ID: "1", Namespace: "granted", Kubeconfig: kubeconfig}})
			w.(http.Flusher).Flush()
			if request.Profile != "hang-up" {
				<-r.Context().Done()
			}
		default:
			parts := []string{path.Base(r.URL.Path), string(request.Outcome), request.Namespace}
			for _, timing := range request.Timings {
				parts = append(parts, timing.Name)
			}
			l.record(parts...)
			if request.Outcome == failed {
				_ = json.NewEncoder(w).Encode(record{Kept: true, Evidence: "/saved"})
			}
		}
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return l
}

func writeKubeconfig(t *testing.T, path, server, namespace string) {
	check(t, os.WriteFile(path, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c, namespace: %q}}]}`, server, namespace), 0o600))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in:\n%s", part, got)
		}
	}
}

// undoInCleanup gives the test a clean-up that writes to the cluster.
func undoInCleanup(t *testing.T, s *Scenario) {
	t.Cleanup(func() {
		client, err := rest.HTTPClientFor(s.Config)
		check(t, err)
		req, err := http.NewRequestWithContext(s.Context(), http.MethodDelete, s.Config.Host, nil)
		check(t, err)
		resp, err := client.Do(req)
		check(t, err)
		check(t, resp.Body.Close())
	})
}

func sampleMatrix(t *testing.T) {
	NewMatrix().Axis("size", "s", "l").Axis("store", "local", "gcs").
		With("store=gcs", NeedsEnv("E2E_NO_SUCH_KEY")).With("size=l", Profile("big")).
		Run(t, func(t *testing.T, _ *Scenario, c Combination) {
			if c["size"] == "l" {
				t.Error("too large")
			}
		})
}

// A lifecycle is a test that uses the library, with what it must ask of the loop and print.
type lifecycle struct {
	name   string
	env    []string
	body   func(t *testing.T)
	passes bool
	calls  []string
	output []string
}

func TestLifecycle(t *testing.T) {
	runLifecycles(t, []lifecycle{
		{name: "pass", passes: true, body: func(t *testing.T) {
			t.Parallel()
			s := New(t, Alone(), Profile("fast"))
			undoInCleanup(t, s)
			s.Time("restart", s.RestartOperator)
		}, calls: []string{"begin fast alone", "restart", "DELETE", "end passed restart"}, output: []string{"timing restart: "}},
		{name: "failure", body: func(t *testing.T) {
			undoInCleanup(t, New(t))
			t.Fatal("wrong")
		}, calls: []string{"begin", "evidence failed", "DELETE", "end failed"}, output: []string{"kept namespace granted", "evidence: /saved"}},
		{name: "panic", body: func(t *testing.T) {
			undoInCleanup(t, New(t))
			panic("boom")
		}, calls: []string{"begin", "evidence failed", "DELETE", "end failed"}, output: []string{"panic: boom", "kept namespace granted"}},
		{name: "timeout", env: []string{envTimeout + "=1ms"}, body: func(t *testing.T) { <-New(t).Context().Done() },
			calls: []string{"begin", "evidence failed", "end failed"}, output: []string{"the scenario timed out after 1ms"}},
		{name: "debug", passes: true, env: []string{envDebug + "=1"}, body: func(t *testing.T) {
			if s := New(t, Timeout(time.Second)); s.settings.timeout != 0 || s.settings.waitTimeout != 0 {
				t.Error("the timeouts are on")
			}
		}, calls: []string{"begin debugged", "end passed"}},
		{name: "loop-stops", body: func(t *testing.T) { <-New(t, Profile("hang-up")).Context().Done() },
			calls: []string{"begin hang-up", "evidence failed", "end failed"}, output: []string{"the loop has stopped"}},
		{name: "no-pods", passes: true, body: func(t *testing.T) { New(t, NeedsPods()) },
			calls: []string{"begin", "end skipped"}, output: []string{"needs pods"}},
		{name: "restart-in-company", body: func(t *testing.T) { New(t).RestartOperator() },
			calls: []string{"begin", "evidence failed", "end failed"}, output: []string{"pass e2e.Alone()"}},
		{name: "golden-without-metrics", body: func(t *testing.T) { New(t, Profile("no-metrics")).Golden("absent.yaml") },
			calls: []string{"begin no-metrics", "evidence failed", "end failed"}, output: []string{"settle: the operator serves no metrics"}},
		{name: "golden-with-a-failed-tap", body: func(t *testing.T) { New(t, Profile("tap-failed")).Golden("absent.yaml") },
			calls: []string{"begin tap-failed", "evidence failed", "end failed"}, output: []string{"settle: the pod has its own token"}},
		{name: "golden-goes-on-with-tap-false", body: func(t *testing.T) { New(t, Profile("tap-false")).Golden("absent.yaml") },
			calls: []string{"begin tap-false", "evidence failed", "end failed"}, output: []string{"absent.yaml does not exist"}},
		{name: "nested", body: func(t *testing.T) {
			New(t, Alone())
			t.Run("inner", func(t *testing.T) { New(t) })
		}, calls: []string{"begin alone", "evidence failed", "end failed"}, output: []string{"call it only in the subtests"}},
		{name: "in-a-command", env: []string{envRun + "=run", envNamespace + "=theirs"}, body: func(t *testing.T) { New(t) },
			output: []string{"with `go`, not `command`"}},
		{name: "refused", body: func(t *testing.T) { New(t, Profile("unknown")) }, output: []string{"no such profile"}},
		{name: "no-loop", env: []string{envSocket + "="}, body: func(t *testing.T) { New(t) }, output: []string{"run `devloop up`"}},
		{name: "stale-socket", env: []string{envSocket + "=gone"}, body: func(t *testing.T) { New(t) }, output: []string{"run `devloop up`"}},
		{name: "matrix-selected", env: []string{envAxes + "=size=l"}, body: sampleMatrix,
			calls: []string{"begin big", "evidence failed", "end failed"},
			output: []string{
				"FAIL: TestLifecycle/matrix-selected/size=l,store=local ", "| size | store | result |", "| l | local | failed |",
				"| l | gcs | skipped: needs the environment variable E2E_NO_SUCH_KEY |",
			}},
		{name: "matrix-unselected", passes: true, env: []string{envAxes + "=tls=on"}, body: sampleMatrix,
			output: []string{"no combination matches tls=on"}},
	})
}

// runLifecycles runs each case in a process of its own, since most of them fail.
func runLifecycles(t *testing.T, tests []lifecycle) {
	parent := t.Name()
	for _, test := range tests {
		test := test
		t.Run(test.name, func(t *testing.T) {
			if os.Getenv("E2E_CHILD") != "" {
				test.body(t)
				return
			}
			loop := startFakeLoop(t)
			self, err := os.Executable()
			check(t, err)
			child := exec.Command(self, "-test.v", "-test.timeout=1m", "-test.run=^"+parent+"$/^"+test.name+"$")
			child.Dir = t.TempDir()
			child.Env = append([]string{"E2E_CHILD=1", envSocket + "=" + loop.socket, "KUBECONFIG=" + loop.proxied}, test.env...)
			output, err := child.CombinedOutput()
			loop.mu.Lock()
			defer loop.mu.Unlock()
			if (err == nil) != test.passes || !slices.Equal(loop.calls, test.calls) {
				t.Errorf("got %v and the calls %q, want %q\n%s", err, loop.calls, test.calls, output)
			}
			wantText(t, string(output), test.output...)
		})
	}
}

// A listener that accepts no connection imitates a suspended loop.
func TestTheWaitForASuspendedLoopEnds(t *testing.T) {
	dir, err := os.MkdirTemp("", "e2e")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })

	ctx, lost := context.WithCancelCause(context.Background())
	defer lost(nil)
	go watchLoop(ctx, socket, 50*time.Millisecond, lost)
	_, _, err = takeHold(ctx, socket, "", begin{Test: "TestByHand"})
	wantText(t, fmt.Sprint(err), "may be suspended", "devloop status")
}

func TestFindSocket(t *testing.T) {
	t.Setenv(envSocket, "")
	for content, want := range map[string]string{
		`{"version": 1, "socket": "/run/loop"}`: "/run/loop",
		`{"version": 2, "socket": "/run/loop"}`: "newer devloop",
		`{"vers`:                                "run `devloop up`",
	} {
		root := t.TempDir()
		check(t, os.Mkdir(filepath.Join(root, ".devloop"), 0o700))
		check(t, os.WriteFile(filepath.Join(root, ".devloop", "loop.json"), []byte(content), 0o600))
		socket, err := findSocket(filepath.Join(root, "test", "e2e"))
		wantText(t, fmt.Sprint(socket, err), want)
	}
}
