package config

import (
	"go/build"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// detect fills in what the files left out. It runs no program, so it works while the project
// does not compile.
func detect(p *Project) (err error) {
	if p.Operator.Main == "" {
		if p.Operator.Main, err = detectMain(p.Dir, p.Build.Tags...); err != nil {
			return err
		}
	}
	if p.Manifests == nil {
		if p.Manifests, err = detectManifests(p.Dir); err != nil {
			return err
		}
	}
	if p.Generate == nil {
		p.Generate = detectGenerator(p.Dir)
	}
	if p.Scenarios == nil {
		p.Scenarios = detectScenarios(p.Dir)
	}
	return nil
}

// notOperator names the folders whose programs are never the operator.
var notOperator = []string{"hack", "test", "tests", "tools", "examples", "example"}

func detectMain(dir string, tags ...string) (string, error) {
	for _, usual := range []string{"cmd", ".", "cmd/manager", "cmd/operator"} {
		if folder := filepath.Join(dir, usual); isMain(folder, tags) {
			return folder, nil
		}
	}
	var all, commands []string
	for _, folder := range packageFolders(dir, notOperator) {
		if isMain(folder, tags) {
			rel := dotted(dir, folder)
			if all = append(all, rel); path.Dir(rel) == "cmd" {
				commands = append(commands, rel)
			}
		}
	}
	switch {
	case len(commands) == 1:
		return filepath.Join(dir, commands[0]), nil
	case len(all) == 1:
		return filepath.Join(dir, all[0]), nil
	case len(all) == 0:
		return "", errorf("found no main package in %s; set operator.main in %s to the operator's folder, dir to its module, "+
			"or build.tags to the tags that it needs", dir, FileName)
	}
	return "", errorf("found several main packages in %s: %s; set operator.main in %s, like operator: {main: %s}",
		dir, strings.Join(all, ", "), FileName, all[0])
}

// packageFolders lists the folders that the pattern top/... covers, less those with a skipped name.
func packageFolders(top string, skipped []string) []string {
	var folders []string
	// A folder that cannot be read offers nothing to detect, so the walk never fails.
	_ = filepath.WalkDir(top, func(folder string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil
		}
		name := entry.Name()
		if folder != top && (hiddenFromGo(name) || name == "vendor" || name == "testdata" || name == "node_modules" ||
			slices.Contains(skipped, name) || exists(filepath.Join(folder, "go.mod"))) {
			return filepath.SkipDir
		}
		folders = append(folders, folder)
		return nil
	})
	return folders
}

func hiddenFromGo(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_")
}

// goFiles names a folder's test files, or its other Go files.
func goFiles(folder string, tests bool) []string {
	entries, _ := os.ReadDir(folder) // An absent folder has no files.
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasSuffix(name, ".go") && !hiddenFromGo(name) && strings.HasSuffix(name, "_test.go") == tests {
			names = append(names, name)
		}
	}
	return names
}

// isMain heeds build constraints, since tools.go and "//go:build ignore" scripts say package
// main without making one.
func isMain(folder string, tags []string) bool {
	target := build.Context{GOOS: "linux", GOARCH: "amd64", Compiler: "gc", ReleaseTags: build.Default.ReleaseTags, BuildTags: tags}
	for _, name := range goFiles(folder, false) {
		file, _ := parser.ParseFile(token.NewFileSet(), filepath.Join(folder, name), nil, parser.PackageClauseOnly)
		if file == nil || file.Name.Name != "main" {
			continue
		}
		if match, err := target.MatchFile(folder, name); match || err != nil {
			return true
		}
	}
	return false
}

func detectManifests(dir string) ([]Manifest, error) {
	if folder := filepath.Join(dir, "config", "default"); hasKustomization(folder) {
		return []Manifest{{Kustomize: folder}}, nil
	}
	for _, name := range []string{"deploy", "manifests"} {
		switch folder := filepath.Join(dir, name); {
		case hasKustomization(folder):
			return []Manifest{{Kustomize: folder}}, nil
		case holdsPlainManifests(folder):
			return []Manifest{{Files: folder}}, nil
		}
	}
	switch charts := findCharts(dir); {
	case len(charts) == 1:
		return []Manifest{{Helm: &Helm{Chart: filepath.Join(dir, charts[0])}}}, nil
	case len(charts) > 1:
		return nil, errorf("found several charts in %s: %s; set manifests in %s, like manifests: [{helm: %s}]",
			dir, strings.Join(charts, ", "), FileName, quote(charts[0]))
	}
	return nil, errorf("found no manifests in %s: no kustomization in config/default, deploy or manifests, no folder of plain YAML at the last two, and no chart; "+
		"set manifests in %s, like manifests: [{kustomize: DIR}], [{helm: DIR}] or [{files: PATH}]", dir, FileName)
}

// findCharts lists the charts in the usual places, less their subcharts and library charts.
func findCharts(dir string) []string {
	files, _ := doublestar.Glob(os.DirFS(dir), "{chart,charts,helm,helm-chart,helm-charts,deploy,deployment,deployments,dist,manifests}/{,*/,*/*/}Chart.yaml")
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
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(base))):
			plain = true
		}
		return nil
	})
	return plain
}

// makeRule captures the targets of a rule, and does not match an assignment with := or ::=.
var makeRule = regexp.MustCompile(`(?m)^([^\s#:=][^#:=\n]*)::?(?:[^:=]|$)`)

func makeTargets(dir string) []string {
	for _, name := range []string{"GNUmakefile", "makefile", "Makefile"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		var targets []string
		for _, rule := range makeRule.FindAllSubmatch(data, -1) {
			targets = append(targets, strings.Fields(string(rule[1]))...)
		}
		return targets
	}
	return nil
}

func detectGenerator(dir string) []Generator {
	g := Generator{Markers: true, Run: []string{"make"}}
	targets := makeTargets(dir)
	for _, target := range []string{"manifests", "generate"} {
		if slices.Contains(targets, target) {
			g.Run = append(g.Run, target)
		}
	}
	if len(g.Run) == 1 {
		return nil
	}
	for _, folder := range []string{"api", "apis", "pkg/apis"} {
		if isDir(filepath.Join(dir, folder)) {
			g.Watch = append(g.Watch, folder+"/**/*.go")
		}
	}
	if g.Watch == nil {
		// This is where `kubebuilder create api` will put the first one.
		g.Watch = []string{"api/**/*.go"}
	}
	return []Generator{g}
}
