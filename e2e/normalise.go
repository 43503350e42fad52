package e2e

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	redacted = "<redacted>"
	// shortestSecret is the length from which a Secret's value is sought in other objects. Shorter
	// ones would match by chance.
	shortestSecret = 8
)

var (
	uidPattern  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	timePattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`)
	pemPattern  = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]+-----.*?-----END [A-Z ]+-----`)
	// ipPattern finds candidates: IPv4 anywhere, and IPv6 in brackets or as a whole value.
	ipPattern = regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}\b|\[[0-9a-f:]+\]|^[0-9a-f:]+$`)
	// clusterAnnotation matches the annotations that record the work of Kubernetes' own controllers.
	clusterAnnotation = regexp.MustCompile(`^((pv|volume|volume\.beta|deployment)\.kubernetes\.io|deprecated\.daemonset\.template\.generation)(/|$)`)
)

// normalise returns sorted copies of objects without what differs between runs and clusters.
func normalise(objects []*unstructured.Unstructured, namespace string) []*unstructured.Unstructured {
	n := normaliser{namespace: namespace, generated: map[string]string{}}
	for _, u := range objects {
		n.learn(u)
	}
	// Replace longer texts first, since a longer one may contain a shorter one.
	longestFirst := func(a, b string) int { return len(b) - len(a) }
	slices.Sort(n.secrets)
	slices.SortStableFunc(n.secrets, longestFirst)
	n.generatedNames = sortedKeys(n.generated)
	slices.SortStableFunc(n.generatedNames, longestFirst)

	result := make([]*unstructured.Unstructured, len(objects))
	for i, u := range objects {
		u = u.DeepCopy()
		redact(u)
		strip(u)
		result[i] = &unstructured.Unstructured{Object: n.fields(u.Object)}
		// Restore the apiVersion and kind, in case a Secret's value or the namespace's name occurs in them.
		result[i].SetGroupVersionKind(u.GroupVersionKind())
	}
	sortObjects(result)
	return result
}

func sortObjects(objects []*unstructured.Unstructured) {
	slices.SortFunc(objects, func(a, b *unstructured.Unstructured) int {
		if order := strings.Compare(objectID(a), objectID(b)); order != 0 {
			return order
		}
		return strings.Compare(render(a.Object), render(b.Object))
	})
}

func isSecret(u *unstructured.Unstructured) bool {
	return u.GetKind() == "Secret" && u.GetAPIVersion() == "v1"
}

// redact removes a Secret's values, and the copy of them that `kubectl apply` keeps.
func redact(u *unstructured.Unstructured) {
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
	// devloop's hashes of the applied fields would help to guess a weak password.
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", "devloop.dev/applied")
	if data, _ := u.Object["data"].(map[string]any); isSecret(u) {
		for key := range data {
			data[key] = redacted
		}
	}
}

// strip removes the fields that the cluster fills in.
func strip(u *unstructured.Unstructured) {
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(u.Object, "metadata", field)
	}
	annotations := u.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool { return clusterAnnotation.MatchString(key) })
	if len(annotations) == 0 {
		annotations = nil
	}
	u.SetAnnotations(annotations)
	if !builtIn(u.GetAPIVersion()) {
		return
	}
	delete(u.Object, "status")
	spec, _ := u.Object["spec"].(map[string]any)
	switch u.GetKind() {
	case "PersistentVolumeClaim":
		delete(spec, "volumeName")
		delete(spec, "storageClassName")
	case "Pod":
		delete(spec, "nodeName")
	case "Lease":
		delete(spec, "holderIdentity")
		delete(spec, "leaseTransitions")
	}
}

// A normaliser replaces the values that are particular to one run.
type normaliser struct {
	namespace string
	secrets   []string
	// generated maps each name with a random part to its stable form.
	generated      map[string]string
	generatedNames []string
}

func (n *normaliser) learn(u *unstructured.Unstructured) {
	if prefix := u.GetGenerateName(); prefix != "" && strings.HasPrefix(u.GetName(), prefix) {
		n.generated[u.GetName()] = prefix + "<random>"
	}
	volumes, _, _ := unstructured.NestedSlice(u.Object, "spec", "volumes")
	for _, item := range volumes {
		volume, _ := item.(map[string]any)
		if name, _ := volume["name"].(string); strings.HasPrefix(name, "kube-api-access-") {
			n.generated[name] = "kube-api-access-<random>"
		}
	}
	if isSecret(u) {
		data, _, _ := unstructured.NestedStringMap(u.Object, "data")
		for _, encoded := range data {
			value, _ := base64.StdEncoding.DecodeString(encoded) // The API server encoded it.
			if text := strings.TrimSpace(string(value)); len(text) >= shortestSecret && text != n.namespace {
				// The loop's redactor knows more encodings. After Connect, only these are replaced.
				inURL := strings.TrimPrefix(url.UserPassword("", text).String(), ":")
				n.secrets = append(n.secrets, text, encoded, inURL, url.QueryEscape(text))
			}
		}
	}
}

func (n *normaliser) fields(fields map[string]any) map[string]any {
	result := make(map[string]any, len(fields))
	// Sort the keys, so that the same value wins in every run if two keys become equal.
	for _, key := range sortedKeys(fields) {
		switch key {
		case "observedGeneration", "resourceVersion":
		case "nodePort", "healthCheckNodePort":
			result[key] = "<port>"
		case "caBundle":
			result[key] = "<pem>"
		default:
			value := n.value(fields[key])
			if list, ok := value.([]any); ok && key == "conditions" {
				slices.SortStableFunc(list, func(a, b any) int { return strings.Compare(conditionType(a), conditionType(b)) })
			}
			result[n.identifiers(key)] = value
		}
	}
	return result
}

func conditionType(item any) string {
	condition, _ := item.(map[string]any)
	name, _ := condition["type"].(string)
	return name
}

func (n *normaliser) value(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return n.fields(value)
	case []any:
		result := make([]any, len(value))
		for i, item := range value {
			result[i] = n.value(item)
		}
		return result
	case string:
		return n.text(value)
	}
	return value
}

func (n *normaliser) text(text string) string {
	for _, secret := range n.secrets {
		text = strings.ReplaceAll(text, secret, redacted)
	}
	text = pemPattern.ReplaceAllString(text, "<pem>")
	text = timePattern.ReplaceAllString(n.identifiers(text), "<time>")
	return ipPattern.ReplaceAllStringFunc(text, func(candidate string) string {
		ip, err := netip.ParseAddr(strings.Trim(candidate, "[]"))
		if err != nil || ip.IsLoopback() || ip.IsUnspecified() {
			return candidate
		}
		return "<ip>"
	})
}

func (n *normaliser) identifiers(text string) string {
	for _, name := range n.generatedNames {
		text = replaceWord(text, name, n.generated[name])
	}
	return uidPattern.ReplaceAllString(replaceWord(text, n.namespace, "<namespace>"), "<uid>")
}

// replaceWord replaces word where no letter or digit adjoins it.
func replaceWord(text, word, replacement string) string {
	inWord := func(i int) bool {
		if i < 0 || i >= len(text) {
			return false
		}
		c := text[i]
		return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
	}
	var b strings.Builder
	for at := 0; ; {
		offset := strings.Index(text[at:], word)
		if offset < 0 {
			return b.String() + text[at:]
		}
		start, stop := at+offset, at+offset+len(word)
		if inWord(start-1) || inWord(stop) {
			b.WriteString(text[at : start+1])
			at = start + 1
		} else {
			b.WriteString(text[at:start] + replacement)
			at = stop
		}
	}
}

// render returns a value of an object as JSON on one line, with its keys sorted.
func render(value any) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err.Error()
	}
	return strings.TrimSpace(b.String())
}
