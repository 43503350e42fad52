package build

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

// GoEnv returns the whole environment of a go command that works on r for p. Each variable
// appears once. The recipe may turn cgo on, but nothing overrides the platform.
func (b *Builder) GoEnv(r Recipe, p Platform) []string {
	return mergeEnv(
		b.gcEnv,
		b.opts.Env,
		// The go command spells source paths, and so breakpoints, after PWD.
		[]string{"CGO_ENABLED=0", "PWD=" + r.Dir},
		r.Env,
		[]string{"GOOS=" + p.OS, "GOARCH=" + p.Arch},
	)
}

// gcEnv turns the collector off in the compiler and the linker until they reach their share of
// the memory. A cold build runs one compiler per processor. The floor leaves room for the
// linker's live heap, as a limit below that would make it collect all the time.
func gcEnv(memory uint64, processors int) []string {
	if memory < 3*gib {
		return nil
	}
	limit := min(max(memory/uint64(processors+1), gib), 4*gib)
	return []string{"GOGC=off", fmt.Sprintf("GOMEMLIMIT=%dMiB", limit/mib)}
}

func processors() int { return runtime.GOMAXPROCS(0) }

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
