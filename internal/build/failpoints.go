package build

import (
	"encoding/json"
	"errors"
	"fmt"
	gobuild "go/build"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/failpoint"
)

// overlay is a build's failpoints: what it reads in place of the files at these paths.
type overlay struct {
	files map[string][]byte
	types map[string]string
}

// instrument finds the markers in r.Sources.
func (b *Builder) instrument(r Request, env []string) (overlay, error) {
	args := append(goFlags(env), r.Recipe.Flags...)
	target := gobuild.Default
	target.GOOS, target.GOARCH, target.CgoEnabled, target.BuildTags = r.Platform.OS, r.Platform.Arch, child.Getenv(env, "CGO_ENABLED") == "1", tagsIn(args)
	found, err := failpoint.Instrument(ownSources(r.Sources, r.Recipe.Dir, env), func(file string) bool {
		match, _ := target.MatchFile(filepath.Split(file))
		return match
	})
	if err != nil {
		return overlay{}, &Error{Output: strings.ReplaceAll(err.Error(), b.opts.Dir+string(filepath.Separator), "")}
	} else if len(found.Files) > 0 && slices.ContainsFunc(args, func(arg string) bool { return flagName(arg) == "overlay" }) {
		return overlay{}, &Error{Output: "failpoints need the go command's one -overlay, which GOFLAGS or .ko.yaml has taken; remove that flag, or the `// gofail:` markers"}
	}
	return overlay{files: found.Files, types: found.Types}, nil
}

// standIn is where the overlay's version of a file lies in w.
func standIn(w workspace, file string) string { return w.path("overlay-" + nameFor(file) + ".go") }

// write puts the stand-ins into w, with the list that flags names.
func (o overlay) write(w workspace) (err error) {
	replace := map[string]string{}
	for file, content := range o.files {
		replace[file] = standIn(w, file)
		err = errors.Join(err, os.WriteFile(replace[file], content, 0o600))
	}
	list, _ := json.Marshal(struct{ Replace map[string]string }{replace})
	if err = errors.Join(err, os.WriteFile(w.path("overlay.json"), list, 0o600)); err != nil {
		return fmt.Errorf("write the failpoints' overlay: %w", err)
	}
	return nil
}

func (o overlay) flags(w workspace) []string {
	if len(o.files) == 0 {
		return nil
	}
	return []string{"-overlay=" + w.path("overlay.json")}
}

// originals takes the stand-ins' paths out of the messages of a go command that ran in dir.
func (o overlay) originals(w workspace, dir string) *strings.Replacer {
	var pairs []string
	for file := range o.files {
		// The go command shortens paths where it can.
		if relative, err := filepath.Rel(dir, standIn(w, file)); err == nil {
			original, _ := filepath.Rel(dir, file)
			pairs = append(pairs, standIn(w, file), original, "./"+relative, original, relative, original)
		}
	}
	return strings.NewReplacer(pairs...)
}

// tagsIn returns the build tags among the arguments of `go build`. The last -tags wins, as it does there.
func tagsIn(args []string) (tags []string) {
	for i, arg := range args {
		if flagName(arg) != "tags" {
			continue
		}
		_, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		tags = strings.Fields(strings.ReplaceAll(value, ",", " "))
	}
	return tags
}

// ownSources leaves out what is not the Go source of a program, and the vendored copies of other
// people's modules: etcd's, for one, are full of markers.
func ownSources(files []string, dir string, env []string) []string {
	ownership := sync.OnceValue(func() map[string]bool { return moduleOwnership(dir, env) })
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
			_, err := os.Stat(vendor + "modules.txt")
			isVendor[vendor] = err == nil
		}
		for ; isVendor[vendor] && imported != "."; imported = path.Dir(imported) {
			if own, isModule := ownership()[imported]; isModule {
				return !own
			}
		}
		return isVendor[vendor]
	})
}
