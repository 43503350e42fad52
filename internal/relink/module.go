package relink

import (
	"cmp"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// moduleLayout describes the base's moduledata (runtime/symtab.go). The offsets of the fields come from the struct's
// own type descriptor.
type moduleLayout struct {
	addr    int64
	offsets map[string]int
}

// offset panics with a Refusal for a field that the runtime lacks; see Index.withFiles.
func (l moduleLayout) offset(field string) int {
	offset, ok := l.offsets[field]
	if !ok {
		panic(refuse("the runtime's moduledata has no field %s", field))
	}
	return offset
}

func (l moduleLayout) at(field string) int64 { return l.addr + int64(l.offset(field)) }

// module is the content of a second moduledata, which tells the runtime of a patch as it would be told of a plugin.
type module struct {
	moduleLayout
	content []byte
}

func (m *module) set(field string, values ...int64) {
	copy(m.content[m.offset(field):], words(values...))
}

func (m *module) setSlice(field string, addr int64, length int) {
	m.set(field, addr, int64(length), int64(length))
}

// writeModule adds the patch's module to the base's.
func (p *patcher) writeModule(tasks []id) error {
	first := p.index.module
	m := &module{first, make([]byte, p.prog.target.moduleSize)}
	if err := cmp.Or(p.writeFuncTables(m, p.funcs), p.describeVariables(m), p.describeTypes(m)); err != nil {
		return err
	}
	tasksAt, numTasks := p.generated.add(p.addresses(tasks)), int64(len(tasks))
	// The runtime only checks the header's version, and in Go 1.25 that it has the module's start of text.
	m.set("pcHeader", p.base.word(first.at("pcHeader")))
	m.set("text", p.base.text)
	m.set("etext", p.text.end())
	m.set("rodata", p.base.rodata)
	m.set("gofunc", p.base.rodata)
	m.set("end", p.generated.end())
	m.set(p.prog.target.funcdataEnd, p.generated.end())
	moduleAt := p.generated.add(m.content)

	// set changes a variable that the stock linker fills in, if the program has it.
	set := func(name string, value []byte) error {
		if s := p.prog.lookup(name, goobj.ABI0); p.prog.is(s, live) {
			return p.base.write(p.prog.addr(s), value)
		}
		return nil
	}
	err := cmp.Or(
		p.base.write(first.at("next"), words(moduleAt)),
		set("runtime.lastmoduledatap", words(moduleAt)),
		// The first module runs all initialisers, since the patch's may come before the base's.
		p.base.write(first.at("inittasks"), words(tasksAt, numTasks, numTasks)),
		// The runtime resolves the offsets in a type against the first module whose types include it (runtime/type.go).
		// The patch's types use the base's offsets, so that must be the base's module.
		p.base.write(first.at("etypes"), words(p.constants.end())),
	)
	// The stock linker turns memory profiling off if nothing can read the profile (linksetup in cmd/link/internal/ld/lib.go).
	if reader := p.prog.lookup("runtime.memProfileInternal", goobj.ABIInternal); err == nil && p.prog.is(reader, live) && !p.prog.is(reader, kept) {
		return set("runtime.disableMemoryProfiling", []byte{0})
	}
	return err
}

func (p *patcher) addresses(symbols []id) (b []byte) {
	for _, s := range symbols {
		b = append(b, words(p.prog.addr(s))...)
	}
	return b
}

// describeVariables tells the garbage collector where the patch's variables are, and which of their words are pointers.
func (p *patcher) describeVariables(m *module) error {
	for _, part := range []struct {
		*section
		field, maskField string
	}{{&p.data, "data", "gcdatamask"}, {&p.zeroed, "bss", "gcbssmask"}, {&p.noPointerData, "noptrdata", ""}, {&p.noPointerZeroed, "noptrbss", ""}} {
		m.set(part.field, part.start)
		m.set("e"+part.field, part.end)
		if part.maskField == "" {
			continue
		}
		numWords := (part.end - part.start) / wordSize
		mask := make([]byte, numWords/8+1)
		for _, s := range part.symbols {
			offsets, ok := pointersIn(p.prog, typeOf(p.prog, s), int(p.prog.symbols[s].now.size), 0)
			if !ok {
				return refuse("the type of the variable %s is missing or damaged", p.prog.source(s).Name())
			}
			for _, offset := range offsets {
				word := (p.prog.addr(s) - part.start + int64(offset)) / wordSize
				mask[word/8] |= 1 << (word % 8)
			}
		}
		m.set(part.maskField, numWords, p.generated.add(mask))
	}
	return nil
}

// describeTypes lists the patch's types for reflect, and its itabs for type assertions and type switches.
func (p *patcher) describeTypes(m *module) error {
	m.set("etypes", p.constants.end())
	if p.prog.target.linkTables {
		var offsets []byte
		for _, t := range p.types {
			offsets = append32(offsets, uint32(p.prog.addr(t)-p.base.types))
		}
		m.set("types", p.base.types)
		m.setSlice("typelinks", p.generated.add(offsets), len(p.types))
		m.setSlice("itablinks", p.generated.add(p.addresses(p.itabs)), len(p.itabs))
		return nil
	}
	// The runtime walks from the module's own start of types. Only reflect.typelinks, which remains for libraries that
	// use go:linkname, makes offsets from there, and the runtime would resolve those against the base's start.
	if len(p.types) > 0 && p.prog.is(p.prog.lookup("reflect.typelinks", goobj.ABIInternal), live) {
		return refuse("the edit adds types, and a package lists all types through reflect.typelinks")
	}
	size := func(symbols []id) (total int64) {
		for _, s := range symbols {
			total += int64(p.prog.symbols[s].now.size)
		}
		return total
	}
	m.set("types", p.constants.addr)
	m.set("typedesclen", wordSize+size(p.types))
	m.set("itaboffset", wordSize+size(p.types))
	m.set("itabsize", size(p.itabs))
	return nil
}
