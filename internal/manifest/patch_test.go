package manifest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func deploymentWith(t *testing.T, podSpec string) []Object {
	t.Helper()
	objects, err := Decode("m.yaml", []byte("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: op, namespace: ns}\nspec: {replicas: 3, template: {spec: "+podSpec+"}}"))
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func operatorWith(t *testing.T, podSpec string) Operator {
	t.Helper()
	operator, _, err := FindOperator(deploymentWith(t, podSpec), config.Operator{})
	if err != nil {
		t.Fatal(err)
	}
	return operator
}

func TestFindOperator(t *testing.T) {
	for _, c := range []struct{ containers, image, want string }{
		{`{name: only, image: x}`, "", "only"},
		{`{name: proxy, image: p}, {name: op, image: "controller:latest"}`, "", "op"},
		{`{name: proxy, image: p}, {name: manager, image: x}`, "", "manager"},
		{`{name: manager, image: p}, {name: op, image: "host:5000/team/op:v1@sha256:00"}`, "host:5000/team/op", "op"},
		{`{name: a, image: p}, {name: b, image: q}`, "", "set operator.image"},
		{`{name: a, image: p}`, "other", "p (container a of Deployment op)"},
		{`{name: a, image: p, command: [/bin/sh, -c, run]}`, "", "through /bin/sh"},
		{`{name: a, imagee: p}`, "", "m.yaml:1: Deployment op"},
	} {
		operator, rest, err := FindOperator(deploymentWith(t, "{containers: ["+c.containers+"]}"), config.Operator{Image: c.image})
		if err != nil && (!strings.Contains(c.want, " ") || !strings.Contains(err.Error(), c.want)) || err == nil && (operator.Container().Name != c.want || len(rest) != 0) {
			t.Errorf("%s with image %q: got %v, %v; want %s", c.containers, c.image, operator.Deployment, err, c.want)
		}
	}
}

func TestWithoutElection(t *testing.T) {
	for args, want := range map[string]string{
		"--leader-elect --v=1":                         "--v=1",
		"-enable-leader-election":                      "",
		"--leader-election=true x":                     "--leader-election=false x",
		"--leader-elect true x":                        "--leader-elect=false x",
		"--leader-election-namespace=a --leader-elect": "--leader-election-namespace=a",
	} {
		if got := strings.Join(withoutElection(strings.Fields(args)), " "); got != want {
			t.Errorf("%q became %q, want %q", args, got, want)
		}
	}
}

func TestSupervised(t *testing.T) {
	operator := operatorWith(t, `{securityContext: {runAsNonRoot: true}, containers: [
		{name: proxy, image: p, imagePullPolicy: Always, livenessProbe: {tcpSocket: {port: 1}}},
		{name: manager, image: x, imagePullPolicy: Always, command: [/manager, run], args: [-a], env: [{name: A, valueFrom: {fieldRef: {fieldPath: x}}}],
		 securityContext: {readOnlyRootFilesystem: true}, resources: {limits: {memory: 1Mi, cpu: 1m}},
		 livenessProbe: {tcpSocket: {port: 2}}, readinessProbe: {tcpSocket: {port: 2}, initialDelaySeconds: 5}}]}`)
	written := operator.Deployment.DeepCopy()
	for _, swap := range []bool{true, false} {
		got := operator.With(config.Settings{Args: []string{"-b"}, Env: map[string]string{"A": "1"}}).
			Supervised(Supervision{Image: "new", Entrypoint: "/ko-app/cmd", Secret: "s", Swap: swap})
		pod, before := got.Spec.Template.Spec, written.Spec.Template.Spec
		c := pod.Containers[1]
		if diff := cmp.Diff(before.Containers[0], pod.Containers[0]) + cmp.Diff(before.SecurityContext, pod.SecurityContext) +
			cmp.Diff(before.Containers[1].SecurityContext, c.SecurityContext) + cmp.Diff(written, operator.Deployment); diff != "" {
			t.Errorf("swap %v changed what it must not:\n%s", swap, diff)
		}
		if want := []string{wire.PodExecutable, "pod", "/ko-app/cmd", "/manager", "run", "-a", "-b"}; !slices.Equal(slices.Concat(c.Command, c.Args), want) {
			t.Errorf("swap %v: the command is %v %v, want %v", swap, c.Command, c.Args, want)
		}
		if c.Image != "new" || c.ImagePullPolicy != corev1.PullNever || *got.Spec.Replicas != 1 || c.Env[0] != (corev1.EnvVar{Name: "A", Value: "1"}) {
			t.Errorf("swap %v: got %d of %+v", swap, *got.Spec.Replicas, c)
		}
		if (c.LivenessProbe == nil) != swap || c.Resources.Limits.Cpu().IsZero() != swap || !swap && c.ReadinessProbe.InitialDelaySeconds != 0 {
			t.Errorf("swap %v: the probes and limits are wrong in %+v", swap, c)
		}
		if got, want := c.Resources.Limits.Memory().String(), map[bool]string{true: "65Mi", false: "1Mi"}[swap]; got != want {
			t.Errorf("swap %v: the memory limit is %s, want %s", swap, got, want)
		}
	}
}

func TestSupervisedKeepsLimitsAndTheTokensLife(t *testing.T) {
	operator := operatorWith(t, `{containers: [{name: manager, image: x, resources: {limits: {memory: 1Mi, cpu: 1m}}}]}`)
	pod := operator.Supervised(Supervision{Swap: true, KeepLimits: true, Tap: true}).Spec.Template.Spec
	if diff := cmp.Diff(operator.Container().Resources, pod.Containers[0].Resources); diff != "" {
		t.Error(diff)
	}
	if seconds := pod.Volumes[0].Projected.Sources[0].ServiceAccountToken.ExpirationSeconds; seconds == nil || *seconds != 3607 {
		t.Error("the token is not requested for 3607 seconds, so the API server will not extend it")
	}
}

func TestSupervisedMakesRoomForDelve(t *testing.T) {
	operator := operatorWith(t, `{resources: {limits: {memory: 2Mi}}, containers: [{name: manager, image: x, resources: {limits: {memory: 1Mi}}}]}`)
	for _, keep := range []bool{false, true} {
		pod := operator.Supervised(Supervision{Swap: true, Debug: true, KeepLimits: keep}).Spec.Template.Spec
		if own, whole := pod.Containers[0].Resources.Limits, pod.Resources.Limits; own.Memory().IsZero() == keep || whole.Memory().IsZero() == keep {
			t.Errorf("with KeepLimits %v, the container has the limits %v, and the pod %v", keep, own, whole)
		}
	}
}

func TestReads(t *testing.T) {
	operator := operatorWith(t, `{volumes: [{name: a, configMap: {name: mounted}}, {name: b, projected: {sources: [{secret: {name: projected}}]}}],
		containers: [{name: m, args: [--config-map=ns/named], envFrom: [{secretRef: {name: all}}], env: [{name: K, valueFrom: {configMapKeyRef: {name: key, key: k}}}]}]}`)
	for object, want := range map[string]bool{
		"ConfigMap ns mounted": true, "Secret ns projected": true, "Secret ns all": true, "ConfigMap ns key": true, "ConfigMap ns named": true,
		"Secret ns mounted": false, "ConfigMap other mounted": false, "ConfigMap ns unread": false, "Service ns named": false,
	} {
		part := strings.Fields(object)
		objects, err := Decode("o.yaml", fmt.Appendf(nil, "{apiVersion: v1, kind: %s, metadata: {namespace: %s, name: %s}}", part[0], part[1], part[2]))
		if err != nil {
			t.Fatal(err)
		}
		if got := operator.Reads(objects[0]); got != want {
			t.Errorf("Reads(%s) = %v", object, got)
		}
	}
}
