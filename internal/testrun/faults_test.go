package testrun

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

func TestPointText(t *testing.T) {
	plain := regexp.MustCompile(`^[\w.:/%+-]+$`)
	for text, p := range map[string]api.Point{
		"before:update:widgets.example.com/status:db:2": {
			Fault: api.CrashBefore, Verb: "update", Group: "example.com", Resource: "widgets", Subresource: "status", Name: "db", Nth: 2,
		},
		"after:create:pods:db-+:1":       {Fault: api.CrashAfter, Verb: "create", Resource: "pods", Name: "db-*", Nth: 1},
		"after:deletecollection:pods::1": {Fault: api.CrashAfter, Verb: "deletecollection", Resource: "pods", Nth: 1},
		"after:delete:roles.rbac:a%3ANAMESPACE%20b%2B:10": {
			Fault: api.CrashAfter, Verb: "delete", Group: "rbac", Resource: "roles", Name: "a:NAMESPACE b+", Nth: 10,
		},
	} {
		if got, err := api.ParsePoint(text); err != nil || got != p || p.String() != text || !plain.MatchString(text) {
			t.Errorf("%s was read as %#v (%v), and %#v written as %s", text, got, err, p, p)
		}
	}
	for text, want := range map[string]string{
		"": "not 5", "during:create:pods:a:1": "before or after", "after:get:pods:a:1": "not one of", "after:create::a:1": "no resource",
		"after:create:pods:%:1": "escape", "after:create:pods:a:x": "is not a number", "after:create:pods:a:0": "from 1",
	} {
		if _, err := api.ParsePoint(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func writeTo(verb, resource, namespace, name, prefix string) tap.Write {
	return tap.Write{Verb: verb, Target: wire.Target{Resource: resource, Namespace: namespace, Name: name}, GenerateName: prefix, Effective: true}
}

func TestTracer(t *testing.T) {
	tracer := newTracer((&usage{given: "ns-x7k2"}).scope)
	refused := writeTo("create", "pods", "ns-x7k2", "db-aaaaa", "db-")
	tracer.observe(api.Before, refused)
	refused.Effective = false
	tracer.observe(api.After, refused)
	for _, w := range []tap.Write{
		writeTo("create", "pods", "ns-x7k2", "db-bbbbb", "db-"),
		writeTo("create", "pods", "other", "db-ccccc", "db-"),
		writeTo("create", "events", "ns-x7k2", "e", ""),
		writeTo("create", "pods", "ns-x7k2", "db-ddddd", "db-"),
		writeTo("delete", "pods", "ns-x7k2", "db-bbbbb", ""),
		writeTo("create", "clusterroles", "", "ns-x7k2-reader", ""),
	} {
		before, _ := tracer.observe(api.Before, w)
		after, _ := tracer.observe(api.After, w)
		if before != after {
			t.Errorf("%s was named %s before the write", after, before)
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

func TestAStepIsDirectOnlyIfNothingWasWrittenSinceTheLast(t *testing.T) {
	began := time.Now()
	write := func(name string, after time.Duration, io *wire.OtherIO) tap.Write {
		w := writeTo("create", "pods", "ns", name, "")
		w.Time, w.Circumstances = began.Add(after), wire.Circumstances{IOBefore: io, IOAfter: io}
		return w
	}
	unchanged := &wire.OtherIO{Read: 100, Written: 100}
	for name, c := range map[string]struct {
		between []tap.Write
		second  tap.Write
		want    bool
	}{
		"nothing":                      {nil, write("b", 0, unchanged), true},
		"a file is read":               {nil, write("b", 0, &wire.OtherIO{Read: 900, Written: 100}), true},
		"the poller is woken":          {nil, write("b", 0, &wire.OtherIO{Read: 116, Written: 116}), true},
		"an event":                     {[]tap.Write{writeTo("create", "events", "ns", "e", "")}, write("b", 0, unchanged), true},
		"eight bytes go to a file":     {nil, write("b", 0, &wire.OtherIO{Read: 100, Written: 108}), false},
		"a server echoes":              {nil, write("b", 0, &wire.OtherIO{Read: 104, Written: 104}), false},
		"the system has no counts":     {nil, write("b", 0, nil), false},
		"time passes":                  {nil, write("b", time.Second, unchanged), false},
		"another namespace is changed": {[]tap.Write{writeTo("create", "pods", "shared", "p", "")}, write("b", 0, unchanged), false},
	} {
		tracer := newTracer((&usage{given: "ns"}).scope)
		for _, w := range slices.Concat([]tap.Write{write("a", 0, unchanged)}, c.between, []tap.Write{c.second}) {
			tracer.observe(api.Before, w)
			tracer.observe(api.After, w)
		}
		if got := tracer.steps; len(got) != 2 || got[0].Direct || got[1].Direct != c.want {
			t.Errorf("with %s between two writes, the steps are %+v", name, got)
		}
	}
}

func TestPointsAreTheSameWhateverTheNamespacesAreCalled(t *testing.T) {
	for _, names := range [][2]string{{"chainsaw-happy-newt", "e2e-3f9a"}, {"test-x7k2b", "test-x7k2b-peer"}, {"b", "a"}} {
		u := &usage{given: "unused-x7k2"}
		tracer := newTracer(u.scope)
		tracer.observe(api.After, writeTo("create", "pods", names[1], "too-early", ""))
		u.add(names[0], true)
		u.add(names[1], true)
		u.add("default", false)
		for _, w := range []tap.Write{
			writeTo("create", "pods", names[0], "database", ""),
			writeTo("create", "pods", names[1], "database", ""),
			writeTo("create", "pods", "default", "default-of-"+names[1], ""),
			writeTo("create", "pods", "unused-x7k2", "database", ""),
			writeTo("create", "clusterroles", "", names[0], ""),
		} {
			tracer.observe(api.After, w)
		}
		var got []string
		for _, step := range tracer.steps {
			got = append(got, step.Point.String())
		}
		same(t, got, []string{
			"create:pods:database:1", "create:pods:NAMESPACE2/database:1", "create:pods:default/default-of-NAMESPACE2:1", "create:clusterroles:NAMESPACE:1",
		})
	}
}

func TestWriteChoice(t *testing.T) {
	status := writeTo("update", "pods", "ns", "a", "")
	status.Subresource = "status"
	writes := []tap.Write{status, writeTo("create", "pods", "ns", "a", ""), writeTo("create", "pods", "ns", "b-1", ""), writeTo("patch", "pods", "ns", "a", "")}
	for choice, want := range map[api.WriteChoice]int{
		{Resource: "pods/status"}:             0,
		{Resource: "pods"}:                    1,
		{Resource: "pods", Name: "b-*"}:       2,
		{Resource: "pods", Verb: "patch"}:     3,
		{Resource: "pods", Name: "a", Nth: 2}: 3,
		{Resource: "pods.example.com"}:        -1,
	} {
		for _, choice.Moment = range []api.Moment{api.Before, api.After} {
			armed := &armedFault{Fault: api.Fault{Write: &choice}, tracer: newTracer((&usage{given: "ns"}).scope)}
			got := slices.IndexFunc(writes, func(w tap.Write) bool { return armed.atWrite(api.Before, w) || armed.atWrite(api.After, w) })
			if got != want || choice.Check() != nil {
				t.Errorf("%s picks write %d (%v), want %d", &choice, got, choice.Check(), want)
			}
		}
	}
	for _, choice := range []api.WriteChoice{{}, {Resource: "ConfigMap"}, {Resource: "pods", Verb: "apply"}, {Resource: "pods", Nth: -1}} {
		choice.Moment = api.After
		if choice.Check() == nil {
			t.Errorf("%s was accepted", &choice)
		}
	}
}
