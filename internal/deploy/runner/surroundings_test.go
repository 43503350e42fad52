package runner

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

func TestOnlyPathsThatAreNotMountedAreRewritten(t *testing.T) {
	r := resolverFor(t, `{volumes: [{name: v, emptyDir: {}}], containers: [{name: m, args: [/work/cache, /work/certs/tls.crt, /data/inner/x],
		env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}],
		volumeMounts: [{name: v, mountPath: /work}, {name: v, mountPath: /work/certs/}, {name: v, mountPath: /data/inner}, {name: v, mountPath: /data}]}]}`)
	r.pod.Name, r.pod.UID = "op-abc", "123"
	r.mounted = mountable(r.operator.Container().VolumeMounts, []string{"/work/project"})
	got, err := r.resolve([]string{"m"}, map[string]string{})
	if err != nil {
		t.Fatal(err)
	}
	want := [][]string{{"/data", "/work/certs"}, {"m", r.root + "/work/cache", "/work/certs/tls.crt", "/data/inner/x"}, {"POD=op-abc", "UID=123"}}
	if diff := cmp.Diff(want, [][]string{r.mounted, got.Command, got.Env}); diff != "" {
		t.Error(diff)
	}
}

func TestVolumesFollowTheCluster(t *testing.T) {
	r := resolverFor(t, `{volumes: [{name: all, secret: {secretName: s}}, {name: deep, secret: {secretName: s, items: [{key: a, path: sub/a}]}}],
		containers: [{name: m, volumeMounts: [{name: all, mountPath: /all}, {name: all, mountPath: /all/fixed, subPath: a},
			{name: deep, mountPath: /deep}, {name: all, mountPath: /deep/sub/inner}]}]}`)
	r.root = t.TempDir()
	secret, unreadable := files{"a": []byte("1"), "gone": []byte("1"), "fixed": []byte("covered")}, error(nil)
	r.read = func(_, _ string) (map[string][]byte, error) { return secret, unreadable }
	l, err := r.resolve([]string{"m"}, map[string]string{})
	if err := errors.Join(err, writeVolumes(r.root, l.Volumes)); err != nil {
		t.Fatal(err)
	}
	secret = files{"a": []byte("2"), "new": []byte("2"), "fixed": []byte("covered")}
	err = r.refresh(l)
	secret, unreadable = nil, errors.New("no answer")
	if err := errors.Join(err, r.refresh(l)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"all/a": "2", "all/..data/new": "2", "all/new": "2", "all/fixed": "1", "deep/sub/a": "2", "deep/sub/inner/a": "2"} {
		if got, err := os.ReadFile(filepath.Join(r.root, name)); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
	// These are the link ..data, its folder, and the three keys.
	if entries, err := os.ReadDir(filepath.Join(r.root, "all")); len(entries) != 5 {
		t.Errorf("the volume holds %v: %v", entries, err)
	}
}

func TestARestartKeepsAnEmptyDirAndRenewsASubPath(t *testing.T) {
	r := resolverFor(t, `{volumes: [{name: s, secret: {secretName: s, defaultMode: 0755}}, {name: scratch, emptyDir: {}}],
		containers: [{name: m, volumeMounts: [{name: s, mountPath: /all}, {name: s, mountPath: /work/run.sh, subPath: a}, {name: scratch, mountPath: /work}]}]}`)
	r.root = t.TempDir()
	for _, content := range []string{"1", "2"} {
		r.read = func(_, _ string) (map[string][]byte, error) {
			return files{"a": []byte("#!/bin/sh\necho " + content)}, nil
		}
		l, err := r.resolve([]string{"m"}, map[string]string{})
		if err := errors.Join(err, writeVolumes(r.root, l.Volumes)); err != nil {
			t.Fatal(err)
		}
		script := exec.Command("sh", "-c", "all/a >>work/log && work/run.sh >>work/log")
		script.Dir = r.root
		if output, err := script.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	if log, err := os.ReadFile(filepath.Join(r.root, "work/log")); string(log) != "1\n1\n2\n2\n" {
		t.Errorf("the two runs wrote %q: %v", log, err)
	}
}

func TestValuesThatDependOnThePodsDefaults(t *testing.T) {
	r := resolverFor(t, `{volumes: [{name: s, configMap: {name: settings}}], initContainers: [{name: other, resources: {limits: {cpu: 7}}}],
		containers: [{name: m, workingDir: /app, resources: {limits: {cpu: 2}}, args: [--config=op.yaml, ./conf/colour, --name=op.yml, plain],
			env: [{name: OTHERS, valueFrom: {resourceFieldRef: {containerName: other, resource: limits.cpu}}},
				{name: REQUEST, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}],
			volumeMounts: [{name: s, mountPath: /app/op.yaml, subPath: colour}, {name: s, mountPath: /app/plain, subPath: colour}, {name: s, mountPath: /app/conf}]}]}`)
	r.mounted = []string{"/app/conf"}
	got, err := r.resolve([]string{"m"}, map[string]string{})
	want := [][]string{{"m", "--config=" + r.root + "/app/op.yaml", "/app/conf/colour", "--name=op.yml", "plain"}, {"OTHERS=7", "REQUEST=2"}}
	if diff := cmp.Diff(want, [][]string{got.Command, got.Env}); diff != "" {
		t.Error(diff, err)
	}
}

func TestLeaseHolders(t *testing.T) {
	l := leases{holders: map[string]bool{"op-abc": true, "laptop": false}}
	for identity, want := range map[string]string{"op-abc": "op-abc", "op-abc-external-controller": "op-abc", "op-abcd": "",
		"laptop_1234": "laptop", "laptop-control-plane_1234": "", "": ""} {
		if got := l.holderOf(identity); got != want {
			t.Errorf("%q is held by %q, want %q", identity, got, want)
		}
	}
}

func TestAdviceNamesWhatTheHostLacks(t *testing.T) {
	operator := withAPIAccess(resolverFor(t, `{volumes: [{name: plugins, emptyDir: {}}, {name: data, persistentVolumeClaim: {claimName: data}}],
		initContainers: [{name: fetch, volumeMounts: [{name: plugins, mountPath: /out}]}],
		containers: [{name: m, volumeMounts: [{name: v, mountPath: /etc/op}, {name: plugins, mountPath: /etc/op/plugins}, {name: data, mountPath: /data}]}]}`).operator)
	spec := &Spec{Dir: "/project", Operator: release.Operator{Settings: config.Operator{Name: config.FirstOperator}}}
	refused := &surroundings{spec: spec, operator: operator, root: "/state/root", refusal: errors.New("refused")}
	mounted := &surroundings{spec: spec, operator: operator, root: "/state/root", pod: &corev1.Pod{}, mounted: []string{"/etc/op", "/data", manifest.ServiceAccountPath}}
	for _, c := range []struct {
		s          *surroundings
		line, want string
	}{
		{refused, `{"error":"open /etc/op/colour: no such file or directory"}`, "is at /state/root/etc/op/colour"},
		{refused, "stat " + manifest.ServiceAccountPath + "/namespace: no such file or directory", "operator.host"},
		{refused, "unable to load in-cluster configuration", "--kubeconfig=$(KUBECONFIG)"},
		{refused, "unable to find leader election namespace", "turn its leader election off"},
		{refused, "open /etc/other: no such file or directory", ""},
		{refused, "open /state/root/etc/op/colour: no such file or directory", ""},
		{refused, "dial tcp: lookup db.team.svc: no such host", "--cluster kind"},
		{mounted, "open /etc/op/colour: no such file or directory", ""},
		{mounted, "dial tcp: lookup db.team.svc.cluster.local. on 127.0.0.53:53: server misbehaving", "devloop mode pod"},
		{mounted, "dial tcp: lookup db.ns: no such host", "it dials db.ns with a client that ignores HTTP_PROXY"},
		{mounted, "dial tcp: lookup db.monitoring: no such host", "it dials db.monitoring"},
		{mounted, "dial tcp 10.244.0.7:5432: i/o timeout", "it dials 10.244.0.7:5432"},
		{mounted, "dial tcp 192.0.2.1:443: i/o timeout", ""},
		{mounted, "dial tcp: lookup example.com: no such host", ""},
		{mounted, "open /etc/op/plugins/a.so: no such file or directory", "the container fetch runs only in the pod"},
		{refused, "open /state/root/data/db: no such file or directory", "/data/db in the volume data, which starts empty"},
		{refused, `Config File "config" Not Found in "[/etc/op]"`, "is at /state/root/etc/op"},
		{refused, "lookup table: open /etc/op/table: no such file or directory", "is at /state/root/etc/op/table"},
		{mounted, "dial tcp: lookup example.test: no such host", ""},
		{mounted, "failed to lookup owner: not found", ""},
		{mounted, "listen tcp :8080: bind: address already in use", "is taken"},
	} {
		if got := c.s.advise(c.line); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", c.line, got, c.want)
		}
	}
}
