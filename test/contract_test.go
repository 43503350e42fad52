package test

// The contract tests check what scripts, stored files and released copies of package e2e rely on.
// They compare with literal files, since a test that decodes with the struct that encoded cannot
// notice a renamed key. Never edit those files to make a test pass; add new ones for new keys.
//
// devloop at commit 3e08536 wrote the files in testdata/contract, for a project in /src/widget, and
// the responses in e2e/testdata/protocol, to the requests beside them. The files in the two folders
// named "optional" were not recorded: they list the keys that this one run did not produce.

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/doctor"
	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

const (
	contractDir = "testdata/contract"
	protocolDir = "../e2e/testdata/protocol"
)

func readFixture(t testing.TB, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

// wantJSON fails the test unless got has every key of want, with a value that same accepts. Further
// keys are allowed, since devloop's formats may grow.
func wantJSON(t testing.TB, want, got string, same func(want, got any) bool) {
	t.Helper()
	var wantValue, gotValue any
	must(t, json.Unmarshal([]byte(want), &wantValue))
	must(t, json.Unmarshal([]byte(got), &gotValue))
	if err := compareJSON("$", wantValue, gotValue, same); err != nil {
		t.Errorf("%v\nin: %s", err, got)
	}
}

func sameValue(want, got any) bool { return reflect.DeepEqual(want, got) }

func sameType(want, got any) bool { return reflect.TypeOf(want) == reflect.TypeOf(got) }

func compareJSON(path string, want, got any, same func(want, got any) bool) error {
	var differences []error
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			for key := range want {
				differences = append(differences, compareJSON(path+"."+key, want[key], got[key], same))
			}
			return errors.Join(differences...)
		}
	case []any:
		if got, ok := got.([]any); ok && len(got) == len(want) {
			for i := range want {
				differences = append(differences, compareJSON(fmt.Sprintf("%s[%d]", path, i), want[i], got[i], same))
			}
			return errors.Join(differences...)
		}
	}
	if !same(want, got) {
		return fmt.Errorf("%s is %#v; want %#v", path, got, want)
	}
	return nil
}

// roundTrip checks that a T holds all that a JSON document has, and writes it under the same keys.
func roundTrip[T any](t testing.TB, document string) {
	t.Helper()
	var value T
	must(t, json.Unmarshal([]byte(document), &value))
	written, err := json.Marshal(value)
	must(t, err)
	wantJSON(t, document, string(written), sameValue)
}

func TestContractOutput(t *testing.T) {
	for name, check := range map[string]func(testing.TB, string){
		"output/status.json":            roundTrip[api.Status],
		"output/status-problem.json":    roundTrip[api.Status],
		"output/status-debug.json":      roundTrip[api.Status],
		"optional/status.json":          roundTrip[api.Status],
		"optional/status-patched.json":  roundTrip[api.Status],
		"optional/status-debugger.json": roundTrip[api.Status],
		"optional/event.json":           roundTrip[api.Event],
		"output/report.json":            roundTrip[scenario.Report],
		"optional/report.json":          roundTrip[scenario.Report],
		"output/sweep.json":             roundTrip[fault.SweepReport],
		"optional/sweep.json":           roundTrip[fault.SweepReport],
		"output/stress.json":            roundTrip[fault.StressReport],
		"optional/stress.json":          roundTrip[fault.StressReport],
		"output/doctor.json":            roundTrip[doctor.Report],
		"optional/doctor.json":          roundTrip[doctor.Report],
	} {
		t.Run(name, func(t *testing.T) { check(t, readFixture(t, contractDir, name)) })
	}
	t.Run("output/events.jsonl", func(t *testing.T) {
		for event := range strings.Lines(readFixture(t, contractDir, "output/events.jsonl")) {
			roundTrip[api.Event](t, event)
		}
	})
}

