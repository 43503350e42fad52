package test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/kind/pkg/apis/config/defaults"
	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
	kindcluster "sigs.k8s.io/kind/pkg/cluster"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// newOwner returns a folder whose private kubeconfig the test writes itself, to act as a cluster's owner. Call
// it before making the project, so that it is cleaned up after the project.
func newOwner(t testing.TB) *project {
	owner := &project{t: t, dir: t.TempDir(), env: os.Environ()}
	must(t, os.Mkdir(owner.path(config.StateDirName), 0o700))
	return owner
}

// listObjects lists the cluster's objects, except for events and for those that Kubernetes adds to every
// namespace.
func (p *project) listObjects() (objects []string) {
	p.t.Helper()
	client := p.kube()
	lists, err := client.Discovery().ServerPreferredResources()
	if !discovery.IsGroupDiscoveryFailedError(err) {
		must(p.t, err)
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, r := range list.APIResources {
			if items, err := client.Metadata.Resource(version.WithResource(r.Name)).List(p.t.Context(), metav1.ListOptions{}); err == nil &&
				r.Kind != "Event" {
				for _, item := range items.Items {
					if r.Kind == "ServiceAccount" && item.Name == "default" || r.Kind == "ConfigMap" && item.Name == "kube-root-ca.crt" {
						continue
					}
					objects = append(objects, fmt.Sprintf("%s %s/%s", r.Kind, item.Namespace, item.Name))
				}
			}
		}
	}
	return objects
}

// wantObjects waits until the cluster has exactly the objects in before. It allows new objects in kube-system
// unless they are devloop's, since a new cluster's own controllers are still creating some.
func (p *project) wantObjects(before []string) {
	p.t.Helper()
	// What Kubernetes derives from an object, such as a Service's endpoints, goes a little after it.
	testenv.Eventually(p.t, "the cluster to be as it was", func() (differences error) {
		now := p.listObjects()
		for _, object := range before {
			if !slices.Contains(now, object) {
				p.t.Fatalf("%s is gone", object)
			}
		}
		for _, object := range now {
			if !slices.Contains(before, object) && (!strings.Contains(object, " kube-system/") || strings.Contains(object, "devloop")) {
				differences = errors.Join(differences, fmt.Errorf("%s is left over", object))
			}
		}
		return differences
	})
}

func sharedCRD(kind string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[2]ss.example.com}, spec: {group: example.com,
  scope: Namespaced, names: {kind: %[1]s, plural: %[2]ss}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, kind, strings.ToLower(kind))
}

