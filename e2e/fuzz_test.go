package e2e

import (
	"strings"
	"testing"
)

// A golden file is refused, or holds objects that can be normalised and written again.
func FuzzGoldenFile(f *testing.F) {
	f.Add("apiVersion: v1\nkind: Secret\nmetadata: {name: a-b, generateName: a-, namespace: run}\ndata: {a: cGFzc3dvcmQxMg==}\n---\n", "Secret/* data.a")
	f.Add("apiVersion: v1\nkind: Pod\nmetadata: 1\nspec: {volumes: [1], conditions: [[]]}", "* spec.volumes[0]")
	f.Fuzz(func(t *testing.T, text, ignored string) {
		objects, err := decodeDocuments([]byte(text))
		if err != nil {
			return
		}
		objects = normalise(objects, "run")
		if ig, err := parseIgnores([]string{ignored}); err == nil {
			objects = ig.apply(objects)
		}
		_, err = encodeDocuments(objects)
		check(t, err)
	})
}

func FuzzParsePattern(f *testing.F) {
	f.Add("a=1, a=2,b==")
	f.Fuzz(func(t *testing.T, text string) {
		p, _ := parsePattern(text)
		for name, values := range p {
			for _, value := range values {
				if !strings.Contains(text, name+"="+value) {
					t.Errorf("made up %s=%s", name, value)
				}
			}
		}
	})
}
