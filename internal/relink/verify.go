package relink

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// verifier finds the address of each symbol in a base, which has no symbol table, and checks this package's view
// of the program against the base's bytes. A mistake in reading objects, in choosing among definitions, in what is
// live, in the order of initialisation, in relocating or in the functions' records thus ends in a refusal.
type verifier struct {
	relocator
	module moduleLayout
	funcs  funcTables
	buffer []byte
	// located lists the symbols that have an address. The relocations of the first followed have been read.
	located    []id
	followed   int
	verified   int
	tombstones []tombstone
}

func differs(what string) error {
	return refuse("%s is not in the binary as it was expected to be", what)
}

// verify loads the program that a command has linked, and checks it against the binary at path.
func verify(ctx context.Context, files *fileSet, c *command, path string) (*verifier, error) {
	p := newProgram(ctx, c)
	if _, err := p.load(files); err != nil {
		return nil, err
	}
	for link := range linknamesIn(p) {
		p.linknames[link] = true
	}
	base, err := files.image(path, p.target)
	if err != nil {
		return nil, err
	}
	v := &verifier{relocator: relocator{prog: p, base: base}}
	return v, v.run()
}

func (v *verifier) run() error {
	entry, tasks, runtimeTasks := v.prog.lookup(v.prog.target.entry, goobj.ABI0), initOrder(v.prog, "main"), initOrder(v.prog, "runtime")
	m := marker{prog: v.prog}
	if err := m.run(slices.Concat(tasks, runtimeTasks, []id{entry})); err != nil {
		return err
	}

	// Every address follows from that of the entry point, through relocations and the runtime's own tables.
	v.locate(entry, v.base.entry)
	v.locate(v.prog.intern(fipsInfo), v.base.fips)
	if err := v.followRelocs(); err != nil {
		return err
	}
	if err := v.readModule(); err != nil {
		return err
	}
	if !v.locateTasks(tasks, v.module.at("inittasks")) || !v.locateTasks(runtimeTasks, v.prog.addr(v.prog.lookup("runtime.runtime_inittasks", goobj.ABI0))) {
		return differs("the list of initialisers")
	}
	if err := v.followRelocs(); err != nil {
		return err
	}
	if !v.locateTypes(m.reached) {
		return differs("the list of types")
	}
	for i := 0; i < len(v.located); i++ {
		if err := v.verifySymbol(v.located[i]); err != nil {
			return err
		}
	}
	if !v.findTombstones() {
		return differs("the list of itabs")
	}
	if !v.base.equal(v.base.fipsChecksum()) {
		return differs("the FIPS checksum")
	}
	// No byte of the base refers to a live symbol that has no address, so a patch that needs one may add it.
	for _, s := range m.reached {
		v.prog.symbols[s].state &^= live
	}
	for _, s := range v.located {
		v.prog.symbols[s].state |= live | kept
		v.prog.symbols[s].base = v.prog.symbols[s].now
	}
	return nil
}

func (v *verifier) locate(s id, addr int64) {
	if v.prog.addr(s) == 0 && uint32(addr) != 0 {
		v.prog.symbols[s].now.addr = uint32(addr)
		v.located = append(v.located, s)
	}
}

// fromObject reports whether s has content in its object, and the stock linker uses that. The variables of the
// runtime that the stock linker fills in have none.
func (v *verifier) fromObject(s id) bool {
	_, isSet := v.prog.strings[s]
	return v.prog.defined(s) && !isSet && hasContent(v.prog.source(s))
}

func hasContent(src source) bool {
	for j := range src.NumRelocs() {
		if src.Reloc(j).Size > 0 {
			return true
		}
	}
	return len(src.Data()) > 0
}