// TestExistingOwnership shares a control plane, which runs no pods, with its owner's objects.
func TestExistingOwnership(t *testing.T) {
	t.Parallel()
	owner := newOwner(t)
	cacheDir, err := testenv.ControlPlane()
	must(t, err)
	o := cluster.Options{Config: config.Cluster{Provider: config.ProviderEmbedded, Name: "team"}, Checkout: owner.dir, CheckoutID: testenv.CheckoutID(),
		StateDir: owner.path(config.StateDirName), CacheDir: cacheDir, Env: owner.env}
	c, err := cluster.Open(t.Context(), o)
	must(t, err)
	t.Cleanup(func() {
		_, err := cluster.Delete(context.Background(), o)
		must(t, err)
	})
	must(t, c.Ensure(t.Context()))

	const (
		reader   = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`
		settings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: team}, data: {colour: %s}}`
		operator = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: plain, namespace: team}, spec: {selector: {matchLabels: {app: plain}},
  template: {metadata: {labels: {app: plain}}, spec: {containers: [{name: plain, image: plain}]}}}}`
	)
	for _, document := range []string{
		`{apiVersion: v1, kind: Namespace, metadata: {name: team}}`, reader, fmt.Sprintf(settings, "red"), sharedCRD("Lent"),
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: person}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: person}, subjects: [{kind: ServiceAccount, name: person, namespace: default}],
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}}`,
	} {
		owner.mustApply(document)
	}
	token, err := owner.kube().CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "person", &authenticationv1.TokenRequest{},
		metav1.CreateOptions{})
	must(t, err)

	// The current context leads to another cluster, which must hear nothing until the named one is pointed at it.
	heard := make(chan string, 100)
	other := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		heard <- r.Method + " " + r.URL.Path
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system", "uid": "another"}}`)
	}))
	t.Cleanup(other.Close)
	p := newPlainProject(t)
	p.edit("main.go", `, generated`, "")
	p.write("user/login", fmt.Sprintf(`#!/bin/sh
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": %q}}'`, token.Status.Token))
	must(t, os.Chmod(p.path("user/login"), 0o700))
	kubeconfig := fmt.Sprintf(`current-context: prod
clusters: [{name: team, cluster: {server: %q, insecure-skip-tls-verify: true}}, {name: prod, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: me, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: ./login, interactiveMode: Never}}}]
contexts: [{name: dev, context: {cluster: team, user: me}}, {name: prod, context: {cluster: prod, user: me}}]
`, owner.kube().Config.Host, other.URL)
	p.write("user/config", kubeconfig)
	p.env = append(p.env, "KUBECONFIG="+p.path("user/config"))
	p.write("deploy/operator.yaml", operator)
	p.write("deploy/rest.yaml", strings.Join([]string{
		reader, fmt.Sprintf(settings, "blue"), sharedCRD("Lent"), sharedCRD("Popular"), sharedCRD("Private"),
		`{apiVersion: example.com/v1, kind: Lent, metadata: {name: mine, namespace: team}}`,
		`{apiVersion: example.com/v1, kind: Private, metadata: {name: mine, namespace: quiet, finalizers: [example.com/never]}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: mine, namespace: busy}}`,
	}, "\n---\n"))
	testenv.Eventually(t, "the cluster's controllers", func() error {
		if !owner.exists("v1", "ServiceAccount", "team", "default") || !owner.exists("apiregistration.k8s.io/v1", "APIService", "", "v1.example.com") {
			return errors.New("the default ServiceAccount or the CRD's APIService does not exist yet")
		}
		return nil
	})
	before := owner.listObjects()

	configured := p.step("an existing cluster must be configured explicitly", func(t *testing.T, p *project) {
		contains(t, p.fails(2, "up", "--detach", "--cluster", "existing"), "cluster.kubeconfig", "cluster.context")
		p.write(config.FileName, "cluster: {provider: existing, kubeconfig: user/config}\n")
		contains(t, p.fails(2, "up", "--detach"), config.FileName+":1", "cluster.context is missing")
		p.write(config.FileName, "cluster: {provider: existing, kubeconfig: user/config, context: dev, preload: [postgres:17]}\n"+
			"scenarios: [{name: fails, command: ['false']}]\n")
		contains(t, p.fails(2, "up", "--detach", "--mode", "pod"), "cluster.registry")
	})
	p = p.after(configured)

	up := p.step("other people's objects are not taken over", func(t *testing.T, p *project) {
		owner := owner.in(t)
		owner.mustApply(operator)
		contains(t, p.fails(1, "up", "--detach"), "runs the operator already", "Deployment team/plain")
		must(t, owner.resource("apps/v1", "Deployment", "team").Delete(t.Context(), "plain", metav1.DeleteOptions{}))
		contains(t, p.fails(1, "reload"), "ConfigMap team/settings", "differs", "label --overwrite configmap settings")
		if owner.exists("v1", "Namespace", "", "quiet") {
			t.Error("a part of the refused manifests was applied")
		}
		p.edit("deploy/rest.yaml", "blue", "red")
		p.devloop("reload")
		p.awaitNotice("ClusterRole reader was there already")
		p.awaitNotice("cluster.preload does nothing")
		role, err := owner.kube().RbacV1().ClusterRoles().Get(t.Context(), "reader", metav1.GetOptions{})
		must(t, err)
		if len(role.Labels) > 0 || len(role.ManagedFields) != 1 {
			t.Errorf("the ClusterRole was changed to %v", role.ObjectMeta)
		}
		// An object that was there already is not pruned either.
		p.edit("deploy/rest.yaml", `.*name: reader.*`, "")
		p.devloop("reload")
	})
	p = p.after(up)

	kept := p.step("the operator and scenarios can authenticate", func(t *testing.T, p *project) {
		whoIs := func(client *kube.Client) string {
			review, err := client.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{},
				metav1.CreateOptions{})
			must(t, err)
			return review.Status.UserInfo.Username
		}
		contains(t, whoIs(p.asOperator()), "serviceaccount:team:default")
		p.fails(1, "test")
		client, err := kube.Connect(p.path(".devloop/namespaces/" + p.status().Kept[0].Namespace))
		must(t, err)
		contains(t, whoIs(client), "serviceaccount:default:person")
		info, err := os.Stat(p.path(".devloop/kubeconfig"))
		must(t, err)
		if info.Mode().Perm() != 0o600 || strings.Contains(p.read(".devloop/kubeconfig"), "prod") {
			t.Errorf("the private kubeconfig has mode %v, and is:\n%s", info.Mode(), p.read(".devloop/kubeconfig"))
		}
	})

	p.after(kept).step("a context that leads elsewhere is refused", func(t *testing.T, p *project) {
		if len(heard) > 0 {
			t.Fatalf("the current context got %s", <-heard)
		}
		undo := p.edit("user/config", "cluster: team,", "cluster: prod,")
		contains(t, p.fails(1, "down"), "another cluster", "nothing was removed")
		contains(t, p.fails(1, "up", "--detach"), "another cluster")
		for len(heard) > 0 {
			if request := <-heard; request != "GET /api/v1/namespaces/kube-system" {
				t.Errorf("the other cluster got %s", request)
			}
		}
		undo()
		// With no loop, `status` gives a slow cluster only a moment to name what it keeps.
		testenv.Eventually(t, "no loop, and the kept namespace", func() error {
			if s := p.status(); s.Running || s.Cluster.Name != "dev" || len(s.Kept) != 1 {
				return fmt.Errorf("the status is %+v", s)
			}
			return nil
		})
	})

	p.step("a cluster that another machine uses from the same path is refused", func(t *testing.T, p *project) {
		root, err := config.FindRoot(p.dir)
		must(t, err)
		claims := owner.in(t).kube().CoreV1().ConfigMaps("kube-system")
		claim, err := claims.Get(t.Context(), "devloop-claim-"+root.ID, metav1.GetOptions{})
		must(t, err)
		claim.Data = map[string]string{"holder": "user 7 on elsewhere", "token": "theirs"}
		_, err = claims.Update(t.Context(), claim, metav1.UpdateOptions{})
		must(t, err)
		contains(t, p.fails(1, "down"), "user 7 on elsewhere")
		contains(t, p.fails(1, "up", "--detach"), "user 7 on elsewhere")
		must(t, claims.Delete(t.Context(), claim.Name, metav1.DeleteOptions{}))
	})

	down := p.step("down keeps what holds other people's objects", func(t *testing.T, p *project) {
		owner := owner.in(t)
		mine, err := owner.kube().CoreV1().Secrets("busy").Get(t.Context(), "mine", metav1.GetOptions{})
		must(t, err)
		theirs := [][]string{{"v1", "Secret", "busy"}, {"example.com/v1", "Popular", "default"}, {"example.com/v1", "Lent", "team"}}
		for _, object := range theirs {
			// The label makes the object look like a copy of one of devloop's.
			owner.mustApply(fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: theirs, namespace: %s, labels: {devloop.dev/checkout: %q}}}`,
				object[0], object[1], object[2], mine.Labels["devloop.dev/checkout"]))
		}
		contains(t, p.fails(1, "down"), "Private quiet/mine (finalizer example.com/never)", "down --force")
		r := p.try("down", "--force")
		contains(t, r.String(), "exit 0", "finalizer example.com/never of Private quiet/mine",
			"Kept Namespace busy: it holds Secret busy/theirs", "Kept CustomResourceDefinition populars.example.com: it holds Popular default/theirs")
		if strings.Count(r.stdout, "Kept ") != 2 {
			t.Errorf("more was kept:\n%s", r)
		}
		for _, object := range theirs {
			must(t, owner.resource(object[0], object[1], object[2]).Delete(t.Context(), "theirs", metav1.DeleteOptions{}))
		}
		for _, file := range []string{"kubeconfig", "namespaces", "cluster.json"} {
			if _, err := os.Stat(p.path(".devloop/" + file)); err == nil {
				t.Errorf("%s is still there", file)
			}
		}
	})

	p.after(down).step("a later down removes the rest, even with no .devloop", func(t *testing.T, p *project) {
		testenv.RemoveBusy(t, p.path(config.StateDirName))
		p.devloop("down")
		owner.in(t).wantObjects(before)
		if p.read("user/config") != kubeconfig {
			t.Errorf("the user's kubeconfig was changed to:\n%s", p.read("user/config"))
		}
	})
}

// newKindWithRegistry makes a cluster as its owner would, and a registry that has the same name for
// this machine and for the node.
func newKindWithRegistry(t *testing.T) (owner *project, contextName, registryHost string) {
	owner = newOwner(t)
	engine, err := cluster.ProbeEngine(t.Context(), owner.env)
	must(t, err)
	if engine != "docker" {
		t.Skip("the registry is reached through a Docker network")
	}
	clusterName, kubeconfig := "by-hand-"+strings.ToLower(rand.Text()[:8]), owner.path(".devloop/kubeconfig")
	provider := kindcluster.NewProvider(kindcluster.ProviderWithDocker())
	t.Cleanup(func() { must(t, provider.Delete(clusterName, kubeconfig)) })
	must(t, provider.Create(clusterName, kindcluster.CreateWithKubeconfigPath(kubeconfig),
		kindcluster.CreateWithNodeImage(cmp.Or(testenv.NodeImage(), defaults.Image)),
		kindcluster.CreateWithV1Alpha4Config(&v1alpha4.Cluster{ContainerdConfigPatches: []string{
			"[plugins.\"io.containerd.grpc.v1.cri\".registry]\nconfig_path = \"/etc/containerd/certs.d\""}})))

	node := clusterName + "-control-plane"
	gateway := strings.TrimSpace(owner.sh(engine, "inspect", "--format", "{{.NetworkSettings.Networks.kind.Gateway}}", node))
	inward, err := net.Listen("tcp", net.JoinHostPort(gateway, "0"))
	if err != nil {
		t.Skipf("the engine's network is not on this machine: %v", err)
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	go func() { _ = server.Config.Serve(inward) }()
	t.Cleanup(func() { _ = server.Config.Close() })
	registryHost = server.Listener.Addr().String()
	owner.sh(engine, "exec", node, "sh", "-c", `mkdir -p "$0" && echo "$1" >"$0/hosts.toml"`,
		filepath.Join("/etc/containerd/certs.d", registryHost), fmt.Sprintf("[host.%q]", "http://"+inward.Addr().String()))
	return owner, "kind-" + clusterName, registryHost
}

// TestExistingKind runs the example in somebody's kind cluster, by way of a registry.
func TestExistingKind(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	owner, contextName, registryHost := newKindWithRegistry(t)
	p := newAppliance(t)
	settings := fmt.Sprintf("cluster: {provider: existing, kubeconfig: %q, context: %s, name: appliance, registry: %s/me}\ngenerate: []\n"+
		"manifests: [{kustomize: config/default}, {files: config/samples}]\n", owner.path(".devloop/kubeconfig"), contextName, registryHost)
	p.write(config.FileName, settings)
	testenv.Eventually(t, "the cluster's own pods", func() error {
		for _, namespace := range []string{"kube-system", "local-path-storage"} {
			deployments, err := owner.kube().AppsV1().Deployments(namespace).List(t.Context(), metav1.ListOptions{})
			if err != nil || len(deployments.Items) > 0 && deployments.Items[0].Status.ReadyReplicas == 0 {
				return errors.Join(fmt.Errorf("%s has none that is ready", namespace), err)
			}
		}
		return nil
	})
	before := owner.listObjects()

	up := p.step("the pod pulls its image", func(t *testing.T, p *project) {
		p.devloop("up", "--detach")
		p.awaitGreeting("sample", "hello")
		contains(t, p.pod().Spec.Containers[0].Image, registryHost+"/me/appliance:swap-")
	})
	p = p.after(up)

	p.step("a swapped build is pushed, for a pod that starts with no loop", func(t *testing.T, p *project) {
		pod := p.pod()
		tag, err := name.NewTag(pod.Spec.Containers[0].Image)
		must(t, err)
		first, err := remote.Head(tag)
		must(t, err)
		wantStages(t, p.roundOf(func() { p.greet("swapped") }), "build", "swap")
		must(t, p.loop().Quit(t.Context()))
		testenv.Eventually(t, "the tag to move, and the loop to end", func() error {
			if now, err := remote.Head(tag); err != nil || now.Digest == first.Digest || p.status().Running {
				return errors.Join(fmt.Errorf("the tag is at %v", now), err)
			}
			return nil
		})
		must(t, p.kube().CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
		testenv.Eventually(t, "a new pod to run the operator", func() error {
			if p.pod().UID == pod.UID {
				return fmt.Errorf("%s is still there", pod.Name)
			} else if r := p.try("logs"); !strings.Contains(r.stdout, "Starting workers") {
				return fmt.Errorf("its log is: %s", r)
			}
			return nil
		})
	})

	p.step("webhooks reach the host", func(t *testing.T, p *project) {
		p.devloop("up", "--detach", "--mode", "host")
		p.awaitGreeting("sample", p.greeting())
		bad := appliance("bad, namespace: "+operatorNamespace, "{size: small, components: {backup: {enabled: true}}}")
		if _, err := p.apply(bad); err == nil || !strings.Contains(err.Error(), "backup needs size") {
			t.Fatalf("a bad Appliance got %v; want the validating webhook's refusal", err)
		}
	})

	p.step("down lets the operator finalize, and leaves the cluster as it was", func(t *testing.T, p *project) {
		if !p.exists("rbac.authorization.k8s.io/v1", "ClusterRole", "", "appliance:default:sample") {
			t.Fatal("the sample has no ClusterRole for its finalizer to remove")
		}
		contains(t, p.devloop("down"), "Removed what devloop made", registryHost)
		owner.in(t).wantObjects(before)
	})
}
