package config

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"
)

// What each piece of evidence adds to a main package's score. What the code does and what the project builds outweigh
// where a package is, which outweighs its name. A program in the usual place that has only one of the first two
// still beats a program elsewhere that has only the other.
const (
	scoreRunsControllers = 17 // It also gets scoreImportsManager.
	scoreImportsManager  = 13
	scoreBuilt           = 24
	scoreUsualPlace      = 10
	// scoreOtherDockerfile is small, since a file such as Dockerfile.agent often builds something else.
	scoreOtherDockerfile = 3
	scoreName            = 1
	scoreCommandLineTool = -scoreUsualPlace - 1
	// scoreFurther only outweighs names, since an entry of `operators` may run the first operator's program too.
	scoreFurther = -3 * scoreName
)

// operatorWords are the words by which a program's name says that it is an operator.
var operatorWords = []string{"operator", "controller", "manager"}

// main returns the folder of the operator's main package.
func (d detector) main() (string, error) {
	mains := d.mainPackages()
	mains = passOver(mains, func(folder string) bool {
		return folder != d.dir && strings.HasPrefix(filepath.Base(folder), "kubectl-")
	})
	mains = passOver(mains, hasEmptyMain)
	switch len(mains) {
	case 0:
		return "", errorf("found no main package in %s; set operator.main in %s to the operator's folder, dir to its module, "+
			"or build.tags to the tags that it needs", d.dir, FileName)
	case 1:
		return mains[0], nil
	}

	names := projectNames(d.dir)
	scores := scoreMains(d.dir, mains, names)
	for _, o := range d.further {
		scores[o.Main] += scoreFurther
	}
	mentionsProject := func(folder string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(filepath.Base(folder), name) })
	}
	slices.SortStableFunc(mains, func(a, b string) int { return scores[b] - scores[a] })
	if scores[mains[0]] > scores[mains[1]] {
		return mains[0], nil
	}
	deployed := workloadNames(d.dir)
	slices.SortStableFunc(mains, func(a, b string) int {
		return cmp.Or(scores[b]-scores[a], trueFirst(mentionsProject(a), mentionsProject(b)),
			trueFirst(deployed[filepath.Base(a)], deployed[filepath.Base(b)]), strings.Count(a, "/")-strings.Count(b, "/"))
	})
	c := choice{found: "several main packages", question: "Which main package is the operator?", key: "operator.main"}
	for _, folder := range mains {
		c.options = append(c.options, dotRelative(d.dir, folder))
	}
	c.example = fmt.Sprintf("operator: {main: %s}", quote(c.options[0]))
	i, err := d.settle(c)
	return mains[i], err
}

// mainPackages lists the main packages that may be the operator. One in a nested module counts only if it is in cmd or
// imports a manager, since most such modules hold tools.
func (d detector) mainPackages() []string {
	mains := folders(d.dir, func(folder string) bool { return slices.Contains(notOperator, filepath.Base(folder)) })
	// The walk does not follow symbolic links.
	for _, usual := range usualMains {
		if folder := filepath.Join(d.dir, usual); !slices.Contains(mains, folder) {
			mains = append(mains, folder)
		}
	}
	mains = slices.DeleteFunc(mains, func(folder string) bool { return !isMain(folder, d.tags) })
	_, top := moduleOf(d.dir)
	managers := newImportGraph(append([]string{d.dir}, mains...), func(name string, file *ast.File) bool {
		return importsManager(name, file) || runsControllers(name, file)
	})
	return slices.DeleteFunc(mains, func(folder string) bool {
		_, holder := moduleOf(folder)
		return holder != top && !strings.HasPrefix(folder+"/", d.dir+"/cmd/") && !managers.reaches(folder)
	})
}

// passOver removes the unlikely folders, unless that would leave none.
func passOver(folders []string, unlikely func(string) bool) []string {
	if len(folders) < 2 {
		return folders
	}
	if rest := slices.DeleteFunc(slices.Clone(folders), unlikely); len(rest) > 0 {
		return rest
	}
	return folders
}

// scoreMains weighs the evidence that each main package is the operator of the project that has the names.
func scoreMains(dir string, mains, names []string) map[string]int {
	modules := append([]string{dir}, mains...)
	imports, runs := newImportGraph(modules, importsManager), newImportGraph(modules, runsControllers)
	built, builtOtherwise := builtMains(dir, mains)
	usual := usualMain(dir, mains)
	scores := map[string]int{}
	for _, folder := range mains {
		name := path.Base(relative(dir, folder))
		add := func(score int, applies bool) {
			if applies {
				scores[folder] += score
			}
		}
		add(scoreRunsControllers, runs.reaches(folder))
		add(scoreImportsManager, runs.reaches(folder) || imports.reaches(folder))
		add(scoreBuilt, slices.Contains(built, folder))
		add(scoreOtherDockerfile, slices.Contains(builtOtherwise, folder))
		add(scoreUsualPlace, folder == usual)
		add(scoreName, slices.Contains(names, name))
		add(scoreName, slices.ContainsFunc(operatorWords, func(word string) bool { return strings.HasSuffix(name, word) }))
		add(scoreCommandLineTool, strings.HasSuffix(name, "ctl") || strings.HasSuffix(name, "cli"))
	}
	return scores
}

