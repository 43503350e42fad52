package deploy

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func (c *checkout) wantUnconfirmed(err error, parts ...string) {
	c.t.Helper()
	if _, isLoss := errors.AsType[*apply.LossError](err); !isLoss {
		c.t.Fatalf("the change needed no confirmation: %v", err)
	}
	c.wantText(err, parts...)
}

// Each change that needs confirmation is then confirmed, to check that the API server really strips the object.
func TestCRDChangeThatStripsNeedsConfirmation(t *testing.T) {
	t.Parallel()
	const member = "{type: object, properties: {size: {type: integer}}}"
	const resource = "{apiVersion: v1, kind: Pod, metadata: {name: a, colour: red}}"
	for _, change := range []struct{ name, old, next, spec, lost string }{
		{"additionalProperties", openSchema, "additionalProperties: true", "{flat: 1, db: {size: 3}}", "spec.db.size"},
		{"list to map", "properties: {a: {type: array, items: " + member + "}}", "properties: {a: {type: object, additionalProperties: " + member + "}}", "{a: [{size: 3}]}", "spec.a[0].size"},
		{"map to string", "properties: {a: " + member + "}", "properties: {a: {type: string}}", "{a: {size: 3}}", "spec.a.size"},
		{"null", "properties: {a: {type: string, nullable: true}}", "properties: {a: {type: string}}", "{a: null}", "spec.a"},
		{"now embedded", openSchema, "properties: {a: {type: object, x-kubernetes-embedded-resource: true, " + openSchema + "}}", "{a: " + resource + "}", "spec.a.metadata"},
		{"no longer embedded", "properties: {a: {type: object, x-kubernetes-embedded-resource: true, properties: {b: {type: string}}}}",
			"properties: {a: {type: object, properties: {b: {type: string}}}}", "{a: {apiVersion: v1, kind: Pod}}", "spec.a.apiVersion, spec.a.kind"},
		{"another property in an open object", openSchema + ", properties: {a: {type: string}}", openSchema + ", properties: {b: {type: object}}", "{b: {size: 3}}", "spec.b.size"},
	} {
		t.Run(change.name, func(t *testing.T) {
			c := newCheckout(t)
			c.mustReload(thingCRD(thingVersion("v1", true, change.old)))
			mine := thing("mine", change.spec)
			stored := c.create(mine).Object["spec"]
			next := thingCRD(thingVersion("v1", true, change.next))
			c.wantUnconfirmed(c.reload(next), "Thing $ID/mine: "+change.lost)
			c.confirm(next)
			testenv.Eventually(t, "the API server to strip the object", func() error {
				if spec := c.get(mine).Object["spec"]; reflect.DeepEqual(spec, stored) {
					return fmt.Errorf("its spec is still %v", spec)
				}
				return nil
			})
		})
	}
}

func stringFields(names ...string) string {
	return "properties: {" + strings.Join(names, ": {type: string}, ") + ": {type: string}}"
}

func TestEveryStoredVersionIsChecked(t *testing.T) {
	c := newCheckout(t)
	c.mustReload(thingCRD(thingVersion("v1", true, stringFields("size", "colour", "unused"))))
	c.create(thing("mine", "{size: big, colour: red}"))
	v2 := thingVersion("v2", true, stringFields("size"))
	both := thingCRD(thingVersion("v1", false, stringFields("size", "colour", "unused")), v2)
	c.wantUnconfirmed(c.reload(both), "mine: spec.colour")
	c.confirm(both)

	c.mustReload(thingCRD(thingVersion("v1", false, stringFields("size", "colour")), v2))
	c.wantUnconfirmed(c.reload(thingCRD(thingVersion("v1", false, stringFields("size")), v2)), "mine: spec.colour")

	unserved := func(fields ...string) string {
		return thingCRD(strings.Replace(thingVersion("v1", false, stringFields(fields...)), "served: true", "served: false", 1), v2)
	}
	c.mustReload(unserved("size", "colour"))
	c.wantUnconfirmed(c.reload(unserved("size")), "v1, which is not served")
}

func TestOnlyTheManifestsOwnFieldsMayBeStripped(t *testing.T) {
	c := newCheckout(t)
	crd := func(fields ...string) string { return thingCRD(thingVersion("v1", true, stringFields(fields...))) }
	sample := thing("sample", "{size: big}")
	c.mustReload(crd("size", "colour", "bucket"), thing("sample", "{size: big, colour: red}"))
	c.patch("manager", sample, `{"spec": {"bucket": "b-17"}}`)
	c.mustReload(crd("size", "bucket"), sample)
	c.wantUnconfirmed(c.reload(crd("size"), sample), "sample: spec.bucket")
	// Once the sample has left the manifests, devloop cannot restore any of its fields.
	c.wantUnconfirmed(c.reload(crd("bucket")), "sample: spec.size")
}

func TestCRDEditedDuringAnotherVersionIsChecked(t *testing.T) {
	c := newCheckout(t)
	working := thingCRD(thingVersion("v1", true, stringFields("size", "colour")))
	c.mustReload(working)
	mine := thing("mine", "{colour: red}")
	c.create(mine)
	other := c.release(working)
	other.Version = "v1.0"
	noError(t, c.converge(other, ConvergeOptions{}))
	c.wantUnconfirmed(c.reload(thingCRD(thingVersion("v1", true, stringFields("size")))), "mine: spec.colour")
	c.mustReload(working)
	if got := kube.Text(c.get(mine).Object, "spec", "colour"); got != "red" {
		t.Errorf("the colour is %q", got)
	}
}
