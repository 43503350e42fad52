package build

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// quotedField matches a field as the go command splits -ldflags and GOFLAGS: quotes count only
// around a whole field.
var quotedField = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)

// flagName returns the name in -name, --name or -name=value, and "" for anything else.
func flagName(arg string) string {
	if !strings.HasPrefix(arg, "-") {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
	return name
}

func without(args []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return slices.Contains(names, flagName(arg)) })
}

// goFlags returns the arguments that GOFLAGS gives every go command.
func goFlags(env []string) []string {
	fields := quotedField.FindAllString(child.Getenv(env, "GOFLAGS"), -1)
	for i, field := range fields {
		fields[i] = strings.Trim(field, `'"`)
	}
	return fields
}

// splitLdflags takes -ldflags out of the arguments of `go build`. The last one wins, as it does there.
func splitLdflags(args []string) (flags, ldflags []string) {
	for i := 0; i < len(args); i++ {
		if flagName(args[i]) != "ldflags" {
			flags = append(flags, args[i])
			continue
		}
		_, value, joined := strings.Cut(args[i], "=")
		if !joined && i+1 < len(args) {
			i++
			value = args[i]
		}
		ldflags = quotedField.FindAllString(strings.TrimPrefix(value, "all="), -1)
	}
	return flags, ldflags
}

// buildFlags returns the flags of `go build`. Debug and normal builds give dependencies the same
// flags, so that they share the build cache.
func buildFlags(r Recipe, debug bool, env []string) []string {
	ldflags := r.Ldflags
	if len(ldflags) == 0 {
		// The -ldflags below would hide those in GOFLAGS.
		_, ldflags = splitLdflags(goFlags(env))
	}
	// Without version control stamps, a commit alone changes no binary.
	flags := append([]string{"-buildvcs=false"}, r.Flags...)
	if debug {
		flags = slices.Concat(without(flags, "trimpath"), []string{"-trimpath=false"}, debugGcflags(r, env))
		// Compressing the debugging information costs both the linker and Delve.
		ldflags = append([]string{"-compressdwarf=false"}, without(ldflags, "s", "w")...)
	} else {
		ldflags = append([]string{"-s", "-w"}, ldflags...)
	}
	return append(flags, "-ldflags="+strings.Join(ldflags, " "))
}

// debugGcflags turns optimisation and inlining off in the user's own modules.
func debugGcflags(r Recipe, env []string) []string {
	own := moduleOwnership(r.Dir, env)
	var flags, ownPaths []string
	// The last matching pattern wins, and a module sorts after those whose paths contain it.
	for _, path := range slices.Sorted(maps.Keys(own)) {
		switch {
		case own[path]:
			ownPaths = append(ownPaths, path)
			flags = append(flags, "-gcflags="+path+"/...=-N -l")
		case slices.ContainsFunc(ownPaths, func(outer string) bool { return strings.HasPrefix(path, outer+"/") }):
			flags = append(flags, "-gcflags="+path+"/...=")
		}
	}
	return flags
}

// moduleOwnership tells for each module of the build whether it is the user's own: the main
// module, one in go.work, or one replaced by a folder. Files that cannot be read are skipped,
// since the go command is about to report them.
func moduleOwnership(dir string, env []string) map[string]bool {
	own := map[string]bool{}
	goMods := []string{disk.FindUp(dir, "go.mod")}
	var replaces []*modfile.Replace

	goWork := child.Getenv(env, "GOWORK")
	if goWork == "" || goWork == "auto" {
		goWork = disk.FindUp(dir, "go.work")
	}
	if text, err := os.ReadFile(goWork); err == nil && goWork != "off" {
		if work, err := modfile.ParseWork(goWork, text, nil); err == nil {
			replaces = work.Replace
			for _, use := range work.Use {
				goMods = append(goMods, filepath.Join(resolve(filepath.Dir(goWork), use.Path), "go.mod"))
			}
		}
	}
	for _, goMod := range goMods {
		text, _ := os.ReadFile(goMod)
		own[modfile.ModulePath(text)] = true
		mod, err := modfile.Parse(goMod, text, nil)
		if err != nil {
			continue
		}
		replaces = append(replaces, mod.Replace...)
		for _, require := range mod.Require {
			if _, seen := own[require.Mod.Path]; !seen {
				own[require.Mod.Path] = false
			}
		}
	}
	for _, replace := range replaces {
		if modfile.IsDirectoryPath(replace.New.Path) {
			own[replace.Old.Path] = true
		}
	}
	delete(own, "")
	return own
}
