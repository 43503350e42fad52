package relink

import (
	"cmp"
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
}

// fipsInfo is the variable that holds the FIPS checksum. The stock linker always makes it, whoever declares it.
var fipsInfo = nameKey("go:fipsinfo", goobj.ABI0)

func (p *patcher) run(files *fileSet) (*Patch, error) {
	changed, err := p.prog.load(files)
	if err != nil {
		return nil, err
	}
	replaced := p.replace(changed)
	if err := cmp.Or(checkRuntime(p.prog), checkLinknames(p.prog)); err != nil {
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
	if err := m.run(append([]id{p.prog.lookup("main.main", goobj.ABIInternal)}, tasks...)); err != nil {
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
	for _, o := range p.prog.fresh {
		if o.number == o.pkg.firstObject {
			patch.Packages = append(patch.Packages, o.pkg.path)
		}
	}
	return patch, err
}

// replace takes the changed symbols out of the program, and the string variables whose value has changed. It returns both.
func (p *patcher) replace(changed []id) (replaced []id) {
	before, now := p.index.command.strings, p.prog.command.strings
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(now))
	slices.Sort(names)
	for _, name := range names {
		old, wasSet := before[name]
		value, isSet := now[name]
		if s := p.prog.lookup(name, goobj.ABI0); p.prog.defined(s) && (old != value || wasSet != isSet) {
			changed = append(changed, s)
		}
	}
	replaced = slices.DeleteFunc(changed, func(s id) bool { return p.prog.symbols[s].key == fipsInfo })
	for _, s := range replaced {
		p.prog.symbols[s].state &^= live | kept
		p.prog.symbols[s].now.addr = 0
	}
	p.prog.uncalled = slices.DeleteFunc(p.prog.uncalled, func(f method) bool { return !p.prog.is(f.receiver, kept) })
	return replaced
}

// checkRuntime refuses a change to the entry point or the runtime's own initialisers, which a patch cannot replace.
func checkRuntime(p *program) error {
	start := append(initOrder(p, "runtime"), p.lookup(p.target.entry, goobj.ABI0))
	if slices.ContainsFunc(start, func(s id) bool { return !p.is(s, kept) }) {
		return refuse("Go's runtime has changed since the last full link")
	}
	return nil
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
		if value, isSet := p.prog.strings[s]; isSet {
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
	for _, t := range p.index.tombstones {
		if sym := &p.prog.symbols[t.symbol]; sym.now.addr != sym.base.addr {
			if err := p.base.write(int64(t.pointer), words(int64(t.value))); err != nil {
				return 0, err
			}
		}
	}
	if err := p.base.write(p.base.fipsChecksum()); err != nil {
		return 0, err
	}
	return p.base.extend(p.prog.target.page, p.segments())
}
