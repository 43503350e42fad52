package relink

import (
	"maps"
	"slices"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// patcher makes one patch. A symbol whose definition is the base's stays where it is. Any other is linked again, and
// so are the symbols that depend on an address that has changed.
type patcher struct {
	layout
	prog  *program
	base  *image
	index *Index
	// strings holds the variables that the linker sets.
	strings map[id]string
}

// fipsInfo is the variable that holds the FIPS checksum. The stock linker always makes it, whoever declares it.
var fipsInfo = nameKey("go:fipsinfo", goobj.ABI0)

func (p *patcher) run(files *fileSet) (*Patch, error) {
	fresh, err := p.prog.load(files)
	if err != nil {
		return nil, err
	}
	replaced, err := p.replace(fresh)
	if err != nil {
		return nil, err
	}
	m := marker{prog: p.prog}
	for _, s := range replaced {
		// What a kept symbol refers to stays in the program, as it would if that symbol were visited again.
		if p.prog.symbols[s].base.addr != 0 && p.prog.defined(s) && p.prog.hasKeptUser(s) {
			m.mark(s)
		}
	}
	tasks := initOrder(p.prog, "main")
	if err := m.run(fresh, append([]id{p.prog.lookup("main.main", goobj.ABIInternal)}, tasks...)); err != nil {
		return nil, err
	}
	reached := slices.DeleteFunc(m.reached, func(s id) bool { return !p.prog.defined(s) })
	if err := p.arrange(reached); err != nil {
		return nil, err
	}
	linked := append(reached, p.usersOfMoved(slices.Concat(replaced, reached))...)
	if err := checkStacks(p.prog, linked); err != nil {
		return nil, err
	}
	if err := p.writeSymbols(linked); err != nil {
		return nil, err
	}
	if err := p.writeModule(tasks); err != nil {
		return nil, err
	}
	size, err := p.finish()
	patch := &Patch{Size: size, Writes: p.base.writes}
	for _, o := range fresh {
		if o.number == o.pkg.firstObject {
			patch.Packages = append(patch.Packages, o.pkg.path)
		}
	}
	return patch, err
}

// replace takes the symbols out of the program whose definition or value differs from the base's, and returns them.
func (p *patcher) replace(fresh []object) (replaced []id, err error) {
	replaced, err = p.prog.define(fresh)
	if err != nil {
		return nil, err
	}
	readInitTasks(p.prog, fresh)
	if err := checkLinknames(p.prog, fresh); err != nil {
		return nil, err
	}
	p.strings, err = stringVariables(p.prog)
	if err != nil {
		return nil, err
	}
	before, now := p.index.command.strings, p.prog.command.strings
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(now))
	slices.Sort(names)
	for _, name := range names {
		old, wasSet := before[name]
		value, isSet := now[name]
		if s := p.prog.lookup(name, goobj.ABI0); p.prog.defined(s) && (old != value || wasSet != isSet) {
			replaced = append(replaced, s)
		}
	}
	replaced = slices.DeleteFunc(replaced, func(s id) bool { return p.prog.symbols[s].key == fipsInfo })
	for _, s := range replaced {
		p.prog.symbols[s].state &^= live | kept
		p.prog.symbols[s].now.addr = 0
	}
	// The base's entry point and its list of the runtime's initialisers stay as they are.
	start := append(initOrder(p.prog, "runtime"), p.prog.lookup(p.prog.target.entry, goobj.ABI0))
	if slices.ContainsFunc(start, func(s id) bool { return !p.prog.is(s, kept) }) {
		return nil, refuse("Go's runtime has changed since the last full link")
	}
	p.prog.uncalled = slices.DeleteFunc(p.prog.uncalled, func(f method) bool { return !p.prog.is(f.receiver, kept) })
	return replaced, nil
}

// usersOfMoved returns the kept symbols that refer to one of the candidates, if that has moved, died or come to life.
func (p *patcher) usersOfMoved(candidates []id) (users []id) {
	for _, s := range candidates {
		if sym := p.prog.symbols[s]; sym.now.addr != sym.base.addr {
			users = slices.AppendSeq(users, p.prog.keptUsers(s))
		}
	}
	slices.Sort(users)
	return slices.Compact(users)
}

func (p *patcher) writeSymbols(linked []id) (err error) {
	p.trampolines = map[trampolineKey]int64{}
	relocs := relocator{prog: p.prog, base: p.base, trampoline: p.addTrampoline}
	var b []byte
	for _, s := range linked {
		if value, isSet := p.strings[s]; isSet {
			b = words(p.generated.add([]byte(value)), int64(len(value)))
		} else if hasContent(p.prog.source(s)) {
			b, err = relocs.link(s, b)
		} else {
			continue
		}
		if err != nil {
			return err
		}
		if err := p.write(p.prog.addr(s), b); err != nil {
			return err
		}
	}
	return p.prog.ctx.Err()
}

// write puts b into a segment of the patch, or into the base.
func (p *patcher) write(addr int64, b []byte) error {
	for _, g := range p.segments() {
		if addr >= g.addr && addr+int64(len(b)) <= g.addr+int64(len(g.content)) {
			copy(g.content[addr-g.addr:], b)
			return nil
		}
	}
	return p.base.write(addr, b)
}

// finish makes the changes to the base that depend on all the rest, and returns the size of the patched file.
func (p *patcher) finish() (size int64, err error) {
	for _, h := range p.index.hidden {
		if sym := &p.prog.symbols[h.symbol]; sym.now.addr != sym.base.addr {
			if err := p.base.write(int64(h.pointer), words(int64(h.value))); err != nil {
				return 0, err
			}
		}
	}
	if err := p.base.write(p.base.fipsChecksum()); err != nil {
		return 0, err
	}
	return p.base.extend(p.prog.target.page, p.segments())
}
