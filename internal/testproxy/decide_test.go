package testproxy

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/remove"
)

func TestDecide(t *testing.T) {
	object := func(resource string, label ...string) remove.Object {
		o := remove.Object{Listable: kube.Listable{GroupVersionResource: schema.ParseGroupResource(resource).WithVersion("v1")}}
		if len(label) > 0 {
			o.Labels = map[string]string{label[0]: label[1]}
		}
		return o
	}
	terminating := func(o remove.Object) remove.Object {
		o.DeletionTimestamp = &metav1.Time{}
		return o
	}
	deployed := func(resource string, label ...string) facts {
		return facts{object: object(resource, label...), deployed: true}
	}
	// Each list has the action for a create, an apply, a change and a delete.
	locked := []action{skip, skip, skip, skip}
	editable := []action{skip, overwrite, forward, skip}
	free := []action{forward, forward, forward, forward}
	for name, c := range map[string]struct {
		facts facts
		want  []action
	}{
		"the operator":             {deployed("deployments.apps", kube.LabelRole, kube.RoleOperator), locked},
		"another workload":         {deployed("daemonsets.apps"), locked},
		"a CRD":                    {deployed("customresourcedefinitions.apiextensions.k8s.io"), locked},
		"a binding":                {deployed("rolebindings.rbac.authorization.k8s.io"), locked},
		"a webhook":                {deployed("mutatingwebhookconfigurations.admissionregistration.k8s.io"), locked},
		"a webhook's Service":      {deployed("services"), locked},
		"a webhook's certificate":  {deployed("certificates.cert-manager.io"), locked},
		"devloop's own Secret":     {deployed("secrets", kube.LabelRole, kube.RoleRecord), locked},
		"a Helm release":           {deployed("secrets", "owner", "helm"), locked},
		"the operator's namespace": {deployed("namespaces"), editable},
		"the operator's ConfigMap": {deployed("configmaps"), editable},
		"a dependency's resource":  {deployed("prometheuses.monitoring.coreos.com", kube.LabelRole, kube.RoleDependency), editable},
		"a sample":                 {deployed("widgets.example.com"), free},
		"the operator's pod":       {facts{object: object("pods", kube.LabelRole, kube.RoleOperator)}, free},
		"the test's binding":       {facts{object: object("rolebindings.rbac.authorization.k8s.io")}, free},

		"the deleted operator": {facts{object: object("deployments.apps"), deployed: true, hidden: true, knownGone: true},
			[]action{skip, skip, notFound, notFound}},
		"the operator, after its namespace": {facts{object: object("deployments.apps"), deployed: true, hidden: true},
			[]action{skip, skip, notFound, skip}},
		"its deleted ConfigMap": {facts{object: object("configmaps"), deployed: true, hidden: true, knownGone: true},
			[]action{overwrite, overwrite, notFound, notFound}},
		"its CRD, with kept instances": {facts{object: object("customresourcedefinitions.apiextensions.k8s.io"), deployed: true, kept: true}, locked},

		"kept": {facts{object: object("pods"), kept: true}, []action{forward, forward, forward, withhold}},
		"kept and deleted": {facts{object: object("pods"), hidden: true, knownGone: true},
			[]action{replace, replace, notFound, notFound}},
		"a CRD of kept objects": {facts{object: object("customresourcedefinitions.apiextensions.k8s.io"), hidden: true, knownGone: true},
			[]action{overwrite, overwrite, notFound, notFound}},
		"kept, after its owner": {facts{object: object("pods"), hidden: true}, []action{replace, replace, notFound, withhold}},

		"set up before": {facts{object: object("namespaces"), setUp: true}, []action{adopt, forward, forward, forward}},
		"set up before, and kept": {facts{object: object("namespaces"), setUp: true, hidden: true, knownGone: true},
			[]action{adopt, adopt, notFound, notFound}},
		"set up before, and torn down": {facts{object: terminating(object("namespaces")), setUp: true},
			[]action{replace, replace, forward, forward}},
		"being removed by devloop": {facts{object: terminating(object("namespaces", kube.LabelScenarioOf, "id"))},
			[]action{replace, replace, forward, forward}},
		"deleted by this test": {facts{object: terminating(object("namespaces"))}, free},
	} {
		var got []action
		for _, v := range []verb{verbCreate, verbApply, verbChange, verbDelete} {
			c.facts.verb = v
			got = append(got, decide(c.facts))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got the actions %v, want %v", name, got, c.want)
		}
	}
}

func TestDecodeReadsEveryEncoding(t *testing.T) {
	codecs := scheme.Codecs
	var seen []string
	for _, info := range codecs.SupportedMediaTypes() {
		seen = append(seen, info.MediaTypeSubType)
		encode := func(object runtime.Object) []byte {
			var content bytes.Buffer
			must(t, codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion).Encode(object, &content))
			return content.Bytes()
		}
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "one", UID: "id"}, Data: map[string][]byte{"key": {0xff}}}
		if got := metadataOf(encode(secret)); got.Name != "one" || got.UID != "id" {
			t.Errorf("%s: read the metadata %v", info.MediaType, got)
		}
		var options metav1.DeleteOptions
		must(t, decode(encode(&metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}, GracePeriodSeconds: new(int64(3))}), &options))
		if len(options.DryRun) != 1 || *options.GracePeriodSeconds != 3 {
			t.Errorf("%s: read the options %v", info.MediaType, options)
		}
	}
	if got := strings.Join(seen, " "); got != "json yaml vnd.kubernetes.protobuf" {
		t.Errorf("tried %s", got)
	}
}
