package manifest

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// The annotations by which Helm marks the objects of a release.
const (
	AnnotationReleaseName      = "meta.helm.sh/release-name"
	AnnotationReleaseNamespace = "meta.helm.sh/release-namespace"
)

// randomFunctions names the template functions that return a different result on each call.
var randomFunctions = []string{
	"randAlphaNum", "randAlpha", "randAscii", "randNumeric", "randInt", "randBytes", "shuffle", "uuidv4", "now",
	"genPrivateKey", "genCA", "genCAWithKey", "genSelfSignedCert", "genSelfSignedCertWithKey", "genSignedCert", "genSignedCertWithKey",
	"bcrypt", "htpasswd", "encryptAES",
}

// Answers holds, as JSON, the results of the template functions that a later render could not repeat. Those are
// randomFunctions, and lookups of the release's own objects. A key is a function's name, a space, and a digest of the
// call. Answers include passwords and private keys.
type Answers map[string]json.RawMessage

func answerKey(function, call string) string {
	return fmt.Sprintf("%s %.12x", function, sha256.Sum256([]byte(call)))
}

// Functions returns template functions for one render, which repeat the earlier answers. They add their new answers to
// the copy of earlier that Functions also returns.
func (c *Chart) Functions(cluster Cluster, earlier Answers) (template.FuncMap, Answers) {
	answers, originals := Answers{}, sprig.TxtFuncMap()
	maps.Copy(answers, earlier)
	functions := template.FuncMap{"lookup": func(apiVersion, kind, namespace, name string) (map[string]any, error) {
		found, err := cluster.lookup(apiVersion, kind, namespace, name)
		key, own := answerKey("lookup", strings.Join([]string{apiVersion, kind, namespace, name}, " ")), c.made(found)
		if own && answers[key] != nil {
			var recorded map[string]any
			err = utiljson.Unmarshal(answers[key], &recorded)
			return recorded, err
		} else if err == nil && (own || len(found) == 0) {
			answers[key], err = json.Marshal(found)
		}
		return found, err
	}}
	for _, name := range randomFunctions {
		functions[name] = answers.repeating(name, reflect.ValueOf(originals[name])).Interface()
	}
	return functions, answers
}

// made reports whether a live object is one of the release's objects, or a hook.
func (c *Chart) made(object map[string]any) bool {
	live := &unstructured.Unstructured{Object: object}
	annotations := live.GetAnnotations()
	return isHook(live) || annotations[AnnotationReleaseNamespace]+"/"+annotations[AnnotationReleaseName] == c.ID()
}

// repeating returns a function like original, whose nth call with the same arguments has the same result in each render.
func (a Answers) repeating(name string, original reflect.Value) reflect.Value {
	signature, calls := original.Type(), map[string]int{}
	return reflect.MakeFunc(signature, func(args []reflect.Value) []reflect.Value {
		var call string
		for _, arg := range args {
			call += fmt.Sprintf("%#v ", arg)
		}
		calls[call]++
		key, result := answerKey(name, fmt.Sprint(call, calls[call])), reflect.New(signature.Out(0))
		if json.Unmarshal(a[key], result.Interface()) != nil {
			results := original.Call(args)
			if len(results) == 2 && !results[1].IsNil() {
				return results
			}
			// These cannot fail: a result is a string, a number, a time, or a struct of strings.
			a[key], _ = json.Marshal(results[0].Interface())
			_ = json.Unmarshal(a[key], result.Interface())
		}
		if signature.NumOut() == 2 {
			return []reflect.Value{result.Elem(), reflect.Zero(signature.Out(1))}
		}
		return []reflect.Value{result.Elem()}
	})
}

// RenderNew is Render for a revision that is not installed yet. Unlike Helm, it keeps the passwords and certificates
// that were generated before: the random answers of the previous revision, or else those that the cluster's objects have.
func (c *Chart) RenderNew(ctx context.Context, cluster Cluster, revision int, previous Answers) (Rendering, error) {
	previous = maps.Clone(previous)
	maps.DeleteFunc(previous, func(key string, _ json.RawMessage) bool {
		return strings.HasPrefix(key, "lookup ") || strings.HasPrefix(key, "now ")
	})
	first, err := c.Render(ctx, cluster, revision, previous)
	if err != nil {
		return first, err
	}
	corrected, err := first.correctedAnswers(cluster)
	if err != nil || reflect.DeepEqual(corrected, first.Answers) {
		return first, err
	}
	return c.Render(ctx, cluster, revision, corrected)
}

