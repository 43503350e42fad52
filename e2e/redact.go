package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A redactor takes the values of Secrets out of texts and names.
type redactor func(redaction) (redaction, error)

// redactor returns a redactor that asks the loop, which knows the cluster's Secrets. After Connect there is no
// loop, and the redactor changes nothing.
func (s *Scenario) redactor(ctx context.Context) redactor {
	return func(request redaction) (answer redaction, err error) {
		if s.hold == nil {
			return request, nil
		}
		body, err := postAs(ctx, s.hold, pathRedact, request)
		if err != nil {
			return answer, err
		}
		defer func() { _ = body.Close() }()
		if err := json.NewDecoder(body).Decode(&answer); err != nil {
			return answer, fmt.Errorf("read the loop's answer: %w", err)
		}
		if answer.Unread != "" {
			return answer, fmt.Errorf("the loop cannot read the Secrets, so it cannot keep their values out of a golden file: %s", answer.Unread)
		}
		if len(answer.Texts) != len(request.Texts) || len(answer.Names) != len(request.Names) {
			return answer, fmt.Errorf("the loop redacted %d of %d texts: update devloop and start it again", len(answer.Texts), len(request.Texts))
		}
		return answer, nil
	}
}

// golden returns the objects as a golden file holds them.
//
// Long values are redacted first, because normalising would break up one that holds an address or
// a time. Short ones are redacted last, because they may be part of a generated name.
func (r redactor) golden(objects []*unstructured.Unstructured, namespace string) ([]*unstructured.Unstructured, error) {
	// A certificate is "<pem>" whether or not this cluster has it in a Secret.
	objects = rewrite(objects, func(text string, _ bool) string { return pemPattern.ReplaceAllString(text, "<pem>") })
	objects, err := r.apply(objects, true)
	if err != nil {
		return nil, err
	}
	return r.objects(normalise(objects, namespace))
}

// objects returns redacted and sorted copies.
func (r redactor) objects(objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	objects, err := r.apply(objects, false)
	sortObjects(objects)
	return objects, err
}

// apply redacts all strings in one request. With asNames it sends each string as a name, in which the loop
// leaves plain words and short values alone.
func (r redactor) apply(objects []*unstructured.Unstructured, asNames bool) ([]*unstructured.Unstructured, error) {
	var request redaction
	listIn := func(lists *redaction, isName bool) *[]string {
		if isName || asNames {
			return &lists.Names
		}
		return &lists.Texts
	}
	rewrite(objects, func(text string, isName bool) string {
		list := listIn(&request, isName)
		*list = append(*list, text)
		return text
	})
	answer, err := r(request)
	if err != nil {
		return nil, err
	}
	return rewrite(objects, func(_ string, isName bool) string {
		list := listIn(&answer, isName)
		text := (*list)[0]
		*list = (*list)[1:]
		return text
	}), nil
}

// rewrite returns copies with each key and string passed through change, always in the same order. It skips
// apiVersion, kind and the data of Secrets, which normalise reads and then removes.
func rewrite(objects []*unstructured.Unstructured, change func(text string, isName bool) string) []*unstructured.Unstructured {
	result := make([]*unstructured.Unstructured, len(objects))
	for i, u := range objects {
		var walk func(path string, value any) any
		walk = func(path string, value any) any {
			switch value := value.(type) {
			case map[string]any:
				fields := make(map[string]any, len(value))
				for _, key := range sortedKeys(value) {
					newKey := change(key, true)
					fields[newKey] = walk(path+"/"+key, value[key])
				}
				return fields
			case []any:
				items := make([]any, len(value))
				for i, item := range value {
					items[i] = walk(path, item)
				}
				return items
			case string:
				if path == "/apiVersion" || path == "/kind" || isSecret(u) && strings.HasPrefix(path, "/data/") {
					return value
				}
				return change(value, path == "/metadata/name")
			}
			return value
		}
		fields, _ := walk("", u.Object).(map[string]any)
		result[i] = &unstructured.Unstructured{Object: fields}
	}
	return result
}
