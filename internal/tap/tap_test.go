package tap

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/api"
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
	const deleting = `,"deletionTimestamp":"2026-01-01T00:00:00Z"`
	for _, c := range []struct {
		path     string
		exchange wire.Exchange
		want     string
		step     bool
	}{
		{"/apis/g/v1/namespaces/ns/things", wire.Exchange{Method: "POST", Response: object("}")}, "create things ns/a", true},
		{"/apis/g/v1/things/a/status", wire.Exchange{Method: "PUT", Before: object(`},"status":{"c":[{"type":"Ready","s":1}]}`),
			Response: object(`},"status":{"c":[{"type":"Ready","s":2}],"n":"x"}`)},
			`update things/status a: status.c[Ready].s 1 -> 2, status.n = "x"`, true},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "PATCH", Unchanged: true, Response: object("}")}, "patch things a: no change", false},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "PATCH", Before: object(`},"t":"2026-01-01T00:00:00Z"`),
			Response: object(`},"t":"2026-01-01T00:00:01Z"`)},
			`patch things a: t "2026-01-01T00:00:00Z" -> "2026-01-01T00:00:01Z"`, false},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "PATCH", Unchanged: true, Before: object(deleting + `,"finalizers":["f"]}`),
			Response: object(deleting + "}")},
			"patch things a: metadata.finalizers removed", true},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "PATCH", Before: object("}"),
			Response: object(`},"spec":{"tls":{}}`)}, "patch things a: spec.tls = {}", true},
		{"/apis/g/v1/things/a", wire.Exchange{Method: "DELETE", Before: object(deleting + "}"),
			Response: object(deleting + "}")}, "delete things a: no change", false},
		{"/api/v1/namespaces/ns", wire.Exchange{Method: "DELETE", Unchanged: true, Response: object("}")}, "delete namespaces ns", true},
		{"/api/v1/namespaces/ns/events", wire.Exchange{Method: "POST", Response: object("}")}, "create events ns/a", false},
		{"/apis/g/v1/things", wire.Exchange{Method: "POST", Code: 409,
			Response: []byte(`{"message":"exists","details":{"name":"a"}}`)}, "create things a: refused (409): exists", false},
		{"/api/v1/namespaces/ns/secrets/s", wire.Exchange{Method: "PUT", Before: secretInProtobuf(t, "1", "old"),
			Response: secretInProtobuf(t, "2", "new")}, "update secrets ns/s: data.token", true},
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
		every             time.Duration
		time, specChanges bool
		want              bool
	}{
		"a counter":                       {every: 200 * time.Millisecond, want: true},
		"a slow counter":                  {every: time.Second},
		"a heartbeat":                     {every: 200 * time.Millisecond, time: true},
		"a timestamp that triggers again": {every: 5 * time.Millisecond, time: true, want: true},
		"answers to a changing spec":      {every: 5 * time.Millisecond, specChanges: true},
	} {
		recent, warning := streaks{}, ""
		for i := range 3 * hotWrites {
			w := Write{Time: time.Unix(0, 0).Add(time.Duration(i) * c.every), Effective: true}
			w.Changes = []Change{{Path: "status.x", Time: c.time}, {Path: fmt.Sprint("other", i%2)}}
			if c.specChanges {
				w.generations = [2]int64{int64(i), int64(i)}
			}
			warning = recent.add(w)
		}
		if strings.HasSuffix(warning, "changing status.x each time") != c.want || !c.want && warning != "" {
			t.Errorf("%s: got %q", name, warning)
		}
	}
}

func TestAWriteIsAStepOnlyIfItsDryRunWas(t *testing.T) {
	ops, target := noOps{}, wire.Target{Resource: "deployments", Name: "web"}
	made := Write{Target: target, Code: http.StatusOK, Effective: true}
	for i, c := range []struct {
		name      string
		predicted Write
		want      bool
	}{
		{"a change", made, true},
		{"no change", Write{Target: target, Code: http.StatusOK}, false},
		{"a refused dry run", Write{Target: target, Code: http.StatusConflict, Refusal: "stale"}, true},
		{"no dry run", Write{Target: target}, true},
	} {
		e := &wire.Exchange{Target: target, Began: time.Unix(int64(i), 0)}
		ops.apply(api.Before, e, c.predicted)
		if ops.apply(api.After, e, made).Step() != c.want || len(ops) > 0 {
			t.Errorf("%s: want Step() = %t and no attempts left, but %v are left", c.name, c.want, ops)
		}
	}
}
