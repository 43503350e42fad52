package config

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Program is a main package that may be a further operator.
type Program struct {
	// Main is its folder, and Package its import path.
	Main, Package string
}

// ImportPath returns the import path of the package in a folder.
func ImportPath(folder string) string {
	module, dir := moduleOf(folder)
	return path.Join(module, relative(dir, folder))
}

// OtherPrograms returns the main packages that the settings do not name. It leaves out those that cannot be told by
// their folder's name, such as cmd itself, and those that are surely no operators.
func (p *Project) OtherPrograms() (programs []Program) {
	for _, main := range (detector{dir: p.Dir, tags: p.Build.Tags}).mainPackages() {
		named := main == p.Operator.Main || slices.ContainsFunc(p.Images, func(image Image) bool { return image.Main == main })
		if !named && !isPrincipal(main) && !strings.HasPrefix(filepath.Base(main), "kubectl-") && !hasEmptyMain(main) {
			programs = append(programs, Program{main, ImportPath(main)})
		}
	}
	return programs
}

// IsOperatorName reports whether an entry of `operators` may have the name.
func IsOperatorName(name string) bool {
	entry := definition(compiledSchema().Properties["operators"]).Items
	return !slices.Contains(reservedNames, name) && definition(entry.(*jsonschema.Schema)).Properties["name"].Validate(name) == nil
}
