package keep

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

func TestPointText(t *testing.T) {
	plain := regexp.MustCompile(`^[\w.:/%+-]+$`)
	for text, p := range map[string]Point{
		"before:update:widgets.example.com/status:db:2":   {tap.Before, "update", "example.com", "widgets", "status", "db", 2},
		"after:create:pods:db-+:1":                        {tap.After, "create", "", "pods", "", "db-*", 1},
		"after:deletecollection:pods::1":                  {tap.After, "deletecollection", "", "pods", "", "", 1},
		"after:delete:roles.rbac:a%3ANAMESPACE%20b%2B:10": {tap.After, "delete", "rbac", "roles", "", "a:NAMESPACE b+", 10},
	} {
		if got, err := ParsePoint(text); err != nil || got != p || p.String() != text || !plain.MatchString(text) {
			t.Errorf("%s was read as %#v (%v), and %#v written as %s", text, got, err, p, p)
		}
	}
	for text, want := range map[string]string{
		"": "not 5", "during:create:pods:a:1": "before or after", "after:get:pods:a:1": "not one of", "after:create::a:1": "no resource",
		"after:create:pods:%:1": "escape", "after:create:pods:a:x": "no number", "after:create:pods:a:0": "from 1",
	} {
		if _, err := ParsePoint(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func writeTo(verb, resource, namespace, name, prefix string) tap.Write {
	return tap.Write{Verb: verb, Target: wire.Target{Resource: resource, Namespace: namespace, Name: name}, GenerateName: prefix, Effective: true}
}

func TestTracer(t *testing.T) {
	tracer := newTracer("ns-x7k2")
	refused := writeTo("create", "pods", "ns-x7k2", "db-aaaaa", "db-")
	tracer.see(tap.Before, refused)
	refused.Effective = false
	tracer.see(tap.After, refused)
	for _, w := range []tap.Write{
		writeTo("create", "pods", "ns-x7k2", "db-bbbbb", "db-"),
		writeTo("create", "pods", "other", "db-ccccc", "db-"),
		writeTo("create", "events", "ns-x7k2", "e", ""),
		writeTo("create", "pods", "ns-x7k2", "db-ddddd", "db-"),
		writeTo("delete", "pods", "ns-x7k2", "db-bbbbb", ""),
		writeTo("create", "clusterroles", "", "ns-x7k2-reader", ""),
	} {
		before, _ := tracer.see(tap.Before, w)
		after, _ := tracer.see(tap.After, w)
		if before.Moment = after.Moment; before != after {
			t.Errorf("%s was foreseen as %s", after, before)
		}
	}
	var got []string
	for _, step := range tracer.steps {
		got = append(got, step.Point.String())
	}
	if want := []string{"create:pods:db-+:1", "create:pods:db-+:2", "delete:pods:db-+:1", "create:clusterroles:NAMESPACE-reader:1"}; !slices.Equal(got, want) {
		t.Errorf("the steps are %q, want %q", got, want)
	}
}

func TestWriteChoice(t *testing.T) {
	status := writeTo("update", "pods", "ns", "a", "")
	status.Subresource = "status"
	writes := []tap.Write{status, writeTo("create", "pods", "ns", "a", ""), writeTo("create", "pods", "ns", "b-1", ""), writeTo("patch", "pods", "ns", "a", "")}
	for choice, want := range map[WriteChoice]int{
		{Resource: "pods/status"}:             0,
		{Resource: "pods"}:                    1,
		{Resource: "pods", Name: "b-*"}:       2,
		{Resource: "pods", Verb: "patch"}:     3,
		{Resource: "pods", Name: "a", Nth: 2}: 3,
		{Resource: "pods.example.com"}:        -1,
	} {
		for _, choice.Moment = range []tap.Moment{tap.Before, tap.After} {
			armed := &trap{Fault: Fault{Write: &choice}, tracer: newTracer("ns")}
			got := slices.IndexFunc(writes, func(w tap.Write) bool { return armed.atWrite(tap.Before, w) || armed.atWrite(tap.After, w) })
			if got != want || choice.check() != nil {
				t.Errorf("%s picks write %d (%v), want %d", &choice, got, choice.check(), want)
			}
		}
	}
	for _, choice := range []WriteChoice{{}, {Resource: "ConfigMap"}, {Resource: "pods", Verb: "apply"}, {Resource: "pods", Nth: -1}} {
		if choice.Moment = tap.After; choice.check() == nil {
			t.Errorf("%s was accepted", &choice)
		}
	}
}
