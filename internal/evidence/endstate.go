package evidence

import (
	"cmp"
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

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/objdiff"
)

// pathKind is a field that every object has. The number of its values is therefore the number of
// objects that share one entry of an end state.
const pathKind = "kind"

const (
	// secretSuffix marks the path under which a text that contains a Secret's value is stored as a hash.
	secretSuffix = "[secret]"
	// shortestCopy is the length from which a Secret's value is unlikely to appear elsewhere by chance.
	shortestCopy = 8
	// presentGeneration replaces an observedGeneration that equals the object's generation.
	presentGeneration = "<the present generation>"
)

var (
	uidPattern  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	timePattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`)
	// writeCount matches the fields whose value depends on the number of writes.
	writeCount = regexp.MustCompile(`\.(observedGeneration|resourceVersion)$`)
	// ownGeneration matches the fields that say which generation the object's status describes.
	ownGeneration = regexp.MustCompile(`^status\.(conditions\[[^]]*]\.)?observedGeneration$`)
	// loopKey lasts as long as the loop, and never leaves it.
	loopKey = rand.Text()
)

// hashKey keeps a short password from being guessed from its hash. A credential serves best: it outlasts the loop, so that
// stored end states stay comparable, and whoever has it can read the Secrets anyway.
func hashKey(client *kube.Client) string {
	return cmp.Or(string(client.Config.KeyData), client.Config.BearerToken, loopKey)
}

func keyedHash(key, text string) string {
	hash := hmac.New(sha256.New, []byte(key))
	hash.Write([]byte(text))
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

// Digest returns a hash of a text with the key of the cluster's end states, so it changes when those stop being comparable.
func (r Reader) Digest(text string) (string, error) {
	client, err := r.Connect()
	if err != nil {
		return "", err
	}
	return keyedHash(hashKey(client), text), nil
}

// EndState returns the objects of the scope in a form that can be compared between runs.
// Unlike Snapshot, it fails if anything cannot be read.
func (r Reader) EndState(ctx context.Context, watched *Secrets, scope Scope) (api.EndState, error) {
	client, err := r.Connect()
	if err != nil {
		return nil, err
	}
	s := &Snapshot{scope: scope}
	if err := s.readKinds(ctx, client, false); err != nil {
		return nil, err
	}
	secrets := watched.Redactor(ctx, scope)
	if secrets.unread != nil {
		return nil, fmt.Errorf("the Secrets: %w", secrets.unread)
	} else if len(s.Gaps) > 0 {
		return nil, errors.New(secrets.Text(slices.Min(s.Gaps)))
	}
	return endStateOf(withoutDeleted(s.Objects, scope), scope, secrets, hashKey(client)), nil
}

// withoutDeleted leaves out each namespace that the test has deleted, with its objects, since they go in their own time.
func withoutDeleted(objects []*unstructured.Unstructured, scope Scope) []*unstructured.Unstructured {
	deleted := scope.Own()
	for _, o := range objects {
		if isNamespace(o) && o.GetDeletionTimestamp() == nil {
			deleted = slices.DeleteFunc(deleted, func(name string) bool { return name == o.GetName() })
		}
	}
	return slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool {
		return slices.Contains(deleted, o.GetNamespace()) || isNamespace(o) && o.GetDeletionTimestamp() != nil
	})
}

func isNamespace(o *unstructured.Unstructured) bool {
	return o.GetAPIVersion() == "v1" && o.GetKind() == "Namespace"
}

func endStateOf(objects []*unstructured.Unstructured, scope Scope, secrets *Redactor, key string) api.EndState {
	state, n := api.EndState{}, newNormaliser(objects, scope, secrets)
	n.key = key
	for _, o := range objects {
		if derived(o) {
			continue
		}
		id := n.stable(o.GetKind() + "/" + scope.Qualify(o.GetNamespace(), o.GetName()))
		if state[id] == nil {
			state[id] = api.Fields{}
		}
		content := maps.Clone(o.Object)
		if builtIn(o.GetAPIVersion()) {
			delete(content, "status")
		}
		flatten("", content, func(path string, leaf any) {
			for suffix, value := range n.values(o, path, leaf) {
				at := n.stable(path) + suffix
				state[id][at] = append(state[id][at], value)
				slices.Sort(state[id][at])
			}
		})
	}
	return state
}

// normaliser replaces the values that differ in every run, such as UIDs and times, with placeholders.
// References between objects stay recognisable.
type normaliser struct {
	anonymise func(text string) string
	secrets   *Redactor
	// key is that of the hashes.
	key string
	// names replaces the random part of generated names. uids replaces a UID with its object's name.
	// copies replaces a long Secret value with the name and key of the first Secret that has it.
	names, uids, copies *strings.Replacer
}

func newNormaliser(objects []*unstructured.Unstructured, scope Scope, secrets *Redactor) *normaliser {
	var names, uids, copies []string
	// If one name contains another, the longer must be replaced first.
	byLength := func(a, b *unstructured.Unstructured) int {
		return cmp.Or(len(b.GetName())-len(a.GetName()), cmp.Compare(a.GetName(), b.GetName()))
	}
	for _, o := range slices.SortedFunc(slices.Values(objects), byLength) {
		if prefix := o.GetGenerateName(); prefix != "" && !isNamespace(o) && strings.HasPrefix(o.GetName(), prefix) && len(o.GetName()) >= len(prefix)+5 {
			names = append(names, o.GetName(), prefix+"<random>")
		}
		if uid := string(o.GetUID()); uidPattern.MatchString(uid) && !derived(o) {
			uids = append(uids, uid, "<uid of "+title(o)+">")
		}
		if secret, ok := as[corev1.Secret](o, "Secret"); ok {
			for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
				if value := string(secret.Data[key]); len(value) >= shortestCopy {
					copies = append(copies, value, placeholder(o, "data."+key))
				}
			}
		}
	}
	return &normaliser{
		anonymise: scope.Anonymiser("<namespace", ">"), secrets: secrets,
		names: strings.NewReplacer(names...), uids: strings.NewReplacer(uids...), copies: strings.NewReplacer(copies...),
	}
}

func placeholder(o *unstructured.Unstructured, path string) string {
	return "<" + title(o) + " " + path + ">"
}

// stable replaces generated names, UIDs, the namespaces and times in a text.
func (n *normaliser) stable(text string) string {
	text = n.anonymise(n.names.Replace(n.uids.Replace(text)))
	return timePattern.ReplaceAllStringFunc(uidPattern.ReplaceAllString(text, "<uid>"), func(stamp string) string {
		// Keep Go's zero time: it means that the field was never set.
		if strings.HasPrefix(stamp, "0001-") {
			return stamp
		}
		return "<time>"
	})
}

// values returns the JSON values to compare for one leaf of an object. Each key is a suffix for the leaf's path.
func (n *normaliser) values(o *unstructured.Unstructured, path string, leaf any) map[string]string {
	text, isText := leaf.(string)
	core := o.GetAPIVersion() == "v1"
	switch {
	case core && o.GetKind() == "Pod" && path == "spec.nodeName":
		return nil
	case isEmpty(encode(leaf)):
	case ownGeneration.MatchString(path) && fmt.Sprint(leaf) == fmt.Sprint(o.GetGeneration()):
		leaf = presentGeneration
	case ownGeneration.MatchString(path):
		leaf = "<an earlier generation>"
	case writeCount.MatchString(path):
		leaf = "<count>"
	case isText && core && o.GetKind() == "Secret" && strings.HasPrefix(path, "data."):
		plain, _ := base64.StdEncoding.DecodeString(text)
		text = n.copies.Replace(string(plain))
		if text == placeholder(o, path) {
			text = string(plain)
		}
		leaf = n.hash(text)
	case isText && core && o.GetKind() == "Secret" && strings.HasPrefix(path, "metadata.annotations."):
		leaf = n.hash(text)
	case isText:
		redacted := n.secrets.textOrWithheld(text)
		leaf = n.stable(redacted)
		if redacted != text {
			// Redaction alone would make a copy of the right Secret equal to a copy of any other.
			return map[string]string{"": encode(leaf), secretSuffix: encode(n.hash(n.copies.Replace(text)))}
		}
	}
	return map[string]string{"": encode(leaf)}
}

func (n *normaliser) hash(text string) string {
	return "<hash " + keyedHash(n.key, n.stable(text)) + ">"
}

func encode(leaf any) string {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(leaf)
	return strings.TrimSpace(encoded.String())
}

// isEmpty reports whether a JSON value is the zero value of its type.
func isEmpty(value string) bool {
	return slices.Contains([]string{`""`, "0", "false", "null", "[]", "{}"}, value)
}

func builtIn(apiVersion string) bool {
	version, _ := schema.ParseGroupVersion(apiVersion)
	return scheme.Scheme.IsGroupRegistered(version.Group)
}

// derived reports whether one of Kubernetes' own controllers creates the object. Such objects appear
// at unpredictable times, so they are not compared.
func derived(o *unstructured.Unstructured) bool {
	if owner := metav1.GetControllerOf(o); owner != nil && builtIn(owner.APIVersion) {
		return slices.Contains([]string{"Pod", "ReplicaSet", "ControllerRevision", "Job", "EndpointSlice"}, o.GetKind())
	}
	_, headless := o.GetLabels()[corev1.IsHeadlessService]
	return builtIn(o.GetAPIVersion()) && (kube.InEveryNamespace(o.GetKind(), o.GetName()) ||
		o.GetKind() == "PersistentVolume" && o.GetAnnotations()["pv.kubernetes.io/provisioned-by"] != "" ||
		o.GetKind() == "Endpoints" && (headless || o.GetLabels()["endpoints.kubernetes.io/managed-by"] != ""))
}

const (
	// orderSuffix marks the path that records the order of init containers.
	orderSuffix = "[order]"
	// unexpandedSuffix marks the path that lists the variables which an environment variable refers to
	// before they are defined. Kubernetes does not expand such references.
	unexpandedSuffix = "[unexpanded]"
)

var (
	// systemFields matches the paths that Kubernetes and devloop fill in.
	systemFields = regexp.MustCompile(`^metadata\.(name|namespace|uid|generation|resourceVersion|creationTimestamp|managedFields)$|` +
		`^metadata\.(labels|annotations)\.(devloop\.dev|(kubectl|pv|volume|volume\.beta|deployment)\.kubernetes\.io)/|` +
		`^spec\.volumes\[kube-api-access-|volumeMounts\[kube-api-access-`)
	// unordered matches the lists whose order means nothing.
	unordered = regexp.MustCompile(`^metadata\.(finalizers|ownerReferences)$|[cC]onditions$`)
)

// flatten visits the leaves of a decoded value. A null, an empty map and an empty list are leaves,
// so that they differ from a missing field.
func flatten(path string, value any, visit func(path string, leaf any)) {
	if systemFields.MatchString(path) {
		return
	}
	fields, _ := value.(map[string]any)
	items, _ := value.([]any)
	switch {
	case len(fields) > 0:
		for key, field := range fields {
			flatten(objdiff.Join(path, key), field, visit)
		}
	case len(items) > 0:
		flattenList(path, items, visit)
	default:
		visit(path, value)
	}
}

// flattenList puts each item's name or type in its path, or its index if neither is unique.
func flattenList(path string, items []any, visit func(path string, leaf any)) {
	names := itemNames(items, "name")
	if names == nil {
		names = itemNames(items, "type")
	}
	if names == nil && unordered.MatchString(path) {
		items = slices.SortedFunc(slices.Values(items), func(a, b any) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	}
	for i, item := range items {
		key := fmt.Sprint(i)
		if names != nil {
			key = names[i]
		}
		flatten(path+"["+key+"]", item, visit)
	}
	if len(names) > 1 {
		visitOrder(path, items, names, visit)
	}
}

// visitOrder records the order of named items where it matters to Kubernetes. Any other order is left out,
// because a correct operator may take it from a map or a cache, and two clean runs often agree by chance.
func visitOrder(path string, items []any, names []string, visit func(path string, leaf any)) {
	switch {
	case strings.HasSuffix(path, ".initContainers"):
		visit(path+orderSuffix, strings.Join(names, " "))
	case strings.HasSuffix(path, ".env"):
		for i, item := range items {
			fields, _ := item.(map[string]any)
			value, _ := fields["value"].(string)
			later := slices.Sorted(slices.Values(names[i+1:]))
			later = slices.DeleteFunc(later, func(name string) bool { return !strings.Contains(value, "$("+name+")") })
			if len(later) > 0 {
				visit(path+"["+names[i]+"]"+unexpandedSuffix, strings.Join(later, " "))
			}
		}
	}
}

// itemNames returns the given string field of each item, or nil if it is missing or repeated.
func itemNames(items []any, field string) (names []string) {
	seen := map[string]bool{}
	for _, item := range items {
		fields, _ := item.(map[string]any)
		name, ok := fields[field].(string)
		if !ok || seen[name] {
			return nil
		}
		seen[name] = true
		names = append(names, name)
	}
	return names
}