// TestContractProtocol checks the loop's side. Package e2e checks its own side against the same files.
func TestContractProtocol(t *testing.T) {
	for name, check := range map[string]func(testing.TB, string){
		"begin-request.json":             roundTrip[api.Begin],
		"optional/begin-request.json":    roundTrip[api.Begin],
		"begin-response.json":            roundTrip[api.Update],
		"optional/begin-response.json":   roundTrip[api.Update],
		"refusal-response.json":          roundTrip[api.Problem],
		"end-request.json":               roundTrip[api.End],
		"end-response.json":              roundTrip[api.Record],
		"evidence-response.json":         roundTrip[api.Record],
		"optional/arm-request.json":      roundTrip[api.Fault],
		"optional/fault-request.json":    roundTrip[api.FaultQuery],
		"fault-response.json":            roundTrip[api.FaultState],
		"optional/fault-response.json":   roundTrip[api.FaultState],
		"settle-request.json":            roundTrip[api.SettleRequest],
		"settle-response.json":           roundTrip[api.Settling],
		"optional/settle-response.json":  roundTrip[api.Settling],
		"optional/redact-request.json":   roundTrip[api.Redaction],
		"optional/redact-response.json":  roundTrip[api.Redacted],
		"optional/switch-request.json":   roundTrip[api.Switch],
		"optional/metrics-response.json": roundTrip[api.Metrics],
		"optional/use-request.json":      roundTrip[api.Use],
		"optional/spec-request.json":     roundTrip[api.Begin],
	} {
		t.Run(name, func(t *testing.T) { check(t, readFixture(t, protocolDir, name)) })
	}
	t.Run("arm-request.json", func(t *testing.T) {
		// e2e sends one struct for two paths, so this request also has keys that a Fault lacks.
		var got api.Fault
		must(t, json.Unmarshal([]byte(readFixture(t, protocolDir, "arm-request.json")), &got))
		want := api.WriteChoice{Moment: api.After, Verb: "create", Resource: "secrets", Name: "key-*", Nth: 2}
		if got.Write == nil || *got.Write != want {
			t.Errorf("the write is %+v; want %+v", got.Write, want)
		}
	})
}

// TestContractWords checks the values that scripts and package e2e compare with.
func TestContractWords(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{fmt.Sprintln(api.EventRoundBegan, api.EventRoundEnded, api.EventProgress, api.EventNotice, api.EventLog, api.EventProblem, api.EventStatus),
			"round-began round-ended progress notice log problem status"},
		{fmt.Sprintln(api.RoundSucceeded, api.RoundFailed, api.RoundSuperseded, api.RoundDeferred, api.RoundInterrupted),
			"succeeded failed superseded deferred interrupted"},
		{fmt.Sprintln(api.Starting, api.Running, api.Unready, api.Crashed, api.Waiting, api.Paused, api.Stopped, api.Unknown),
			"starting running unready crashed waiting paused stopped unknown"},
		{fmt.Sprintln(api.StageUnconfirmed), "held"},
		{fmt.Sprintln(scenario.Passed, scenario.Failed, scenario.Skipped, scenario.NotRun), "passed failed skipped not-run"},
		{fmt.Sprintln(fault.Survived, fault.Differs, fault.Unsettled, fault.NotReached), "survived differs unsettled not-reached"},
		{fmt.Sprintln(fault.StressFlaky, fault.StressFailed), "flaky failed"},
		{fmt.Sprintln(api.Passed, api.Failed, api.Skipped, api.Before, api.After), "passed failed skipped before after"},
		{fmt.Sprintln(api.PathScenarios, api.PathBusy, api.PathEvidence, api.PathEnd, api.PathRestart, api.PathSwitch),
			"/v1/scenarios /v1/busy /evidence /end /restart /switch"},
		{fmt.Sprintln(api.PathRedact, api.PathSettle, api.PathMetrics, api.PathArm, api.PathFault, api.PathBack),
			"/redact /settle /metrics /arm /fault /back"},
		{fmt.Sprintln(api.PathAttach, api.PathAlone, api.PathUse, api.EnvEnvtest), "/attach /alone /use DEVLOOP_ENVTEST"},
		{fmt.Sprintln(api.EnvSocket, api.EnvRun, api.EnvNamespace, api.EnvUpdate), "DEVLOOP_SOCKET DEVLOOP_RUN DEVLOOP_NAMESPACE DEVLOOP_UPDATE"},
		{fmt.Sprintln(api.EnvDebug, api.EnvTimeout, api.EnvAxes, api.EnvUpgradeFrom), "DEVLOOP_DEBUG DEVLOOP_TIMEOUT DEVLOOP_AXES DEVLOOP_UPGRADE_FROM"},
	} {
		if got := strings.TrimSpace(c.got); got != c.want {
			t.Errorf("the words are %q; want %q", got, c.want)
		}
	}
}
