package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// manifests returns the sources that deploy the main package in the folder main.
func (d detector) manifests(main string) ([]Manifest, error) {
	// A repository with several programs keeps a kubebuilder layout beside each, or above its cmd folder.
	for folder := main; strings.HasPrefix(folder, d.dir+"/"); folder = filepath.Dir(folder) {
		if own := filepath.Join(folder, "config", "default"); hasKustomization(own) {
			return []Manifest{{Kustomize: own}}, nil
		}
	}
	if folder := filepath.Join(d.dir, "config", "default"); hasKustomization(folder) {
		return []Manifest{{Kustomize: folder}}, nil
	}
	for _, name := range []string{"deploy", "manifests"} {
		switch folder := filepath.Join(d.dir, name); {
		case hasKustomization(folder):
			return []Manifest{{Kustomize: folder}}, nil
		case !holdsPlainManifests(folder):
		case slices.ContainsFunc(kustomizationInputs(d.dir), func(input string) bool { return strings.HasPrefix(input, folder+"/") }):
			// The files are meant to be applied with the changes that the root's kustomization makes.
			return []Manifest{{Kustomize: d.dir}}, nil
		default:
			return []Manifest{{Files: folder}}, nil
		}
	}
	// Skaffold comes before a lone chart, since it also knows the chart's release, namespace and values.
	if sources := readSkaffold(d.dir).sources(d.dir); sources != nil {
		return sources, nil
	}
	charts := findCharts(d.dir)
	if len(charts) == 1 {
		return []Manifest{{Helm: &Helm{Chart: filepath.Join(d.dir, charts[0])}}}, nil
	}
	for _, folder := range []string{main, d.dir} {
		for _, name := range []string{".", "config", "deploy", "manifests"} {
			if own := filepath.Join(folder, name); folder != "" && hasKustomization(own) {
				return []Manifest{{Kustomize: own}}, nil
			}
		}
	}
	if len(charts) > 1 {
		return d.pickChart(charts)
	}
	if others := otherSources(d.dir); others != nil {
		return d.pickSource("manifests only in unusual places", others)
	}
	return nil, errorf("found no manifests in %s: no kustomization, no chart, and no YAML file with a Deployment or a CRD; "+
		"set manifests in %s, like manifests: [{kustomize: DIR}], [{helm: DIR}] or [{files: PATH}]", d.dir, FileName)
}

// pickChart returns the only chart with a workload, or else the one that has the project's name.
func (d detector) pickChart(charts []string) ([]Manifest, error) {
	names := projectNames(d.dir)
	scores := map[string]int{}
	for _, chart := range charts {
		if holds(filepath.Join(d.dir, chart, "templates"), "**", workloadKind) {
			scores[chart] += 2
		}
		if slices.Contains(names, path.Base(chart)) {
			scores[chart]++
		}
	}
	slices.SortStableFunc(charts, func(a, b string) int { return scores[b] - scores[a] })
	var sources []Manifest
	for _, chart := range charts {
		sources = append(sources, Manifest{Helm: &Helm{Chart: filepath.Join(d.dir, chart)}})
	}
	// A chart of CRDs may have to be installed first, so its presence leaves the choice to the user.
	needed := func(chart string) bool { return strings.Contains(path.Base(chart), "crd") }
	if scores[charts[0]] > scores[charts[1]] && !slices.ContainsFunc(charts[1:], needed) {
		return sources[:1], nil
	}
	return d.pickSource("several charts", sources)
}

func (d detector) pickSource(found string, sources []Manifest) ([]Manifest, error) {
	c := choice{found: found, question: "Which manifests deploy the operator?", key: "manifests"}
	for _, source := range sources {
		_, location := source.keyAndPath()
		c.options = append(c.options, relative(d.dir, location))
	}
	key, _ := sources[0].keyAndPath()
	c.example = fmt.Sprintf("manifests: [{%s: %s}]", key, quote(c.options[0]))
	i, err := d.settle(c)
	if err != nil {
		return nil, err
	}
	return sources[i : i+1], nil
}

// keyAndPath returns a detected source's key in the configuration, and its file or folder.
func (m Manifest) keyAndPath() (key, location string) {
	switch {
	case m.Kustomize != "":
		return "kustomize", m.Kustomize
	case m.Helm != nil:
		return "helm", m.Helm.Chart
	}
	return "files", m.Files
}

var (
	workloadKind = regexp.MustCompile(`(?m)^kind:\s*["']?(Deployment|StatefulSet|DaemonSet)\b`)
	crdKind      = regexp.MustCompile(`(?m)^kind:\s*["']?CustomResourceDefinition\b`)
)

// manifestsWith lists the manifest files in folder that match the glob and hold an object of the kind.
func manifestsWith(folder, glob string, kind *regexp.Regexp) []string {
	files, _ := doublestar.Glob(os.DirFS(folder), glob, doublestar.WithFilesOnly())
	return slices.DeleteFunc(files, func(name string) bool { return !isManifestWith(filepath.Join(folder, name), kind) })
}

func holds(folder, glob string, kind *regexp.Regexp) bool {
	return len(manifestsWith(folder, glob, kind)) > 0
}

func isManifestWith(file string, kind *regexp.Regexp) bool {
	if !IsManifestName(file) {
		return false
	}
	text, _ := yamlfile.Read(file, maxFileMiB)
	return kind.Match(text)
}

