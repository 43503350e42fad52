package keep

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// glance is one line about an object: its name, and what its status says.
func glance(o *unstructured.Unstructured) string {
	var facts []string
	if o.GetDeletionTimestamp() != nil {
		facts = append(facts, "being deleted, with the finalizers "+fmt.Sprint(o.GetFinalizers()))
	}
	if phase, _, _ := unstructured.NestedString(o.Object, "status", "phase"); phase != "" && o.GetKind() != "Namespace" {
		facts = append(facts, phase)
	}
	if pod, ok := as[corev1.Pod](o, "Pod"); ok {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := status.State.Waiting; waiting != nil {
				facts = append(facts, status.Name+" "+waiting.Reason)
			}
			if status.RestartCount > 0 {
				facts = append(facts, fmt.Sprintf("%s restarts: %d", status.Name, status.RestartCount))
			}
		}
	}
	conditions, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions")
	for _, entry := range conditions {
		condition, _ := entry.(map[string]any)
		field := func(name string) string { text, _ := condition[name].(string); return text }
		fact := field("type") + "=" + field("status")
		if why := cmp.Or(field("message"), field("reason")); field("status") != "True" && why != "" {
			fact += fmt.Sprintf(" (%.120s)", strings.Join(strings.Fields(why), " "))
		} else if o.GetKind() == "Pod" && field("type") != "Ready" {
			continue
		}
		facts = append(facts, fact)
	}
	if len(facts) == 0 {
		return title(o)
	}
	return title(o) + ": " + strings.Join(facts, "; ")
}

// Changes says, a line for each object, how a failure's namespace differs from its evidence.
func (c *Cluster) Changes(ctx context.Context, r Record) ([]string, error) {
	content, err := os.ReadFile(filepath.Join(r.Evidence, fileObjects))
	if err != nil {
		return nil, err
	}
	var then []*unstructured.Unstructured
	for _, document := range strings.Split("\n"+string(content), "\n---\n")[1:] {
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document+"\n"), o); err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(r.Evidence, fileObjects), err)
		}
		then = append(then, o)
	}
	now := c.snapshot(ctx, r.Namespace, newRedactor(r.Namespace), false)
	if len(now.gaps) > 0 {
		return nil, fmt.Errorf("cannot read %s", now.gaps[0])
	}
	return changes(then, now.objects), nil
}

func changes(then, now []*unstructured.Unstructured) (lines []string) {
	const named = 4
	before := map[string]*unstructured.Unstructured{}
	for _, o := range then {
		before[identity(o)] = o
	}
	for _, o := range now {
		was := before[identity(o)]
		delete(before, identity(o))
		switch {
		// Keeping changes the namespace itself, and Kubernetes furnishes it in its own time.
		case o.GetKind() == "Namespace", was == nil && kube.InEveryNamespace(o.GetKind(), o.GetName()):
		case was == nil:
			lines = append(lines, "created "+glance(o))
		case was.GetUID() != o.GetUID():
			lines = append(lines, "replaced "+glance(o))
		case was.GetResourceVersion() != o.GetResourceVersion():
			paths := slices.DeleteFunc(differing("", was.Object, o.Object), func(path string) bool {
				return path == "metadata.resourceVersion" || path == "metadata.generation"
			})
			lines = append(lines, "changed "+title(o)+": "+cmp.Or(strings.Join(phrase.Few(paths, named), ", "), "written to, with no difference that can be shown"))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		lines = append(lines, "deleted "+title(before[key]))
	}
	return lines
}

// differing returns the paths at which two JSON values differ. A list counts as one value.
func differing(path string, a, b any) (paths []string) {
	left, leftIsMap := a.(map[string]any)
	right, rightIsMap := b.(map[string]any)
	if !leftIsMap || !rightIsMap {
		if reflect.DeepEqual(a, b) {
			return nil
		}
		return []string{path}
	}
	for _, key := range keysOf(left, right) {
		paths = append(paths, differing(strings.TrimPrefix(path+"."+key, "."), left[key], right[key])...)
	}
	return paths
}

// Suggestions returns the arguments of kubectl commands that are worth running in a namespace as it is now.
func (c *Cluster) Suggestions(ctx context.Context, namespace string) [][]string {
	const pods = 3
	commands := [][]string{{"get", "all"}, {"get", "events", "--sort-by=.lastTimestamp"}}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	a, err := c.connect()
	r := &remover{}
	if err != nil || r.discover(ctx, a) != nil {
		return commands
	}
	var custom []string
	for _, it := range a.items(ctx, r.custom, namespace)[namespace] {
		custom = append(custom, it.kind.GroupResource().String())
	}
	if len(custom) > 0 {
		commands = append(commands, []string{"get", strings.Join(slices.Compact(custom), ","), "-o", "yaml"})
	}
	if list, err := a.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{Limit: pods}); err == nil {
		for _, pod := range list.Items {
			commands = append(commands, []string{"logs", pod.Name, "--all-containers"})
		}
	}
	return commands
}

// Shell returns the user's shell, with kubectl there set to the namespace. The caller connects
// its streams and runs it.
func (c *Cluster) Shell(namespace string, env []string) (*exec.Cmd, error) {
	a, err := c.connect()
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.writeKubeconfig(a, namespace)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(cmp.Or(child.Getenv(env, "SHELL"), "/bin/sh"))
	cmd.Env = append(slices.Clone(env), "KUBECONFIG="+kubeconfig, EnvNamespace+"="+namespace)
	return cmd, nil
}
