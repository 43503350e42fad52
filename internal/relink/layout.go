package relink

import (
	"bytes"
	"debug/elf"
	"math"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// layout says where a patch's symbols are. Its segments follow the base's, in the order of the fields.
type layout struct {
	// generated holds the tables that describe the others to the runtime.
	text, constants, variables, generated segment
	// funcs, types and itabs are in the order of their addresses. types are those that reflect must find.
	funcs, types, itabs []id
	// The sections of variables.
	data, noPointerData, zeroed, noPointerZeroed section
	// trampolines holds the address of each, by its target and by whether it is in the base.
	trampolines map[trampolineKey]int64
}

type section struct {
	symbols    []id
	start, end int64
}

type trampolineKey struct {
	target int64
	inBase bool
}

const (
	// trampolineRoom is the range of addresses after the patch's functions that is left for trampolines.
	trampolineRoom = 4 << 20
	// minFuncSize is abi.MINFUNC, and maxAlign the stock linker's default alignment of large symbols.
	minFuncSize, maxAlign = 16, 32
)

// linkerVariables are filled in by the stock linker (lib.go, symtab.go and inittask.go in cmd/link/internal/ld).
var linkerVariables = []string{"runtime.firstmoduledata", "runtime.lastmoduledatap", "runtime.runtime_inittasks", "runtime.disableMemoryProfiling"}

func (l *layout) segments() []*segment {
	return []*segment{&l.text, &l.constants, &l.variables, &l.generated}
}

// arrange gives an address to each symbol that has become live. The order of its cases matters.
func (p *patcher) arrange(reached []id) error {
	var constants section
	sections := map[goobj.Kind]*section{goobj.Data: &p.data, goobj.NoPointerData: &p.noPointerData, goobj.Zeroed: &p.zeroed, goobj.NoPointerZeroed: &p.noPointerZeroed}
	start := roundUp(int64(p.base.variables.Vaddr+p.base.variables.Memsz), p.prog.target.page)
	end := start + trampolineRoom
	for _, s := range reached {
		src, sym := p.prog.source(s), &p.prog.symbols[s]
		end += int64(sym.now.size) + int64(max(src.Align(), maxAlign))
		_, isSet := p.prog.strings[s]
		switch kind := src.Kind(); {
		case kind == goobj.Text:
			p.funcs = append(p.funcs, s)
		case isSet:
			p.data.symbols = append(p.data.symbols, s)
		case kind == goobj.ReadOnly && p.fitsInPlace(s):
			sym.now.addr = sym.base.addr
		case src.Is(goobj.Typelink):
			p.types = append(p.types, s)
		case src.Is(goobj.Itab):
			p.itabs = append(p.itabs, s)
		case kind == goobj.ReadOnly:
			constants.symbols = append(constants.symbols, s)
		case slices.Contains(linkerVariables, src.Name()) || !src.in.Std && strings.HasPrefix(src.Name(), "runtime.") && !strings.Contains(src.Name(), "/"):
			// The stock linker also makes names such as runtime.etext stand for the bounds of sections.
			return refuse("package %s needs %s, which the stock linker may set", src.in.pkg.path, src.Name())
		case kind == goobj.NoPointerZeroed && sym.now.size == 0:
			// The stock linker gives these the address that the runtime gives every value of no size.
			sym.now.addr = uint32(p.prog.addr(p.prog.lookup("runtime.zerobase", goobj.ABI0)))
		case sections[kind] != nil:
			sections[kind].symbols = append(sections[kind].symbols, s)
		default:
			return refuse("%s is a symbol of kind %d, which is not supported", src.Name(), kind)
		}
	}
	if end > math.MaxInt32 {
		return refuse("the program would take more than 2 GB of addresses")
	}
	p.placeSegments(start, &constants)
	return nil
}

// placeSegments lays out the patch's segments from the address start on.
func (p *patcher) placeSegments(start int64, constants *section) {
	names := map[id]string{}
	for _, t := range p.types {
		names[t] = typeString(p.prog, t)
	}
	// reflect does a binary search for a type's string.
	slices.SortStableFunc(p.types, func(a, b id) int { return strings.Compare(names[a], names[b]) })

	page := p.prog.target.page
	p.text = segment{addr: start, flags: elf.PF_R | elf.PF_X}
	for _, s := range p.funcs {
		src := p.prog.source(s)
		p.prog.symbols[s].now.addr = uint32(p.text.reserve(int64(max(src.Size(), minFuncSize)), int64(max(src.Align(), p.prog.target.funcAlign))))
	}
	// The runtime of Go 1.27 expects one unused word, and then the types and the itabs without gaps.
	p.constants = segment{addr: roundUp(p.text.end()+trampolineRoom, page), flags: elf.PF_R, content: make([]byte, wordSize)}
	for _, s := range slices.Concat(p.types, p.itabs) {
		p.prog.symbols[s].now.addr = uint32(p.constants.reserve(int64(p.prog.source(s).Size()), wordSize))
	}
	p.place(&p.constants, constants, true)
	p.variables = segment{addr: roundUp(p.constants.end(), page), flags: elf.PF_R | elf.PF_W}
	p.place(&p.variables, &p.data, true)
	p.place(&p.variables, &p.noPointerData, true)
	p.place(&p.variables, &p.zeroed, false)
	p.place(&p.variables, &p.noPointerZeroed, false)
	p.generated = segment{addr: roundUp(p.variables.end(), page), flags: elf.PF_R | elf.PF_W}
}

// place appends the symbols of r to g, in the file or only in memory.
func (p *patcher) place(g *segment, r *section, inFile bool) {
	reserve := func(size, align int64) int64 {
		if inFile {
			return g.reserve(size, align)
		}
		addr := roundUp(g.end(), align)
		g.zeros += addr + size - g.end()
		return addr
	}
	r.start = reserve(0, maxAlign)
	for _, s := range r.symbols {
		p.prog.symbols[s].now.addr = uint32(reserve(int64(p.prog.symbols[s].now.size), p.align(s)))
	}
	r.end = reserve(0, wordSize)
}

// align is symalign of cmd/link/internal/ld/data.go.
func (p *patcher) align(s id) int64 {
	align := p.prog.source(s).Align()
	if align == 0 {
		for align = maxAlign; align > max(p.prog.symbols[s].now.size, 1); {
			align /= 2
		}
	}
	return int64(align)
}

// fitsInPlace reports whether the base has a read-only symbol with the same content as s, but for its relocations.
// Then s keeps that address. Otherwise each edit would move common types, and change thousands of their users.
func (p *patcher) fitsInPlace(s id) bool {
	src, sym := p.prog.source(s), p.prog.symbols[s]
	addr, size := int64(sym.base.addr), int64(sym.base.size)
	if sym.base.size != sym.now.size || !holds(p.base.constants, addr, size) || addr%p.align(s) != 0 {
		return false
	}
	// The base lists its types by their string, which changes with the name of a package.
	if src.Is(goobj.Typelink) && int64(p.prog.symbols[p.prog.follow(s, typeName)].base.addr) != p.base.types+int64(p.base.u32(addr+typeName)) {
		return false
	}
	old, content := p.base.read(addr, size), make([]byte, size)
	copy(content, src.Data())
	for j := range src.NumRelocs() {
		r := src.Reloc(j)
		copy(content[r.Offset:][:r.Size], old[r.Offset:])
	}
	return bytes.Equal(content, old)
}

// addTrampoline returns the address of a jump to target, near pc. Calls in the patch use the addresses after its
// functions, and calls in the base use the padding after the base's.
func (p *patcher) addTrampoline(pc, target int64) (int64, error) {
	k := trampolineKey{target, pc < p.text.addr}
	if addr, ok := p.trampolines[k]; ok {
		return addr, nil
	}
	code, next := p.base.code, p.base.constants
	addr, limit := p.text.end(), p.constants.addr
	if k.inBase {
		addr, limit = int64(code.Vaddr+code.Filesz), min(int64(code.Vaddr+next.Off), int64(next.Vaddr)&-p.prog.target.page)
	}
	jump := trampolineCode(addr, target)
	if addr%4 != 0 || addr+int64(len(jump)) > limit {
		return 0, refuse("the binary has no room for a trampoline")
	}
	if k.inBase {
		code.Filesz += uint64(len(jump))
		code.Memsz = code.Filesz
	} else {
		p.text.reserve(int64(len(jump)), 1)
	}
	p.trampolines[k] = addr
	return addr, p.write(addr, jump)
}
