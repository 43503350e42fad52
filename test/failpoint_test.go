package test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func TestFailpoints(t *testing.T) {
	t.Parallel()
	p := newAppliance(t)
	p.withoutEngine()
	p.install("failpoint/process.go.txt", "internal/controller/process.go")
	p.install("failpoint/faults_test.go.txt", "test/faults/faults_test.go")
	p.install("failpoint/join_test.go.txt", "test/join/join_test.go")
	p.write(config.FileName, "scenarios: [{go: ./test/faults}, {name: joined, command: [go, test, -vet=off, ./test/join]}]\n")
	p.edit(controllerFile, `\tif equality.Semantic`, "// gofail: var Message string\n// status.Message = Message\n\n"+
		"if was := meta.FindStatusCondition(appliance.Status.Conditions, v1alpha1.ConditionReady); was != nil {\n"+
		"status.Conditions[len(status.Conditions)-1].Message = was.Message\n} else {\n"+
		"status.Conditions[len(status.Conditions)-1].Message = pid\n}\n\tif equality.Semantic")
	p.edit(controllerFile, `\treturn ctrl.NewControllerManagedBy`, "r.Client = noting{r.Client}\nreturn ctrl.NewControllerManagedBy")
	source, module := p.read(controllerFile), p.read("go.mod")
	p.devloop("up", "--detach")

	p.step("a crash replaces the process", func(t *testing.T, p *project) {
		before := p.status().Operator
		wantStatuses(t, p.scenarios(0, "good-crash"), "good-crash passed")
		if after := p.status().Operator; after.PID == before.PID || alive(before.PID) || !alive(after.PID) || after.Build != before.Build {
			t.Errorf("the operator was %+v, and is %+v", before, after)
		}
	})

	p.step("terms, and crashes at writes", func(t *testing.T, p *project) {
		// This policy admits only the operator's own account, so the tap's dry run of a write must use that
		// account too.
		p.mustApply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: operators-own}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]},
  validations: [{expression: "!object.metadata.name.endsWith('-metrics') || request.userInfo.username.startsWith('system:serviceaccount:')"}]}}`)
		p.mustApply("{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: operators-own}, spec: {policyName: operators-own, validationActions: [Deny]}}")
		testenv.Eventually(t, "the policy to take effect", func() error {
			mine := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "my-metrics"}}
			if _, err := p.kube().CoreV1().ConfigMaps("default").Create(t.Context(), mine, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); !apierrors.IsInvalid(err) {
				return errors.Join(errors.New("it has not refused a write"), err)
			}
			return nil
		})
		wantStatuses(t, p.scenarios(0, "good-terms", "good-sides", "good-writes-*"), "good-sides passed", "good-terms passed",
			"good-writes-outlast-a-crash passed")
	})

	p.step("Join finds the running scenario, or takes its own", func(t *testing.T, p *project) {
		wantStatuses(t, p.scenarios(0, "joined"), "joined passed")
		contains(t, p.sh("go", "test", "-vet=off", "-v", "./test/join"), "--- PASS: TestFailpoint", "--- PASS: TestCrashInItsOwnNamespace")
	})

	failed := p.step("a fault that cannot do its work fails the scenario", func(t *testing.T, p *project) {
		results := p.scenarios(1, "bad-*")
		for name, parts := range map[string][]string{
			"bad-never-hit":     {"failpoint AfterRoleDeleted was armed and never hit"},
			"bad-no-such-write": {"the crash after update configmaps was armed and never hit", "create configmaps a-metrics"},
			"bad-name":          {`no failpoint "Mesage"; did you mean "Message"?`},
			"bad-terms":         {"failpoint Message: bad terms `1*`"},
			"bad-company":       {"pass e2e.Alone()"},
		} {
			if r := results[name]; r.Status != "failed" || r.Evidence == "" {
				t.Errorf("%s: %+v; want a failure with evidence", name, r)
			}
			contains(t, results[name].Output, parts...)
		}
	})

	p.after(failed).step("why explains reconciles, in the evidence too", testWhy)

	p.step("a bad marker is a build problem", func(t *testing.T, p *project) {
		if p.read(controllerFile) != source || p.read("go.mod") != module {
			t.Error("the project's files were changed")
		}
		p.edit(controllerFile, `var Message string`, "var Message")
		contains(t, p.fails(1, "reload"), fmt.Sprintf("%s:%d: ", controllerFile, p.lineOf(controllerFile, "var Message")), "var Name Type")
	})
}

func crashInPod(t *testing.T, p *project) {
	process := func() string { return strings.TrimSpace(p.onNode("pgrep", "-f", "^/manager").stdout) }
	pod, before := p.pod(), process()
	wantStatuses(t, p.scenarios(0, "crash-while-deleting"), "crash-while-deleting passed")
	if after := process(); after == before || len(strings.Fields(after)) != 1 {
		t.Errorf("the operator's process was %q, and is %q", before, after)
	}
	if after := p.pod(); after.UID != pod.UID || after.Status.ContainerStatuses[0].RestartCount != pod.Status.ContainerStatuses[0].RestartCount {
		t.Errorf("the pod %s did not last", pod.Name)
	}
}
