package tap

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// The tap between a real operator and a real API server is tested in the test package.

func secretInProtobuf(t testing.TB, version, token string) []byte {
	t.Helper()
	content, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: "s", Namespace: "ns", UID: "u", ResourceVersion: version, Generation: 300},
		Data:       map[string][]byte{"token": []byte(token)},
	})
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func FuzzReadHeader(f *testing.F) {
	whole := secretInProtobuf(f, "42", "x")
	if got := wire.ReadHeader(whole); got != (wire.Header{Kind: "Secret", Namespace: "ns", Name: "s", Version: 42}) {
		f.Fatalf("got %+v", got)
	}
	for i := range whole {
		f.Add(whole[:i])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if _, object := wire.ReadEvent(content, true); len(object) > len(content) || len(wire.ReadHeader(content).Name) > 3*len(content) {
			t.Error("read more than there is")
		}
	})
}

func TestDescribe(t *testing.T) {
	object := func(rest string) []byte { return []byte(`{"metadata":{"name":"a","uid":"u"` + rest + `}`) }
	const leaving = `,"deletionTimestamp":"2026-01-01T00:00:00Z"`
	for _, c := range []struct {
		path     string
		exchange wire.Exchange
		want     string
		step     bool
	}{
		{"/apis/g/v1/namespaces/ns/things", wire.Exchange{Method: "POST", Response: object("}")}, "create things ns/a", true},
		{"/apis/g/v1/things/a/status", wire.Exchange{Method: "PUT", Before: object(`},"status":{"c":[{"type":"Ready","s":1}]}`), Response: object(`},"status":{"c":[{"type":"Ready","s":2}],"n":"x"}`)},
			`update things/status a: status.c[Ready].s 1 -> 2, status.n = "x"`, true},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "PATCH", Unchanged: true, Response: object("}")}, "patch things a: no change", false},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "PATCH", Before: object(`},"t":"2026-01-01T00:00:00Z"`), Response: object(`},"t":"2026-01-01T00:00:01Z"`)},
			`patch things a: t "2026-01-01T00:00:00Z" -> "2026-01-01T00:00:01Z"`, false},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "PATCH", Unchanged: true, Before: object(leaving + `,"finalizers":["f"]}`), Response: object(leaving + "}")},
			"patch things a: metadata.finalizers removed", true},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "DELETE", Before: object(leaving + "}"), Response: object(leaving + "}")}, "delete things a: no change", false},
		{"/api/v1/namespaces/ns", wire.Exchange{Method: "DELETE", Unchanged: true, Response: object("}")}, "delete namespaces ns", true},
		{"/api/v1/namespaces/ns/events", wire.Exchange{Method: "POST", Response: object("}")}, "create events ns/a", false},
		{"/apis/g/v1/things", wire.Exchange{Method: "POST", Code: 409, Response: []byte(`{"message":"exists","details":{"name":"a"}}`)}, "create things a: refused (409): exists", false},
		{"/api/v1/namespaces/ns/secrets/s", wire.Exchange{Method: "PUT", Before: secretInProtobuf(t, "1", "old"), Response: secretInProtobuf(t, "2", "new")}, "update secrets ns/s: data.token", true},
	} {
		c.exchange.Target, c.exchange.Code = wire.ParseTarget(c.path), max(c.exchange.Code, http.StatusOK)
		if got := describe(&c.exchange); got.String() != c.want || got.Step() != c.step {
			t.Errorf("got %q, step %v; want %q, step %v", got, got.Step(), c.want, c.step)
		}
	}
}

func TestMarkersFor(t *testing.T) {
	for refusal, want := range map[string]string{
		`User "u" cannot create resource "configmaps" in API group "" in the namespace "n"`:                      `groups="",resources=configmaps,verbs=create`,
		`User "u" cannot update resource "things/status" in API group "a.b" at the cluster scope`:                `groups=a.b,resources=things/status,verbs=update`,
		`User "u" cannot list resource "jobs" in API group "batch"`:                                              `groups=batch,resources=jobs,verbs=list;watch`,
		`User "u" cannot get path "/metrics"`:                                                                    `urls=/metrics,verbs=get`,
		"not currently held:\n" + `{APIGroups:[""], Resources:["pods"], ResourceNames:["a"], Verbs:["get" "x"]}`: `groups="",resources=pods,verbs=get;x`,
		`unable to create new content in namespace n because it is being terminated`:                             "",
	} {
		if got := strings.TrimPrefix(strings.Join(markersFor(refusal), "\n"), "// +kubebuilder:rbac:"); got != want {
			t.Errorf("%s: got %q, want %q", refusal, got, want)
		}
	}
}

func TestHotLoop(t *testing.T) {
	for name, c := range map[string]struct {
		every       time.Duration
		time, asked bool
		want        bool
	}{
		"a counter":                       {every: 200 * time.Millisecond, want: true},
		"a slow counter":                  {every: time.Second},
		"a heartbeat":                     {every: 200 * time.Millisecond, time: true},
		"a timestamp that triggers again": {every: 5 * time.Millisecond, time: true, want: true},
		"answers to a changing spec":      {every: 5 * time.Millisecond, asked: true},
	} {
		tap, warning := New(nil), ""
		for i := range 3 * hotWrites {
			w := Write{Time: time.Unix(0, 0).Add(time.Duration(i) * c.every), Effective: true, Changes: []Change{{Path: "status.x", Time: c.time}, {Path: fmt.Sprint("other", i%2)}}}
			if c.asked {
				w.generations = [2]int64{int64(i), int64(i)}
			}
			warning = tap.followStreak(w)
		}
		if strings.HasSuffix(warning, "changing status.x each time") != c.want || !c.want && warning != "" {
			t.Errorf("%s: got %q", name, warning)
		}
	}
}

