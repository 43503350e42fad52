package relink

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// program is one call of the linker, with its archives mapped. For an index it starts empty. For a patch it starts as
// the base's program, and load replaces the packages that differ.
type program struct {
	ctx     context.Context
	command *command
	tables
	summary
	// byPrefix holds the number of each package's first object, by goobj.Prefix.
	byPrefix map[string]uint32
	// fresh holds the objects that the base lacks; for an index, all of them.
	fresh []object
	// reordered is set if the stock linker would load the unchanged packages in another order than for the base.
	reordered bool
	// strings holds the value of each string variable that the linker sets.
	strings map[id]string
}

// summary is the part of a program that an index keeps on the heap.
type summary struct {
	target   *target
	packages map[string]*pkg
	objects  []object
	// called holds the methods that live code calls through an interface, or by name.
	called map[signature]bool
	// reflected is set if live code looks up methods in a way that could find any exported one.
	reflected bool
	// linknames holds the references that the stock linker has allowed; see checkLinknames.
	linknames map[linkname]bool
}

// clone returns a copy that points into no archive, and that a patch may change.
func (k summary) clone() summary {
	k.objects, k.called, k.linknames = slices.Clone(k.objects), maps.Clone(k.called), maps.Clone(k.linknames)
	for i := range k.objects {
		k.objects[i].Object, k.objects[i].referenced = nil, nil
	}
	return k
}

// pkg is one version of a package. It does not change once it is loaded.
type pkg struct {
	path, prefix        string
	digest, fingerprint uint64
	imports             []imported
	firstObject         uint32
	task                initTask
	// firstRank is its objects' rank in the program that it was first loaded for.
	firstRank int
}

type imported struct {
	path        string
	fingerprint uint64
}

type object struct {
	// Object is nil if the package is not in the program, or is there in another version.
	*goobj.Object
	pkg    *pkg
	number uint32
	// tables.ids has the object's symbols from firstID on. The first numDefined of them are definitions.
	firstID, numDefined uint32
	// rank is the package's place in the stock linker's order of loading.
	rank int
	// referenced caches the first object of each package that goobj.Object.Package lists.
	referenced []*object
}

func newProgram(ctx context.Context, c *command) *program {
	return &program{ctx: ctx, command: c,
		tables:  tables{symbols: make([]symbol, 1), slots: make([]id, 1<<16), definitions: make([]definition, 1), uses: make([]use, 1)},
		summary: summary{called: map[signature]bool{}, linknames: map[linkname]bool{}}}
}

// load reads the program's archives and resolves their symbols. It returns the symbols whose definition has changed.
func (p *program) load(files *fileSet) (changed []id, err error) {
	if err := p.loadPackages(files); err != nil {
		return nil, err
	}
	changed, err = p.define()
	if err != nil {
		return nil, err
	}
	readInitTasks(p)
	p.strings, err = stringVariables(p)
	return changed, err
}

// loadPackages keeps the order of loadlib in cmd/link/internal/ld/lib.go: breadth first from main, then from runtime.
func (p *program) loadPackages(files *fileSet) error {
	known, firstFresh := p.packages, len(p.objects)
	p.packages, p.byPrefix = map[string]*pkg{}, map[string]uint32{}
	var queue []string
	enqueue := func(path string) {
		if _, queued := p.packages[path]; !queued {
			p.packages[path], queue = nil, append(queue, path)
		}
	}
	enqueue("main")
	for rank := 0; rank < len(queue); rank++ {
		k, err := p.loadPackage(files, queue[rank], known[queue[rank]], rank)
		if err != nil {
			return err
		}
		p.packages[k.path], p.byPrefix[k.prefix] = k, k.firstObject
		for _, i := range k.imports {
			enqueue(i.path)
		}
		if rank == len(queue)-1 {
			enqueue("runtime")
		}
	}
	var baseRanks []int
	for _, path := range queue {
		if k := known[path]; k == p.packages[path] {
			baseRanks = append(baseRanks, k.firstRank)
		}
		for _, i := range p.packages[path].imports {
			// This also keeps the numbers right by which an unchanged package refers to a changed one's symbols.
			if i.fingerprint != p.packages[i.path].fingerprint {
				return refuse("package %s was compiled against another version of %s", path, i.path)
			}
		}
	}
	if _, set := p.command.strings["runtime.buildVersion"]; !set {
		p.command.strings["runtime.buildVersion"] = p.target.version
	}
	p.fresh, p.reordered = p.objects[firstFresh:], !slices.IsSorted(baseRanks)
	return nil
}

// loadPackage returns k if the package's archive has the same content as it had for k.
func (p *program) loadPackage(files *fileSet, path string, k *pkg, rank int) (*pkg, error) {
	if err := p.ctx.Err(); err != nil {
		return nil, err
	}
	file, listed := p.command.archives[path]
	if !listed {
		return nil, refuse("the linker's list of packages lacks %s", path)
	}
	objects, digest, err := files.archive(file)
	if err != nil {
		return nil, refuse("package %s: %v", path, err)
	}
	if k == nil || k.digest != digest {
		k = &pkg{path: path, prefix: goobj.Prefix(path), digest: digest, fingerprint: objects[0].Fingerprint(),
			firstObject: uint32(len(p.objects)), firstRank: rank}
		for _, o := range objects {
			if err := p.addObject(k, o); err != nil {
				return nil, err
			}
		}
	}
	for i, o := range objects {
		loaded := &p.objects[int(k.firstObject)+i]
		loaded.Object, loaded.rank = o, rank
	}
	return k, nil
}

func (p *program) addObject(k *pkg, o *goobj.Object) (err error) {
	if p.target == nil {
		p.target, err = newTarget(o.Header, p.command.toolchain)
		if err != nil {
			return err
		}
	}
	if o.Header != p.target.header {
		return refuse("package %s was compiled by another Go release or for another platform than the rest", k.path)
	}
	// The standard library's directives have no effect without runtime/cgo, whose C objects are refused.
	if o.Cgo && !o.Std {
		return refuse("package %s has cgo directives, which are not supported", k.path)
	}
	for path, fingerprint := range o.Imports() {
		k.imports = append(k.imports, imported{strings.Clone(path), fingerprint})
	}
	p.objects = append(p.objects, object{pkg: k, number: uint32(len(p.objects)), firstID: uint32(len(p.ids)), numDefined: o.Defined})
	p.ids = append(p.ids, make([]id, o.End)...)
	return nil
}
