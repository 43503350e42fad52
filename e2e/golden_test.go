package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func parse(t *testing.T, documents ...string) []*unstructured.Unstructured {
	t.Helper()
	objects, err := decodeDocuments([]byte(strings.Join(documents, "\n---\n")))
	check(t, err)
	return objects
}

// randomRun returns the same state as any one run might have made it.
func randomRun(t *testing.T, r *rand.Rand, size string) (objects []*unstructured.Unstructured, namespace, password string) {
	word := func() string { return fmt.Sprintf("x%08x", r.Uint32()) }
	namespace, password = "run-"+word(), word()+word()
	conditions := []string{`{type: A, lastTransitionTime: "TIME"}`, `{type: B, observedGeneration: NUM}`}
	r.Shuffle(2, func(i, j int) { conditions[i], conditions[j] = conditions[j], conditions[i] })
	values := strings.NewReplacer(
		"NS", namespace, "PASSWORD", password, "ENCODED", base64.StdEncoding.EncodeToString([]byte(password)),
		"UID", fmt.Sprintf("%08x-%04x-4000-8000-%012x", r.Uint32(), r.Intn(1<<16), r.Int63n(1<<48)),
		"TIME", time.Unix(r.Int63n(1<<31), r.Int63n(1e9)).In(time.FixedZone("", r.Intn(3)*3600)).Format(time.RFC3339Nano),
		"IP4", fmt.Sprintf("10.%d.%d.%d", r.Intn(256), r.Intn(256), r.Intn(256)), "IP6", fmt.Sprintf("fd00::%x", r.Intn(1<<16)),
		"NUM", fmt.Sprint(r.Intn(1<<15)), "ONE", word(), "TWO", word(), "SIZE", size,
	)
	objects = parse(t, values.Replace(`
apiVersion: example.com/v1
kind: Database
metadata: {name: db, namespace: NS, uid: UID, resourceVersion: "NUM", generation: NUM, creationTimestamp: "TIME"}
spec: {size: SIZE, listen: "0.0.0.0:80"}
status: {url: "https://u:PASSWORD@db.NS.svc", members: ["IP4:2379", "[IP6]:2379", "IP6"], job: job-ONE, conditions: [`+strings.Join(conditions, ", ")+`]}
---
apiVersion: v1
kind: Secret
metadata:
  {name: db, namespace: NS, ownerReferences: [{name: db, uid: UID}], annotations: {kubectl.kubernetes.io/last-applied-configuration: ENCODED}}
data: {password: ENCODED}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: NS}, spec: {clusterIP: IP4, ports: [{nodePort: NUM}]}, status: {a: ONE}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: job-ONE, generateName: job-, namespace: NS}, spec: {parallelism: 1}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: job-TWO, generateName: job-, namespace: NS}, spec: {parallelism: 2}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "db:NS", labels: {NS: db}}}`))
	r.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
	return objects, namespace, password
}

func TestNormaliseKeepsOnlyWhatMatters(t *testing.T) {
	var first string
	for seed := int64(0); seed < 100; seed++ {
		r := rand.New(rand.NewSource(seed))
		objects, namespace, password := randomRun(t, r, "small")
		data, err := encodeDocuments(normalise(objects, namespace))
		check(t, err)
		file := string(data)
		if seed == 0 {
			first = file
			wantText(t, file, "0.0.0.0:80", "password: <redacted>", "name: db:<namespace>")
		}
		if file != first || strings.Contains(file, password) {
			t.Fatalf("seed %d gives\n%s\nand seed 0\n%s", seed, file, first)
		}

		objects, namespace, _ = randomRun(t, r, "large")
		want := []string{`Database/db spec.size: want "small", got "large"`}
		if got := diff(parse(t, file), normalise(objects, namespace)); !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %q, want %q", seed, got, want)
		}
	}
}

