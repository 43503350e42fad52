package keep

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// EndState is what a scenario has left behind, by "Kind/name", without what is particular to one
// run. Objects whose generated names have one prefix share an entry.
type EndState map[string]Fields

// Fields holds, by path, the sorted values of an entry's objects as JSON. A Secret's are hashes.
type Fields map[string][]string

// pathKind is a field that every object has, so its values count the objects of an entry.
const pathKind = "kind"

var (
	uidPattern  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	timePattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`)
	// clustersOwn matches the paths that Kubernetes and devloop fill in, and those that count writes.
	clustersOwn = regexp.MustCompile(`^metadata\.(name|namespace|uid|generation|creationTimestamp|managedFields)$|(^|\.)(observedGeneration|resourceVersion)$|` +
		`^metadata\.(labels|annotations)\.(devloop\.dev|(kubectl|pv|volume|volume\.beta|deployment)\.kubernetes\.io)/|^spec\.(nodeName|volumes\[kube-api-access-.*)$|volumeMounts\[kube-api-access-`)
	// hashKey keeps a short password from being guessed from its hash. It never leaves the loop.
	hashKey = []byte(rand.Text())
)

// endState reads a namespace and its cluster-scoped objects. Unlike evidence, it is all or nothing.
func (c *Cluster) endState(ctx context.Context, namespace string, secrets *redactor) (EndState, error) {
	s := &snapshot{secrets: secrets}
	if _, err := c.listAll(ctx, s, namespace, false); err != nil {
		return nil, err
	} else if len(s.gaps) > 0 {
		return nil, errors.New(secrets.text(slices.Min(s.gaps)))
	}
	return endStateOf(s.objects, namespace, secrets), nil
}

func endStateOf(objects []*unstructured.Unstructured, namespace string, secrets *redactor) EndState {
	var generated []string
	// Where one name holds another, the longer has to go first.
	for _, o := range slices.SortedFunc(slices.Values(objects), func(a, b *unstructured.Unstructured) int { return len(b.GetName()) - len(a.GetName()) }) {
		if prefix := o.GetGenerateName(); prefix != "" && strings.HasPrefix(o.GetName(), prefix) && len(o.GetName()) >= len(prefix)+5 {
			generated = append(generated, o.GetName(), prefix+"<random>")
		}
	}
	names := strings.NewReplacer(generated...)
	stable := func(text string) string {
		text = strings.ReplaceAll(names.Replace(text), namespace, "<namespace>")
		return timePattern.ReplaceAllString(uidPattern.ReplaceAllString(text, "<uid>"), "<time>")
	}
	state := EndState{}
	for _, o := range objects {
		if derived(o) {
			continue
		}
		id, secret := stable(title(o)), o.GetAPIVersion() == "v1" && o.GetKind() == "Secret"
		if state[id] == nil {
			state[id] = Fields{}
		}
		content := maps.Clone(o.Object)
		if builtIn(o.GetAPIVersion()) {
			delete(content, "status")
		}
		flatten("", content, func(path string, value any) {
			if text, ok := value.(string); ok && secret && (strings.HasPrefix(path, "data.") || strings.HasPrefix(path, "metadata.annotations.")) {
				if plain, err := base64.StdEncoding.DecodeString(text); err == nil {
					text = string(plain)
				}
				hash := hmac.New(sha256.New, hashKey)
				hash.Write([]byte(stable(text)))
				value = fmt.Sprintf("<hash %x>", hash.Sum(nil)[:8])
			} else if ok {
				value = stable(secrets.text(text))
			}
			var encoded strings.Builder
			encoder := json.NewEncoder(&encoded)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(value)
			path = stable(path)
			state[id][path] = append(state[id][path], strings.TrimSpace(encoded.String()))
			slices.Sort(state[id][path])
		})
	}
	return state
}

func builtIn(apiVersion string) bool {
	version, _ := schema.ParseGroupVersion(apiVersion)
	return scheme.Scheme.IsGroupRegistered(version.Group)
}

// derived reports whether Kubernetes makes the object by itself, in its own time, from others.
func derived(o *unstructured.Unstructured) bool {
	if owner := metav1.GetControllerOf(o); owner != nil && builtIn(owner.APIVersion) {
		return slices.Contains([]string{"Pod", "ReplicaSet", "ControllerRevision", "Job", "EndpointSlice"}, o.GetKind())
	}
	_, headless := o.GetLabels()[corev1.IsHeadlessService]
	return builtIn(o.GetAPIVersion()) && (kube.InEveryNamespace(o.GetKind(), o.GetName()) ||
		o.GetKind() == "PersistentVolume" && o.GetAnnotations()["pv.kubernetes.io/provisioned-by"] != "" ||
		o.GetKind() == "Endpoints" && (headless || o.GetLabels()["endpoints.kubernetes.io/managed-by"] != ""))
}

// flatten visits the leaves of a decoded value. Conditions and containers go by their type or
// name, and finalizers by their sorted place, since their order means nothing.
func flatten(path string, value any, visit func(path string, leaf any)) {
	if clustersOwn.MatchString(path) {
		return
	}
	switch v := value.(type) {
	case nil:
	case map[string]any:
		for key, field := range v {
			flatten(strings.TrimPrefix(path+"."+key, "."), field, visit)
		}
	case []any:
		if path == "metadata.finalizers" {
			v = slices.SortedFunc(slices.Values(v), func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
		for i, item := range v {
			fields, _ := item.(map[string]any)
			key := fmt.Sprint(i)
			for _, field := range []string{"type", "name"} {
				if name, ok := fields[field].(string); ok {
					key = name
				}
			}
			flatten(path+"["+key+"]", item, visit)
		}
	default:
		visit(path, value)
	}
}
