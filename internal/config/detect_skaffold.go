package config

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/strvals"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// skaffoldFile is what detection reads of the first configuration in skaffold.yaml. It leaves out the profiles.
type skaffoldFile struct {
	Build struct {
		Artifacts []struct {
			Image, Context string
			Ko             *koBuild
			Docker         struct {
				Dockerfile string
				BuildArgs  variables `yaml:"buildArgs"`
			}
		}
	}
	// Skaffold 1 has all sources under deploy. Later versions have them under manifests, and charts under either.
	Manifests, Deploy struct {
		RawYAML   []string `yaml:"rawYaml"`
		Kubectl   struct{ Manifests []string }
		Kustomize struct{ Paths []string }
		Helm      struct{ Releases []skaffoldRelease }
	}
}

type skaffoldRelease struct {
	Name, Namespace string
	ChartPath       string            `yaml:"chartPath"`
	ValuesFiles     []string          `yaml:"valuesFiles"`
	SetValues       map[string]string `yaml:"setValues"`
	Overrides       map[string]any
}

func readSkaffold(dir string) skaffoldFile {
	if file := filepath.Join(dir, "skaffold.yml"); exists(file) {
		return readSettings[skaffoldFile](file)
	}
	return readSettings[skaffoldFile](filepath.Join(dir, "skaffold.yaml"))
}

// sources returns what Skaffold deploys from dir. It returns nil if any of that is remote or a template, since a
// part of the manifests is not what the project deploys.
func (s skaffoldFile) sources(dir string) (sources []Manifest) {
	for _, pattern := range slices.Concat(s.Manifests.RawYAML, s.Deploy.Kubectl.Manifests) {
		files, _ := filepath.Glob(disk.Resolve(dir, pattern))
		if files == nil {
			return nil
		}
		for _, file := range files {
			sources = append(sources, Manifest{Files: file})
		}
	}
	for _, folder := range slices.Concat(s.Manifests.Kustomize.Paths, s.Deploy.Kustomize.Paths) {
		if !hasKustomization(disk.Resolve(dir, folder)) {
			return nil
		}
		sources = append(sources, Manifest{Kustomize: disk.Resolve(dir, folder)})
	}
	for _, release := range slices.Concat(s.Manifests.Helm.Releases, s.Deploy.Helm.Releases) {
		h, ok := release.helm(dir)
		if !ok {
			return nil
		}
		sources = append(sources, Manifest{Helm: h})
	}
	return sources
}

// helm returns the release's chart and values, and false if they are remote, templates or malformed.
func (r skaffoldRelease) helm(dir string) (_ *Helm, ok bool) {
	h := &Helm{Chart: disk.Resolve(dir, r.ChartPath), Release: r.Name, Namespace: r.Namespace}
	if r.ChartPath == "" || strings.Contains(r.Name+r.Namespace+r.ChartPath+strings.Join(r.ValuesFiles, ""), "{{") {
		return nil, false
	}
	for _, file := range r.ValuesFiles {
		h.Values = append(h.Values, Values{File: disk.Resolve(dir, file)})
	}
	set := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(r.SetValues)) {
		if strvals.ParseInto(key+"="+r.SetValues[key], set) != nil {
			return nil, false
		}
	}
	for _, layer := range []map[string]any{r.Overrides, set} {
		if text, err := yaml.Marshal(layer); err == nil && len(layer) > 0 {
			h.Values = append(h.Values, Values{Inline: string(text)})
		}
	}
	return h, true
}
