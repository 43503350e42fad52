package logline

import (
	"reflect"
	"testing"
)

func TestParseReconcile(t *testing.T) {
	object := Request{"c", "ns", "a"}
	failed := Reconcile{Request: object, Failed: true, Retried: true, Error: `no "x" in namespace: other`}
	for _, c := range []struct {
		want Reconcile
		line string
	}{
		{failed, `ERROR	Reconciler error	{"controller": "c", "controllerGroup": "g", "Thing": {"name":"a","namespace":"ns"}, ` +
			`"namespace": "ns", "name": "a", "error": "no \"x\" in namespace: other"}`},
		{failed, `{"level":"error","msg":"Reconciler error","controller":"c",` +
			`"namespace":"ns","name":"a","error":"no \"x\" in namespace: other"}`},
		{failed, `E1225 10:00:00.1 7 controller.go:1] ` +
			`"Reconciler error" err="no \"x\" in namespace: other" controller="c" Thing="ns/a" namespace="ns" name="a"`},
		{failed, `level=ERROR msg="Reconciler error" controller=c Thing.name=a namespace=ns name=a err="no \"x\" in namespace: other"`},
		{Reconcile{Request: object, Failed: true, Error: "terminal error: no"}, `msg="Reconciler error" controller=c namespace=ns name=a err="terminal error: no"`},
		{Reconcile{Request: object, Retried: true}, `msg="Reconcile done, requeueing" controller=c namespace=ns name=a`},
		{Reconcile{Request: object}, `msg="Reconcile done, requeueing after 5s" controller=c namespace=ns name=a`},
		{Reconcile{Request: object, Succeeded: true}, `msg="Reconcile successful" controller=c namespace=ns name=a`},
	} {
		if got, ok := ParseReconcile(c.line); !ok || got != c.want {
			t.Errorf("%s: got %+v", c.line, got)
		}
	}
}

func TestStartup(t *testing.T) {
	var got Startup
	for _, line := range []string{
		"I0101 leaderelection.go:257] attempting to acquire leader lease ns/lock...",
		"I0101 leaderelection.go:271] Successfully acquired lease ns/lock",
		`INFO	Starting EventSource	{"controller": "a"}`,
		`msg="Starting workers" controller=a`,
		`INFO	Starting EventSource	{"controller": "a"}`,
		`INFO	Starting EventSource	{"controller": "b"}`,
		`pods is forbidden: User "u" cannot list resource "pods"`,
		`{"error": "no matches for kind \"Widget\" in version \"example.com/v1\""}`,
	} {
		got.Read(line)
	}
	want := Startup{WorkersStarted: map[string]bool{"a": true, "b": false}, ListForbidden: true, MissingKind: "Widget of example.com/v1"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
