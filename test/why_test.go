package test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/redact"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// awaitReconcile waits for a finished reconcile of an Appliance, one of whose triggers is an update of a field by a manager.
func (p *project) awaitReconcile(name, object, field, by string) (found api.Reconcile, trigger api.Trigger) {
	p.t.Helper()
	testenv.Eventually(p.t, fmt.Sprintf("a reconcile for %s of %s by %s", field, object, by), func() error {
		var why api.Why
		must(p.t, json.Unmarshal([]byte(p.devloop("why", "appliances/"+name, "--json")), &why))
		for _, found = range why.Reconciles {
			for _, trigger = range found.Triggers {
				if trigger.Object == object && trigger.By == by && slices.Contains(trigger.Changed, field) && found.Seconds != nil {
					return nil
				}
			}
		}
		return fmt.Errorf("there are only these:\n%s", why)
	})
	return found, trigger
}

// patch merges into an object of the default namespace, as a field manager.
func (p *project) patch(apiVersion, kind, name, manager, patch string) {
	p.t.Helper()
	_, err := p.resource(apiVersion, kind, "default").Patch(p.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: manager})
	must(p.t, err)
}

// testWhy needs the evidence of the scenario bad-no-such-write.
func testWhy(t *testing.T, p *project) {
	const v1alpha1 = "demo.devloop.dev/v1alpha1"
	p.mustApply(appliance("asked", "{size: medium, components: {backup: {enabled: true}}}"))
	p.awaitGreeting("asked", "hello")

	p.patch(v1alpha1, "Appliance", "asked", "kubectl-edit", `{"spec":{"size":"large"}}`)
	r, edit := p.awaitReconcile("asked", "appliances/asked", "spec.size", "kubectl-edit")
	if r.Controller != "appliance" || r.Inferred || edit.Own || edit.Event != "update" {
		t.Errorf("the edit's reconcile is %+v", r)
	}
	if _, echo := p.awaitReconcile("asked", "configmaps/asked-backup", "data.size", "manager"); !echo.Own {
		t.Errorf("the echo of the operator's write is %+v", echo)
	}

	p.patch("v1", "Secret", "asked-backup", "rotator", `{"stringData":{"token":"does not belong to asked"}}`)
	p.awaitReconcile("asked", "secrets/asked-backup", "data.token", "rotator")

	// The operator's error about this ConfigMap contains the Secret's value.
	p.mustApply("{apiVersion: v1, kind: ConfigMap, metadata: {name: asked-dashboard}}")
	p.patch(v1alpha1, "Appliance", "asked", "kubectl-edit", `{"spec":{"components":{"dashboard":{"enabled":true}}}}`)
	p.awaitReconcile("asked", "appliances/asked", "status.conditions[DashboardReady].message", "manager")
	must(t, p.appliances("v1alpha1").Delete(t.Context(), "asked", metav1.DeleteOptions{}))
	p.awaitReconcile("asked", "appliances/asked", "metadata.deletionTimestamp", "")
	text := p.devloop("why", "Appliance.demo.devloop.dev/asked")
	contains(t, text, "update of appliances/asked by kubectl-edit: spec.size", "wrote   update configmaps/asked-backup: data.size\n",
		"error   ConfigMap asked-dashboard: it exists and "+redact.Marker)
	if all := text + p.devloop("why", "appliance/asked", "--json"); strings.Contains(all, "does not belong") {
		t.Errorf("the Secret's value is in:\n%s", all)
	}

	contains(t, p.devloop("why", "cm/asked-backup"), "devloop why appliance/asked -n default")
	contains(t, p.fails(1, "why", "appliance/asked", "-n", "kube-public"), "-n default")
	contains(t, p.fails(1, "why", "gadget/asked"), `no kind "gadget"`)
	contains(t, p.fails(2, "why", "asked"), "KIND/NAME")
	contains(t, p.devloop("inspect", "bad-no-such-write"), "\nReconciles")
	contains(t, filesIn(t, p.path(".devloop/evidence")), "appliance/a in namespace bad-no-such-write-", "wrote   create configmaps/a-metrics\n")
}
