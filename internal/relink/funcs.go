package relink

import (
	"slices"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// The runtime finds all that it needs for tracebacks, stack growth and garbage collection through a record for each
// function: _func in runtime/runtime2.go, which cmd/link/internal/ld/pcln.go writes.
const (
	// The record begins with ten 32-bit fields, and four bytes. The offsets of its pcdata and funcdata follow.
	funcName, funcArgs, funcDeferReturn, funcPCSP, funcNumPCData, funcUnit, funcStartLine, funcID, funcSize = 4, 8, 12, 16, 28, 32, 36, 40, 44
	// The inlined calls have a slot in each list (internal/abi/symtab.go). A call is an inlinedCall of runtime/symtabinl.go.
	pcdataInlined, funcdataInlined                              = 2, 3
	inlinedName, inlinedParentPC, inlinedStartLine, inlinedSize = 4, 8, 12, 16
	// none is the offset of a missing funcdata or file name.
	none = ^uint32(0)
)

// function is the content of a function's record.
type function struct {
	source
	info goobj.FuncInfo
	// deferReturn is the offset of the call that a recovered panic resumes at, or 0.
	deferReturn uint32
	// positions are the tables for the stack pointer, the file and the line.
	positions [3][]byte
	pcdata    [][]byte
	// funcdata has 0 for an empty slot, and for that of the inlined calls.
	funcdata []id
	inlined  []inlinedCall
}

type inlinedCall struct {
	name                string
	id                  uint8
	parentPC, startLine uint32
}

func readFunction(p *program, s id) (f function, err error) {
	f.source = p.source(s)
	f.info, err = f.FuncInfo()
	if err != nil {
		return f, refuse("%s: %v", f.Name(), err)
	}
	f.positions = [3][]byte{f.AuxData(goobj.AuxPCSP), f.AuxData(goobj.AuxPCFile), f.AuxData(goobj.AuxPCLine)}
	for r := range f.Aux(goobj.AuxPCData) {
		i, ok := f.in.Local(r)
		if !ok {
			return f, refuse("%s lacks one of its tables", f.Name())
		}
		f.pcdata = append(f.pcdata, f.in.Sym(i).Data())
	}
	for r := range f.Aux(goobj.AuxFuncdata) {
		// The assembler names the maps of a function's arguments, which exist only if Go declares the function.
		data := p.resolve(f.in, r)
		if !p.defined(data) {
			data = 0
		}
		f.funcdata = append(f.funcdata, data)
	}
	for r, parentPC := range f.info.Inlined() {
		callee := p.source(p.resolve(f.in, r))
		info, err := callee.FuncInfo()
		if err != nil {
			return f, refuse("%s: %v", callee.Name(), err)
		}
		f.inlined = append(f.inlined, inlinedCall{callee.Name(), info.ID, parentPC, info.StartLine})
	}
	if len(f.inlined) > 0 {
		f.pcdata = append(f.pcdata, make([][]byte, max(0, pcdataInlined+1-len(f.pcdata)))...)
		f.funcdata = append(f.funcdata, make([]id, max(0, funcdataInlined+1-len(f.funcdata)))...)
		f.pcdata[pcdataInlined] = f.AuxData(goobj.AuxPCInline)
	}
	deferReturn := p.lookup("runtime.deferreturn", goobj.ABIInternal)
	for j := range f.NumRelocs() {
		if r := f.Reloc(j); isCall(r) && p.resolve(f.in, r.Target) == deferReturn {
			f.deferReturn = uint32(r.Offset - p.target.callOpcode)
			break
		}
	}
	return f, nil
}

// kind returns the four bytes at funcID in the record.
func (f *function) kind() []byte { return []byte{f.info.ID, f.info.Flags, 0, byte(len(f.funcdata))} }

// pool is a table of byte strings, each stored once. The runtime takes offset 0 for none.
type pool struct {
	content []byte
	offsets map[string]uint32
}

func newPool() *pool { return &pool{[]byte{0}, map[string]uint32{"": 0}} }

func (p *pool) add(s string) uint32 {
	offset, ok := p.offsets[s]
	if !ok {
		offset = uint32(len(p.content))
		p.offsets[s], p.content = offset, append(p.content, s...)
	}
	return offset
}

// writeFuncTables describes the patch's functions, which are in the order of their addresses, in its module.
func (p *patcher) writeFuncTables(m *module, funcs []id) error {
	names, files, pcs := newPool(), newPool(), newPool()
	// units has a run for each object, which gives the offsets in files of the object's files.
	var units []uint32
	unitOf := map[*object]uint32{}
	// directory has the address of each function and the offset of its record, and one more pair for the end.
	var directory, records []byte
	end := p.text.addr
	for _, s := range funcs {
		f, err := readFunction(p.prog, s)
		if err != nil {
			return err
		}
		if _, ok := unitOf[f.in]; !ok {
			unitOf[f.in] = uint32(len(units))
			units = append(units, slices.Repeat([]uint32{none}, int(f.in.NumFiles()))...)
		}
		for _, i := range f.info.Files() {
			units[unitOf[f.in]+i] = files.add(p.prog.command.sourcePath(f.in.File(i)) + "\x00")
		}
		entry := uint32(p.prog.addr(s) - p.base.text)
		records = append(records, make([]byte, len(records)%wordSize)...)
		directory = append32(directory, entry, uint32(8*(len(funcs)+1)+len(records)))
		records = append32(records, entry, names.add(f.Name()+"\x00"), f.info.Args, f.deferReturn)
		for _, table := range f.positions {
			records = append32(records, pcs.add(string(table)))
		}
		records = append(append32(records, uint32(len(f.pcdata)), unitOf[f.in], f.info.StartLine), f.kind()...)
		for _, table := range f.pcdata {
			records = append32(records, pcs.add(string(table)))
		}
		for i, data := range f.funcdata {
			offset := none
			if i == funcdataInlined && len(f.inlined) > 0 {
				var calls []byte
				for _, call := range f.inlined {
					calls = append32(calls, uint32(call.id), names.add(call.name+"\x00"), call.parentPC, call.startLine)
				}
				offset = uint32(p.generated.add(calls) - p.base.rodata)
			} else if data != 0 {
				offset = uint32(p.prog.addr(data) - p.base.rodata)
			}
			records = append32(records, offset)
		}
		end = p.prog.addr(s) + int64(f.Size())
	}
	table := append(append32(directory, uint32(end-p.base.text), 0), records...)
	tableAt := p.generated.add(table)
	m.setSlice("pclntable", tableAt, len(table))
	m.setSlice("ftab", tableAt, len(funcs)+1)
	m.setSlice("funcnametab", p.generated.add(names.content), len(names.content))
	m.setSlice("cutab", p.generated.add(append32(nil, units...)), len(units))
	m.setSlice("filetab", p.generated.add(files.content), len(files.content))
	m.setSlice("pctab", p.generated.add(pcs.content), len(pcs.content))
	m.set("findfunctab", p.generated.add(p.buckets(funcs, end)))
	m.set("minpc", p.text.addr)
	m.set("maxpc", end)
	return nil
}

// buckets returns the table of findfuncbucket in runtime/symtab.go. For every 4096 bytes of code it has the number of
// the function there, and for every 256 of those bytes how many functions further on they are. That fits in a byte,
// because a function takes at least 16.
func (p *patcher) buckets(funcs []id, end int64) (table []byte) {
	const bucket, step = 4096, 256
	for pc, i, first := p.text.addr, 0, 0; pc < end; pc += step {
		for i+1 < len(funcs) && p.prog.addr(funcs[i+1]) <= pc {
			i++
		}
		if (pc-p.text.addr)%bucket == 0 {
			table, first = append32(table, uint32(i)), i
		}
		table = append(table, byte(i-first))
	}
	return table
}
