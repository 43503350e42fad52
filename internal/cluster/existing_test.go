package cluster

import (
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/config"
)

func TestChooseArch(t *testing.T) {
	// A node is "OS/ARCH", and "!" after it is a taint.
	for _, tt := range []struct {
		nodes, preferred, want string
		notice                 bool
	}{
		{"linux/arm64", "amd64", "arm64", false},
		{"linux/arm64 windows/amd64", "amd64", "arm64", false},
		{"linux/arm64 linux/arm64 linux/amd64", "amd64", "amd64", true},
		{"linux/arm64 linux/s390x linux/s390x", "amd64", "s390x", true},
		{"linux/amd64! linux/arm64", "amd64", "arm64", true},
		{"linux/arm64!", "amd64", "arm64", false},
		{"", "arm64", "amd64", true},
	} {
		var nodes []corev1.Node
		for word := range strings.FieldsSeq(tt.nodes) {
			var n corev1.Node
			platform, tainted := strings.CutSuffix(word, "!")
			n.Status.NodeInfo.OperatingSystem, n.Status.NodeInfo.Architecture, _ = strings.Cut(platform, "/")
			if tainted {
				n.Spec.Taints = []corev1.Taint{{Effect: corev1.TaintEffectNoSchedule}}
			}
			nodes = append(nodes, n)
		}
		if arch, notice := chooseArch(nodes, "", tt.preferred); arch != tt.want || (notice != "") != tt.notice {
			t.Errorf("%q: got %s and the notice %q; want %s", tt.nodes, arch, notice, tt.want)
		}
	}
}

func TestExtract(t *testing.T) {
	home := t.TempDir()
	writeFile(t, filepath.Join(home, "kube", "ca.pem"), "the CA")
	writeFile(t, filepath.Join(home, "kube", "token"), "the token")
	writeFile(t, filepath.Join(home, "kube", "config"), `
current-context: prod
clusters:
  - {name: prod, cluster: {server: "https://prod.invalid"}}
  - {name: dev, cluster: {server: "https://dev.invalid", certificate-authority: ca.pem}}
users:
  - {name: prod, user: {token: prod-secret}}
  - {name: dev, user: {tokenFile: token}}
  - {name: old, user: {auth-provider: {name: oidc}}}
contexts:
  - {name: prod, context: {cluster: prod, user: prod}}
  - {name: dev, context: {cluster: dev, user: dev}}
  - {name: old, context: {cluster: dev, user: old}}
  - {name: dangling, context: {cluster: gone, user: dev}}
`)
	extract := func(file, context string) ([]byte, error) {
		s, err := Options{Env: []string{"HOME=" + home}, Config: config.Cluster{Kubeconfig: file, Context: context}}.source()
		if err != nil {
			return nil, err
		}
		return s.extract()
	}
	for context, want := range map[string]string{
		"": "cluster.context", "de": `["dangling" "dev" "old" "prod"]`, "old": "exec credential plugin", "dangling": "gone",
	} {
		_, err := extract("~/kube/config", context)
		checkError(t, err, want)
	}
	_, err := extract("~/absent", "dev")
	checkError(t, err, "no such file")

	content, err := extract("~/kube/config", "dev")
	checkError(t, err, "")
	if strings.Contains(string(content), "prod") {
		t.Errorf("another context was copied:\n%s", content)
	}
	got, err := clientcmd.RESTConfigFromKubeConfig(content)
	checkError(t, err, "")
	if got.Host != "https://dev.invalid" || string(got.CAData) != "the CA" || got.BearerTokenFile != filepath.Join(home, "kube", "token") {
		t.Errorf("the copy is:\n%s", content)
	}
}
