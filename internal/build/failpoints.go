package build

import (
	"encoding/json"
	"fmt"
	gobuild "go/build"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/failpoint"
)

// overlay is a build's failpoints, written out for the go command.
type overlay struct {
	flags []string
	types map[string]string
	// originals takes the stand-ins' paths out of the compiler's messages.
	originals *strings.Replacer
}

// instrument writes the overlay for the markers in r.Sources into w. With none, it adds no flag.
func (b *Builder) instrument(w workspace, r Request, env []string) (overlay, error) {
	args := append(goFlags(env), r.Recipe.Flags...)
	target := gobuild.Default
	target.GOOS, target.GOARCH, target.CgoEnabled, target.BuildTags = r.Platform.OS, r.Platform.Arch, getenv(env, "CGO_ENABLED") == "1", tagsIn(args)
	found, err := failpoint.Instrument(ownSources(r.Sources, r.Recipe.Dir, env), func(file string) bool {
		match, _ := target.MatchFile(filepath.Split(file))
		return match
	})
	if err != nil {
		return overlay{}, &Error{Output: strings.ReplaceAll(err.Error(), b.opts.Dir+string(filepath.Separator), "")}
	} else if len(found.Files) == 0 {
		return overlay{originals: strings.NewReplacer()}, nil
	} else if slices.ContainsFunc(args, func(arg string) bool { return flagName(arg) == "overlay" }) {
		return overlay{}, &Error{Output: "failpoints need the go command's one -overlay, which GOFLAGS or .ko.yaml has taken; remove that flag, or the `// gofail:` markers"}
	}

	replace := map[string]string{}
	var pairs []string
	for file, content := range found.Files {
		standIn := w.path("overlay-" + strconv.Itoa(len(replace)) + ".go")
		if err := os.WriteFile(standIn, content, 0o600); err != nil {
			return overlay{}, fmt.Errorf("write the failpoints' overlay: %w", err)
		}
		replace[file] = standIn
		// The go command shortens paths where it can.
		if relative, err := filepath.Rel(r.Recipe.Dir, standIn); err == nil {
			original, _ := filepath.Rel(r.Recipe.Dir, file)
			pairs = append(pairs, standIn, original, "./"+relative, original, relative, original)
		}
	}
	list, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err == nil {
		err = os.WriteFile(w.path("overlay.json"), list, 0o600)
	}
	if err != nil {
		return overlay{}, fmt.Errorf("write the failpoints' overlay: %w", err)
	}
	return overlay{flags: []string{"-overlay=" + w.path("overlay.json")}, types: found.Types, originals: strings.NewReplacer(pairs...)}, nil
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
