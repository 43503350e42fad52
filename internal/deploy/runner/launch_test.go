package runner

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

type files = map[string][]byte

func resolverFor(t *testing.T, podSpec string) resolver {
	t.Helper()
	objects, err := manifest.Decode("m.yaml", []byte("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: op, namespace: ns}\n"+
		"spec: {template: {metadata: {labels: {app: x}}, spec: "+podSpec+"}}"))
	if err != nil {
		t.Fatal(err)
	}
	operator, _, err := manifest.FindOperator(objects, config.Operator{})
	if err != nil {
		t.Fatal(err)
	}
	stored := map[string]map[string][]byte{
		"ConfigMap settings": {"colour": []byte("red"), "empty": nil},
		"Secret cert":        {"tls.crt": []byte("CERT"), "tls.key": []byte("KEY")},
	}
	pod := &corev1.Pod{ObjectMeta: operator.Deployment.Spec.Template.ObjectMeta}
	return resolver{operator: operator, root: "/tmp/project/host/root", pod: pod, read: func(kind, name string) (map[string][]byte, error) {
		if data, ok := stored[kind+" "+name]; ok {
			return data, nil
		}
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: kind}, name)
	}}
}

func TestResolveGivesWhatTheKubeletWould(t *testing.T) {
	r := resolverFor(t, `{serviceAccountName: sa,
		volumes: [{name: cert, secret: {secretName: cert, items: [{key: tls.crt, path: sub/server.crt}]}}, {name: settings, configMap: {name: settings}},
			{name: scratch, emptyDir: {}}, {name: absent, secret: {secretName: absent, optional: true}}],
		containers: [{name: m, resources: {limits: {memory: 3Mi, cpu: 500m}},
			args: [--cert=/etc/cert/sub/server.crt, --other, /etc/certs, "--both=/etc/colour,/tmp/x", "--in=$(NS)/$$(NS)/$(NONE)", "--kubeconfig=$(KUBECONFIG)"],
			envFrom: [{configMapRef: {name: settings}, prefix: S_}, {secretRef: {name: absent, optional: true}}],
			env: [{name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}, {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}},
				{name: SA, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}, {name: KEY, valueFrom: {secretKeyRef: {name: cert, key: tls.key}}},
				{name: UNSET, valueFrom: {configMapKeyRef: {name: settings, key: none, optional: true}}}, {name: DIR, value: "/etc/cert/$(S_colour)"},
				{name: MEM, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}, {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}],
			volumeMounts: [{name: cert, mountPath: /etc/cert}, {name: settings, mountPath: /etc/colour, subPath: colour}, {name: scratch, mountPath: /tmp},
				{name: absent, mountPath: /absent}]}]}`)
	got, err := r.resolve([]string{"/manager"}, map[string]string{"KUBECONFIG": "/tmp/project/host/kubeconfig"})
	if err != nil {
		t.Fatal(err)
	}
	want := launch{
		Command: []string{"/manager", "--cert=" + r.root + "/etc/cert/sub/server.crt", "--other", "/etc/certs", "--both=" + r.root + "/etc/colour," + r.root + "/tmp/x",
			"--in=ns/$(NS)/$(NONE)", "--kubeconfig=/tmp/project/host/kubeconfig"},
		Env: []string{"APP=x", "CPU=1", "DIR=" + r.root + "/etc/cert/red", "KEY=KEY", "KUBECONFIG=/tmp/project/host/kubeconfig", "MEM=3", "NS=ns", "SA=sa",
			"S_colour=red", "S_empty="},
		Volumes: []volume{{Path: "/etc/cert", Files: files{"sub/server.crt": []byte("CERT")}, Follows: true},
			{Path: "/etc/colour", Files: files{".": []byte("red")}}, {Path: "/tmp", Files: files{}}, {Path: "/absent", Files: files{}, Follows: true}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}

	root := filepath.Join(t.TempDir(), "root")
	if err := writeVolumes(root, got.Volumes); err != nil {
		t.Fatal(err)
	}
	if content, err := os.ReadFile(filepath.Join(root, "etc/colour")); string(content) != "red" {
		t.Errorf("the mounted file holds %q: %v", content, err)
	}
}

func TestAContainersHomeIsNotTheUsers(t *testing.T) {
	r := resolverFor(t, `{containers: [{name: m, env: [{name: HOME, value: /root}], args: ["--kubeconfig=$(HOME)/.kube/config"]}]}`)
	r.root = t.TempDir()
	own := filepath.Join(r.root, "root")
	got, err := r.resolve([]string{"m"}, map[string]string{"HOME": r.root + containerHome})
	if err != nil {
		t.Fatal(err)
	}
	want := launch{Command: []string{"m", "--kubeconfig=" + own + "/.kube/config"}, Env: []string{"HOME=" + own}, Home: own}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
	if err := got.makeHome("kubeconfig"); err != nil {
		t.Fatal(err)
	}
	if target, err := os.Readlink(own + "/.kube/config"); target != "kubeconfig" {
		t.Errorf("its default kubeconfig leads to %q: %v", target, err)
	}

	r.userHome = true
	if withUserHome, err := r.resolve([]string{"m"}, map[string]string{}); err != nil || withUserHome.Home != "" || !cmp.Equal(withUserHome.Env, []string{"HOME=/root"}) {
		t.Errorf("with HOME set in operator.host.env: %+v, %v", withUserHome, err)
	}
}

func TestResolveNamesWhatIsMissing(t *testing.T) {
	for container, want := range map[string]string{
		`env: [{name: A, valueFrom: {secretKeyRef: {name: cert, key: none}}}]`: `variable A: Secret cert has no key "none"`,
		`envFrom: [{configMapRef: {name: none}}]`:                              `"none" not found`,
		`volumeMounts: [{name: none, mountPath: /x}]`:                          "volume none",
	} {
		_, err := resolverFor(t, "{containers: [{name: m, "+container+"}]}").resolve([]string{"m"}, map[string]string{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", container, err, want)
		}
	}
}

func TestMountedPathsInAConfigurationFileAreRewritten(t *testing.T) {
	r := resolverFor(t, `{volumes: [{name: cert, secret: {secretName: cert}}, {name: config, configMap: {name: config}}, {name: data, emptyDir: {}}],
		containers: [{name: m, args: [--config=/etc/op/config.yaml],
			volumeMounts: [{name: cert, mountPath: /etc/cert}, {name: config, mountPath: /etc/op}, {name: data, mountPath: /data}]}]}`)
	const written = "certDir: %[1]s/etc/cert\nkey: \"%[1]s/etc/cert/tls.key\"\noperand: /data\nurl: https://example.test/etc/cert\n"
	plain, secrets := fmt.Appendf(nil, written, ""), r.read
	r.read = func(kind, name string) (map[string][]byte, error) {
		if name == "config" {
			return map[string][]byte{"config.yaml": plain, "template.yaml": plain}, nil
		}
		return secrets(kind, name)
	}
	got, err := r.resolve([]string{"/manager"}, map[string]string{})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(fmt.Sprintf(written, r.root), string(got.Volumes[1].Files["config.yaml"])); diff != "" {
		t.Error(diff)
	}
	if other := got.Volumes[1].Files["template.yaml"]; string(other) != string(plain) {
		t.Errorf("a file that no argument names became:\n%s", other)
	}
}
