package test

import (
	"fmt"
	"os"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

const upgradeSuite = "scenarios: [{go: ./test/upgrade}]\n"

// awaitWorking waits until the loop is idle with the given build.
func (p *project) awaitWorking(build string) {
	p.t.Helper()
	p.awaitStatus("the working version", func(s api.Status) bool {
		return s.Round == nil && !s.Held && s.Operator.Build == build && s.Problem == nil
	})
}

func TestUpgrade(t *testing.T) {
	t.Parallel()
	p := newAppliance(t)
	p.env = append(p.env, "OLD=hello", "NEW=working", "NEW_FIELD=1", "OLD_FAILPOINT=AfterRoleDeleted")
	p.install("upgrade/upgrade_test.go.txt", "test/upgrade/upgrade_test.go")
	p.write("chart/Chart.yaml", "{apiVersion: v2, name: hooks, version: 1.0.0}")
	p.write("chart/templates/hook.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: upgraded, annotations: {helm.sh/hook: post-upgrade} } }")
	p.write(config.FileName, upgradeSuite+"manifests: [{kustomize: config/default}, {helm: {chart: chart}}]\n")
	p.sh("git", "init", "--quiet", "--initial-branch", "main")
	p.commit()
	p.greet("working")
	p.edit(controllerFile, "AfterRoleDeleted", "RenamedSince")
	p.edit(typesFile, `type ApplianceSpec struct \{`, "type ApplianceSpec struct {\n// +optional\nColour string `json:\"colour,omitempty\"`")
	p.devloop("up", "--detach", "--cluster", "embedded")
	working, changes := p.status().Operator.Build, p.sh("git", "status", "--porcelain")

	p.step("with no version, or a wrong one", func(t *testing.T, p *project) {
		contains(t, p.try("test", "up-and-down").String(), "exit 1", "SKIP", "--upgrade-from")
		contains(t, p.fails(2, "test", "up-and-down", "--upgrade-from", "mian"), `"mian" is neither a git ref`)
	})

	p.step("up and down, each with its own CRD and failpoints", func(t *testing.T, p *project) {
		hookRan := func() bool { return p.exists("v1", "ConfigMap", "default", "upgraded") }
		before := hookRan()
		p.devloop("test", "up-and-down", "--upgrade-from", "main")
		if before || !hookRan() {
			t.Errorf("an upgrade's hook had run before the switch: %t, and after it: %t", before, hookRan())
		}
		p.awaitWorking(working)
		p.wantChanges(changes)
	})

	p.step("the working version comes back after a scenario dies", func(t *testing.T, p *project) {
		p.fails(1, "test", "dies-abroad", "--upgrade-from", "main")
		p.awaitWorking(working)
		if s := p.status(); s.Last.Cause != "the working version" {
			t.Errorf("the last round was for %s", s.Last.Cause)
		}
		p.reconciles("back", "working")
	})

	p.step("a changed pod template counts as a restart", func(t *testing.T, p *project) {
		contains(t, p.try("test", "restarts").String(), "exit 1", "Deployment/web has another pod template")
	})

	p.step("a downgrade that would strip a field is refused", func(t *testing.T, p *project) {
		p.mustApply(appliance("mine", "{colour: green}"))
		contains(t, p.try("test", "up-and-down", "--upgrade-from", "main").String(), "exit 1", "Appliance default/mine: spec.colour")
		p.awaitWorking(working)
		p.awaitField(p.appliances("v1alpha1"), "mine", "spec.colour", "green")
	})

	p.step("a CRD keeps the version in which objects are stored", func(t *testing.T, p *project) {
		const file = "config/manager/gadgets.yaml"
		crd := func(version string) string {
			return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.test}, spec: {group: example.test,
  scope: Namespaced, names: {kind: Gadget, plural: gadgets}, versions: [{name: ` + version + `, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
		}
		p.write(file, crd("v2"))
		p.edit("config/manager/kustomization.yaml", `- manager.yaml`, "- manager.yaml\n  - gadgets.yaml")
		p.devloop("reload")
		p.mustApply("{apiVersion: example.test/v2, kind: Gadget, metadata: {name: stored}}")
		p.write(file, crd("v1"))
		p.devloop("reload", "--confirm")
		p.awaitField(p.resource("example.test/v2", "Gadget", "default"), "stored", "metadata.name", "stored")
	})
}

// upgradeInPod is a step of TestKind. It expects the field colour, which the step newField adds.
func upgradeInPod(t *testing.T, p *project) {
	engine, image := p.status().Cluster.Engine, fmt.Sprint("localhost/devloop-test-published:", os.Getpid())
	p.install("upgrade/upgrade_test.go.txt", "test/upgrade/upgrade_test.go")
	must(t, p.loop().Pause(t.Context(), true))
	p.greet("published")
	p.sh("git", "init", "--quiet")
	p.commit()
	p.sh("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "bin/root/opt/operator", "./cmd")
	must(t, os.Symlink("opt/operator", p.path("bin/root/manager")))
	p.sh("sh", "-c", `tar -C bin/root -c . | "$0" import --change 'USER 65532' - "$1"`, engine, image)
	t.Cleanup(func() { p.sh(engine, "rmi", image) })
	p.greet("anywhere")
	p.write(config.FileName, upgradeSuite+fmt.Sprintf("versions: {v1: {image: %q, manifests: [{kustomize: config/default}]}}\n", image))
	must(t, p.loop().Pause(t.Context(), false))
	// A hold replaces a patched build by the stock one, which is what comes back.
	p.devloop("reload")
	p.holdAlone().end()
	working := p.status().Operator.Build

	p.env = append(p.env, "OLD=published", "NEW=anywhere")
	for _, version := range []string{"HEAD", "v1"} {
		p.devloop("test", "up-and-down", "--upgrade-from", version)
		p.awaitWorking(working)
	}
	p.roundOf(func() { must(t, os.Remove(p.path(config.FileName))) })
}