// minTraceable is the length from which a random text is unlikely to occur in an object by chance.
const minTraceable = 4

// correctedAnswers returns the answers with which each random text stays what it is in the cluster. The order of the
// calls does not ensure that, since an edit may add or remove a call. A random text in a name, a label or an annotation
// is left out, and so generated again, because charts put it there to have each upgrade replace a pod or a Job.
func (r Rendering) correctedAnswers(cluster Cluster) (Answers, error) {
	keys := map[string]string{}
	for key, answer := range r.Answers {
		var text string
		if json.Unmarshal(answer, &text) == nil && len(text) >= minTraceable && !strings.HasPrefix(key, "now ") {
			keys[text] = key
		}
	}
	random, corrected, kept := slices.Sorted(maps.Keys(keys)), maps.Clone(r.Answers), Answers{}
	for _, object := range r.Objects {
		if len(random) == 0 || object.GetKind() == kindCRD {
			continue
		}
		var live map[string]string
		texts := textsOf(object.Object)
		for _, path := range slices.Sorted(maps.Keys(texts)) {
			if strings.Contains(path, "/metadata/") {
				for _, text := range random {
					if strings.HasSuffix(strings.ToLower(texts[path]), strings.ToLower(text)) {
						delete(corrected, keys[text])
					}
				}
				continue
			}
			if live == nil && counterparts(random, texts[path], texts[path]) != nil {
				found, err := cluster.lookup(object.GetAPIVersion(), object.GetKind(), object.GetNamespace(), object.GetName())
				// Ignore the errors of other kinds, which may need a conversion webhook of the operator that is to start.
				if err != nil && object.GetAPIVersion() == "v1" {
					return nil, fmt.Errorf("%s: read the generated values of %s %s: %w", object.Source, object.GetKind(), object.GetName(), err)
				}
				live = textsOf(found)
			}
			for text, existing := range counterparts(random, texts[path], live[path]) {
				if kept[keys[text]] == nil {
					kept[keys[text]], _ = json.Marshal(existing)
				}
			}
		}
	}
	// If a text has moved to another call, its former call must generate a new one.
	for _, answer := range kept {
		maps.DeleteFunc(corrected, func(_ string, other json.RawMessage) bool { return string(other) == string(answer) })
	}
	maps.Copy(corrected, kept)
	return corrected, nil
}

// counterparts finds the random texts in a rendered field, through any layers of base64, and maps each to the text at
// its place in the live field. It returns nil if there is none, or if the fields differ in anything else.
func counterparts(random []string, rendered, live string) map[string]string {
	for rendered != "" && len(rendered) == len(live) {
		found, restored := map[string]string{}, rendered
		for _, text := range random {
			if at := strings.Index(rendered, text); at >= 0 {
				found[text] = live[at : at+len(text)]
				restored = strings.ReplaceAll(restored, text, found[text])
			}
		}
		if len(found) > 0 && restored == live {
			return found
		}
		rendered, live = fromBase64(rendered), fromBase64(live)
	}
	return nil
}

// fromBase64 returns "" for a text that is not base64.
func fromBase64(text string) string {
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return ""
	}
	return string(decoded)
}

// textsOf maps the path of each string in an object to the string. It gives stringData as the API server stores it.
func textsOf(object map[string]any) map[string]string {
	texts := map[string]string{}
	var walk func(path string, content any)
	walk = func(path string, content any) {
		switch content := content.(type) {
		case map[string]any:
			for name, field := range content {
				walk(path+"/"+name, field)
			}
		case []any:
			for i, item := range content {
				// A name identifies a container or a variable even if others have been added before it.
				fields, _ := item.(map[string]any)
				if name := kube.Text(fields, "name"); name != "" {
					walk(path+"/"+name, item)
				} else {
					walk(fmt.Sprint(path, "/", i), item)
				}
			}
		case string:
			if key, found := strings.CutPrefix(path, "/stringData/"); found {
				path, content = "/data/"+key, base64.StdEncoding.EncodeToString([]byte(content))
			}
			texts[path] = content
		}
	}
	walk("", object)
	return texts
}
