package config

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// detectScenarios returns the e2e suites of the project in dir. It runs at every Load, so it walks only the top
// folders that are named for tests.
func detectScenarios(dir string) []Scenarios {
	var all []string
	entries, _ := os.ReadDir(dir) // Other steps report an unreadable project.
	for _, entry := range entries {
		top := filepath.Join(dir, entry.Name())
		if isTestsFolder(dir, top) || e2ePath.MatchString(entry.Name()) && !hiddenFromGo(entry.Name()) {
			// With the slash, the walk enters a top folder that is a symbolic link.
			for _, folder := range folders(top+"/", isBin) {
				all = append(all, filepath.Clean(folder))
			}
		}
	}
	found, chainsaw := detectGoSuites(dir, all), chainsawSuites(dir, all)
	for _, folder := range chainsaw {
		found = append(found, Scenarios{Chainsaw: folder})
	}
	for _, folder := range kuttlSuites(dir, all, chainsaw) {
		found = append(found, Scenarios{Kuttl: folder})
	}
	return found
}

// isTestsFolder reports whether folder is where the project in dir keeps tests of all kinds.
func isTestsFolder(dir, folder string) bool {
	return filepath.Dir(folder) == dir && slices.Contains([]string{"test", "tests", "testing"}, filepath.Base(folder))
}

func isBin(folder string) bool { return filepath.Base(folder) == "bin" }

const (
	chainsawSettings = ".chainsaw.yaml"
	kuttlSettings    = "kuttl-test.yaml"
)

var (
	// assertStep matches a step that checks something. Other numbered files are often the fixtures of Go tests.
	assertStep = regexp.MustCompile(`^\d+-(assert|errors)\b.*\.ya?ml$`)
	// chainsawSuitePath matches a path up to its last folder that is named like a suite.
	chainsawSuitePath = regexp.MustCompile(`(?i)^.*(e2e|chainsaw)[^/]*`)
)

// hasSteps reports whether folder is a test that is made of numbered files, which both kuttl and chainsaw can run.
func hasSteps(folder string) bool {
	entries, _ := os.ReadDir(folder) // An unreadable folder has no steps.
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return assertStep.MatchString(entry.Name()) })
}

// chainsawSuites returns the folders that hold the chainsaw tests among the folders. None is below another, since
// chainsaw searches a folder recursively.
func chainsawSuites(dir string, folders []string) (suites []string) {
	// The key's place depends on the version of the file.
	type discovery struct {
		TestFile string `yaml:"testFile"`
	}
	spec := readSettings[struct {
		Spec struct {
			Older     discovery `yaml:",inline"`
			Discovery discovery
		}
	}](filepath.Join(dir, chainsawSettings)).Spec
	names := []string{cmp.Or(spec.Discovery.TestFile, spec.Older.TestFile, "chainsaw-test")}
	if filepath.Ext(names[0]) == "" {
		names = []string{names[0] + ".yaml", names[0] + ".yml"}
	}
	usesKuttl := func(folder string) bool { return exists(filepath.Join(folder, kuttlSettings)) }
	onlyChainsaw := exists(filepath.Join(dir, chainsawSettings)) && !usesKuttl(dir) && !slices.ContainsFunc(folders, usesKuttl)
	for _, folder := range folders {
		if slices.ContainsFunc(names, func(name string) bool { return exists(filepath.Join(folder, name)) }) || onlyChainsaw && hasSteps(folder) {
			suites = append(suites, filepath.Join(dir, chainsawSuiteOf(relative(dir, folder))))
		}
	}
	all := distinct(suites)
	return slices.DeleteFunc(slices.Clone(all), func(suite string) bool { return withinAny(all, filepath.Dir(suite)) })
}

// chainsawSuiteOf returns the suite of a test, whose folder is relative to the project: the nearest folder above it
// that is named like a suite, or else its own folder if that is, or else its parent. It is never the whole project.
func chainsawSuiteOf(test string) string {
	parent := filepath.Dir(test)
	if parent == "." {
		return test
	}
	return cmp.Or(chainsawSuitePath.FindString(parent), chainsawSuitePath.FindString(test), parent)
}

// kuttlSuites returns the folders whose kuttl-test.yaml names test cases. If there is none, it returns the folders that
// hold test cases. It passes over cases in the chainsaw suites, since a project that moves to chainsaw keeps its files.
func kuttlSuites(dir string, folders, chainsaw []string) (suites []string) {
	for _, folder := range append([]string{dir}, folders...) {
		settings := readSettings[struct {
			TestDirs []string `yaml:"testDirs"`
		}](filepath.Join(folder, kuttlSettings))
		for _, name := range settings.TestDirs {
			// The paths are relative to where kuttl is started, which is one of these two folders.
			for _, cases := range []string{disk.Resolve(folder, name), disk.Resolve(dir, name)} {
				if exists(cases) && !withinAny(chainsaw, cases) {
					suites = append(suites, folder)
				}
			}
		}
	}
	if suites != nil {
		return distinct(suites)
	}
	for _, folder := range folders {
		if parent := filepath.Dir(folder); parent != dir && !withinAny(chainsaw, folder) && hasSteps(folder) && !hasSteps(parent) {
			suites = append(suites, parent)
		}
	}
	return distinct(suites)
}

// withinAny reports whether path is one of the folders, or below one.
func withinAny(folders []string, path string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", folder+"/") })
}
