package config

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// builtMains returns those of mains that the project builds images of with its default Dockerfile, ko or Skaffold.
// If it has no default Dockerfile, otherwise holds those that its other Dockerfiles build.
func builtMains(dir string, mains []string) (built, otherwise []string) {
	r := buildReader{dir: dir, mains: mains, makefile: readMakefile(dir)}
	for _, b := range readSettings[struct{ Builds []koBuild }](filepath.Join(dir, ".ko.yaml")).Builds {
		built = append(built, r.mainAt(disk.Resolve(dir, b.Dir), b.Main))
	}
	for _, artifact := range readSkaffold(dir).Build.Artifacts {
		context := disk.Resolve(dir, artifact.Context)
		if importPath, ok := strings.CutPrefix(artifact.Image, "ko://"); ok {
			built = append(built, r.mainAt(context, importPath))
		} else if artifact.Ko != nil {
			built = append(built, r.mainAt(disk.Resolve(context, artifact.Ko.Dir), artifact.Ko.Main))
		} else {
			file := disk.Resolve(context, cmp.Or(artifact.Docker.Dockerfile, "Dockerfile"))
			built = append(built, r.dockerfile(file, context, artifact.Docker.BuildArgs)...)
		}
	}
	for _, name := range []string{"Dockerfile", "Containerfile", "build/Dockerfile", "docker/Dockerfile"} {
		if file := filepath.Join(dir, name); exists(file) {
			return append(built, r.dockerfile(file, dir, nil)...), nil
		}
	}
	files, _ := doublestar.Glob(os.DirFS(dir), "{,{build,cmd,docker,images}/{,*/}}*{Dockerfile,Containerfile}*", doublestar.WithFilesOnly())
	for _, name := range files {
		otherwise = append(otherwise, r.dockerfile(filepath.Join(dir, name), dir, nil)...)
	}
	return built, otherwise
}

// koBuild names a main package as .ko.yaml and skaffold.yaml do: Main is relative to Dir.
type koBuild struct{ Dir, Main string }

// buildReader finds which of a project's main packages its build files name. It evaluates nothing but plain variables.
type buildReader struct {
	dir      string
	mains    []string
	makefile makefile
}

// mainAt returns the main package that an argument of `go build` names in the folder from, or else "".
func (r buildReader) mainAt(from, argument string) string {
	if strings.HasSuffix(argument, ".go") {
		argument = path.Dir(argument)
	}
	if top, isPattern := strings.CutSuffix(argument, "/..."); isPattern {
		// A pattern that matches several programs does not say which of them matters.
		if slices.ContainsFunc(r.mains, func(main string) bool { return strings.HasPrefix(main, filepath.Join(from, top)+"/") }) {
			return ""
		}
		argument = top
	}
	for _, main := range r.mains {
		if main == filepath.Join(from, argument) || path.Clean(argument) == ImportPath(main) {
			return main
		}
	}
	return ""
}

// builtProgram is a main package that a command builds, and the name of the binary.
type builtProgram struct{ main, name string }

// dockerfile returns the main packages that a Dockerfile builds in the folder context. If the image's entry point is
// one of them, it returns only that. If it builds none, it returns the one that has the entry point's name.
func (r buildReader) dockerfile(file, context string, args variables) (mains []string) {
	var programs []builtProgram
	var entrypoint string
	vars, folder := variables{}, context
	for _, line := range joinHeredocs(logicalLines(file)) {
		words := shellWords(vars.expand(line))
		if len(words) < 2 {
			continue
		}
		switch instruction := strings.ToUpper(words[0]); instruction {
		case "FROM":
			folder, entrypoint = context, ""
		case "ARG", "ENV":
			if instruction == "ENV" && !strings.Contains(words[1], "=") {
				// The older form, ENV NAME VALUE, sets one variable.
				vars[words[1]] = strings.Join(words[2:], " ")
				continue
			}
			for _, word := range words[1:] {
				name, value, _ := strings.Cut(word, "=")
				vars[name] = cmp.Or(args[name], value, vars[name])
			}
		case "WORKDIR":
			// The context is taken to be copied whole, so a folder that ends like a package's is that package.
			folder = context
			for _, main := range r.mains {
				if strings.HasSuffix("/"+path.Clean(words[1]), "/"+relative(context, main)) {
					folder = main
				}
			}
		case "RUN":
			programs = append(programs, r.script(folder, strings.Join(words[1:], " "), map[string]bool{})...)
		case "ENTRYPOINT":
			entrypoint = path.Base(words[1])
		case "CMD":
			entrypoint = cmp.Or(entrypoint, path.Base(words[1]))
		}
	}
	if programs == nil {
		return slices.DeleteFunc(slices.Clone(r.mains), func(main string) bool { return main == r.dir || filepath.Base(main) != entrypoint })
	}
	for _, p := range programs {
		if p.name == entrypoint {
			return []string{p.main}
		}
		mains = append(mains, p.main)
	}
	return mains
}

