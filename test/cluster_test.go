package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// What the tests know about the example.
const (
	controllerFile    = "internal/controller/appliance_controller.go"
	typesFile         = "api/v1alpha1/appliance_types.go"
	managerFile       = "config/manager/manager.yaml"
	operatorNamespace = "appliance-system"
)

func (p *project) kube() *kube.Client {
	p.t.Helper()
	client, err := kube.Connect(p.path(".devloop/kubeconfig"))
	must(p.t, err)
	return client
}

func (p *project) resource(apiVersion, kind, namespace string) dynamic.ResourceInterface {
	p.t.Helper()
	resource, err := p.kube().Resource(schema.FromAPIVersionAndKind(apiVersion, kind), namespace)
	must(p.t, err)
	return resource
}

func (p *project) appliances(version string) dynamic.ResourceInterface {
	p.t.Helper()
	return p.resource("demo.devloop.dev/"+version, "Appliance", "default")
}

// apply applies one object, into the default namespace unless it names another.
func (p *project) apply(document string) (*unstructured.Unstructured, error) {
	p.t.Helper()
	object := &unstructured.Unstructured{}
	must(p.t, yaml.Unmarshal([]byte(document), object))
	namespace := object.GetNamespace()
	if namespace == "" {
		namespace = "default"
	}
	resource := p.resource(object.GetAPIVersion(), object.GetKind(), namespace)
	return resource.Apply(p.t.Context(), object.GetName(), object, metav1.ApplyOptions{FieldManager: "test", Force: true})
}

func (p *project) mustApply(document string) *unstructured.Unstructured {
	p.t.Helper()
	object, err := p.apply(document)
	must(p.t, err)
	return object
}

func appliance(name, spec string) string {
	return fmt.Sprintf("{apiVersion: demo.devloop.dev/v1alpha1, kind: Appliance, metadata: {name: %s}, spec: %s}", name, spec)
}

func (p *project) exists(apiVersion, kind, namespace, name string) bool {
	p.t.Helper()
	object, err := p.resource(apiVersion, kind, namespace).Get(p.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false
	}
	must(p.t, err)
	return object.GetDeletionTimestamp() == nil
}

// awaitField waits until a text field of an object has a value.
func (p *project) awaitField(resource dynamic.ResourceInterface, name, path, want string) {
	p.t.Helper()
	testenv.Eventually(p.t, fmt.Sprintf("%s of %s to be %q", path, name, want), func() error {
		object, err := resource.Get(p.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if got, _, _ := unstructured.NestedString(object.Object, strings.Split(path, ".")...); got != want {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
}

// greet edits the example so that it writes greeting into each Appliance's status.
func (p *project) greet(greeting string) {
	p.t.Helper()
	p.edit(controllerFile, `const greeting = .*`, fmt.Sprintf("const greeting = %q", greeting))
}

// greeting returns the greeting in the example's source, whichever step wrote it.
func (p *project) greeting() string {
	p.t.Helper()
	return p.constant(controllerFile, "greeting")
}

func (p *project) awaitGreeting(name, greeting string) {
	p.t.Helper()
	p.awaitField(p.appliances("v1alpha1"), name, "status.message", greeting)
}

// reconciles checks that a new Appliance is defaulted, and greeted first with greeting, and that
// the validating and conversion webhooks answer.
func (p *project) reconciles(name, greeting string) {
	p.t.Helper()
	bad := appliance("bad", "{size: small, components: {backup: {enabled: true}}}")
	if _, err := p.apply(bad); err == nil || !strings.Contains(err.Error(), "backup needs size") {
		p.t.Fatalf("a bad Appliance got %v; want the validating webhook's refusal", err)
	}
	created := p.mustApply(appliance(name, "{components: {metrics: {enabled: true}}}"))
	if size, _, _ := unstructured.NestedString(created.Object, "spec", "size"); size != "small" {
		p.t.Fatalf("size is %q; want the defaulting webhook's", size)
	}
	sinceCreation := metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: created.GetResourceVersion()}
	watch, err := p.appliances("v1alpha1").Watch(p.t.Context(), sinceCreation)
	must(p.t, err)
	defer watch.Stop()
	p.awaitGreeting(name, greeting)
	for event := range watch.ResultChan() {
		if first, _, _ := unstructured.NestedString(event.Object.(*unstructured.Unstructured).Object, "status", "message"); first == greeting {
			break
		} else if first != "" {
			p.t.Fatalf("%s was reconciled by the build that says %q", name, first)
		}
	}
	converted, err := p.appliances("v1beta1").Get(p.t.Context(), name, metav1.GetOptions{})
	must(p.t, err)
	if components, _, _ := unstructured.NestedStringSlice(converted.Object, "spec", "components"); fmt.Sprint(components) != "[metrics]" {
		p.t.Fatalf("v1beta1 has the components %v; want them converted", components)
	}
}

// pod waits until the operator has exactly one pod that is not terminating, and returns it.
func (p *project) pod() (pod corev1.Pod) {
	p.t.Helper()
	testenv.Eventually(p.t, "one pod of the operator", func() error {
		pods, err := p.kube().CoreV1().Pods("").List(p.t.Context(), metav1.ListOptions{LabelSelector: "devloop.dev/role=operator"})
		if err != nil {
			return err
		}
		living := 0
		for _, candidate := range pods.Items {
			if candidate.DeletionTimestamp == nil {
				pod = candidate
				living++
			}
		}
		if living != 1 {
			return fmt.Errorf("there are %d", living)
		}
		return nil
	})
	return pod
}

// onNode runs a command in the cluster's node.
func (p *project) onNode(command ...string) result {
	p.t.Helper()
	info := p.status().Cluster
	return p.exec(info.Engine, append([]string{"exec", info.Name + "-control-plane"}, command...)...)
}

// operatorsInPods counts the example's processes on the node.
func (p *project) operatorsInPods() int {
	p.t.Helper()
	return len(strings.Fields(p.onNode("pgrep", "-f", "^/manager").stdout))
}

func (p *project) awaitLog(text string) {
	p.t.Helper()
	testenv.Eventually(p.t, "the operator to log "+text, func() error {
		if logs := p.devloop("logs"); !strings.Contains(logs, text) {
			return fmt.Errorf("its log ends:\n%s", lastLines(logs, 10))
		}
		return nil
	})
}

// grantOperator binds a ClusterRole to every ServiceAccount, and waits until the operator on the host has it.
func (p *project) grantOperator(role string) {
	p.t.Helper()
	p.mustApply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: granted}, subjects: [{kind: Group, name: "system:serviceaccounts"}],
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ` + role + `}}`)
	testenv.Eventually(p.t, "the role to take effect", func() error {
		_, err := p.asOperator().CoreV1().Pods("default").List(p.t.Context(), metav1.ListOptions{})
		return err
	})
}

// settle does for the default namespace what a scenario's Settle does for its own.
func (p *project) settle() {
	p.t.Helper()
	root, err := config.FindRoot(p.dir)
	must(p.t, err)
	dial := func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", api.SocketPath(root))
	}
	client := http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	resp, err := client.Post("http://loop"+api.PathScenarios+"/default"+api.PathSettle, "", nil)
	must(p.t, err)
	defer func() { _ = resp.Body.Close() }()
	answer, _ := io.ReadAll(resp.Body)
	contains(p.t, string(answer), `{"settled":true}`)
}
