package build

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/child"
)

// script is what `go build -n` prints: the calls that a build would make. A package that is in the build cache has none.
type script struct {
	// compiles holds, by import path, the packages that take just one call of the compiler.
	compiles map[string]compilation
	// unknown holds the packages that take other commands. It has an empty path for those before the first package.
	unknown sets.Set[string]
	link    call
	// main is the import path of the main package.
	main string
}

// call is one run of the compiler or the linker.
type call struct {
	// env holds the variables that the go command adds. args lacks the output, the configuration files, and the
	// archive that ends the linker's arguments.
	env, args []string
	// archives and directives are the lines of the importcfg file: the archive of each import path, and all others.
	archives   map[string]string
	directives string
}

// compilation is the call that compiles one package.
type compilation struct {
	call
	embedcfg string
	// files are the sources, and then the embedded files.
	files []string
}

// The parts of a script, as ShowCmd, writeFile and runOut in cmd/go/internal/work/shell.go print them.
var (
	scriptHeading  = regexp.MustCompile(`^# (\S+)$`)
	scriptDocument = regexp.MustCompile(`^cat >(\$WORK/\S+) << 'EOF' # internal$`)
	scriptEcho     = regexp.MustCompile(`^echo '(.*)' > (\$WORK/\S+) # internal$`)
	// scriptChore matches the lines that add nothing to an archive or the binary, but for its build ID.
	scriptChore    = regexp.MustCompile(`^(#?$|cd |mkdir -p |(mv|rm -rf?) \$WORK/|(\S+/buildid|go tool buildid) -w \$WORK/)`)
	scriptVariable = regexp.MustCompile(`^(\w+=)'([^']*)' `)
	scriptWord     = regexp.MustCompile(`"(?:\\.|[^"\\])*"|[^ ]+`)
	// workFolder matches a package's temporary folder, whose number differs from one script to the next.
	workFolder = regexp.MustCompile(`\$WORK/b\d+=>`)
)

// parseScript reads the output of a `go build -n` that ran in dir.
func parseScript(text, dir string) script {
	s := script{compiles: map[string]compilation{}, unknown: sets.New[string]()}
	files := map[string]string{}
	var pkg, line string
	for text != "" {
		line, text, _ = strings.Cut(text, "\n")
		if match := scriptHeading.FindStringSubmatch(line); match != nil {
			pkg = match[1]
		} else if match := scriptDocument.FindStringSubmatch(line); match != nil {
			// The JSON of an embedcfg file does not end in a newline.
			end := "\n"
			if strings.HasSuffix(match[1], "embedcfg") {
				end = "\n}"
			}
			files[match[1]], text, _ = strings.Cut(text, end+"EOF\n")
			files[match[1]] += end
		} else if match := scriptEcho.FindStringSubmatch(line); match != nil {
			files[match[2]] = match[1] + "\n"
		} else if !scriptChore.MatchString(line) && !s.addCall(pkg, line, dir, files) {
			s.unknown.Insert(pkg)
		}
	}
	maps.DeleteFunc(s.compiles, func(pkg string, _ compilation) bool { return s.unknown.Has(pkg) })
	return s
}

// addCall reports false unless line is a call of the linker, or the first call of the compiler for pkg.
func (s *script) addCall(pkg, line, dir string, files map[string]string) bool {
	c := parseCall(line)
	output := c.cut("-o")
	importcfg, written := files[c.cut("-importcfg")]
	if output == "" || !written {
		return false
	}
	for line := range strings.Lines(importcfg) {
		if entry, ok := strings.CutPrefix(line, "packagefile "); ok {
			path, archive, _ := strings.Cut(strings.TrimSuffix(entry, "\n"), "=")
			c.archives[path] = archive
		} else {
			c.directives += line
		}
	}
	if filepath.Base(c.args[0]) == "link" {
		last := len(c.args) - 1
		for path, archive := range c.archives {
			if archive == c.args[last] {
				s.main = path
			}
		}
		s.link, s.link.args = c, c.args[:last]
		return true
	}
	_, again := s.compiles[pkg]
	if again || filepath.Base(c.args[0]) != "compile" || !slices.Contains(c.args, "-pack") {
		return false
	}
	// The build ID is only a label in the archive's header.
	c.cut("-buildid")
	compiled := compilation{embedcfg: files[c.cut("-embedcfg")]}
	for i, arg := range c.args {
		// The script has a dot in place of dir, also where dir is only the start of another folder's name.
		if rest, ok := strings.CutPrefix(arg, "."); ok {
			arg = dir + rest
		}
		c.args[i] = workFolder.ReplaceAllLiteralString(arg, "$WORK=>")
	}
	var embeds struct{ Files map[string]string }
	if compiled.embedcfg != "" && json.Unmarshal([]byte(compiled.embedcfg), &embeds) != nil {
		return false
	}
	compiled.call = c
	compiled.files = slices.Concat(c.args[slices.Index(c.args, "-pack")+1:], slices.Sorted(maps.Values(embeds.Files)))
	s.compiles[pkg] = compiled
	return len(compiled.files) > 0
}

func parseCall(line string) call {
	c := call{archives: map[string]string{}}
	for match := scriptVariable.FindStringSubmatch(line); match != nil; match = scriptVariable.FindStringSubmatch(line) {
		c.env, line = append(c.env, match[1]+match[2]), line[len(match[0]):]
	}
	for _, word := range scriptWord.FindAllString(line, -1) {
		if unquoted, err := strconv.Unquote(word); err == nil && word[0] == '"' {
			word = unquoted
		}
		c.args = append(c.args, word)
	}
	return c
}

// cut removes the first use of a flag from the arguments, and returns its value.
func (c *call) cut(flag string) (value string) {
	if i := slices.Index(c.args, flag); i > 0 && i+1 < len(c.args) {
		value = c.args[i+1]
		c.args = slices.Delete(c.args, i, i+2)
	}
	return value
}

// command returns the call's whole command line, with flags added. It writes the importcfg file to a path that starts
// with out.
func (c call) command(out string, flags ...string) ([]string, error) {
	var importcfg strings.Builder
	for path, archive := range c.archives {
		importcfg.WriteString("packagefile " + path + "=" + archive + "\n")
	}
	importcfg.WriteString(c.directives)
	command := slices.Concat(c.args[:1], []string{"-o", out, "-importcfg", out + ".importcfg"}, flags, c.args[1:])
	return command, os.WriteFile(out+".importcfg", []byte(importcfg.String()), 0o600)
}

// runTool runs a command of c. It discards the output, because `go build` runs after a failure and prints the same errors.
func (s *shortcut) runTool(ctx context.Context, w scratchDir, c call, command []string) error {
	env := mergeEnv(s.toolEnv, w.env(), c.env)
	if err := child.Group(ctx, s.Recipe.Dir, env, command[0], command[1:]...).Run(); err != nil {
		return fmt.Errorf("go tool %s failed: %w", filepath.Base(command[0]), err)
	}
	return nil
}
