package config

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// detect fills in what the files left out. It runs no program and reads only the project's own files, so it works
// while the project does not compile, and before its dependencies are downloaded.
func detect(p *Project) (err error) {
	d := detector{dir: p.Dir, tags: p.Build.Tags, further: p.Operators}
	if p.Operator.Main == "" {
		p.Operator.Main, err = d.main()
		if err != nil {
			return err
		}
	}
	if p.Manifests == nil {
		p.Manifests, err = d.manifests(p.Operator.Main)
		if err != nil {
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

// Chooser asks the user to pick one of the options, which have the likeliest first, and returns its index.
type Chooser func(question string, options []string) (int, error)

// detector finds the main package and the manifests of the module in dir.
type detector struct {
	dir  string
	tags []string
	// further are the entries of `operators`.
	further []Operator
	// choose settles a choice that the project leaves open. If it is nil, such a choice is an error.
	choose Chooser
}

// choice is a setting that the project's files leave open.
type choice struct {
	// found says what the options are, and question asks for one of them.
	found, question string
	// options have the likeliest first.
	options []string
	// key is the setting's name, and example sets it to the first option.
	key, example string
}

// mostOptions limits how many options an error lists.
const mostOptions = 8

// settle returns the index of the option that the user picks.
func (d detector) settle(c choice) (int, error) {
	if d.choose != nil {
		return d.choose(c.question, c.options)
	}
	return 0, errorf("found %s in %s, the likeliest first: %s; set %s in %s, like %s, or pick one with `devloop init` on a terminal",
		c.found, d.dir, strings.Join(phrase.Few(c.options, mostOptions), ", "), c.key, FileName, c.example)
}

// readSettings decodes the first document of another tool's YAML file. The result is empty or partial if the file is
// absent or broken, which is for that tool to report.
func readSettings[T any](path string) (settings T) {
	text, _ := yamlfile.Read(path, maxFileMiB)
	_ = yaml.Unmarshal(text, &settings)
	return settings
}

// notOperator names the folders that hold neither the operator nor its manifests.
var notOperator = []string{"hack", "test", "tests", "tools", "examples", "example"}

// folders lists top and the folders below it, except those that the go command ignores and those that skip accepts.
func folders(top string, skip func(folder string) bool) []string {
	var all []string
	// Unreadable folders are skipped, so the walk never fails.
	_ = filepath.WalkDir(top, func(folder string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil
		}
		name := entry.Name()
		if folder != top && (hiddenFromGo(name) || name == "vendor" || name == "testdata" || name == "node_modules" || skip(folder)) {
			return filepath.SkipDir
		}
		all = append(all, folder)
		return nil
	})
	return all
}

func isModule(folder string) bool { return exists(filepath.Join(folder, "go.mod")) }

func hiddenFromGo(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_")
}

// goFiles returns the names of a folder's test files if tests is true, and otherwise of its other Go files.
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
