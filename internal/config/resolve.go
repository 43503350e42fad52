package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"go.yaml.in/yaml/v3"
)

// resolve completes a project that was decoded from doc, which is valid by the schema. It makes the
// paths absolute, fills the fields that have no key of the same form, and checks what a schema cannot.
func resolve(p *Project, doc value) error {
	// Every other path is relative to dir.
	if err := doc.child("dir").resolveTo(&p.Dir, realFolder); err != nil {
		return err
	}
	cluster := doc.child("cluster")
	p.Build.NoShortcuts = doc.child("build").child("shortcuts").isFalse()
	// The go command ignores any other spelling of CGO_ENABLED than 0 and 1.
	switch p.Build.Env["CGO_ENABLED"] {
	case "true":
		p.Build.Env["CGO_ENABLED"] = "1"
	case "false":
		p.Build.Env["CGO_ENABLED"] = "0"
	}
	return cmp.Or(
		cluster.child("kindConfig").resolveTo(&p.Cluster.KindConfig, existingFile),
		cluster.child("kubeconfig").resolveTo(&p.Cluster.Kubeconfig, kubeconfigPath),
		resolveOperator(&p.Operator, doc.child("operator")),
		resolveOperators(p, doc.child("operators")),
		resolveManifests(p.Dependencies, doc.child("dependencies")),
		resolveManifests(p.Manifests, doc.child("manifests")),
		resolveForwards(p.Forward, doc.child("forward")),
		resolveProfiles(p.Profiles, doc.child("profiles")),
		resolveVersions(p.Versions, doc.child("versions")),
		resolveImages(p.Images, doc.child("images")),
		resolveGenerators(p.Generate, doc.child("generate")),
		resolveScenarios(p.Scenarios, doc.child("scenarios")),
		checkCluster(cluster),
	)
}

func resolveManifests(manifests []Manifest, list value) error {
	for i, v := range list.items() {
		m := &manifests[i]
		err := cmp.Or(
			v.child("kustomize").resolveTo(&m.Kustomize, localPath),
			v.child("files").resolveTo(&m.Files, localPath),
			resolveHelm(m.Helm, v.child("helm")),
			resolveGlobs(m.Watch, v.child("watch")),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

// UnmarshalYAML reads a map of Helm's keys, or a chart's path alone.
func (h *Helm) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		return n.Decode(&h.Chart)
	}
	type withoutMethods Helm
	return n.Decode((*withoutMethods)(h))
}

func resolveHelm(h *Helm, v value) error {
	switch {
	case h == nil:
		return nil
	case v.node.Kind == yaml.ScalarNode:
		return v.resolveTo(&h.Chart, localPath)
	}
	return cmp.Or(v.child("chart").resolveTo(&h.Chart, localPath), resolveValues(&h.Values, v.child("values")))
}

// resolveValues reads Helm values, which are a file, a map, or a list of files and maps.
func resolveValues(to *[]Values, v value) error {
	if !v.isSet() {
		return nil
	}
	layers := v.items()
	if layers == nil {
		layers = []value{v}
	}
	values := make([]Values, len(layers))
	for i, layer := range layers {
		if layer.node.Kind != yaml.MappingNode {
			file, err := localPath(layer, layer.node.Value)
			if err != nil {
				return err
			}
			values[i].File = file
			continue
		}
		inline, err := yaml.Marshal(layer.node)
		if err != nil {
			return layer.errorf("%s: %v; move these values to a file", layer.key, err)
		}
		values[i].Inline = string(inline)
	}
	*to = values
	return nil
}

func resolveForwards(forwards []Forward, list value) error {
	taken := map[int]bool{}
	for i, v := range list.items() {
		f := &forwards[i]
		f.Local = cmp.Or(f.Local, f.Port)
		if taken[f.Local] {
			return v.errorf("%s: an earlier forward also uses the local port %d; set local to another port", v.key, f.Local)
		}
		taken[f.Local] = true
	}
	return nil
}

func resolveProfiles(profiles map[string]Profile, v value) error {
	for _, name := range slices.Sorted(maps.Keys(profiles)) {
		profile := profiles[name]
		if err := resolveValues(&profile.Values, v.child(name).child("values")); err != nil {
			return err
		}
		profiles[name] = profile
	}
	return nil
}

func resolveVersions(versions map[string]Published, v value) error {
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		if err := resolveManifests(versions[name].Manifests, v.child(name).child("manifests")); err != nil {
			return err
		}
	}
	return nil
}

