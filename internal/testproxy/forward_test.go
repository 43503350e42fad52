package testproxy

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/namespace"
)

func testIdentities(p *project) {
	t, ctx := p.t, p.t.Context()
	p.create("serviceaccounts default/reader", "ServiceAccount")
	p.create("configmaps default/guarded", "ConfigMap", "metadata: {labels: {"+kube.LabelRole+": record}}")
	test := p.start(p.begin("suite"), "test")
	token, err := test.typed.CoreV1().ServiceAccounts("default").CreateToken(ctx, "reader", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err)
	for want, change := range map[string]func(*rest.Config){
		"system:serviceaccount:default:reader": func(c *rest.Config) { c.BearerToken = token.Status.Token },
		"jane":                                 func(c *rest.Config) { c.Impersonate.UserName = "jane" },
		"":                                     func(c *rest.Config) { c.BearerToken = "" },
	} {
		config := rest.CopyConfig(test.config)
		change(config)
		client, refused := kubernetes.NewForConfigOrDie(config), apierrors.IsForbidden
		review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if want == "" {
			refused = apierrors.IsUnauthorized
		}
		if want == "" && !refused(err) || review.Status.UserInfo.Username != want {
			t.Errorf("the identity was %q, want %q: %v", review.Status.UserInfo.Username, want, err)
		}
		maps := client.CoreV1().ConfigMaps("default")
		_, createErr := maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "guarded"}}, metav1.CreateOptions{})
		if deleteErr := maps.Delete(ctx, "guarded", metav1.DeleteOptions{}); !refused(createErr) || !refused(deleteErr) {
			t.Errorf("%q was not refused: %v, %v", want, createErr, deleteErr)
		}
	}
	test.sees("configmaps default/guarded")
	test.wantNotes()
}

// kubelet follows a log for ever, prints a line for an exec, and echoes a port-forward.
func kubelet(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/containerLogs/") {
		_, _ = io.WriteString(w, "first line\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io", "portforward.k8s.io"}); err != nil {
		return
	}
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			switch stream.Headers().Get(corev1.StreamType) {
			case corev1.StreamTypeData:
				_, _ = io.Copy(stream, stream)
			case corev1.StreamTypeStdout:
				_, _ = io.WriteString(stream, "hello")
			}
			_ = stream.Close()
		}()
		return nil
	})
	if conn != nil {
		<-conn.CloseChan()
	}
}

func testStreams(p *project) {
	t, ctx := p.t, p.t.Context()
	node := httptest.NewTLSServer(http.HandlerFunc(kubelet))
	t.Cleanup(node.Close)
	p.create("nodes streams", "Node")
	status := fmt.Appendf(nil, `{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`,
		node.Listener.Addr().(*net.TCPAddr).Port)
	_, err := p.api.CoreV1().Nodes().Patch(ctx, "streams", types.MergePatchType, status, metav1.PatchOptions{}, "status")
	must(t, err)
	p.create("pods default/streams", "Pod", "spec: {nodeName: streams, containers: [{name: main, image: none}]}")
	test := p.start(p.begin("suite"), "test")

	log, err := test.typed.CoreV1().Pods("default").GetLogs("streams", &corev1.PodLogOptions{Follow: true}).Stream(ctx)
	must(t, err)
	if line, err := bufio.NewReader(log).ReadString('\n'); line != "first line\n" {
		t.Errorf("the log began with %q: %v", line, err)
	}
	// At this level kubectl says if it falls back from a WebSocket to SPDY.
	if out := test.kubectl("", "exec streams -v=4 -- true"); !strings.Contains(out, "hello") || strings.Contains(out, "fallback") {
		t.Errorf("exec printed %s", out)
	}
	conn, err := test.api.DialPod(ctx, "default", "streams", 80)
	must(t, err)
	_, err = io.WriteString(conn, "ping\n")
	must(t, err)
	if line, err := bufio.NewReader(conn).ReadString('\n'); line != "ping\n" {
		t.Errorf("the port-forward answered %q: %v", line, err)
	}
	// These reads return only if Close ends the streams.
	test.proxy.Close()
	_, _ = io.Copy(io.Discard, log)
	_, _ = io.Copy(io.Discard, conn)
}

// testGateway reaches the cluster under a path, with a credential plugin.
func testGateway(p *project) {
	t := p.t
	server, err := url.Parse(p.api.Config.Host)
	must(t, err)
	transport, err := rest.TransportFor(p.api.Config)
	must(t, err)
	next := http.StripPrefix("/clusters/one", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(server) }, Transport: transport})
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer from-plugin" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	}))
	t.Cleanup(gateway.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(path, []byte(`{current-context: work, contexts: [{name: work, context: {cluster: far, user: me}}],
 clusters: [{name: far, cluster: {server: "`+gateway.URL+`/clusters/one", insecure-skip-tls-verify: true}}],
 users: [{name: me, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: echo, args:
  ['{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"from-plugin"}}']}}}]}`), 0o600))
	p.cluster = &namespace.Cluster{StateDir: p.cluster.StateDir, Kubeconfig: path, Checkout: p.cluster.Checkout}

	test := p.start(p.begin("suite"), "test")
	test.create("configmaps default/far", "ConfigMap")
	test.fail("default")
	test.delete("configmaps default/far")
	test.lacks("configmaps default/far")
	p.sees("configmaps default/far")
	written, err := clientcmd.LoadFromFile(test.kubeconfig)
	must(t, err)
	if entry := written.Contexts["work"]; written.CurrentContext != "work" || entry.Cluster != "far" || entry.Namespace != "default" {
		t.Errorf("the kubeconfig has the contexts %v", written.Contexts)
	}
}

func testRunner(p *project) {
	t, ctx := p.t, p.t.Context()
	test := p.start(p.begin("suite"), "test")
	held := 0
	test.locked(func() {
		test.hold = func() {
			test.locked(func() { held++ })
			if _, err := p.api.CoreV1().Namespaces().Get(ctx, "runner", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				t.Errorf("the write was forwarded before the runner had answered: %v", err)
			}
		}
	})
	test.lacks("namespaces runner")
	test.namespace("runner")
	test.locked(func() {
		test.hold = nil
		if held != 1 {
			t.Errorf("the runner was asked %d times for two reads and a write", held)
		}
	})
	namespaces := test.typed.CoreV1().Namespaces()
	generated, err := namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "runner-"}}, metav1.CreateOptions{})
	must(t, err)
	_, err = namespaces.Update(ctx, generated, metav1.UpdateOptions{})
	must(t, err)
	_, err = namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "dry"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	must(t, err)
	test.create("configmaps runner/one", "ConfigMap", "data: {a: b}")
	test.create("configmaps default/runner", "ConfigMap")
	if _, err := test.try("namespaces kube-public", "Namespace", ""); !apierrors.IsAlreadyExists(err) {
		t.Errorf("creating a namespace that exists gave %v", err)
	}
	if _, err := test.try("configmaps runner/100%", "ConfigMap", ""); !apierrors.IsInvalid(err) {
		t.Errorf("an invalid name gave %v", err)
	}
	test.wantUsed(map[string]bool{"runner": true, generated.Name: true, "default": false, "kube-public": false})
	if fields := p.get("configmaps runner/one").GetManagedFields(); fields[0].Manager == kube.FieldManager {
		t.Error("the test's write has devloop's field manager")
	}
}