func TestFailuresWaitForTheirRetry(t *testing.T) {
	for _, line := range []string{
		`ERROR	Reconciler error	{"controller": "c", "controllerGroup": "g", "Thing": {"name":"a","namespace":"ns"}, "namespace": "ns", "name": "a", "error": "no \"x\""}`,
		`{"level":"error","msg":"Reconciler error","controller":"c","namespace":"ns","name":"a","error":"no \"x\""}`,
		`E1225 controller.go:1] "Reconciler error" err="no \"x\"" controller="c" Thing="ns/a" namespace="ns" name="a"`,
		`level=ERROR msg="Reconciler error" controller=c Thing.name=a namespace=ns name=a err="no \"x\""`,
	} {
		if got, _ := parseFailure(line); got != (failure{"c", "ns", "a", `no "x"`}) {
			t.Errorf("%s: got %+v", line, got)
		}
	}

	var f failures
	at := time.Unix(0, 0)
	for range 11 {
		f.add(failure{"c", "ns", "a", "broken"}, at)
	}
	f.add(failure{"c", "done", "a", "terminal error: broken"}, at)
	// The eleventh failure waits 5.12 seconds.
	if f.pending("ns", at.Add(5*time.Second)) == nil || f.pending("ns", at.Add(6*time.Second)) != nil || f.pending("other", at) != nil || f.pending("done", at) != nil {
		t.Error("only ns should wait, and for its backoff")
	}
	status := Write{Target: wire.Target{Namespace: "ns", Name: "a"}}
	if f.wrote(status, at.Add(-time.Millisecond)); f.pending("ns", at) == nil {
		t.Error("the failed reconcile's own write was taken for its retry")
	}
	if f.wrote(status, at.Add(time.Millisecond)); f.pending("ns", at) != nil {
		t.Error("a later write was not taken for the retry")
	}
}

func TestBackoffStartsAgainOnceSettled(t *testing.T) {
	var f failures
	at := time.Unix(0, 0)
	for round := range 20 {
		f.add(failure{"c", "ns", "a", "conflict"}, at)
		if f.settled("ns", at) == nil {
			t.Fatalf("round %d did not wait for its retry", round)
		}
		if at = at.Add(100 * time.Millisecond); f.settled("ns", at) != nil {
			t.Fatalf("round %d waits for the failures of earlier ones", round)
		}
	}
}

func TestMetricsThatAreNeverServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warnings []string
		tap, answer := New(func(text string) { warnings = append(warnings, text) }), ErrNotServed
		source := &Source{Ready: func() bool { return true }, Metrics: func(context.Context) ([]byte, error) { return nil, answer }}
		for i, step := range []struct {
			after        time.Duration
			answer, want error
		}{
			{0, ErrNotServed, ErrNotServed}, {servePatience, ErrNotServed, ErrNotServed}, {time.Second, ErrNotServed, ErrNoMetrics}, {0, ErrNotServed, ErrNoMetrics},
			{0, nil, nil}, {time.Hour, ErrNotServed, ErrNotServed},
		} {
			<-time.After(step.after)
			answer = step.answer
			if _, err := tap.scrape(t.Context(), source); !errors.Is(err, step.want) {
				t.Errorf("step %d: got %v, want %v", i, err, step.want)
			}
		}
		if len(warnings) != 1 {
			t.Errorf("the warnings are %q", warnings)
		}
	})
}

func TestParseLoad(t *testing.T) {
	const idle = "# HELP x\ncontroller_runtime_active_workers{controller=\"a\"} 0\ncontroller_runtime_reconcile_errors_total{controller=\"a\"} 2\n"
	for text, want := range map[string]load{
		"go_goroutines 3\n": {},
		idle:                {known: true, errors: 2},
		idle + `workqueue_depth{controller="b",name="b",priority="-100"} 1`: {known: true, errors: 2, busy: "controller b has work in its queue"},
	} {
		if got := parseLoad([]byte(text)); got != want {
			t.Errorf("%q: got %+v, want %+v", text, got, want)
		}
	}
}

func TestAWriteIsAStepOnlyIfItsDryRunWas(t *testing.T) {
	tap, target := New(func(string) {}), wire.Target{Resource: "deployments", Name: "web"}
	made := Write{Target: target, Code: http.StatusOK, Effective: true}
	for i, c := range []struct {
		name     string
		foreseen Write
		want     bool
	}{
		{"a change", made, true},
		{"no change", Write{Target: target, Code: http.StatusOK}, false},
		{"a refused dry run", Write{Target: target, Code: http.StatusConflict, Refusal: "stale"}, true},
		{"no dry run", Write{Target: target}, true},
	} {
		e := &wire.Exchange{Target: target, Began: time.Unix(int64(i), 0)}
		if tap.agree(Before, e, c.foreseen); tap.agree(After, e, made).Step() != c.want || len(tap.idle) > 0 {
			t.Errorf("%s: want a step: %t, and nothing left of %v", c.name, c.want, tap.idle)
		}
	}
}
