package test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// testOwnNamespaces speaks to the loop as the runner of a Ginkgo suite does. p is a misbehaving project.
func testOwnNamespaces(t *testing.T, p *project) {
	ctx, endRun := context.WithCancel(t.Context())
	defer endRun()
	loop := p.loop()
	root, err := config.FindRoot(p.dir)
	must(t, err)
	run, _, err := loop.Run(ctx, api.Run{Parallel: 1})
	must(t, err)
	setup, err := loop.Begin(ctx, api.Begin{Run: run.ID, Test: "TestSuite", Setup: true})
	must(t, err)
	// A script finds the loop by its environment, even outside the project.
	script := &project{t: t, dir: t.TempDir(), env: append(slices.Clone(p.env), api.EnvSocket+"="+api.SocketPath(root), api.EnvNamespace+"="+setup.Namespace)}
	runName := run.ID
	// begin starts a spec that puts each Appliance in a namespace of its own.
	begin := func(spec string, appliances ...string) (g api.Grant, namespaces []string) {
		g, err := loop.Begin(ctx, api.Begin{Run: runName, Within: setup.ID, Test: spec, Name: spec})
		must(t, err)
		for _, name := range appliances {
			made, err := p.kube().CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "own-"}}, metav1.CreateOptions{})
			must(t, err)
			must(t, loop.Scenario(g.ID).Use(ctx, api.Use{Namespace: made.Name, Made: true}))
			p.mustApply(appliance(name+", namespace: "+made.Name, "{}"))
			namespaces = append(namespaces, made.Name)
		}
		return g, namespaces
	}
	end := func(g api.Grant, outcome api.Outcome) api.Record {
		record, err := loop.End(ctx, g.ID, api.End{Outcome: outcome})
		must(t, err)
		return record
	}

	g, namespaces := begin("settles", "chain", "slow")
	script.devloop("settle")
	slow, err := p.resource("demo.devloop.dev/v1alpha1", "Appliance", namespaces[1]).Get(ctx, "slow", metav1.GetOptions{})
	must(t, err)
	if message := kube.Text(slow.Object, "status", "message"); message != "whole" {
		t.Errorf("after settle the message is %q", message)
	}
	end(g, api.Passed)

	g, namespaces = begin("fails", "chain", "failing")
	const why = "too small to work"
	contains(t, script.fails(1, "settle", "--timeout", "3s"), "has not settled in 3s", why)
	contains(t, p.fails(1, "settle", "--timeout", "3s"), why)
	script.devloop("settle", "-n", namespaces[0])
	p.awaitStatus("the run", func(s api.Status) bool {
		return len(s.Runs) == 1 && s.Runs[0].Passed == 1 && len(s.Runs[0].Running) == 1 && slices.Equal(s.Runs[0].Running[0].Namespaces, namespaces)
	})
	record := end(g, api.Failed)
	contains(t, fmt.Sprint(record.ReconcileError), why, namespaces[1]+"/failing")
	contains(t, filesIn(t, record.Evidence), "update appliances/status "+namespaces[0]+"/chain", "Appliance/failing in "+namespaces[1])
	if kept := p.status().Kept; len(kept) != 2 {
		t.Errorf("the kept namespaces are %+v", kept)
	}
	contains(t, p.try("clean", "fails").String(), "a running suite still uses it")

	must(t, loop.Try(ctx, run.ID, api.Trial{Number: 1, Faults: api.RunFaults{Trace: true}}))
	runName = api.RunName(run.ID, 1, "")
	g, _ = begin("is-traced", "chain", "chain")
	var points []string
	for _, step := range end(g, api.Passed).Steps {
		points = append(points, step.Point.String())
	}
	contains(t, fmt.Sprint(points), "/status:chain:5", "/status:NAMESPACE2/chain:5")

	end(setup, api.Passed)
	endRun()
	p.awaitStatus("the run to end", func(s api.Status) bool { return len(s.Runs) == 0 })
	contains(t, p.devloop("clean", "fails"), "Removed "+namespaces[0], "Removed "+namespaces[1])
}
