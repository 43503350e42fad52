package yamltest

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/devloop-k8s/devloop/internal/child"
)

// FindProgram returns the path of the user's own tool. One that a Makefile has installed in the project comes before
// one on the PATH of env, because that is the version which the project has chosen.
func (s *Suite) FindProgram(env []string) (string, error) {
	for _, dir := range []string{filepath.Join(s.workDir, "bin"), filepath.Join(s.root, "bin"), filepath.Join(s.root, "hack/tools/bin")} {
		for _, name := range s.programs {
			for _, file := range append([]string{name}, versionsOf(name, dir)...) {
				if path, err := exec.LookPath(filepath.Join(dir, file)); err == nil {
					return path, nil
				}
			}
		}
	}
	for _, name := range s.programs {
		if path, err := child.LookPath(env, name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is neither in the project's bin folder nor on PATH; install it with the project's Makefile, or with `go install %s@latest`",
		s.programs[0], s.goPackage)
}

// versionsOf returns the files in dir with names such as "name-v1.2.3", the newest version first.
func versionsOf(name, dir string) []string {
	version := func(file string) string { return "v" + strings.TrimPrefix(file[len(name)+1:], "v") }
	files, _ := fs.Glob(os.DirFS(dir), name+"-[v0-9]*.*")
	slices.SortFunc(files, func(a, b string) int { return semver.Compare(version(b), version(a)) })
	return files
}
