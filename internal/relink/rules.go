package relink

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// This file refuses the programs that the stock linker might reject, so that a patch never runs what does not build.

// linkname is a reference to the standard library from outside it, by //go:linkname or from assembly.
type linkname struct {
	from string
	to   id
}

// linknamesIn yields the fresh objects' linknames, each with the name that it refers to.
func linknamesIn(p *program) iter.Seq2[linkname, string] {
	return func(yield func(linkname, string) bool) {
		for n := range p.fresh {
			o := &p.fresh[n]
			for i := o.Named; i < o.End && !o.Std; i++ {
				if sym := o.Sym(i); sym.Is(goobj.Linkname) || o.Assembly {
					to := p.idOf(o, i)
					if definedInStd(p, to) && !yield(linkname{o.pkg.path, to}, sym.Name()) {
						return
					}
				}
			}
		}
	}
}

func definedInStd(p *program, s id) bool {
	for d := p.symbols[s].definitions; d != 0; d = p.definitions[d].next {
		if o := p.objects[p.definitions[d].object]; o.Object != nil && o.Std {
			return true
		}
	}
	return false
}

// checkLinknames allows only the linknames that the base has. Which others checkLinkname in
// cmd/link/internal/loader/loader.go allows changes with each release.
func checkLinknames(p *program) error {
	for link, name := range linknamesIn(p) {
		if !p.linknames[link] {
			return refuse("package %s has a new reference to %s by go:linkname or assembly", link.from, name)
		}
	}
	return nil
}

// checkStacks refuses a chain of //go:nosplit functions that might need more stack than
// cmd/link/internal/ld/stackcheck.go allows. The chains that begin in the standard library are known to fit.
func checkStacks(p *program, linked []id) error {
	// overhead is more than a call, a frame pointer and padding add to a function's locals.
	const limit, overhead = 800, 32
	heights := map[id]int{}
	var height func(s id) int
	height = func(s id) int {
		if known, ok := heights[s]; ok {
			return known
		}
		if !p.has(s, isText) || !p.source(s).Is(goobj.NoSplit) || strings.HasPrefix(p.source(s).Name(), "runtime.morestack") {
			return overhead
		}
		heights[s] = limit // A cycle has no bound.
		src, deepest := p.source(s), overhead
		for j := range src.NumRelocs() {
			if r := src.Reloc(j); isCall(r) {
				deepest = max(deepest, height(p.resolve(src.in, r.Target)))
			}
		}
		info, _ := src.FuncInfo() // writeFuncTables refuses a function without it.
		heights[s] = int(info.Locals) + overhead + deepest
		return heights[s]
	}
	for _, s := range linked {
		if src := p.source(s); !src.in.Std && height(s) > limit {
			return refuse("%s is marked go:nosplit, and might need too much stack", src.Name())
		}
	}
	return nil
}

// stringVariables returns the variables that the linker sets, as addstrdata in cmd/link/internal/ld/data.go does.
func stringVariables(p *program) (map[id]string, error) {
	values := map[id]string{}
	for _, name := range slices.Sorted(maps.Keys(p.command.strings)) {
		s := p.lookup(name, goobj.ABI0)
		if !p.defined(s) || typeOf(p, s) == 0 {
			continue
		}
		if typeOf(p, s) != p.lookup("type:string", goobj.ABI0) {
			return nil, refuse("the linker flag -X names %s, which is not a string variable", name)
		}
		values[s] = p.command.strings[name]
	}
	return values, nil
}
