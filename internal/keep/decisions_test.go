package keep

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	o := &unstructured.Unstructured{}
	must(t, o.UnmarshalJSON([]byte(text)))
	return o
}

func TestNames(t *testing.T) {
	for _, c := range []struct{ test, scenario, stem string }{
		{"TestScaleUp", "scale-up", "scale-up"},
		{"TestTLSPeer/size=1", "tls-peer/size=1", "tls-peer-size-1"},
		{"Test_scale_Up", "scale-up", "scale-up"},
		{"TestE2E", "e2e", "e2e"},
		{"TestV2Upgrade", "v2-upgrade", "v2-upgrade"},
		{"TestCRDsStay", "crds-stay", "crds-stay"},
		{"Test3Members", "3-members", "test-3-members"},
		{"TestKubeSystem", "kube-system", "test-kube-system"},
		{"TestKube", "kube", "test-kube"},
		{"Test日本", "日本", "test"},
		{"Test", "test", "test"},
		{"Testify", "Testify", "testify"},
		{"Smoke test.sh", "Smoke test.sh", "smoke-test-sh"},
		{"Test" + strings.Repeat("Abcd", 20), strings.Repeat("abcd-", 19) + "abcd", strings.Repeat("abcd-", 5) + "abcd"},
	} {
		same(t, ScenarioName(c.test), c.scenario)
		namespace := namespaceName(c.scenario)
		same(t, namespace[:len(namespace)-suffixLength], c.stem+"-")
		if faults := append(validation.IsDNS1035Label(namespace), validation.IsValidLabelValue(slug(c.scenario, maxLabel))...); len(faults) > 0 {
			t.Errorf("%s: %v", namespace, faults)
		}
	}
}

func TestMatches(t *testing.T) {
	r := Record{Test: "TestTLSPeer/size=1", Scenario: "tls-peer/size=1", Namespace: "tls-peer-size-1-x7k2"}
	for word, want := range map[string]bool{
		"tls-peer": true, "TestTLSPeer": true, "tls-*": true, "*size=?": true, r.Namespace: true, "tls": false, "tls-peer/size=3": false, "": false, "[": false,
	} {
		if r.Matches(word) != want {
			t.Errorf("%q: want %v", word, want)
		}
	}
}

func TestVerdict(t *testing.T) {
	for _, c := range []struct {
		was, said          Outcome
		debugged, evidence bool
		want               Outcome
	}{
		{said: Abandoned, want: Abandoned},
		{said: Abandoned, debugged: true, want: Failed},
		{said: Abandoned, evidence: true, want: Failed},
		{was: Abandoned, said: Failed, want: Failed},
		{was: Passed, said: Abandoned, debugged: true, want: Passed},
		{was: Passed, said: Failed, want: Failed},
		{was: Failed, said: Passed, want: Failed},
	} {
		if got := verdict(c.was, c.said, c.debugged, c.evidence); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOverCap(t *testing.T) {
	kept := []Record{{ID: "d", Run: "latest"}, {ID: "c", Run: "latest"}, {ID: "b"}, {ID: "a"}}
	for limit, want := range []string{"ab", "ab", "ab", "a", "", ""} {
		got := ""
		for _, r := range overCap(kept, limit, func(run string) bool { return run == "latest" }) {
			got += r.ID
		}
		same(t, got, want)
	}
}

func TestRedaction(t *testing.T) {
	r := newRedactor("ns-x7k2")
	r.learn(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns-x7k2", Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: `{"stringData":{"p":"earlier-one"}}`}},
		Data: map[string][]byte{
			"a": []byte("hunter22\n"), "b": []byte(`q"uo&te`), "c": []byte("root"), "d": []byte("1"), "e": []byte("22-and-on"), "namespace": []byte("ns-x7k2"),
			"key": []byte("-----BEGIN KEY-----\nfirst-line-of-it\nsecond-line-of-it\n-----END KEY-----\n"),
		},
	})
	r.learn(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "operator"}, Data: map[string][]byte{"a": []byte("true"), "b": []byte("cloud-token")}})
	for text, want := range map[string]string{
		"is hunter22.": "is [redacted].",
		base64.StdEncoding.EncodeToString([]byte("hunter22\n")): redacted,
		fmt.Sprintf("%d", []byte("hunter22")):                   redacted,
		`"q\"uo&te" "q\"uo\u0026te" q%22uo%26te`:                `"[redacted]" "[redacted]" [redacted]`,
		"hunter22-and-on":                                       redacted,
		"root chroot":                                           "[redacted] chroot",
		"    second-line-of-it":                                 "    [redacted]",
		"earlier-one, cloud-token":                              "[redacted], [redacted]",
		"1 true ns-x7k2":                                        "1 true ns-x7k2",
	} {
		same(t, r.text(text), want)
	}

	secret := object(t, `{"apiVersion":"v1","kind":"Secret","data":{"d":"MQ=="},"metadata":{"name":"root","labels":{"copy":"hunter22"},
		"annotations":{"`+corev1.LastAppliedConfigAnnotation+`":"{\"stringData\":{\"d\":\"1\"}}"}}}`)
	r.object(secret)
	same(t, secret, object(t, `{"apiVersion":"v1","kind":"Secret","data":{"d":"[redacted]"},"metadata":{"name":"root","labels":{"copy":"[redacted]"},
		"annotations":{"`+corev1.LastAppliedConfigAnnotation+`":"[redacted]"}}}`))
}

func TestSummaryIsRedacted(t *testing.T) {
	secrets := newRedactor("ns")
	secrets.learn(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns"}, Data: map[string][]byte{"password": []byte(password)}})
	r := Record{Namespace: "ns", Unmet: []string{"panic: cannot log in with " + password}, Steps: []Step{{Text: "update pods: env " + password}}}
	var err error
	r.Evidence, err = writeEvidence(t.TempDir(), Summary{Record: r}, &snapshot{secrets: secrets}, "", "")
	must(t, err)
	for range 2 {
		content, err := os.ReadFile(filepath.Join(r.Evidence, fileSummary))
		must(t, err)
		if wantText(t, string(content), "cannot log in with [redacted]"); strings.Contains(string(content), password) {
			t.Errorf("the summary is:\n%s", content)
		}
		must(t, updateSummary(r, secrets))
	}
}

func TestEvidenceIsBounded(t *testing.T) {
	stateDir := t.TempDir()
	for i := range maxFailures + 3 {
		r := Record{Namespace: fmt.Sprint("n", i), Run: fmt.Sprint("r", i), Began: time.Unix(int64(i), 0)}
		dir := filepath.Join(evidenceRoot(stateDir), r.Namespace)
		content, err := json.Marshal(Summary{Version: summaryVersion, Record: r})
		must(t, err)
		must(t, os.MkdirAll(dir, 0o700))
		must(t, os.WriteFile(filepath.Join(dir, fileSummary), content, 0o600))
	}
	pruneEvidence(stateDir, []Record{{Namespace: "n0"}}, func(run string) bool { return run == "r1" })
	records, err := List(stateDir)
	must(t, err)
	var oldest []string
	for _, r := range records[maxFailures-1:] {
		oldest = append(oldest, r.Namespace)
	}
	same(t, oldest, []string{"n3", "n1", "n0"})
}

func TestARecordIsOfOnePackagesTest(t *testing.T) {
	r := Record{Dir: "/a", Test: "TestReady/tls"}
	same(t, []bool{r.Of("/a", "TestReady"), r.Of("/b", "TestReady"), r.Of("/a", "TestRead")}, []bool{true, false, false})
}