func TestDiff(t *testing.T) {
	const head = "apiVersion: v1\nkind: Thing\n"
	const a = head + "metadata: {name: a}\n"
	tests := []struct {
		name, want, got string
		ignore          []string
		lines           []string
	}{
		{name: "objects", want: a, got: head + "metadata: {name: b}", lines: []string{"Thing/a: missing", "Thing/b: unexpected"}},
		{name: "same name", want: a, got: a + "---\n" + a, lines: []string{"Thing/a#2: unexpected"}},
		{name: "fields", want: a + `spec: {a.b: 1, list: [{p: x}, z]}`, got: a + `spec: {a.b: "1", list: [{p: w}], more: {}}`, lines: []string{
			`Thing/a spec["a.b"]: want 1, got "1"`, `Thing/a spec.list[0].p: want "x", got "w"`,
			`Thing/a spec.list[1]: want "z", got nothing`, `Thing/a spec.more: want nothing, got {}`,
		}},
		{name: "ignored object", want: a, got: "", ignore: []string{"Thing/*"}},
		{name: "ignored only field", want: a, got: a + "spec: {a.b: 1}", ignore: []string{`* spec["a.b"]`}},
		{name: "ignored in lists", want: a + "list: [{p: 1, q: 1}, 1]", got: a + "list: [{p: 2, q: 2}, 2]",
			ignore: []string{"Thing/a list[*].p", "Thing/a list[1]"}, lines: []string{"Thing/a list[0].q: want 1, got 2"}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			ignored, err := parseIgnores(test.ignore)
			check(t, err)
			// A golden file had the paths removed when it was written, so removing them again must change
			// nothing.
			want := ignored.apply(ignored.apply(parse(t, test.want)))
			if got := diff(want, ignored.apply(parse(t, test.got))); !slices.Equal(got, test.lines) {
				t.Errorf("got %q, want %q", got, test.lines)
			}
		})
	}
	_, err := parseIgnores([]string{"status.message"})
	wantText(t, fmt.Sprint(err), "start with the object")
}

func TestBelonging(t *testing.T) {
	var documents []string
	for i, o := range [][2]string{
		{"Child", "name: owned, ownerReferences: [{uid: u1}]}"},
		{"Role", "name: 'db:test-1'}"},
		{"Role", "name: 'db:test-10'}"},
		{"Role", "name: labelled, labels: {ns: test-1}}"},
		{"Binding", "name: bound}, subjects: [{namespace: test-1}]"},
		{"ConfigMap", "name: kube-root-ca.crt, namespace: test-1}"},
		{"Pod", "name: replica, namespace: test-1, ownerReferences: [{apiVersion: apps/v1, controller: true}]}"},
		{"Pod", "name: member, namespace: test-1, ownerReferences: [{apiVersion: example.com/v1, controller: true}]}"},
	} {
		documents = append(documents, fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {uid: u%d, %s}", o[0], i, o[1]))
	}
	var got []string
	for _, u := range objectsOf(parse(t, documents...), "test-1") {
		got = append(got, u.GetName())
	}
	if want := []string{"owned", "db:test-1", "labelled", "bound", "member"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestConditionGap(t *testing.T) {
	for status, want := range map[string]string{
		`{}`: "it has no condition Ready",
		`{conditions: [{type: Ready, status: "True"}]}`:                                               "",
		`{conditions: [{type: Ready, status: "False", reason: Full, message: no room}]}`:              "Ready=False: Full: no room",
		`{observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}`:                        "Ready=True, but for generation 1 of 2",
		`{observedGeneration: 2, conditions: [{type: Ready, status: "True", observedGeneration: 1}]}`: "Ready=True, but for generation 1 of 2",
		`{observedGeneration: 1, conditions: [{type: Ready, status: "True", observedGeneration: 2}]}`: "",
	} {
		u := parse(t, "{apiVersion: v1, kind: Thing, metadata: {generation: 2}, status: "+status+"}")[0]
		if got := (condition{"Ready", metav1.ConditionTrue}).mismatch(u); got != want {
			t.Errorf("%s: got %q, want %q", status, got, want)
		}
	}
}
