package manifest

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	release "helm.sh/helm/v4/pkg/release/v1"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// admit leaves out the hooks that devloop never runs, such as tests. It names a hook that would
// have the API server do so, since devloop has to find it again.
func admit(doc *yaml.Node) bool {
	metadata := yamlfile.Get(doc, "metadata")
	events := nodeAt(metadata, "annotations", release.HookAnnotation)
	if events == nil {
		return true
	}
	if prefix := scalarAt(metadata, "generateName"); prefix != "" && yamlfile.Get(metadata, "name") == nil {
		metadata.Content = append(metadata.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: "name"}, &yaml.Node{Kind: yaml.ScalarNode, Value: prefix + "hook"})
	}
	return hookOf(map[string]string{release.HookAnnotation: events.Value}) != nil
}

// hookOf returns nil for an object that is no hook of an install or an upgrade.
func hookOf(annotations map[string]string) *Hook {
	lists := func(annotation, word string) bool {
		return slices.ContainsFunc(strings.Split(annotations[annotation], ","), func(item string) bool { return strings.EqualFold(strings.TrimSpace(item), word) })
	}
	on := func(event release.HookEvent) bool { return lists(release.HookAnnotation, event.String()) }
	install, upgrade := on(release.HookPreInstall) || on(release.HookPostInstall), on(release.HookPreUpgrade) || on(release.HookPostUpgrade)
	if !install && !upgrade {
		return nil
	}
	// A hook has one moment: the first that an install would give it.
	before, after := on(release.HookPreInstall), on(release.HookPostInstall)
	if !install {
		before, after = on(release.HookPreUpgrade), on(release.HookPostUpgrade)
	}
	// Helm, too, takes a weight that is no number for 0.
	weight, _ := strconv.Atoi(annotations[release.HookWeightAnnotation])
	return &Hook{
		After: !before, Weight: weight, InstallOnly: !upgrade, UpgradeOnly: !install,
		// One of both moments, typically a ServiceAccount or a Role, has to stay for the later hooks.
		Fleeting: lists(release.HookDeleteAnnotation, release.HookSucceeded.String()) && before != after,
	}
}