var lastPathElement = regexp.MustCompile(`/([\w-]+)(?:[^\w/.-]|$)`)

// workloadNames returns the last elements of the paths in the project's workloads, which include the names of their
// commands and images. It reads the files as text, so that it also reads templates.
func workloadNames(dir string) map[string]bool {
	names := map[string]bool{}
	for _, folder := range folders(dir, func(folder string) bool { return slices.Contains(notOperator, filepath.Base(folder)) }) {
		for _, name := range manifestsWith(folder, "*.{yaml,yml}", workloadKind) {
			text, _ := yamlfile.Read(filepath.Join(folder, name), maxFileMiB)
			for _, match := range lastPathElement.FindAllSubmatch(text, -1) {
				names[string(match[1])] = true
			}
		}
	}
	return names
}

// kustomizationInputs returns the files and folders whose objects the kustomization in folder takes.
func kustomizationInputs(folder string) (inputs []string) {
	for _, name := range kustomizationNames {
		k := readSettings[struct{ Resources, Bases, Components []string }](filepath.Join(folder, name))
		for _, input := range slices.Concat(k.Resources, k.Bases, k.Components) {
			inputs = append(inputs, disk.Resolve(folder, input))
		}
	}
	return inputs
}

// addInputs adds a file or a kustomization to seen, with all that it takes objects from.
func addInputs(seen map[string]bool, input string) {
	if seen[input] {
		return
	}
	seen[input] = true
	for _, next := range kustomizationInputs(input) {
		addInputs(seen, next)
	}
}

// otherSources lists whatever else may deploy the operator, the likeliest first: those with a workload, then
// kustomizations that take in more files, then those nearer to dir.
func otherSources(dir string) []Manifest {
	type candidate struct {
		Manifest
		workload      bool
		inputs, depth int
	}
	var all []candidate
	inChart := func(folder string) bool { return exists(filepath.Join(filepath.Dir(folder), "Chart.yaml")) }
	for _, folder := range folders(dir, func(folder string) bool {
		return inChart(folder) || slices.Contains(notOperator, filepath.Base(folder)) && filepath.Dir(folder) == dir
	}) {
		c := candidate{depth: strings.Count(folder, "/")}
		switch {
		case hasKustomization(folder):
			inputs := map[string]bool{}
			addInputs(inputs, folder)
			for input := range inputs {
				c.workload = c.workload || isManifestWith(input, workloadKind)
			}
			c.Kustomize, c.inputs = folder, len(inputs)
			all = append(all, c)
		case exists(filepath.Join(folder, "Chart.yaml")):
			c.Helm, c.workload = &Helm{Chart: folder}, holds(folder, "templates/**", workloadKind)
			all = append(all, c)
		case folder != dir && holds(folder, "*", workloadKind) && holdsPlainManifests(folder):
			c.Files, c.workload = folder, true
			all = append(all, c)
		default:
			for _, kind := range []*regexp.Regexp{workloadKind, crdKind} {
				for _, name := range manifestsWith(folder, "*.{yaml,yml}", kind) {
					c.Files, c.workload = filepath.Join(folder, name), kind == workloadKind
					all = append(all, c)
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b candidate) int {
		return cmp.Or(trueFirst(a.workload, b.workload), b.inputs-a.inputs, a.depth-b.depth, len(a.Files)-len(b.Files))
	})
	var sources []Manifest
	listed := map[string]bool{}
	for _, c := range all {
		// Once there is a source with a workload, those without one are only parts of the whole.
		if _, location := c.keyAndPath(); c.workload == all[0].workload && !listed[location] {
			listed[location] = true
			sources = append(sources, c.Manifest)
		}
	}
	return sources
}

// trueFirst compares two values for a sort that puts true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// findCharts lists the Helm charts in the usual folders, except subcharts and library charts.
func findCharts(dir string) []string {
	const usual = "{chart,charts,helm,helm-chart,helm-charts,deploy,deployment,deployments,dist,manifests}"
	files, _ := doublestar.Glob(os.DirFS(dir), usual+"/{,*/,*/*/}Chart.yaml")
	var charts []string
	for _, file := range files {
		folder := path.Dir(file)
		inner := slices.ContainsFunc(files, func(other string) bool { return strings.HasPrefix(folder, path.Dir(other)+"/") })
		if text, _ := yamlfile.Read(filepath.Join(dir, file), maxFileMiB); !inner && !libraryChart.Match(text) {
			charts = append(charts, folder)
		}
	}
	slices.Sort(charts)
	return charts
}

var libraryChart = regexp.MustCompile(`(?m)^type:\s*["']?library\b`)

var kustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

func hasKustomization(folder string) bool {
	return slices.ContainsFunc(kustomizationNames, func(name string) bool { return exists(filepath.Join(folder, name)) })
}

// IsManifestName reports whether a file has the extension of those that are read from a folder of manifests.
func IsManifestName(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// holdsPlainManifests is false for a folder with overlays or a chart in it, whose files are not
// meant to be applied as they are.
func holdsPlainManifests(folder string) bool {
	plain := false
	_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := path.Base(name); {
		case err != nil || name == ".":
		case strings.HasPrefix(base, ".") && entry.IsDir():
			return fs.SkipDir
		case strings.HasPrefix(base, "."):
		case base == "Chart.yaml" || slices.Contains(kustomizationNames, base):
			plain = false
			return fs.SkipAll
		case IsManifestName(base):
			plain = true
		}
		return nil
	})
	return plain
}
