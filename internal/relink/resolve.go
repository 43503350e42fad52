package relink

import (
	"cmp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// source is a symbol as one object has it.
type source struct {
	goobj.Sym
	in *object
}

// source returns the definition of s that the program uses. There must be one.
func (p *program) source(s id) source {
	d := &p.definitions[p.symbols[s].winner]
	o := &p.objects[d.object]
	return source{o.Sym(d.index), o}
}

// enter gives a symbol of o its id.
func (p *program) enter(o *object, i uint32) id {
	sym := o.Sym(i)
	s := p.intern(keyOf(sym))
	p.ids[o.firstID+i] = s
	if i >= o.Defined {
		return s
	}
	d := definition{object: o.number, index: i, size: sym.Size(), next: p.symbols[s].definitions}
	set := func(t traits, has bool) {
		if has {
			d.traits |= t
		}
	}
	set(isIndexed, i < o.ShortHashed)
	set(isDupOK, sym.Is(goobj.DupOK) || sym.Hash() != nil)
	set(isAnyCopy, !copiesMayDiffer(sym))
	set(isText, sym.Kind() == goobj.Text)
	set(isZeroed, sym.Kind() != goobj.Text && len(sym.Data()) == 0)
	set(isType, strings.HasPrefix(sym.Name(), "type:"))
	p.symbols[s].definitions = uint32(len(p.definitions))
	p.definitions = append(p.definitions, d)
	return s
}

// idOf returns the id of a symbol of o. Most symbols without a name get theirs only here, since few are ever needed.
func (p *program) idOf(o *object, i uint32) id {
	s := p.ids[o.firstID+i]
	if s == 0 {
		s = p.enter(o, i)
		if sym := &p.symbols[s]; sym.winner == 0 && i < o.Defined {
			sym.winner, sym.now.size = sym.definitions, o.Sym(i).Size()
		}
	}
	return s
}

// resolve returns the symbol that a reference in o stands for. That of a damaged reference has no definition.
func (p *program) resolve(o *object, r goobj.Ref) id {
	if i, ok := o.Local(r); ok {
		return p.idOf(o, i)
	}
	switch {
	case r == goobj.Ref{}:
		return 0
	case r.Package == goobj.RefBuiltin && int(r.Index) < len(p.target.builtins):
		return p.intern(p.target.builtins[r.Index])
	}
	if o.referenced == nil {
		o.referenced = make([]*object, o.NumPackages())
		for i := range o.NumPackages() {
			if number, ok := p.byPrefix[o.Package(i)]; ok {
				o.referenced[i] = &p.objects[number]
			}
		}
	}
	if int(r.Package) < len(o.referenced) {
		if other := o.referenced[r.Package]; other != nil && r.Index < other.ShortHashed {
			return p.idOf(other, r.Index)
		}
	}
	return p.intern(key{})
}

// follow returns the symbol that a field of s points to.
func (p *program) follow(s id, offset int) id {
	src := p.source(s)
	return p.resolve(src.in, relocAt(src, offset).Target)
}

// define enters the symbols of the fresh objects, and drops those of the objects that have left the program. It
// returns the symbols whose definition has changed.
func (p *program) define() (changed []id, err error) {
	var affected []id
	reopen := func(s id) {
		if s != 0 && !p.is(s, undecided) {
			p.symbols[s].state |= undecided
			affected = append(affected, s)
		}
	}
	for _, o := range p.objects {
		if o.Object == nil {
			for _, s := range p.ids[o.firstID:][:o.numDefined] {
				if p.definitions[p.symbols[s].winner].object == o.number {
					reopen(s)
				}
			}
		}
	}
	for n := range p.fresh {
		if err := p.ctx.Err(); err != nil {
			return nil, err
		}
		for o, i := &p.fresh[n], uint32(0); i < o.Defined; i++ {
			if sym := o.Sym(i); copiesMayDiffer(sym) {
				reopen(p.enter(o, i))
			}
		}
	}
	// Each package compiles its own copy of a generic function, and of two with the same size the first one wins.
	if p.reordered {
		for _, s := range p.duplicated {
			reopen(s)
		}
	}
	var candidates []uint32
	for _, s := range affected {
		sym := &p.symbols[s]
		sym.state &^= undecided
		candidates = candidates[:0]
		for d := sym.definitions; d != 0; d = p.definitions[d].next {
			if p.objects[p.definitions[d].object].Object != nil {
				candidates = append(candidates, d)
				if p.definitions[d].traits&isAnyCopy != 0 {
					break
				}
			}
		}
		if len(candidates) > 1 {
			p.duplicated = append(p.duplicated, s)
		}
		winner, size, err := p.choose(candidates)
		if err := cmp.Or(err, p.ctx.Err()); err != nil {
			return nil, err
		}
		if winner != sym.winner || size != sym.now.size {
			sym.winner, sym.now.size = winner, size
			changed = append(changed, s)
		}
	}
	return changed, nil
}

// copiesMayDiffer reports whether it matters which object's definition of a symbol is used. Copies with the same hash are
// alike, except that those of a function have their own line numbers.
func copiesMayDiffer(sym goobj.Sym) bool {
	if sym.Hash() != nil {
		return sym.Kind() == goobj.Text
	}
	return sym.ABI() != goobj.ABIStatic && sym.Name() != "" && (sym.Kind() < goobj.FirstDWARF || sym.Kind() > goobj.LastDWARF)
}

// choose returns the definition that the stock linker would use, and the size that it would give the symbol. See
// LoadSyms and addSym in cmd/link/internal/loader/loader.go.
func (p *program) choose(candidates []uint32) (winner, size uint32, err error) {
	slices.SortFunc(candidates, func(i, j uint32) int {
		a, b := &p.definitions[i], &p.definitions[j]
		return cmp.Or(cmp.Compare(b.traits&isIndexed, a.traits&isIndexed),
			cmp.Compare(p.objects[a.object].rank, p.objects[b.object].rank), cmp.Compare(a.object, b.object), cmp.Compare(a.index, b.index))
	})
	for _, candidate := range candidates {
		old, next := p.definitions[winner], p.definitions[candidate]
		var wins bool
		switch {
		case winner == 0:
			wins = true
		case (old.traits^next.traits)&isDupOK != 0 && p.target.dupOKYields:
			wins = old.traits&isDupOK != 0
		case next.traits&isDupOK != 0:
			wins = next.size > old.size
		case old.traits&isDupOK != 0:
		case next.traits&isZeroed != 0:
			wins = old.traits&isZeroed != 0 && next.size > old.size
		case old.traits&isZeroed != 0:
			wins = true
		default:
			return 0, 0, refuse("%s is defined twice", p.objects[next.object].Sym(next.index).Name())
		}
		if wins {
			winner = candidate
		}
		size = max(size, next.size)
	}
	if d := p.definitions[winner]; d.traits&isText != 0 {
		size = d.size
	}
	return winner, size, nil
}