func resolveImages(images []Image, list value) error {
	taken := map[string]bool{}
	for i, v := range list.items() {
		image := &images[i]
		if err := v.child("main").resolveTo(&image.Main, packageFolder); err != nil {
			return err
		}
		if image.Env != "" && taken[image.Env] {
			return v.errorf("%s: an earlier image also has env %s; give each its own variable", v.key, image.Env)
		}
		taken[image.Env] = true
	}
	return nil
}

func resolveGenerators(generators []Generator, list value) error {
	for i, v := range list.items() {
		g := &generators[i]
		g.Markers = !v.child("markers").isFalse()
		if len(g.Watch) == 0 && !g.Markers {
			return v.errorf("no change would run %s; give it watch globs, or leave markers on", v.key)
		}
		if err := resolveGlobs(g.Watch, v.child("watch")); err != nil {
			return err
		}
	}
	return nil
}

func resolveScenarios(sources []Scenarios, list value) error {
	taken := map[string]bool{}
	for i, v := range list.items() {
		s := &sources[i]
		err := cmp.Or(
			v.child("go").resolveTo(&s.Go, packagePattern),
			v.child("envtest").resolveTo(&s.Envtest, packagePattern),
			v.child("chainsaw").resolveTo(&s.Chainsaw, realFolder),
			v.child("kuttl").resolveTo(&s.Kuttl, realFolder),
		)
		if err != nil {
			return err
		}
		if timeout := v.child("timeout"); timeout.isSet() {
			s.Timeout, err = time.ParseDuration(timeout.node.Value)
			if err != nil || s.Timeout <= 0 {
				return timeout.mustBe("a positive duration with a unit", "90s")
			}
		}
		switch kind, _ := s.Suite(); {
		case len(s.Tags) > 0 && !kind.IsGo():
			return v.errorf("%s has tags, which are Go build tags; use labels to group scenarios", v.key)
		case kind == SuiteCommand && taken[s.Name]:
			return v.errorf("%s: an earlier scenario is also named %.80q; rename one", v.key, s.Name)
		}
		taken[s.Name] = true
	}
	return nil
}

// registryPrefix matches a repository prefix whose first part Docker reads as a host name.
var registryPrefix = regexp.MustCompile(`^(localhost|[^/]+[.:][^/]+)(/[^/]+)*$`)

const existingClusterAdvice = "devloop never uses the current context, so set both cluster.kubeconfig and cluster.context, as in " +
	"cluster: {provider: existing, kubeconfig: ~/.kube/config, context: dev}"

// checkCluster checks the keys of cluster against each other, once they are decoded.
func checkCluster(v value) error {
	c := v.project.Cluster
	if c.Provider != ProviderExisting {
		for _, key := range []string{"kubeconfig", "context", "registry"} {
			if item := v.child(key); item.isSet() {
				return item.errorf("%s is for an existing cluster, but the provider is %s; set cluster.provider to existing, or remove it",
					item.key, c.Provider)
			}
		}
		return nil
	}
	switch provider := v.child("provider"); {
	case c.Kubeconfig == "":
		return provider.errorf("cluster.kubeconfig is missing; %s", existingClusterAdvice)
	case c.Context == "":
		return provider.errorf("cluster.context is missing; %s", existingClusterAdvice)
	case c.Registry == "":
		return nil
	}
	// Without a host name, the operator's image would be pushed to Docker Hub.
	if _, err := name.NewRepository(c.Registry + "/" + c.Name); err != nil || !registryPrefix.MatchString(c.Registry) {
		return v.child("registry").errorf("cluster.registry: %.80q is not a repository prefix; "+
			"give a host and a path with no scheme or tag, like registry.example.com/me", c.Registry)
	}
	return nil
}
