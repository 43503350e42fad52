package deploy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/release"
)

func TestWhichBuildAContainerRuns(t *testing.T) {
	const operator, published, unknown = runsOperator, runsPublished, runsUnknown
	for _, c := range []struct {
		name, own string
		// entries are the folders of `images`, and commands those of containers with the operator's image.
		entries, commands []string
		want              []int
	}{
		{"the same command, or none", "/manager", nil, []string{"/manager, migrate", "manager", ""}, []int{operator, operator, operator}},
		{"an entrypoint with a usual name", "", nil, []string{"", "/manager", "/usr/bin/widget", "/ko-app/cmd"}, []int{operator, operator, operator, operator}},
		{"other programs", "/manager", nil, []string{"/webhook", "/old/manager"}, []int{unknown, unknown}},
		{"tools", "/manager", nil, []string{"kubectl, apply", "sh, -c, 'kubectl rollout status deploy/manager'"}, []int{published, published}},
		{"a shell that starts the operator", "/manager", nil, []string{"sh, -c, 'sleep 1; /manager migrate'"}, []int{unknown}},
		{"entries by name", "/manager", []string{"agent", "webhook"}, []string{"/webhook", "/agent", "/manager", ""}, []int{1, 0, operator, operator}},
		{"an entry for the one other program", "/manager", []string{"hook"}, []string{"/webhook", "/manager", "", "kubectl"}, []int{0, operator, operator, published}},
		{"an entry for the entrypoint", "/manager", []string{"hook"}, []string{""}, []int{0}},
		{"one entry for two programs", "/manager", []string{"webhook"}, []string{"/webhook", "/agent"}, []int{0, unknown}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var containers []string
			for _, command := range c.commands {
				containers = append(containers, "{image: 'example.test/widget:1', command: ["+command+"]}")
			}
			first := release.Operator{Settings: config.Operator{Name: config.FirstOperator, Main: "/project/cmd"}}
			r := &release.Release{Operators: []release.Operator{first}, Objects: decode(t, fmt.Sprintf(`
{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}, spec: {template: {spec: {containers: [{name: manager, image: 'example.test/widget:1', command: [%s]}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: job}, spec: {template: {spec: {containers: [%s], initContainers: [{image: 'example.test/other:1'}]}}}}`, c.own, strings.Join(containers, ", ")))}
			for _, folder := range c.entries {
				r.Images = append(r.Images, release.Image{Image: config.Image{Main: "/project/cmd/" + folder, Replaces: "widget"}})
			}
			specs, objects, _, err := findOperators(r, "")
			noError(t, err)
			p := newBuilds(r, specs, objects)
			var got []int
			for _, container := range objects[0].Containers() {
				got = append(got, p.buildFor(container).program)
			}
			if want := append([]int{published}, c.want...); fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("got %v, want %v", got, want)
			}
			if got, want := len(SharedPrograms(r)) > 0, slices.Contains(c.want, operator); got != want {
				t.Errorf("the program counts as shared: %t", got)
			}
		})
	}
}

func TestAnOperatorThatStartsPodsOfItsOwnImageIsToldOfItsBuild(t *testing.T) {
	r := releaseOf(t)
	r.Operators[0].Recipe.Main, r.Operators[0].Settings.NoTap = "/project/manager", true
	r.Operators[0].Settings.Env = map[string]string{"FIXED": "mine"}
	r.Objects = decode(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}, spec: {template: {spec: {containers: [
  {name: manager, image: 'op:1', args: [--agent=op:1, --init, 'op:1', --old=op:0],
   env: [{name: SELF, value: 'op:1'}, {name: FIXED, value: 'op:1'}, {name: OTHER, value: 'db:1'}]}]}}}}`)
	pl, _ := newPlanner(t.TempDir())
	c := mustPlan(t, pl, r).operators[0].Workload.Container()
	got := c.Args
	for _, variable := range c.Env {
		got = append(got, variable.Name+"="+variable.Value)
	}
	wantEqual(t, "the settings", strings.Join(got, " "), "--agent=built/manager:1 --init built/manager:1 --old=op:0 SELF=built/manager:1 FIXED=mine OTHER=db:1")
	wantEqual(t, "the programs to build for the node", SharedPrograms(r), []string{config.FirstOperator})
}
