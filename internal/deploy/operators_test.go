package deploy

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// withFurther adds the operator "hooks" to a release of releaseOf. Its Deployment is like the first's, but has another
// program of the same image, its own account, and no ConfigMap.
func withFurther(t *testing.T, r *release.Release) *release.Release {
	document := strings.NewReplacer("name: operator", "name: hooks", "app: operator", "app: hooks", "spec: {containers", "spec: {serviceAccountName: hooks, containers",
		"name: manager,", "name: server, command: [/hooks],", "name: settings", "name: absent").Replace(planOperator)
	hooks := release.Operator{Settings: config.Operator{Name: "hooks", Main: "/cmd/hooks", Mode: config.ModePod, Settings: config.Settings{Args: []string{"--own"}}}}
	hooks.Recipe, hooks.Flags = build.Recipe{Main: "/cmd/hooks", Package: "hooks"}, release.KnownFlags
	r.Operators[0].Recipe = build.Recipe{Main: "/cmd/manager", Package: "manager"}
	r.Operators, r.Objects = append(r.Operators, hooks), append(r.Objects, decode(t, document)...)
	return r
}

func TestPlanKeepsOperatorsApart(t *testing.T) {
	pl, _ := newPlanner(t.TempDir())
	pl.shared = true
	r := withFurther(t, releaseOf(t, "settings", "webhook"))
	r.Objects = append(r.Objects, decode(t, strings.Replace(planDocuments["service"], "app: operator", "app: hooks", 1))...)
	r.Profile.Args = []string{"--profile"}
	r.Operators[0].Settings.Mode, r.Operators[1].Settings.Mode = config.ModeHost, config.ModeHost
	p := mustPlan(t, pl, r)
	first, hooks := p.operators[0], p.operators[1]
	wantEqual(t, "the numbers of routes", []int{len(first.Routes), len(hooks.Routes)}, []int{0, 1})
	wantEqual(t, "the first's arguments", first.OnHost.Container().Args, []string{"--metrics-bind-address=127.0.0.1:8443", "--profile"})
	wantEqual(t, "the other's arguments", hooks.OnHost.Container().Args, []string{"--metrics-bind-address=127.0.0.1:29000", "--own", "--webhook-port=29001"})
	wantEqual(t, "the other's ports", hooks.Ports, runner.HostPorts{8443: 29000, 9443: 29001})
	wantEqual(t, "both read the ConfigMap", first.Configuration == hooks.Configuration, false)
	wantEqual(t, "the Deployment and the Secret are kept", apply.Without([]apply.Ref{deploymentOf(hooks), {Kind: "Secret", Name: "hooks"}}, p.Refs), []apply.Ref{})
	conditions := fmt.Sprint(apply.AdmissionWebhooks(planned(t, p, "ValidatingWebhookConfiguration"))[0]["matchConditions"])
	wantEqual(t, "the webhook gets both accounts' requests", strings.Contains(conditions, "system:default") && strings.Contains(conditions, "system:hooks"), true)
}

func TestOtherContainersGetTheBuildOfTheirOperator(t *testing.T) {
	pl, _ := newPlanner(t.TempDir())
	r := withFurther(t, releaseOf(t))
	r.Objects = append(r.Objects, decode(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: job}, spec: {template: {spec: {
  initContainers: [{image: controller, command: [/hooks, migrate]}], containers: [{image: controller}, {image: controller, command: [/manager]}]}}}}`)...)
	var got []string
	for _, c := range planned(t, mustPlan(t, pl, r), "Job").Containers() {
		got = append(got, fmt.Sprint(c.Image, c.Command))
	}
	wantEqual(t, "the containers", got, []string{"built/hooks:1[/ko-app/hooks migrate]", "built/manager:1[]", "built/manager:1[/ko-app/manager]"})
	wantEqual(t, "the shared programs", SharedPrograms(r), []string{"operator", "hooks"})
}

func TestOnlyAProfileMayLackAnOperator(t *testing.T) {
	pl, _ := newPlanner(t.TempDir())
	r := withFurther(t, releaseOf(t))
	r.Objects = slices.DeleteFunc(r.Objects, func(o manifest.Object) bool { return o.GetName() == "hooks" })
	if _, err := pl.makePlan(t.Context(), r); err == nil || !strings.Contains(err.Error(), "no container for the operator hooks") {
		t.Errorf("got %v", err)
	}
	r.Profile.Values = []config.Values{{Inline: "hooks: false"}}
	wantEqual(t, "the number of operators", len(mustPlan(t, pl, r).operators), 1)
}

func TestAnOperatorThatCrashesForWantOfAnotherIsStartedAgain(t *testing.T) {
	c := newCheckout(t)
	dir := t.TempDir()
	script := func(name, body string) release.Program {
		text := []byte("#!/bin/sh\ncd " + dir + "\n" + body + "\necho Starting workers\nexec sleep 3600\n")
		binary := build.Binary{Path: filepath.Join(dir, name), Sum: fmt.Sprintf("%x", sha256.Sum256(text))}
		noError(t, os.WriteFile(binary.Path, text, 0o700))
		return release.Program{Recipe: build.Recipe{Package: name}, Binary: binary}
	}
	r := c.release(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: hooks, namespace: $ID}, spec: {template: {spec: {containers: [{name: hooks, image: hooks}]}}}}`)
	// The further operator is ready only once the first has exited twice, which counts as a failure.
	r.Operators[0].Program = script("first", "[ -e up ] || { echo >>exits; exit 1; }")
	r.Operators = append(r.Operators, release.Operator{
		Settings: config.Operator{Name: "hooks", Mode: config.ModeHost, NoTap: true},
		Program:  script("hooks", "echo Starting EventSource controller=c\nuntil [ $(cat exits | wc -l) -ge 2 ]; do sleep 0.1; done; touch up; echo Starting workers controller=c"),
	})
	noError(t, c.converge(r, ConvergeOptions{}))
	c.wantText(c.notices.take(), "failed before the other operators were ready")

	r.Operators[1].Program = script("broken", "exit 3")
	c.wantText(c.converge(r, ConvergeOptions{}), "hooks: the operator crashed (exit status 3)")
}
