package relink

import (
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// signature is a method's name and type. It has no type where code looks a method up by name.
type signature struct{ name, typ id }

// method is an entry of a type's method table, with the two functions that the runtime calls it by.
type method struct {
	signature
	receiver, viaInterface, direct id
	exported                       bool
}

// marker finds the symbols that a program needs, as cmd/link/internal/ld/deadcode.go does. For a patch it goes on
// from the base's result, so it may keep more than the stock linker would, but never less.
type marker struct {
	prog *program
	// reached lists the symbols that were not live before.
	reached []id
	queue   []id
}

func (m *marker) mark(s id) {
	if s != 0 && !m.prog.is(s, live) {
		m.prog.symbols[s].state |= live
		m.queue, m.reached = append(m.queue, s), append(m.reached, s)
	}
}

func (m *marker) markInInterface(t id) {
	if !m.prog.is(t, inInterface) {
		m.prog.symbols[t].state |= inInterface
		if m.prog.is(t, live) {
			m.queue = append(m.queue, t)
		}
	}
}

// run marks what the roots and the fresh objects add to the program.
func (m *marker) run(roots []id) error {
	// Flags, rather than relocations, tell of the conversions to interfaces in static data.
	for n := range m.prog.fresh {
		o := &m.prog.fresh[n]
		for i := range o.End {
			if o.Sym(i).Is(goobj.UsedInInterface) {
				m.markInInterface(m.prog.idOf(o, i))
			}
		}
		for _, r := range o.UsedInInterface() {
			m.markInInterface(m.prog.resolve(o, r))
		}
	}
	for _, s := range append(roots, unreachableMethod(m.prog), emptyMapInit(m.prog)) {
		if !m.prog.defined(s) {
			return refuse("the program lacks main.main, or a part of the runtime")
		}
		m.mark(s)
	}
	for {
		for len(m.queue) > 0 {
			s := m.queue[len(m.queue)-1]
			m.queue = m.queue[:len(m.queue)-1]
			if err := m.visit(s); err != nil {
				return err
			}
		}
		m.prog.uncalled = slices.DeleteFunc(m.prog.uncalled, m.markIfCalled)
		if len(m.queue) == 0 {
			return nil
		}
	}
}

func (m *marker) markIfCalled(f method) bool {
	called := m.prog.reflected && f.exported || m.prog.called[f.signature] || m.prog.called[signature{name: f.name}]
	if called {
		m.mark(f.typ)
		m.mark(f.viaInterface)
		m.mark(f.direct)
	}
	return called
}

func (m *marker) visit(s id) error {
	if !m.prog.defined(s) {
		return nil // The stock linker makes some symbols itself. Relocating refuses any other.
	}
	src := m.prog.source(s)
	m.prog.reflected = m.prog.reflected || src.Is(goobj.ReflectMethod)
	isInInterface := src.Is(goobj.GoType) && m.prog.is(s, inInterface)
	for j, n := 0, src.NumRelocs(); j < n; j++ {
		r := src.Reloc(j)
		if r.Weak || r.Type == goobj.UseType || isInitOrder(src, r) {
			continue
		}
		switch to := m.prog.resolve(src.in, r.Target); r.Type {
		case goobj.MethodOff:
			// A method has three of these relocations, which follow its name.
			if isInInterface {
				name := nameAt(m.prog, s, r.Offset-4)
				first, _ := utf8.DecodeRuneInString(name)
				m.prog.uncalled = append(m.prog.uncalled, method{signature{m.methodName(name), to}, s,
					m.prog.resolve(src.in, src.Reloc(j+1).Target), m.prog.resolve(src.in, src.Reloc(j+2).Target), unicode.IsUpper(first)})
				m.markInInterface(to)
			}
			j += 2
		case goobj.UseInterface:
			if m.prog.source(to).Is(goobj.Itab) {
				to = m.prog.follow(to, itabType)
			}
			m.markInInterface(to)
		case goobj.UseInterfaceMethod:
			m.prog.called[signature{m.methodName(nameAt(m.prog, to, int(r.Addend))), m.prog.follow(to, int(r.Addend)+4)}] = true
		case goobj.UseNamedMethod:
			m.prog.called[signature{name: m.methodName(string(m.prog.source(to).Data()))}] = true
		case goobj.TLS, goobj.TLSARM64:
		default:
			if r.Size == 0 && r.Type != goobj.Keep && r.Type != goobj.CallIndirect {
				return refuse("%s has a relocation of type %d, which is not supported", src.Name(), r.Type)
			}
			// Reflection can get at the types that an interface's value is made of.
			if isInInterface && m.prog.has(to, isType) {
				m.markInInterface(to)
			}
			m.mark(to)
		}
	}
	for r := range src.Aux(goobj.AuxFuncdata) {
		m.mark(m.prog.resolve(src.in, r))
	}
	return m.prog.ctx.Err()
}

func (m *marker) methodName(name string) id { return m.prog.intern(nameKey(name, abiMethodName)) }

// unreachableMethod stands in for a dead method in an itab.
func unreachableMethod(p *program) id {
	return p.lookup("runtime.unreachableMethod", goobj.ABIInternal)
}

// emptyMapInit stands in for the initialiser of a dead map variable.
func emptyMapInit(p *program) id { return p.lookup("runtime.mapinitnoop", goobj.ABIInternal) }
