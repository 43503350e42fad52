package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

// The files in testdata/protocol are literal messages, against which devloop's own tests check the
// loop too. Never edit one to make a test pass: released copies of this package still use it.

func readMessage(t *testing.T, name string, into any) {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", "protocol", name+".json"))
	check(t, err)
	check(t, json.Unmarshal(content, into))
}

func TestRequestsKeepTheirKeys(t *testing.T) {
	write := Write{Verb: "create", Resource: "secrets", Name: "key-*", Nth: 2}
	for name, request := range map[string]any{
		"begin-request":           begin{Test: "TestScaleUp", Dir: "/src/widget/check", Alone: true, Debugged: true, Timeout: "10m0s"},
		"optional/begin-request":  begin{Run: "r1#2", Test: "TestScaleUp", Profile: "tls"},
		"end-request":             end{Outcome: failed, Output: "too small\n", Timings: []timing{{Name: "startup", Seconds: 1.5}}},
		"arm-request":             faultRequest{Write: &writeChoice{Moment: "after", Write: write}},
		"optional/arm-request":    faultRequest{Failpoint: "AfterAdd", Terms: "1*off", Crash: true},
		"fault-request":           faultRequest{},
		"optional/fault-request":  faultRequest{ID: 2, Wait: true, Disarm: true, Since: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)},
		"settle-request":          settleRequest{Quiet: 200 * time.Millisecond, Once: true},
		"optional/redact-request": redaction{Texts: []string{"size: large"}, Names: []string{"member"}},
		"optional/switch-request": switchRequest{Version: "v1"},
		"optional/use-request":    use{Namespace: "widgets"},
		"optional/spec-request":   begin{Test: "Widgets handles a large one", Name: "widgets-handles-a-large-one"},
	} {
		var want, got map[string]any
		readMessage(t, name, &want)
		sent, err := json.Marshal(request)
		check(t, err)
		check(t, json.Unmarshal(sent, &got))
		for key := range want {
			if !reflect.DeepEqual(got[key], want[key]) {
				t.Errorf("%s: %s is %v; want %v", name, key, got[key], want[key])
			}
		}
	}
}

func wantResponse[T any](t *testing.T, name string, want T) {
	t.Helper()
	var got T
	readMessage(t, name, &got)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is read as %+v; want %+v", name, got, want)
	}
}

func TestResponsesAreUnderstood(t *testing.T) {
	const id = "scale-up-jst2"
	wantResponse(t, "begin-response", update{Grant: &grant{ID: id, Namespace: id, Kubeconfig: "/src/widget/.devloop/namespaces/" + id}})
	wantResponse(t, "optional/begin-response", update{Paused: true, Grant: &grant{
		ID: "a", Namespace: "a", Kubeconfig: "/k", Pods: true, Images: map[string]string{"S3_IMAGE": "s3:1"}, Stale: "the build waits",
	}})
	wantResponse(t, "optional/fault-response", faultState{ID: 2, Hits: 3, WasDown: true})
	wantResponse(t, "settle-response", settling{Settled: true})
	wantResponse(t, "optional/settle-response", settling{Waiting: "a worker is busy", Impossible: "the tap is off", Untapped: true, Disabled: true})
	wantResponse(t, "optional/redact-response", redaction{Texts: []string{"size: [redacted]"}, Names: []string{"member"}, Unread: "forbidden"})

	var ended record
	readMessage(t, "end-response", &ended)
	if !ended.Kept || !strings.HasSuffix(ended.Evidence, id) || len(ended.Unmet) != 1 {
		t.Errorf("end-response is read as %+v; want a kept namespace, its evidence and one unmet fault", ended)
	}
}
