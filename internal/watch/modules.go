package watch

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/devloop-k8s/devloop/internal/child"
)

// A moduleLayout is the modules on disk that a build can draw on. It is read
// from the module files themselves, because the go command says nothing about
// them once one is broken, nor about a module that no import reaches yet.
type moduleLayout struct {
	files  []string // module and workspace files, and where they could appear
	local  []localModule
	vendor string // empty unless dependencies are vendored
}

type localModule struct {
	path string // empty when its go.mod does not say
	dir  string
	main bool
}

func findModules(dir string, env []string) moduleLayout {
	var l moduleLayout
	var top string // the folder that vendor belongs in
	if mod := l.searchUp(dir, "go.mod"); mod != "" {
		top = filepath.Dir(mod)
		l.addMain(top)
	}
	work := child.Getenv(env, "GOWORK")
	if work == "" || work == "auto" {
		work = l.searchUp(dir, "go.work")
	}
	if filepath.IsAbs(work) {
		top = filepath.Dir(work)
		l.addWorkspace(work)
	}
	if top != "" {
		manifest := filepath.Join(top, "vendor", "modules.txt")
		l.files = append(l.files, manifest)
		if _, ok := statFile(manifest); ok {
			l.vendor = filepath.Dir(manifest)
		}
	}
	return l
}

// searchUp returns the nearest file of that name, and records each place tried.
func (l *moduleLayout) searchUp(dir, name string) string {
	for {
		path := filepath.Join(dir, name)
		l.files = append(l.files, path)
		if _, ok := statFile(path); ok {
			return path
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
		dir = filepath.Dir(dir)
	}
}

func (l *moduleLayout) addWorkspace(path string) {
	l.files = append(l.files, path, path+".sum")
	data, _ := os.ReadFile(path) // an unreadable file declares nothing
	work, err := modfile.ParseWork(path, data, nil)
	if err != nil {
		return
	}
	for _, use := range work.Use {
		l.addMain(under(filepath.Dir(path), use.Path))
	}
	l.addReplacements(filepath.Dir(path), work.Replace)
}

func (l *moduleLayout) addMain(dir string) {
	path := filepath.Join(dir, "go.mod")
	data, _ := os.ReadFile(path) // an unreadable file declares nothing
	l.add(localModule{path: modfile.ModulePath(data), dir: dir, main: true})
	// Like the go command, accept a version such as v1 or a branch name.
	anyVersion := func(_, version string) (string, error) { return version, nil }
	if mod, err := modfile.Parse(path, data, anyVersion); err == nil {
		l.addReplacements(dir, mod.Replace)
	}
}

func (l *moduleLayout) addReplacements(dir string, replacements []*modfile.Replace) {
	for _, r := range replacements {
		if r.New.Version == "" {
			l.add(localModule{path: r.Old.Path, dir: under(dir, r.New.Path)})
		}
	}
}

func (l *moduleLayout) add(m localModule) {
	l.local = append(l.local, m)
	l.files = append(l.files, filepath.Join(m.dir, "go.mod"), filepath.Join(m.dir, "go.sum"))
}

// homes returns the folders in which a package with that import path could appear.
func (l *moduleLayout) homes(importPath string) []string {
	var dirs []string
	for _, m := range l.local {
		if m.path != "" && within(m.path, importPath) {
			dirs = append(dirs, filepath.Join(m.dir, strings.TrimPrefix(importPath, m.path)))
		}
	}
	if l.vendor != "" && filepath.IsLocal(importPath) {
		dirs = append(dirs, filepath.Join(l.vendor, importPath))
	}
	return dirs
}
