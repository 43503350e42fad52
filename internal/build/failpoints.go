package build

import (
	"context"
	"errors"
	"fmt"
	gobuild "go/build"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

// overlay holds a build's failpoints: the `// gofail:` comments that tests can make fail or crash. files maps a source
// path to the content that the compiler reads instead, and types maps a failpoint's name to the type of its value.
type overlay struct {
	files map[string][]byte
	types map[string]string
}

// instrument turns the failpoint markers in j.Sources into an overlay, and adds j.Reporter.
func (j *compileJob) instrument(ctx context.Context) (overlay, error) {
	sources := ownSources(j.Sources, j.Recipe.Modules.Ownership())
	found, err := failpoint.Instrument(sources, func(file string) bool { return j.isIncluded(ctx, file) })
	if ctx.Err() != nil {
		return overlay{}, ctx.Err()
	}
	for file, parseErr := range found.Unparsed {
		err = errors.Join(err, OutdatedParser(ctx, j.env, file, parseErr))
	}
	if err != nil {
		return overlay{}, &Error{Output: strings.ReplaceAll(err.Error(), j.builder.opts.Dir+string(filepath.Separator), "")}
	} else if len(found.Files) > 0 && goenv.HasFlag(slices.Concat(j.Recipe.GoFlags, j.Recipe.Flags), "overlay") {
		return overlay{}, &Error{Output: "cannot compile failpoints: they need -overlay, which GOFLAGS or .ko.yaml already sets; " +
			"remove that flag, or the `// gofail:` markers"}
	}
	if j.Reporter != "" {
		found.Files[filepath.Join(j.Recipe.Main, failpoint.ReporterFile)] = []byte(j.Reporter)
	}
	return overlay{files: found.Files, types: found.Types}, nil
}

// isIncluded reports whether the build includes a Go file. For a file with a build constraint it asks the go command,
// whose version and settings add tags.
func (j *compileJob) isIncluded(ctx context.Context, file string) bool {
	dir, name := filepath.Split(file)
	source, _ := os.ReadFile(file) // MatchFile reports false for an unreadable file.
	if !mayBeConstrained.Match(source) {
		target := gobuild.Context{GOOS: j.Platform.OS, GOARCH: j.Platform.Arch, Compiler: "gc"}
		match, _ := target.MatchFile(dir, name)
		return match
	}
	const format = "-f={{range .GoFiles}}{{println .}}{{end}}{{range .CgoFiles}}{{println .}}{{end}}"
	args := slices.Concat([]string{"list", "-e", "-find", format}, j.flags, []string{filepath.Clean(dir)})
	// If `go list` fails, the build that follows fails too, and reports why.
	names, _ := child.Go(ctx, j.Recipe.Dir, j.env, args...).Output()
	return slices.Contains(strings.Split(string(names), "\n"), name)
}

// mayBeConstrained also matches an import of "C", since such a file is built only with cgo.
var mayBeConstrained = regexp.MustCompile(`//go:build|//\s*\+build|(?m:^(import)?\s*"C")`)

// overlayPath returns the path in w of the overlay's version of a file.
func overlayPath(w scratchDir, file string) string { return w.path("overlay-" + nameFor(file) + ".go") }

// write writes the overlay's files to w, along with the JSON file that -overlay names.
func (o overlay) write(w scratchDir) (err error) {
	replace := map[string]string{}
	for file, content := range o.files {
		replace[file] = overlayPath(w, file)
		err = errors.Join(err, os.WriteFile(replace[file], content, 0o600))
	}
	err = errors.Join(err, writeJSON(w.path("overlay.json"), struct{ Replace map[string]string }{replace}))
	if err != nil {
		return fmt.Errorf("write the failpoints' overlay: %w", err)
	}
	return nil
}

func (o overlay) flags(w scratchDir) []string {
	if len(o.files) == 0 {
		return nil
	}
	return []string{"-overlay=" + w.path("overlay.json")}
}

// pathRestorer returns a replacer for the messages of a go command that ran in dir. It turns the paths of the
// overlay's files back into those of the user's files.
func (o overlay) pathRestorer(w scratchDir, dir string) *strings.Replacer {
	var pairs []string
	for file := range o.files {
		// The go command shortens paths where it can.
		if relative, err := filepath.Rel(dir, overlayPath(w, file)); err == nil {
			original, _ := filepath.Rel(dir, file)
			pairs = append(pairs, overlayPath(w, file), original, "./"+relative, original, relative, original)
		}
	}
	return strings.NewReplacer(pairs...)
}

// ownSources returns the non-test Go files among files, without vendored copies of other people's modules. Those
// can have gofail markers of their own, as etcd's do. ownership says of each module whether it is the user's own.
func ownSources(files []string, ownership map[string]bool) []string {
	isVendor := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		if !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return true
		}
		at := strings.LastIndex(file, "/vendor/")
		if at < 0 {
			return false
		}
		vendor, imported := file[:at+len("/vendor/")], file[at+len("/vendor/"):]
		if _, known := isVendor[vendor]; !known {
			isVendor[vendor] = disk.Exists(vendor + "modules.txt")
		}
		// The file belongs to the module with the longest path that is a prefix of its own.
		for ; isVendor[vendor] && imported != "."; imported = path.Dir(imported) {
			if own, isModule := ownership[imported]; isModule {
				return !own
			}
		}
		return isVendor[vendor]
	})
}
