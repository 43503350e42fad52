package goenv

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Modules are the modules that a build can import from. They are read from go.mod and go.work directly, because the
// go command lists nothing if one of those is broken, and omits modules that are not imported yet.
type Modules struct {
	// Files are the module and workspace files, including the paths at which a new one would take effect.
	Files []string
	// Local are the user's own: the main module, those in go.work, and those replaced by a folder.
	Local []Module
	// Required are the paths of the modules that the main ones require.
	Required []string
	// Vendor is the vendor folder, or empty if there is none.
	Vendor string
}

// Module is a module whose source is in one of the user's folders.
type Module struct {
	// Path is empty if the go.mod has no module line.
	Path, Dir string
	// Main is false for a module that a replace line brings in.
	Main bool
}

// Modules returns the modules of a go command that runs in dir, with flags besides those in GOFLAGS.
func (s Settings) Modules(dir string, flags []string) Modules {
	var m Modules
	var top string // The folder in which the go command looks for vendor.
	if goMod := m.searchUp(dir, "go.mod"); goMod != "" {
		top = filepath.Dir(goMod)
		if other := FlagValue(append(s.Flags(), flags...), "modfile"); other != "" {
			goMod = disk.Resolve(dir, other)
		}
		m.addMain(top, goMod)
	}
	work := s["GOWORK"]
	if work != "off" {
		// Search even if GOWORK is set, to record the paths at which a nearer go.work would replace it.
		if nearest := m.searchUp(dir, "go.work"); work == "" {
			work = nearest
		}
	}
	if filepath.IsAbs(work) {
		top = filepath.Dir(work)
		m.addWorkspace(work)
	}
	if top != "" {
		manifest := filepath.Join(top, "vendor", "modules.txt")
		m.Files = append(m.Files, manifest)
		if disk.Exists(manifest) {
			m.Vendor = filepath.Dir(manifest)
		}
	}
	return m
}

// searchUp returns the nearest file of that name in dir or above, and adds each path that it tries to m.Files.
func (m *Modules) searchUp(dir, name string) string {
	for {
		path := filepath.Join(dir, name)
		m.Files = append(m.Files, path)
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			return path
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
		dir = filepath.Dir(dir)
	}
}

// AnyVersion is a modfile.VersionFixer that accepts v1 or a branch name as a version, as the go command does.
func AnyVersion(_, version string) (string, error) { return version, nil }

func (m *Modules) addWorkspace(path string) {
	m.Files = append(m.Files, path, path+".sum")
	data, _ := os.ReadFile(path) // An unreadable file declares nothing.
	work, err := modfile.ParseWork(path, data, AnyVersion)
	if err != nil {
		return
	}
	for _, use := range work.Use {
		dir := disk.Resolve(filepath.Dir(path), use.Path)
		m.addMain(dir, filepath.Join(dir, "go.mod"))
	}
	m.addReplacements(filepath.Dir(path), work.Replace)
}

func (m *Modules) addMain(dir, goMod string) {
	data, _ := os.ReadFile(goMod) // An unreadable file declares nothing.
	m.add(Module{Path: modfile.ModulePath(data), Dir: dir, Main: true}, goMod)
	mod, err := modfile.Parse(goMod, data, AnyVersion)
	if err != nil {
		return
	}
	m.addReplacements(dir, mod.Replace)
	for _, require := range mod.Require {
		m.Required = append(m.Required, require.Mod.Path)
	}
}

func (m *Modules) addReplacements(dir string, replacements []*modfile.Replace) {
	for _, r := range replacements {
		if r.New.Version == "" {
			home := disk.Resolve(dir, r.New.Path)
			m.add(Module{Path: r.Old.Path, Dir: home}, filepath.Join(home, "go.mod"))
		}
	}
}

func (m *Modules) add(module Module, goMod string) {
	m.Local = append(m.Local, module)
	m.Files = append(m.Files, goMod, strings.TrimSuffix(goMod, ".mod")+".sum")
}

// PackageDirs returns the folders of local modules in which a package with that import path could lie.
func (m Modules) PackageDirs(importPath string) []string {
	var dirs []string
	for _, module := range m.Local {
		if module.Path != "" && strings.HasPrefix(importPath+"/", module.Path+"/") {
			dirs = append(dirs, filepath.Join(module.Dir, strings.TrimPrefix(importPath, module.Path)))
		}
	}
	return dirs
}

// Ownership maps the path of each known module to whether the module is local.
func (m Modules) Ownership() map[string]bool {
	own := map[string]bool{}
	for _, path := range m.Required {
		own[path] = false
	}
	for _, module := range m.Local {
		own[module.Path] = true
	}
	delete(own, "")
	return own
}