var heredocStart = regexp.MustCompile(`^\s*(?i:RUN)\s(?:.*\s)?<<-?["']?([A-Za-z_]\w*)`)

// joinHeredocs appends the lines of each RUN instruction's here-document to that instruction, as further commands.
func joinHeredocs(lines []string) (joined []string) {
	delimiter := ""
	for _, line := range lines {
		switch {
		case delimiter == "":
			joined = append(joined, line)
			if match := heredocStart.FindStringSubmatch(line); match != nil {
				delimiter = match[1]
			}
		case strings.TrimSpace(line) == delimiter:
			delimiter = ""
		default:
			joined[len(joined)-1] += "; " + line
		}
	}
	return joined
}

var commandSeparator = regexp.MustCompile(`&&|\|\||;`)

// shellWords splits a command, or a JSON list of words, and drops its quotes.
func shellWords(command string) []string {
	return strings.FieldsFunc(command, func(c rune) bool { return strings.ContainsRune(" \t\"'[],", c) })
}

// script returns what a line of shell commands builds in folder, itself or through the project's Makefile. The make
// targets in seen are not followed again.
func (r buildReader) script(folder, line string, seen map[string]bool) (programs []builtProgram) {
	for _, command := range commandSeparator.Split(strings.TrimLeft(line, "@-\t "), -1) {
		words := shellWords(command)
		goAt := slices.IndexFunc(words, func(word string) bool { return path.Base(word) == "go" || word == "xx-go" || word == unknownValue })
		switch makeAt := slices.Index(words, "make"); {
		case len(words) == 2 && words[0] == "cd":
			folder = filepath.Join(folder, words[1])
		case makeAt >= 0:
			programs = append(programs, r.targets(words[makeAt+1:], seen)...)
		case goAt >= 0:
			if at := slices.IndexFunc(words, func(word string) bool { return word == "build" || word == "install" }); at > goAt {
				programs = append(programs, r.goBuild(folder, words[at+1:])...)
			}
		}
	}
	return programs
}

// targets returns what the make targets build, with their prerequisites.
func (r buildReader) targets(names []string, seen map[string]bool) (programs []builtProgram) {
	for _, name := range names {
		rule, ok := r.makefile.rules[name]
		if !ok || seen[name] {
			continue
		}
		seen[name] = true
		programs = append(programs, r.targets(rule.prerequisites, seen)...)
		for _, line := range rule.recipe {
			programs = append(programs, r.script(r.dir, r.makefile.vars.expand(line), seen)...)
		}
	}
	return programs
}

// goBuild returns what `go build` builds in folder with the arguments.
func (r buildReader) goBuild(folder string, args []string) (programs []builtProgram) {
	output := ""
	if at := slices.Index(args, "-o"); at >= 0 && at+1 < len(args) {
		// An output that ends in a slash is a folder, in which each binary keeps its package's name.
		_, output = path.Split(args[at+1])
		args = slices.Delete(slices.Clone(args), at, at+2)
	}
	// With no package, the go command builds the current folder. Other words are flags and their values.
	if !slices.ContainsFunc(args, func(arg string) bool {
		return !strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=") && (strings.ContainsAny(arg, "./") || arg == unknownValue)
	}) {
		args = []string{"."}
	}
	for _, arg := range args {
		if main := r.mainAt(folder, arg); main != "" {
			programs = append(programs, builtProgram{main, cmp.Or(output, filepath.Base(main))})
		}
	}
	return programs
}
