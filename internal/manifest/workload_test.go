package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

func TestFindOperatorAmongWorkloads(t *testing.T) {
	workload := func(kind, name, image string) string {
		return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {template: {spec: {containers: [{name: c, image: %s}]}}}}\n", kind, name, image)
	}
	twins := workload("Deployment", "controller", "op") + workload("Deployment", "webhook", "op")
	for _, c := range []struct{ manifests, name, image, want string }{
		{twins, "", "op", "or operator.deployment"},
		{twins, "webhook", "", "found webhook"},
		{twins, "hook", "", "one of: controller, webhook"},
		{workload("StatefulSet", "old", "op"), "", "", "found old"},
		{workload("StatefulSet", "database", "db") + workload("Deployment", "new", "op"), "", "", "found new"},
		{workload("DaemonSet", "agent", "op") + workload("Deployment", "database", "db"), "", "op", "found agent"},
		{twins + workload("DaemonSet", "agent", "controller"), "", "", "cannot tell"},
		{"{apiVersion: v1, kind: ServiceAccount, metadata: {name: theirs}}", "", "", "found made as theirs"},
		{"{apiVersion: v1, kind: ConfigMap, metadata: {name: any}}", "", "", "found made as made"},
	} {
		objects, err := Decode("m.yaml", []byte(c.manifests))
		if err != nil {
			t.Fatal(err)
		}
		objects, _ = WithWorkload(objects, "made")
		operator, rest, err := FindOperator(objects, config.Operator{Deployment: c.name, Image: c.image})
		got := fmt.Sprint(err)
		if err == nil && len(rest) == len(objects)-1 {
			got = "found " + operator.Deployment.Name + " as " + operator.Deployment.Spec.Template.Spec.ServiceAccountName
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("with the name %q and the image %q in\n%s\ngot %q; want %q", c.name, c.image, c.manifests, got, c.want)
		}
	}
}
