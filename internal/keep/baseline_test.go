package keep

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// leftBy is what the nth run of a scenario leaves, with pairs of texts replaced.
func leftBy(t *testing.T, n int, edits ...string) EndState {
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
	var objects []*unstructured.Unstructured
	secrets := newRedactor(namespace)
	for document := range strings.SplitSeq(text, "---") {
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document), o); err != nil {
			t.Fatal(err)
		}
		if secret, ok := as[corev1.Secret](o, "Secret"); ok {
			secrets.learn(secret)
		}
		objects = append(objects, o)
	}
	return endStateOf(objects, namespace, secrets)
}

func TestEndStatesAreCompared(t *testing.T) {
	clean := [2]EndState{leftBy(t, 1), leftBy(t, 2)}
	if got, want := (Baseline{Clean: clean}).Varying(), []string{"Secret/key data.token", "Widget/w status.address"}; !slices.Equal(got, want) {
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
		{"a second made-up name", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "own-y"), "", "ConfigMap/own-<random>: there are 2, and 1"},
		{"a leak", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "lock"), "", "ConfigMap/lock is left over"},
		{"an ignored leak", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "lock"), "ConfigMap/lo*", ""},
		{"a path does not hide a leak", "{apiVersion: v1, kind: Pod", fmt.Sprintf(another, "lock"), "data", "ConfigMap/lock is left over"},
		{"an ignored parent", "size: 3", "size: 2", "status", ""},
		{"an ignored label", "gold", "tin", "metadata.labels.app.dev/tier", ""},
		{"ignored in one object", "size: 3", "size: 2", "Widget/* status.size", ""},
		{"ignored in another object", "size: 3", "size: 2", "Secret/* status.size", "Widget/w status.size"},
		{"ignored is only a prefix", "size: 3", "size: 2", "status.si", "Widget/w status.size"},
	} {
		got := Baseline{Clean: clean, Ignore: slices.DeleteFunc([]string{c.ignore}, func(text string) bool { return text == "" })}.Compare(leftBy(t, 3, c.from, c.to))
		if c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.HasPrefix(got[0].String(), c.want)) {
			t.Errorf("%s: the differences are %q; want %q", c.name, got, c.want)
		}
	}
}
