package build

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

func without(args []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return slices.Contains(names, goenv.FlagName(arg)) })
}

// tagsIn returns the build tags among the arguments of `go build`.
func tagsIn(args []string) []string {
	return strings.Fields(strings.NewReplacer(",", " ", "'", " ", `"`, " ").Replace(goenv.FlagValue(args, "tags")))
}

// splitLdflags separates -ldflags from the other arguments of `go build`. As in `go build`, the last one wins.
func splitLdflags(args []string) (flags, ldflags []string) {
	for i := 0; i < len(args); i++ {
		if goenv.FlagName(args[i]) != "ldflags" {
			flags = append(flags, args[i])
		} else if !strings.Contains(args[i], "=") {
			i++ // The next argument is the value.
		}
	}
	return flags, goenv.Fields(strings.TrimPrefix(goenv.FlagValue(args, "ldflags"), "all="))
}

// BuildFlags returns the flags with which Compile builds r, before Instrument. They are the same for dependencies in every
// variant, so that those share the build cache. So does any other build that uses these flags and GoEnv.
func (r Recipe) BuildFlags(v config.Variant) []string {
	var flags []string
	if !goenv.HasFlag(r.GoFlags, "buildvcs") {
		// Without version control stamps, a new commit of the same code gives the same binary.
		flags = []string{"-buildvcs=false"}
	}
	flags = append(flags, r.Flags...)
	if v.Debug {
		flags = slices.Concat(without(flags, "trimpath"), []string{"-trimpath=false"}, debugGcflags(r.Modules.Ownership()))
	}
	// An -ldflags argument overrides those in GOFLAGS. So repeat each of those with its package pattern, and let
	// the go command pick the one that applies.
	for _, inherited := range append([]string{""}, goenv.FlagValues(r.GoFlags, "ldflags")...) {
		var pattern string
		inherited = strings.TrimSpace(inherited)
		if !strings.HasPrefix(inherited, "-") {
			end := strings.Index(inherited, "=") + 1
			pattern, inherited = inherited[:end], inherited[end:]
		}
		ldflags := append(goenv.Fields(inherited), r.Ldflags...)
		if v.Debug {
			// Compressed debugging information slows both the linker and Delve.
			ldflags = append([]string{"-compressdwarf=false"}, without(ldflags, "s", "w")...)
		} else {
			ldflags = append([]string{"-s", "-w"}, ldflags...)
		}
		flags = append(flags, "-ldflags="+pattern+strings.Join(ldflags, " "))
	}
	return flags
}

// debugGcflags turns optimisation and inlining off in the user's own modules.
func debugGcflags(own map[string]bool) []string {
	var flags, ownPaths []string
	// The last matching pattern wins. Sorting puts a nested module, such as op/api, after its parent, op.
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

// WithTags adds build tags to flags. A later -tags overrides an earlier one, so the added flag repeats the tags in
// flags, or else those in goFlags.
func WithTags(goFlags, flags, tags []string) []string {
	if len(tags) == 0 {
		return flags
	}
	all := append(tagsIn(slices.Concat(goFlags, flags)), tags...)
	return append(slices.Clone(flags), "-tags="+strings.Join(all, ","))
}

const (
	mib = 1 << 20
	gib = 1 << 30
)

// GoEnv returns the whole environment of a go command that builds r for p. Each variable appears once. The recipe
// may turn cgo on, but cannot override the platform.
func (b *Builder) GoEnv(r Recipe, p Platform) []string {
	return mergeEnv(
		b.gcEnv,
		b.opts.Env,
		// The go command derives source paths from PWD, and breakpoints must match those paths.
		[]string{"CGO_ENABLED=0", "PWD=" + r.Dir},
		r.Env,
		[]string{"GOOS=" + p.OS, "GOARCH=" + p.Arch},
	)
}

// WithQuickGC adds to env the settings that spare a short-lived Go program most of its garbage collection. Those that
// env has already win.
func WithQuickGC(env []string) []string {
	return mergeEnv(gcEnv(totalMemory(), runtime.GOMAXPROCS(0)), env)
}

// gcEnv turns off garbage collection in the compiler and the linker until each reaches its share of the memory; a
// cold build runs one compiler per processor. The limit is at least 1 GiB, because a limit below the linker's live
// heap would make it collect all the time.
func gcEnv(memory uint64, processors int) []string {
	if memory < 3*gib {
		return nil
	}
	limit := min(max(memory/uint64(processors+1), gib), 4*gib)
	return []string{"GOGC=off", fmt.Sprintf("GOMEMLIMIT=%dMiB", limit/mib)}
}

// mergeEnv joins environments; the last value of a variable wins. The result is never nil,
// which os/exec would take for this process's own environment.
func mergeEnv(envs ...[]string) []string {
	merged := []string{}
	index := map[string]int{}
	for _, entry := range slices.Concat(envs...) {
		key, _, _ := strings.Cut(entry, "=")
		if i, ok := index[key]; ok {
			merged[i] = entry
			continue
		}
		index[key] = len(merged)
		merged = append(merged, entry)
	}
	return merged
}