// followRelocs locates all that the located symbols refer to.
func (v *verifier) followRelocs() error {
	for ; v.followed < len(v.located) && v.prog.ctx.Err() == nil; v.followed++ {
		s := v.located[v.followed]
		if !v.fromObject(s) {
			continue
		}
		src := v.prog.source(s)
		for j := range src.NumRelocs() {
			r := src.Reloc(j)
			if r.Size == 0 && r.Type != goobj.Keep {
				continue
			}
			v.prog.addUse(v.prog.resolve(src.in, r.Target), s)
			if to := v.destination(src, r); r.Size > 0 && to != 0 && v.prog.addr(to) == 0 {
				pc := v.prog.addr(s) + int64(r.Offset)
				field := v.base.read(pc, int64(r.Size))
				if len(field) < 4 {
					return differs(src.Name())
				}
				v.locate(to, v.readBack(r, to, pc, field))
			}
		}
	}
	return v.prog.ctx.Err()
}

func (v *verifier) readModule() error {
	t := v.prog.lookup("type:runtime.moduledata", goobj.ABI0)
	if size := typeWord(v.prog, t, typeSize); size != v.prog.target.moduleSize {
		return refuse("the runtime of %s is not supported, since its moduledata has %d bytes", v.prog.target.version, size)
	}
	v.module = moduleLayout{addr: v.prog.addr(v.prog.lookup("runtime.firstmoduledata", goobj.ABI0)), offsets: map[string]int{}}
	for at, offset := range structFieldsOf(v.prog, t) {
		v.module.offsets[nameAt(v.prog, t, at+fieldName)] = offset
	}
	if v.base.read(v.module.addr, int64(v.prog.target.moduleSize)) == nil ||
		v.moduleWord("text") != v.base.text || v.moduleWord("rodata") != v.base.rodata || v.moduleWord("types") != v.base.types {
		return differs("the runtime's description of the program")
	}
	v.funcs = v.funcTables()
	return nil
}

// funcTables holds the addresses of a module's tables of functions.
type funcTables struct{ directory, numFuncs, names, units, files, pcs, funcdata int64 }

func (v *verifier) funcTables() funcTables {
	return funcTables{v.moduleWord("ftab"), v.moduleLen("ftab") - 1, v.moduleWord("funcnametab"),
		v.moduleWord("cutab"), v.moduleWord("filetab"), v.moduleWord("pctab"), v.moduleWord("gofunc")}
}

func (v *verifier) moduleWord(field string) int64 { return v.base.word(v.module.at(field)) }
func (v *verifier) moduleLen(field string) int64  { return v.base.word(v.module.at(field) + wordSize) }

// locateTasks locates the tasks in the slice at addr. If their order is wrong, their content will differ.
func (v *verifier) locateTasks(tasks []id, addr int64) bool {
	if v.base.word(addr+wordSize) != int64(len(tasks)) {
		return false
	}
	for i, s := range tasks {
		want := v.base.word(v.base.word(addr) + int64(i)*wordSize)
		v.locate(s, want)
		if v.prog.addr(s) != want {
			return false
		}
	}
	return true
}

func (v *verifier) verifySymbol(s id) (err error) {
	if err := v.followRelocs(); err != nil {
		return err
	}
	addr := v.prog.addr(s)
	var same bool
	if value, isSet := v.prog.strings[s]; isSet {
		same = v.base.word(addr+wordSize) == int64(len(value)) && v.base.equal(v.base.word(addr), []byte(value))
	} else if v.fromObject(s) {
		v.buffer, err = v.link(s, v.buffer)
		same = v.base.equal(addr, v.buffer)
	} else {
		return nil
	}
	if same && err == nil && v.prog.has(s, isText) {
		same, err = v.verifyFunc(s)
	}
	if !same && err == nil {
		return differs(v.prog.source(s).Name() + " of package " + v.prog.source(s).in.pkg.path)
	}
	v.verified++
	return err
}

