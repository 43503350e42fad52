package evidence

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/api"
)

// leftBy returns the end state of the nth run of a scenario. edits are pairs of an old and a new text.
func leftBy(t *testing.T, n int, edits ...string) api.EndState {
	t.Helper()
	text := strings.NewReplacer(edits...).Replace(`
{apiVersion: demo.dev/v1, kind: Widget, metadata: {name: w, namespace: NS, resourceVersion: "RUN", finalizers: [a, b], labels: {app.dev/tier: gold}},
 status: {size: 3, since: "2026-01-01T00:00:0RUNZ", address: 10.0.0.RUN, dsn: "db://PASSWORD@host", conditions: [{type: Ready, status: "True"}, {type: Up}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key, namespace: NS}, data: {token: TOKEN, user: YWxpY2U=}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: job-abcdRUN, generateName: job-}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: own-xRUN}, data: {k: v}}
---
{apiVersion: v1, kind: Pod, metadata: {name: webRUN, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "role:NS"}}`)
	namespace, password := fmt.Sprint("test-abc", n), fmt.Sprint("hunter2hunter", n)
	text = strings.NewReplacer("NS", namespace, "RUN", fmt.Sprint(n), "PASSWORD", password, "TOKEN", base64.StdEncoding.EncodeToString([]byte(password))).Replace(text)
	return endIn(t, namespace, text, password)
}

func TestEndStatesAreCompared(t *testing.T) {
	clean := [2]api.EndState{leftBy(t, 1), leftBy(t, 2)}
	if got, want := Varying(api.Baseline{Clean: clean}), []string{"Secret/key data.token", "Widget/w status.address"}; !slices.Equal(got, want) {
		t.Errorf("what varies is %q; want %q", got, want)
	}
	for _, secret := range []string{"hunter2", "aHVudGVy", "alice", "YWxpY2U"} {
		if strings.Contains(fmt.Sprint(clean), secret) {
			t.Errorf("%q is in %v", secret, clean)
		}
	}
	const another = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}\n---\n{apiVersion: v1, kind: Pod"
	for _, c := range []struct{ name, from, to, ignore, want string }{
		{"the same", "size", "size", "", ""},
		{"another order of finalizers", "[a, b]", "[b, a]", "", ""},
		{"another order of conditions", `{type: Ready, status: "True"}, {type: Up}`, `{type: Up}, {type: Ready, status: "True"}`, "", ""},
		{"a value", "size: 3", "size: 2", "", "Widget/w status.size: 2, and 3 after a clean run"},
		{"a condition", `"True"`, `"False"`, "", `Widget/w status.conditions[Ready].status: "False"`},
		{"a varying field is absent", "address: 10.0.0.RUN,", "", "", "Widget/w status.address: absent"},
		{"a Secret's value", "YWxpY2U=", "Ym9i", "", `Secret/key data.user: "<hash `},
		{"a second generated object", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "job-zzzzz, generateName: job-"), "", "ConfigMap/job-<random>: there are 2, and 1"},
		{"a second name that the operator generated", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "own-y"), "", "ConfigMap/own-<random>: there are 2, and 1"},
		{"a leak", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "lock"), "", "ConfigMap/lock is left over"},
		{"an ignored leak", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "lock"), "ConfigMap/lo*", ""},
		{"a path does not hide a leak", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "lock"), "data", "ConfigMap/lock is left over"},
		{"an ignored parent", "size: 3", "size: 2", "status", ""},
		{"an ignored label", "gold", "tin", "metadata.labels.app.dev/tier", ""},
		{"ignored in one object", "size: 3", "size: 2", "Widget/* status.size", ""},
		{"ignored in another object", "size: 3", "size: 2", "Secret/* status.size", "Widget/w status.size"},
		{"ignored is only a prefix", "size: 3", "size: 2", "status.si", "Widget/w status.size"},
	} {
		got := Compare(api.Baseline{Clean: clean, Ignore: slices.DeleteFunc([]string{c.ignore}, func(text string) bool { return text == "" })}, leftBy(t, 3, c.from, c.to))
		if c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.HasPrefix(got[0].String(), c.want)) {
			t.Errorf("%s: the differences are %q; want %q", c.name, got, c.want)
		}
	}
}

// endIn returns the end state of objects written in YAML, in a run whose Secrets had the given values.
func endIn(t *testing.T, namespace, text string, secrets ...string) api.EndState {
	t.Helper()
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(text, "---") {
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document), o); err != nil {
			t.Fatal(err)
		}
		objects = append(objects, o)
	}
	return endStateOf(objects, Scope{Namespaces: []string{namespace}}, hiding(secrets...), "key")
}

func widgetWith(rest string) string {
	return "{apiVersion: demo.dev/v1, kind: Widget, metadata: {name: w, generation: 2}, " + rest + "}"
}

func TestAnEmptyValueIsNotAMissingOne(t *testing.T) {
	forms := []string{``, `x: null`, `x: ""`, `x: 0`, `x: false`, `x: []`, `x: {}`, `x: [{}]`, `x: [null]`, `x: [[]]`, `x: {z: {}}`, `x: "0"`}
	for _, clean := range forms {
		state := endIn(t, "test-abc", widgetWith("spec: {"+clean+"}"))
		for _, got := range forms {
			differences := Compare(api.Baseline{Clean: [2]api.EndState{state, state}}, endIn(t, "test-abc", widgetWith("spec: {"+got+"}")))
			if (len(differences) == 0) != (got == clean) {
				t.Errorf("{%s} after a clean {%s}: the differences are %q", got, clean, differences)
			}
		}
	}
}

