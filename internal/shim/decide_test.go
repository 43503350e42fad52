package shim

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

func TestDecideEngine(t *testing.T) {
	c := newSuite(t, onKind).rules()
	for want, commands := range map[string][]string{
		"skip": {
			"build -t any:1 .", "build --no-cache . --tag=any", "buildx build --platform linux/arm64 --load -f ./Dockerfile -t any .",
			"--context desktop image build -qt any .", "push op:test", "push docker.io/library/controller:v2", "tag localhost/op:test other",
			"save -o op.tar op:test", "image inspect -f {{.Id}} op:test", "rmi -f op:test", "image rm op:test",
		},
		"run": {
			"", "version", "build -t helper test/helper", "build -f test/helper/Dockerfile -t controller .", "build --target debug .",
			"build --build-arg MAIN=./cmd/agent -t agent .", "build -o out .", "build -f - .", "push op:other", "tag helper op:test",
			"save -o all.tar op:test helper", "save", "inspect helper", "container inspect op:test", "run --rm controller:v1", "pull op:test",
			"ps -a --filter label=io.x-k8s.kind.cluster", "ps -a --filter label=io.x-k8s.kind.cluster=dev", "stop dev-worker",
		},
		"refuse": {
			"run --rm -e A=b op:test --help", "ps -a --filter label=io.x-k8s.kind.cluster=e2e --format {{.Names}}",
			"run --name e2e-control-plane --label io.x-k8s.kind.cluster=e2e node", "exec --privileged dev-control-plane cat /etc/kubernetes/admin.conf",
		},
	} {
		for _, command := range commands {
			got := "run"
			if d, err := c.decideEngine(strings.Fields(command)); err != nil {
				got = "refuse"
			} else if d.reason != "" {
				got = "skip"
			}
			if got != want {
				t.Errorf("docker %s: %s, want %s", command, got, want)
			}
		}
	}
}

func TestAnUnreadableDockerfileIsTheOperatorsOnlyInAPlainBuild(t *testing.T) {
	s := newSuite(t, onKind)
	s.write("Dockerfile", "FROM golang\nRUN ./hack/build.sh\n")
	for command, want := range map[string]bool{"build .": true, "build --build-arg WHAT=helper .": false, "build -f Dockerfile test": false} {
		if got := s.rules().buildsOperator(parseEngine(strings.Fields(command)), s.dir); got != want {
			t.Errorf("docker %s builds the operator: %t, want %t", command, got, want)
		}
	}
}

func TestDecideKubectlAndHelm(t *testing.T) {
	const url = "https://github.com/cert-manager/cert-manager/releases/download/v1.21.1/cert-manager.yaml"
	always := []api.CertManager{"", api.CertManagerInstalled, api.CertManagerReplaced}
	s := newSuite(t, onKind)
	s.Project.Manifests = append(s.Project.Manifests, config.Manifest{Helm: &config.Helm{Chart: filepath.Join(s.dir, "charts", "op")}})
	for command, skippedWith := range map[string][]api.CertManager{
		"kubectl apply -f " + url: always[1:],
		"kubectl --context a delete --filename=" + strings.Replace(url, "cert-manager", "jetstack", 1): always[1:],
		"kubectl apply -f " + url + " -f issuer.yaml":                                                  nil,
		"kubectl wait deploy/cert-manager-webhook --for condition=Available --namespace cert-manager":  always[2:],
		"kubectl -ncert-manager rollout status deploy/cert-manager":                                    always[2:],
		"kubectl get secret cert-manager -n test":                                                      nil,
		"kubectl apply --server-side -k config/default/":                                               always,
		"kubectl apply --dry-run=server -k config/default":                                             nil,
		"kubectl apply -k config/samples":                                                              nil,
		"helm install certs jetstack/cert-manager --set crds.enabled=true":                             always[1:],
		"helm uninstall -n cert-manager cert-manager":                                                  always[1:],
		"helm upgrade --install --wait -n system other ./charts/op":                                    always,
		"helm install -g dist/chart":                                                                   always,
		"helm uninstall op":                                                                            always,
		"helm uninstall mine":                                                                          always,
		"helm install minio charts/minio":                                                              nil,
		"helm template op charts/op":                                                                   nil,
		"helm test op":                                                                                 nil,
	} {
		for _, certManager := range always {
			c, words := s.rules(), strings.Fields(command)
			c.CertManager, c.made.CertManager = certManager, true
			d := c.decideKubectl(parseKubectl(words[1:]))
			if words[0] == "helm" {
				d = c.decideHelm(parseHelm(words[1:]))
			}
			if want := slices.Contains(skippedWith, certManager); want != (d.reason != "") {
				t.Errorf("%s, with cert-manager %q: reason %q, want skipped = %t", command, certManager, d.reason, want)
			}
		}
	}
}

func TestDecideGoals(t *testing.T) {
	s := newSuite(t, onKind)
	for command, want := range map[string]string{
		"docker-build IMG=a:1": "docker-build", "docker-build TOOL=$(shell_engine)": "docker-build", "docker-push": "docker-push",
		"install": "install", "deploy": "deploy", "deploy-secure": "deploy-secure", "undeploy": "undeploy", "kind-down": "kind-down",
		"test-e2e": "docker-build install deploy",
		// These make another image, run tests, or do more than deploy the operator.
		"docker-build FILE=test/helper/Dockerfile": "", "docker-push IMG=helper": "", "helper-image": "", "image-build": "",
		"uninstall": "", "deploy-samples": "", "deploy-and-probe": "", "tool": "", "docker-buildx": "",
	} {
		words := strings.Fields(command)
		var got []string
		for _, d := range (goals{s.rules(), config.ReadMakefile(s.dir, nil, variables(words)), s.dir}).skipped(words[0], map[string]bool{}) {
			got = append(got, d.words...)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("make %s: skipped %q, want %q", command, got, want)
		}
	}
}

func TestSkipReason(t *testing.T) {
	const runs, metrics = "Manager/Manager/should run successfully", "Manager/Manager/should ensure the metrics endpoint is serving metrics"
	for _, test := range []struct {
		spec    string
		cluster api.Cluster
		mode    config.Mode
		want    string
	}{
		{runs, onKind, config.ModePod, ""},
		{runs, onKind, config.ModeHost, ""},
		{runs, onEmbedded, config.ModeHost, "--cluster kind"},
		{runs, onExisting, config.ModeHost, "cluster.registry"},
		{"controller/Operator/should run successfully", onEmbedded, config.ModeHost, "--cluster kind"},
		{metrics, onKind, config.ModePod, ""},
		{metrics, onKind, config.ModeDebug, "devloop mode pod"},
		{"Manager/Manager/should provisioned cert-manager", onEmbedded, config.ModeHost, ""},
		{"Manager/Backup/should run successfully", onEmbedded, config.ModeHost, ""},
		{"Manager/Manager/a job/should run successfully", onEmbedded, config.ModeHost, ""},
	} {
		got := SkipReason(strings.ReplaceAll(test.spec, "/", " "), test.cluster, test.mode)
		if !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s on %s in mode %s: %q, want %q", test.spec, test.cluster.Provider, test.mode, got, test.want)
		}
	}
}
