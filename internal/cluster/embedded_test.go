package cluster_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var programs = []string{"etcd", "kube-apiserver", "kube-controller-manager"}

func TestEmbeddedLifecycle(t *testing.T) {
	cache, err := testenv.ControlPlane()
	must(t, err)
	p := newProject(t, config.ProviderAuto)
	p.CacheDir = cache
	p.Env = append(p.Env, "PATH="+t.TempDir(), "ETCD_NAME=not-for-this-etcd")
	testEmbedded(t, p)
}

// TestEmbeddedFromModules takes about ten minutes with cold caches. DEVLOOP_TEST_CACHE names a
// folder in which to keep the programs.
func TestEmbeddedFromModules(t *testing.T) {
	if os.Getenv("DEVLOOP_TEST_COMPILE") != "1" {
		t.Skip("set DEVLOOP_TEST_COMPILE=1 to compile the control plane")
	}
	p := newProject(t, config.ProviderEmbedded)
	p.Env = append(p.Env, "KUBEBUILDER_ASSETS=")
	if dir := os.Getenv("DEVLOOP_TEST_CACHE"); dir != "" {
		p.CacheDir = dir
	}
	testEmbedded(t, p)
}

func testEmbedded(t *testing.T, p *project) {
	ctx := t.Context()
	c := p.ensure()
	wantText(t, p.takeProgress(), "creating the embedded cluster")
	if info, _ := cluster.Recorded(p.StateDir); info != c.Info() || info.Provider != config.ProviderEmbedded || c.Images() != nil {
		t.Errorf("recorded %+v for %+v", info, c.Info())
	}
	version, err := p.client().Discovery().ServerVersion()
	must(t, err)
	if !strings.HasPrefix(version.GitVersion, "v1."+version.Minor+".") {
		t.Errorf("the server's version is %#v", version)
	}
	core := p.client().CoreV1()
	kept, err := core.ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}, metav1.CreateOptions{})
	must(t, err)
	wantKept := func() {
		t.Helper()
		_, err := p.client().CoreV1().ConfigMaps("default").Get(ctx, kept.Name, metav1.GetOptions{})
		must(t, err)
	}

	t.Log("a ServiceAccount's token is accepted, and RBAC applies to it")
	token, err := core.ServiceAccounts("default").CreateToken(ctx, "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err)
	asAccount := rest.AnonymousClientConfig(p.restConfig())
	asAccount.BearerToken = token.Status.Token
	_, err = kubernetes.NewForConfigOrDie(asAccount).CoreV1().Secrets("default").List(ctx, metav1.ListOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("listing secrets: %v, want Forbidden", err)
	}
	wantEtcdClosed(t, p)

	t.Log("namespaces are deleted, and owned objects collected")
	doomed, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "doomed"}}, metav1.CreateOptions{})
	must(t, err)
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: doomed.Name, UID: doomed.UID}}
	owned := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owned", OwnerReferences: owners}}
	_, err = core.ConfigMaps("default").Create(ctx, owned, metav1.CreateOptions{})
	must(t, err)
	must(t, core.Namespaces().Delete(ctx, doomed.Name, metav1.DeleteOptions{}))
	testenv.Eventually(t, "the namespace's dependent to go", func() error {
		if _, err := core.ConfigMaps("default").Get(ctx, "owned", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is not gone"), err)
		}
		return nil
	})

	t.Log("running processes are reused")
	before := pids(p)
	p.ensure()
	if after := pids(p); !slices.Equal(before, after) {
		t.Errorf("the pids went from %v to %v", before, after)
	}

	t.Log("a dead process comes back, and the kubeconfig stays good")
	kill(t, p, "kube-controller-manager")
	must(t, c.Ensure(ctx))
	_, err = core.ConfigMaps("default").Get(ctx, kept.Name, metav1.GetOptions{})
	must(t, err)

	t.Log("after a reboot the data is there, even with the record damaged and the ports taken")
	kill(t, p, programs...)
	p.damageRecord()
	api, etcd := cluster.EmbeddedPorts(p.Options)
	for _, address := range append(etcd, api) {
		testenv.Eventually(t, "the port to be free", func() error {
			listener, err := net.Listen("tcp", address)
			if err == nil {
				t.Cleanup(func() { _ = listener.Close() })
			}
			return err
		})
	}
	p.ensure()
	wantText(t, p.takeProgress(), "restarting the embedded cluster")
	wantKept()

	t.Log("the processes are ended, even with the state lost")
	before = pids(p)
	p.loseState()
	p.wantDeleted(true)
	for _, pid := range before {
		testenv.Eventually(t, "the process to be gone", func() error {
			if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
				return fmt.Errorf("pid %d is still there", pid)
			}
			return nil
		})
	}
	p.wantDeleted(false)
}

// wantEtcdClosed checks that etcd accepts the API server's certificate, and refuses a client with the administrator's
// certificate or with none.
func wantEtcdClosed(t *testing.T, p *project) {
	t.Helper()
	pki := filepath.Join(p.StateDir, "embedded", "pki")
	_, addresses := cluster.EmbeddedPorts(p.Options)
	for name, want := range map[string]bool{"etcd": true, "admin": false, "": false} {
		tlsConfig, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(pki, "etcd-ca.crt")}})
		must(t, err)
		if name != "" {
			pair, err := tls.LoadX509KeyPair(filepath.Join(pki, name+".crt"), filepath.Join(pki, name+".key"))
			must(t, err)
			tlsConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		}
		client := http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}}
		for _, address := range addresses {
			response, err := client.Get("https://" + address + "/version")
			if err == nil {
				must(t, response.Body.Close())
			}
			if (err == nil) != want {
				t.Errorf("etcd at %s with the certificate %q: %v", address, name, err)
			}
		}
	}
}

func pids(p *project) (pids []int) {
	for _, name := range programs {
		pid := cluster.EmbeddedPID(p.Options, name)
		if pid == 0 {
			p.t.Fatalf("%s is not running", name)
		}
		pids = append(pids, pid)
	}
	return pids
}

func kill(t *testing.T, p *project, names ...string) {
	t.Helper()
	running := pids(p)
	// Kill in the reverse order of starting: a program may exit by itself once the one that it needs is gone.
	for _, name := range slices.Backward(names) {
		must(t, syscall.Kill(running[slices.Index(programs, name)], syscall.SIGKILL))
		testenv.Eventually(t, name+" to end", func() error {
			if pid := cluster.EmbeddedPID(p.Options, name); pid != 0 {
				return fmt.Errorf("pid %d is running", pid)
			}
			return nil
		})
	}
}

func TestEmbeddedShowsWhyAProgramEnded(t *testing.T) {
	p := newProject(t, config.ProviderEmbedded)
	assets := t.TempDir()
	for _, name := range programs {
		must(t, os.WriteFile(filepath.Join(assets, name), []byte("#!/bin/sh\necho the disk is full >&2\nexit 1\n"), 0o755))
	}
	p.Env = append(p.Env, "KUBEBUILDER_ASSETS="+assets)
	wantError(t, p.open().Ensure(t.Context()), "etcd exited", "the disk is full", "devloop down")
}
