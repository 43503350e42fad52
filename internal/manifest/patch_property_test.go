package manifest

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
)

// randomPod returns a pod's spec in which the operator's container is named manager.
func randomPod(r *rand.Rand) string {
	some := func(items ...string) string {
		r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		return strings.Join(items[:r.IntN(len(items)+1)], ", ")
	}
	container := func(name string) string {
		return fmt.Sprintf("{name: %s, image: %[1]s-image, %s}", name, some(
			"command: [/manager]", "args: ["+some("--leader-elect", "--leader-election=true", "--v=1", "--leader-election-id=a", "run")+"]",
			"env: ["+some("{name: A, value: a}", "{name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}")+"]",
			"volumeMounts: [{name: certs, mountPath: /certs}]", "securityContext: {readOnlyRootFilesystem: true}", "ports: [{containerPort: 80}]",
			"resources: {limits: {memory: 1Mi}, requests: {cpu: 1m}}", "readinessProbe: {tcpSocket: {port: 80}}", "startupProbe: {tcpSocket: {port: 80}}"))
	}
	containers := []string{container("manager"), container("proxy"), container("logs")}[:1+r.IntN(3)]
	r.Shuffle(len(containers), func(i, j int) { containers[i], containers[j] = containers[j], containers[i] })
	return "{containers: [" + strings.Join(containers, ", ") + "], " + some("volumes: [{name: certs, secret: {secretName: certs}}]",
		"securityContext: {runAsNonRoot: true}", "serviceAccountName: op", "nodeSelector: {a: b}") + "}"
}

// For any pod and settings, patching keeps every field that devloop has no need to change, and
// gives the same result each time.
func TestPatchingKeepsWhatWasWritten(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		text := randomPod(r)
		operator, written := operatorWith(t, text), operatorWith(t, text)
		settings := config.Settings{Args: []string{"--added"}, Env: map[string]string{"B": "set", "C": "set", "D": "set"}}
		supervision := Supervision{Image: "built", Entrypoint: "/ko-app/op", Secret: "s", Swap: r.IntN(2) == 0, Tap: r.IntN(2) == 0}
		patched := operator
		patched.Deployment = operator.WithoutElection().With(settings).Supervised(supervision)
		pod, was, c, old := patched.Deployment.Spec.Template.Spec, written.Deployment.Spec.Template.Spec, patched.Container(), written.Container()

		others := func(pod corev1.PodSpec) corev1.PodSpec {
			pod.Containers = slices.DeleteFunc(slices.Clone(pod.Containers), func(c corev1.Container) bool { return c.Name == "manager" })
			pod.Volumes = append([]corev1.Volume{}, pod.Volumes[:len(was.Volumes)]...)
			return pod
		}
		variables := map[string]corev1.EnvVar{}
		for _, variable := range c.Env {
			variables[variable.Name] = variable
		}
		elects := func(arg string) bool { return arg == "--leader-elect" || strings.HasPrefix(arg, "--leader-election=") }
		for claim, holds := range map[string]bool{
			"the original is unchanged":      reflect.DeepEqual(operator, written),
			"the result is the same again":   reflect.DeepEqual(patched.Deployment, operator.WithoutElection().With(settings).Supervised(supervision)),
			"the rest of the pod stays":      cmp.Equal(others(pod), others(was)),
			"security, ports, requests stay": cmp.Equal(c.SecurityContext, old.SecurityContext) && cmp.Equal(c.Ports, old.Ports) && cmp.Equal(c.Resources.Requests, old.Resources.Requests),
			"one replica runs the new image": *patched.Deployment.Spec.Replicas == 1 && c.Image == "built",
			"each variable is set once":      len(variables) == len(c.Env) && variables["B"] == corev1.EnvVar{Name: "B", Value: "set"},
			"no election is on":              !slices.Contains(c.Args, "--leader-elect") && !slices.Contains(c.Args, "--leader-election=true"),
			"other arguments stay in order":  slices.Equal(slices.DeleteFunc(slices.Clone(c.Args), elects), append(slices.DeleteFunc(slices.Clone(old.Args), elects), "--added")),
			"each new mount has its volume": !slices.ContainsFunc(c.VolumeMounts[len(old.VolumeMounts):], func(m corev1.VolumeMount) bool {
				return !slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
			}),
		} {
			if !holds {
				t.Fatalf("seed %d: it is false that %s, with %+v for %s", seed, claim, supervision, text)
			}
		}
	}
}