// verifyFunc compares a function's record in the base with the one that a patch would write, and locates its funcdata.
func (v *verifier) verifyFunc(s id) (same bool, err error) {
	f, err := readFunction(v.prog, s)
	if err != nil {
		return false, err
	}
	b, t := v.base, &v.funcs
	entry := uint32(v.prog.addr(s) - b.text)
	n := int64(sort.Search(int(t.numFuncs), func(i int) bool { return b.u32(t.directory+8*int64(i)) >= entry }))
	record := t.directory + int64(b.u32(t.directory+8*n+4))
	// points checks the bytes that the offset at addr leads to in a table.
	points := func(addr, table int64, want []byte) bool { return b.equal(table+int64(b.u32(addr)), want) }
	isTable := func(addr int64, want []byte) bool {
		return (b.u32(addr) == 0) == (len(want) == 0) && points(addr, t.pcs, want)
	}
	isName := func(addr, table int64, want string) bool { return points(addr, table, append([]byte(want), 0)) }

	same = b.u32(record) == entry && isName(record+funcName, t.names, f.Name()) && b.u32(record+funcArgs) == f.info.Args &&
		b.u32(record+funcDeferReturn) == f.deferReturn && b.u32(record+funcNumPCData) == uint32(len(f.pcdata)) &&
		b.u32(record+funcStartLine) == f.info.StartLine && b.equal(record+funcID, f.kind())
	for i, table := range f.positions {
		same = same && isTable(record+funcPCSP+4*int64(i), table)
	}
	for i, table := range f.pcdata {
		same = same && isTable(record+funcSize+4*int64(i), table)
	}
	for _, i := range f.info.Files() {
		same = same && isName(t.units+4*int64(b.u32(record+funcUnit)+i), t.files, v.prog.command.sourcePath(f.in.File(i)))
	}
	for i := 0; same && i < len(f.funcdata); i++ {
		offset := b.u32(record + funcSize + 4*int64(len(f.pcdata)+i))
		addr := t.funcdata + int64(offset)
		switch data := f.funcdata[i]; {
		case i == funcdataInlined && len(f.inlined) > 0:
			for j, call := range f.inlined {
				at := addr + int64(j)*inlinedSize
				same = same && b.u32(at) == uint32(call.id) && isName(at+inlinedName, t.names, call.name) &&
					b.u32(at+inlinedParentPC) == call.parentPC && b.u32(at+inlinedStartLine) == call.startLine
			}
		case data == 0:
			same = offset == none
		default:
			v.locate(data, addr)
			v.prog.addUse(data, s)
			same = v.prog.addr(data) == addr
		}
	}
	return same, nil
}

// locateTypes checks that each type that the base lists for reflect has been located, since a patch would add a second
// copy of any other, and the two would not be equal. Nothing but that list refers to the type under a named map type,
// so those are found by the start of their descriptor, which has a hash of the type's full name.
func (v *verifier) locateTypes(reached []id) bool {
	byAddr, byStart := map[int64]id{}, map[string]id{}
	for _, s := range reached {
		switch {
		case !v.prog.defined(s) || !v.prog.source(s).Is(goobj.Typelink):
		case v.prog.addr(s) != 0:
			byAddr[v.prog.addr(s)] = s
		default:
			byStart[string(v.prog.source(s).Data()[:typeKind])] = s
		}
	}
	addr := v.base.types + wordSize
	numTypes := int64(len(byAddr) + len(byStart))
	for i := range numTypes {
		if v.prog.target.linkTables {
			addr = v.base.types + int64(v.base.u32(v.moduleWord("typelinks")+4*i))
		}
		s := cmp.Or(byAddr[addr], byStart[string(v.base.read(addr, typeKind))])
		if s == 0 {
			return false
		}
		v.locate(s, addr)
		addr += int64(v.prog.symbols[s].now.size)
	}
	if v.prog.target.linkTables {
		return numTypes == v.moduleLen("typelinks")
	}
	return addr == v.base.types+v.moduleWord("typedesclen")
}

// findTombstones prepares one for each type and itab. It reports whether all of the base's itabs have been located.
func (v *verifier) findTombstones() bool {
	var itabs, itabBytes int64
	for _, s := range v.located {
		if !v.prog.defined(s) || !v.prog.source(s).Is(goobj.Typelink|goobj.Itab) {
			continue
		}
		if src := v.prog.source(s); src.Is(goobj.Itab) {
			itabs, itabBytes = itabs+1, itabBytes+int64(src.Size())
		}
		if h, ok := tombstoneOf(v.prog, s); ok {
			v.tombstones = append(v.tombstones, h)
		}
	}
	if v.prog.target.linkTables {
		return itabs == v.moduleLen("itablinks")
	}
	return itabBytes == v.moduleWord("itabsize")
}
