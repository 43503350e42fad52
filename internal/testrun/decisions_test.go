package testrun

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/api"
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

func TestMatches(t *testing.T) {
	r := api.Record{Test: "TestTLSPeer/size=1", Scenario: "tls-peer/size=1", Namespace: "tls-peer-size-1-x7k2"}
	for word, want := range map[string]bool{
		"tls-peer": true, "TestTLSPeer": true, "tls-*": true, "*size=?": true, r.Namespace: true,
		"tls": false, "tls-peer/size=3": false, "": false, "[": false,
	} {
		if r.Matches(word) != want {
			t.Errorf("%q: want %v", word, want)
		}
	}
}

func TestVerdict(t *testing.T) {
	for _, c := range []struct {
		earlier, reported  api.Outcome
		debugged, evidence bool
		want               api.Outcome
	}{
		{reported: api.Abandoned, want: api.Abandoned},
		{reported: api.Abandoned, debugged: true, want: api.Failed},
		{reported: api.Abandoned, evidence: true, want: api.Failed},
		{earlier: api.Abandoned, reported: api.Failed, want: api.Failed},
		{earlier: api.Passed, reported: api.Abandoned, debugged: true, want: api.Passed},
		{earlier: api.Passed, reported: api.Failed, want: api.Failed},
		{earlier: api.Failed, reported: api.Passed, want: api.Failed},
	} {
		if got := verdict(c.earlier, c.reported, c.debugged, c.evidence); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOverLimit(t *testing.T) {
	kept := []api.Record{{ID: "d", Run: "latest"}, {ID: "c", Run: "latest"}, {ID: "b"}, {ID: "a"}}
	for limit, want := range []string{"ab", "ab", "ab", "a", "", ""} {
		got := ""
		for _, r := range overLimit(kept, limit, func(run string) bool { return run == "latest" }) {
			got += r.ID
		}
		same(t, got, want)
	}
}

func TestARecordBelongsToOneTestOfOnePackage(t *testing.T) {
	r := api.Record{Dir: "/a", Test: "TestReady/tls"}
	same(t, []bool{r.Of("/a", "TestReady"), r.Of("/b", "TestReady"), r.Of("/a", "TestRead")}, []bool{true, false, false})
}

func TestReadsAgain(t *testing.T) {
	for name, c := range map[string]struct {
		restless, busy bool
		reads          int
		waited         time.Duration
		want           bool
	}{
		"settled":                 {reads: 1, want: true},
		"settled, and read often": {reads: maxReads},
		"busy":                    {busy: true, reads: 1, waited: settleTimeout},
		"restless":                {restless: true, busy: true, reads: maxReads, waited: settleTimeout / 2, want: true},
		"restless for too long":   {restless: true, busy: true, reads: 2, waited: settleTimeout},
	} {
		if got := readsAgain(c.restless, c.busy, c.reads, c.waited); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