func TestDifferentEndStatesAreNotEqual(t *testing.T) {
	secret := func(name, value string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, data: {k: %q}}", name, base64.StdEncoding.EncodeToString([]byte(value)))
	}
	copied := func(value, held string) string {
		return secret("key", value) + "\n---\n" + widgetWith("status: {dsn: db/"+held+"}")
	}
	owned := func(uid, owner string) string {
		const id = "00000000-0000-0000-0000-00000000000"
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, uid: " + id + uid + "}}\n---\n" + widgetWith("status: {of: "+id+owner+"}")
	}
	w := widgetWith
	const one, two, three = "first-password", "second-password", "third-password"
	for _, c := range []struct{ name, first, second, same, differs, want string }{
		{name: "the order of init containers", first: w("spec: {initContainers: [{name: a}, {name: b}]}"), differs: w("spec: {initContainers: [{name: b}, {name: a}]}"),
			want: `spec.initContainers[order]: "b a"`},
		{name: "the order of variables", first: w("spec: {env: [{name: a}, {name: b, value: $(a)}, {name: c}]}"), same: w("spec: {env: [{name: c}, {name: a}, {name: b, value: $(a)}]}"),
			differs: w("spec: {env: [{name: b, value: $(a)}, {name: a}, {name: c}]}"), want: `spec.env[b][unexpanded]: "a"`},
		{name: "one of three is missing", first: w("status: {members: [{name: a}, {name: b}, {name: c}]}"), same: w("status: {members: [{name: c}, {name: a}, {name: b}]}"),
			differs: w("status: {members: [{name: a}, {name: b}]}"), want: "status.members[c].name: absent"},
		{name: "a condition that is set once", first: w("status: {conditions: [{type: a, observedGeneration: 1}]}"), same: w("status: {conditions: [{type: a, observedGeneration: 2}]}"),
			differs: w("status: {conditions: [{type: a}]}"), want: "observedGeneration: absent"},
		{name: "items of one type", first: w("spec: {l: [{type: t, a: 1}, {type: t}]}"), differs: w("spec: {l: [{type: t}, {type: t, a: 1}]}"), want: "spec.l[0].a"},
		{name: "a status that is behind", first: w("status: {observedGeneration: 2}"), same: strings.ReplaceAll(w("status: {observedGeneration: 2}"), "2", "3"),
			differs: w("status: {observedGeneration: 1}"), want: "an earlier generation"},
		{name: "a version that is missing", first: w("status: {a: 1, resourceVersion: '5'}"), same: w("status: {a: 1, resourceVersion: '6'}"), differs: w("status: {a: 1}"), want: "resourceVersion: absent"},
		{name: "a node that the operator chose", first: w("spec: {nodeName: a}"), differs: w("spec: {nodeName: b}"), want: "spec.nodeName"},
		{name: "a time that was never set", first: w(`status: {at: "2026-01-01T00:00:00Z"}`), differs: w(`status: {at: "0001-01-01T00:00:00Z"}`), want: "status.at"},
		{name: "a UID of no object", first: owned("1", "1"), second: owned("2", "2"), same: owned("3", "3"), differs: owned("3", "4"), want: "<uid of ConfigMap/c>"},
		{name: "a varying text that is empty", first: w("status: {a: x1}"), second: w("status: {a: x2}"), same: w("status: {a: x3}"), differs: w(`status: {a: ""}`), want: `status.a: ""`},
		{name: "a varying Secret that is empty", first: secret("key", one), second: secret("key", two), same: secret("key", three), differs: secret("key", ""), want: `data.k: ""`},
		{name: "a copy of an earlier password", first: copied(one, one), second: copied(two, two), same: copied(three, three), differs: copied(three, one), want: "status.dsn[secret]"},
		{name: "two Secrets that should agree", first: secret("a", one) + "\n---\n" + secret("b", one), second: secret("a", two) + "\n---\n" + secret("b", two),
			same: secret("a", three) + "\n---\n" + secret("b", three), differs: secret("a", three) + "\n---\n" + secret("b", one), want: "Secret/b data.k"},
		{name: "none of a varying number", first: w("a: 1") + "\n---\n" + secret("a", ""), second: w("a: 1") + "\n---\n" + w("a: 1") + "\n---\n" + secret("a", ""),
			differs: secret("a", ""), want: "Widget/w is missing"},
	} {
		end := func(text string) api.EndState { return endIn(t, "test-abc", cmp.Or(text, c.first), one, two, three) }
		baseline := api.Baseline{Clean: [2]api.EndState{end(c.first), end(c.second)}}
		if got := Compare(baseline, end(c.same)); len(got) > 0 {
			t.Errorf("%s: an equal state has the differences %q", c.name, got)
		}
		if got := Compare(baseline, end(c.differs)); len(got) == 0 || !strings.Contains(got[0].String(), c.want) || strings.Contains(fmt.Sprint(got), "password") {
			t.Errorf("%s: the differences are %q; want %q", c.name, got, c.want)
		}
	}
}

func FuzzParseExclusion(f *testing.F) {
	f.Add("Secret/* data.token")
	f.Add("metadata.labels.a/b[\xff")
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := parseExclusion(text); err == nil && (e.object == nil || e.path == nil) {
			t.Errorf("incomplete exclusion %+v", e)
		}
	})
}