var usualMains = []string{"cmd", ".", "cmd/manager", "cmd/operator"}

// usualMain returns the main package that is where operators usually are: in the first of usualMains, else alone in
// cmd, else alone in the module. It returns "" if there is none.
func usualMain(dir string, mains []string) string {
	for _, usual := range usualMains {
		if folder := filepath.Join(dir, usual); slices.Contains(mains, folder) {
			return folder
		}
	}
	_, top := moduleOf(dir)
	own := slices.DeleteFunc(slices.Clone(mains), func(folder string) bool {
		_, holder := moduleOf(folder)
		return holder != top
	})
	commands := slices.DeleteFunc(slices.Clone(own), func(folder string) bool { return filepath.Dir(folder) != filepath.Join(dir, "cmd") })
	for _, group := range [][]string{commands, own} {
		if len(group) == 1 {
			return group[0]
		}
	}
	return ""
}

// projectNames returns the last element of the module's path, and the name in kubebuilder's PROJECT file.
func projectNames(dir string) []string {
	modulePath, _ := moduleOf(dir)
	unversioned, _, _ := module.SplitPathVersion(modulePath)
	project := readSettings[struct {
		Name string `yaml:"projectName"`
	}](filepath.Join(dir, "PROJECT"))
	return slices.DeleteFunc([]string{path.Base(unversioned), project.Name}, func(name string) bool { return name == "" || name == "." })
}

// NameTests returns tests of whether a container's, an image's or a binary's name is that of the main package in the
// folder main, the strictest first. For example.com/keda/cmd/operator they accept operator and keda-operator, but
// not the name of another project's operator.
func NameTests(main string) []func(name string) bool {
	if main == "" {
		return nil
	}
	modulePath, top := moduleOf(main)
	own := []string{filepath.Base(main)}
	if isPrincipal(main) {
		own = append(projectNames(top), operatorWords...)
	}
	return []func(string) bool{
		func(name string) bool { return slices.Contains(own, name) },
		func(name string) bool {
			return slices.ContainsFunc(own, func(word string) bool { return strings.HasSuffix(name, "-"+word) }) &&
				slices.ContainsFunc(strings.Split(modulePath, "/"), func(project string) bool { return strings.HasPrefix(name, project+"-") })
		},
	}
}

// isPrincipal reports whether a main package is in a folder whose name says nothing of its program, which is then the
// project's principal one.
func isPrincipal(main string) bool {
	_, top := moduleOf(main)
	return filepath.Base(main) == "cmd" || main == top && filepath.Base(filepath.Dir(main)) != "cmd"
}

// isMain reports whether the folder has a main package. It applies build constraints, because tools.go and
// "//go:build ignore" scripts declare package main but are never built.
func isMain(folder string, tags []string) bool {
	target := build.Context{GOOS: "linux", GOARCH: "amd64", Compiler: "gc", ReleaseTags: build.Default.ReleaseTags, BuildTags: tags}
	for _, name := range goFiles(folder, false) {
		if match, err := target.MatchFile(folder, name); !match && err == nil {
			continue
		}
		// The first file decides, so that a large repository is not read in full.
		file, _ := parser.ParseFile(token.NewFileSet(), filepath.Join(folder, name), nil, parser.PackageClauseOnly)
		if file != nil && file.Name.Name != "" {
			return file.Name.Name == "main"
		}
	}
	return false
}

// hasEmptyMain reports whether the package's main function does nothing, under any build tags.
func hasEmptyMain(folder string) (empty bool) {
	for _, name := range goFiles(folder, false) {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(folder, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return false
		}
		for _, declaration := range file.Decls {
			f, ok := declaration.(*ast.FuncDecl)
			if !ok || f.Recv != nil || f.Name.Name != "main" || f.Body == nil {
				continue
			}
			if len(f.Body.List) > 0 {
				return false
			}
			empty = true
		}
	}
	return empty
}

// importsManager reports whether a file imports controller-runtime's manager. Clients and API types do so too, for
// the helpers in the same package.
func importsManager(_ string, file *ast.File) bool {
	return slices.ContainsFunc(importsOf(file), func(imported string) bool {
		return imported == "sigs.k8s.io/controller-runtime" || imported == "sigs.k8s.io/controller-runtime/pkg/manager"
	})
}

// controllerPackages are what controllers that do not use controller-runtime are built on.
var controllerPackages = []string{
	"k8s.io/client-go/informers",
	"k8s.io/client-go/tools/leaderelection",
	"k8s.io/client-go/util/workqueue",
	"knative.dev/pkg/injection/sharedmain",
	"github.com/openshift/library-go/pkg/controller/controllercmd",
}

var newManagerCall = regexp.MustCompile(`\.NewManager\(|manager\.New\(`)

// runsControllers reports whether the file at the path name creates a manager, or uses one of controllerPackages.
func runsControllers(name string, file *ast.File) bool {
	if slices.ContainsFunc(importsOf(file), func(imported string) bool { return slices.Contains(controllerPackages, imported) }) {
		return true
	}
	if !importsManager(name, file) {
		return false
	}
	text, _ := os.ReadFile(name)
	return newManagerCall.Match(text)
}
