package release

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

func TestAPublishedVersionHasEachOperatorFromItsOwnImage(t *testing.T) {
	var text strings.Builder
	for _, d := range [][2]string{
		{"old-hooks", "name: manager, image: 'reg.test/hooks:1'"},
		{"old-main", "name: main, image: 'reg.test/main:latest', command: [/operator]"},
		{"old-injector", "name: c, image: 'reg.test/main:latest', command: [/injector]"},
	} {
		fmt.Fprintf(&text, "---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {template: {spec: {containers: [{%s}]}}}}\n", d[0], d[1])
	}
	objects, err := manifest.Decode("v1.yaml", []byte(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	working := &Release{}
	for _, name := range []string{config.FirstOperator, "hooks", "newer", "injector"} {
		working.Operators = append(working.Operators, Operator{Settings: config.Operator{Name: name, Main: "/cmd/" + name, Deployment: "new-" + name}})
	}
	found, err := findPublished(objects, "reg.test/main:1", working)
	var got []string
	for _, o := range found {
		got = append(got, fmt.Sprintf("%s in %s from %s%s", o.Settings.Name, o.Settings.Deployment, o.Recipe.Base, o.command))
	}
	want := []string{
		"operator in old-main from reg.test/main:1[/operator]", "hooks in old-hooks from reg.test/hooks:1[]",
		"injector in old-injector from reg.test/main:1[/injector]",
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
