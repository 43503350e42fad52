package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

// operatorAmong takes the variables of an operator called op in the namespace ns, and further objects.
func operatorAmong(t *testing.T, env, others string) (Operator, []Object) {
	t.Helper()
	objects, err := Decode("m.yaml", []byte(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: op, namespace: ns},
  spec: {template: {spec: {containers: [{name: manager, env: [`+env+"]}]}}}}\n---\n"+others))
	if err != nil {
		t.Fatal(err)
	}
	operator, objects, err := FindOperator(objects, config.Operator{})
	if err != nil {
		t.Fatal(err)
	}
	return operator, objects
}

func TestRepeatedVariable(t *testing.T) {
	const twice = "{name: A, value: stock}, {name: B, value: b}, {name: A, value: extra}"
	for _, c := range []struct {
		env      string
		override map[string]string
		want     string
	}{
		{twice, nil, "B=b A=extra"},
		{twice, map[string]string{"A": "mine"}, "B=b A=mine"},
		{"{name: A, value: one}, {name: B, value: '$$(A) $(A)'}, {name: A, value: '$(A),two'}, {name: C, value: '$(A)'}", nil,
			"DEVLOOP_EARLIER_0_A=one B=$$(A) $(DEVLOOP_EARLIER_0_A) A=$(DEVLOOP_EARLIER_0_A),two C=$(A)"},
	} {
		operator, _ := operatorAmong(t, c.env, "")
		var got []string
		for _, variable := range operator.With(config.Settings{Env: c.override}).Container().Env {
			got = append(got, variable.Name+"="+variable.Value)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s with %v: got %v, want %s", c.env, c.override, got, c.want)
		}
	}
}

func TestSidecarWithTheOperatorsImage(t *testing.T) {
	for _, c := range []struct{ containers, image, want string }{
		{"{name: op, image: p}, {name: metrics, image: p}", "", "op"},
		{"{name: proxy, image: q}, {name: op, image: p}, {name: metrics, image: p}", "p", "op"},
		{"{name: metrics, image: p}, {name: manager, image: p}", "p", "manager"},
	} {
		operator, _, err := FindOperator(deploymentWith(t, "{containers: ["+c.containers+"]}"), config.Operator{Image: c.image})
		if err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if got := operator.Container().Name; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestContainerNamedAfterTheMainPackage(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.com/shop/v2"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ main, containers, want string }{
		{"cmd/operator", "{name: a, image: shop-webhook}, {name: b, image: r.test/shop-operator:1}, {name: c, image: dns-operator}", "b"},
		{"cmd/webhook", "{name: a, image: p, command: [/webhook]}, {name: shop-old-webhook, image: q}", "a"},
		{".", "{name: a, image: shop-ui}, {name: b, image: shop}", "b"},
		{"cmd", "{name: cert-manager, image: p}, {name: b, image: q}", ""},
	} {
		operator, _, err := FindOperator(deploymentWith(t, "{containers: ["+c.containers+"]}"), config.Operator{Main: filepath.Join(dir, c.main)})
		if (err != nil) != (c.want == "") || err == nil && operator.Container().Name != c.want {
			t.Errorf("%+v: got %+v, %v", c, operator, err)
		}
	}
}

func TestScaledBy(t *testing.T) {
	for _, c := range []struct {
		kind, namespace, spec string
		want                  bool
	}{
		{"HorizontalPodAutoscaler", "ns", "scaleTargetRef: {kind: Deployment, name: op}", true},
		{"HorizontalPodAutoscaler", "other", "scaleTargetRef: {kind: Deployment, name: op}", false},
		{"HorizontalPodAutoscaler", "ns", "scaleTargetRef: {kind: StatefulSet, name: op}", false},
		{"ScaledObject", "ns", "scaleTargetRef: {name: op}", true},
		{"ScaledObject", "ns", "scaleTargetRef: {name: web}", false},
		{"VerticalPodAutoscaler", "ns", "targetRef: {kind: Deployment, name: op}", true},
		{"VerticalPodAutoscaler", "ns", "targetRef: {kind: Deployment, name: op}, updatePolicy: {updateMode: 'Off'}", false},
		{"RetryPolicy", "ns", "targetRef: {kind: Deployment, name: op}", false},
	} {
		operator, objects := operatorAmong(t, "", fmt.Sprintf("{apiVersion: a.test/v1, kind: %s, metadata: {name: a, namespace: %s}, spec: {%s}}", c.kind, c.namespace, c.spec))
		if got := operator.ScaledBy(objects[0].Unstructured); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
