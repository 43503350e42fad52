package keep

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	redacted = "[redacted]"
	// A form shorter than wholeWordBelow is redacted only as a whole word, and one shorter than
	// shortest only in its Secret: "1" or "on" cannot be told from the text around it.
	wholeWordBelow = 6
	shortest       = 3
	// shortestForeign is for the Secrets of other namespaces, and for single lines of a value.
	shortestForeign = 8
)

// redactor hides the values of the Secrets that it has seen, in the forms that programs print them in.
type redactor struct {
	namespace string
	forms     map[string]bool
}

func newRedactor(namespace string) *redactor {
	return &redactor{namespace: namespace, forms: map[string]bool{}}
}

// learn takes a Secret's values, and the earlier ones that kubectl's annotation may hold.
func (r *redactor) learn(secret *corev1.Secret) {
	var applied corev1.Secret
	_ = json.Unmarshal([]byte(secret.Annotations[corev1.LastAppliedConfigAnnotation]), &applied)
	add := func(value string) {
		if secret.Namespace == r.namespace || len(value) >= shortestForeign {
			r.add(value)
		}
	}
	for _, s := range []*corev1.Secret{secret, &applied} {
		for _, value := range s.Data {
			add(string(value))
		}
		for _, value := range s.StringData {
			add(value)
		}
	}
}

func (r *redactor) add(value string) {
	for _, v := range []string{value, strings.TrimSpace(value)} {
		// A service account's token comes with the namespace's name, which is no secret.
		if len(v) < shortest || v == r.namespace {
			continue
		}
		asJSON, _ := json.Marshal(v)
		quoted, raw := strconv.Quote(v), []byte(v)
		for _, form := range []string{
			v, string(asJSON[1 : len(asJSON)-1]), quoted[1 : len(quoted)-1], url.QueryEscape(v), hex.EncodeToString(raw), fmt.Sprintf("%d", raw),
			base64.StdEncoding.EncodeToString(raw), base64.RawStdEncoding.EncodeToString(raw), base64.RawURLEncoding.EncodeToString(raw),
		} {
			r.forms[form] = true
		}
	}
	// Logs and indented YAML take a key apart by lines.
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= shortestForeign && line != r.namespace && !strings.HasPrefix(line, "-----") {
			r.forms[line] = true
		}
	}
}

// text marks before it replaces, so that values which overlap leave no remainder.
func (r *redactor) text(text string) string {
	var hidden []bool
	for form := range r.forms {
		for from := 0; ; from++ {
			i := strings.Index(text[from:], form)
			if i < 0 {
				break
			}
			from += i
			to := from + len(form)
			if len(form) < wholeWordBelow && (wordAt(text, from-1) || wordAt(text, to)) {
				continue
			}
			if hidden == nil {
				hidden = make([]bool, len(text))
			}
			for at := from; at < to; at++ {
				hidden[at] = true
			}
		}
	}
	if hidden == nil {
		return text
	}
	var safe strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			safe.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			safe.WriteString(redacted)
		}
	}
	return safe.String()
}

func wordAt(text string, i int) bool {
	if i < 0 || i >= len(text) {
		return false
	}
	lower := text[i] | 0x20
	return '0' <= text[i] && text[i] <= '9' || 'a' <= lower && lower <= 'z'
}

// object redacts in place. What identifies the object stays.
func (r *redactor) object(o *unstructured.Unstructured) {
	version, kind, name, namespace, uid := o.GetAPIVersion(), o.GetKind(), o.GetName(), o.GetNamespace(), o.GetUID()
	o.SetManagedFields(nil)
	if version == "v1" && kind == "Secret" {
		data, _ := o.Object["data"].(map[string]any)
		for key := range data {
			data[key] = redacted
		}
		// Other tools than kubectl keep a copy in an annotation too.
		annotations := o.GetAnnotations()
		for key, value := range annotations {
			if strings.Contains(value, `"data"`) || strings.Contains(value, `"stringData"`) {
				annotations[key] = redacted
			}
		}
		o.SetAnnotations(annotations)
	}
	r.value(o.Object)
	o.SetAPIVersion(version)
	o.SetKind(kind)
	o.SetName(name)
	o.SetNamespace(namespace)
	o.SetUID(uid)
}

func (r *redactor) value(value any) any {
	switch v := value.(type) {
	case string:
		return r.text(v)
	case []any:
		for i := range v {
			v[i] = r.value(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = r.value(v[key])
		}
	}
	return value
}
