package relink

import (
	"encoding/binary"
	"iter"
	"sort"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

var le = binary.LittleEndian

// wordSize is the size of a pointer on every supported platform.
const wordSize = 8

// The offsets in type descriptors and itabs; see $GOROOT/src/internal/abi/type.go and iface.go.
const (
	typeSize, typePointerBytes, typeFlags, typeKind, typeMask, typeName, typeCommonEnd = 0, 8, 20, 23, 32, 40, 48
	arrayElem, arrayLen                                                                = 48, 64
	structFields, structNumFields                                                      = 56, 64
	fieldName, fieldType, fieldOffset, fieldSize                                       = 0, 8, 16, 24
	itabInterface, itabType                                                            = 0, 8

	flagExtraStar                   = 2
	kindMask, kindArray, kindStruct = 31, 17, 25
)

func relocAt(src source, offset int) (r goobj.Reloc) {
	n := src.NumRelocs()
	if j := sort.Search(n, func(j int) bool { return src.Reloc(j).Offset >= offset }); j < n && src.Reloc(j).Offset == offset {
		return src.Reloc(j)
	}
	return r
}

// nameAt decodes the abi.Name that a field of s points to: a byte of flags, a length and the text.
func nameAt(p *program, s id, offset int) string {
	b := p.source(p.follow(s, offset)).Data()[1:]
	length, width := binary.Uvarint(b)
	return string(b[width:][:length])
}

// typeWord returns a word of a type descriptor.
func typeWord(p *program, t id, offset int) int { return int(le.Uint64(p.source(t).Data()[offset:])) }

// typeString returns what reflect.Type.String would.
func typeString(p *program, t id) string {
	if p.source(t).Data()[typeFlags]&flagExtraStar != 0 {
		return nameAt(p, t, typeName)[1:]
	}
	return nameAt(p, t, typeName)
}

// structFieldsOf yields where the descriptor of a struct has each field, and the field's offset in the struct.
func structFieldsOf(p *program, t id) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		first := int(relocAt(p.source(t), structFields).Addend)
		for i := range typeWord(p, t, structNumFields) {
			if at := first + i*fieldSize; !yield(at, typeWord(p, t, at+fieldOffset)) {
				return
			}
		}
	}
}

// pointersIn returns the offsets of the pointers in a value of type t, as GCProg.AddType in
// cmd/link/internal/ld/data.go finds them. A large array or struct has no mask in its descriptor. It reports false
// for a type that is larger than room, or that contains itself.
func pointersIn(p *program, t id, room, depth int) (offsets []int, ok bool) {
	const maxDepth = 1000
	if !p.defined(t) || depth > maxDepth || uint(typeWord(p, t, typeSize)) > uint(room) {
		return nil, false
	}
	words, ok := typeWord(p, t, typePointerBytes)/wordSize, true
	// repeat adds n values of a type, from an offset on.
	repeat := func(inner id, start, n int) {
		pointers, innerOK := pointersIn(p, inner, (room-start)/max(n, 1), depth+1)
		ok = ok && innerOK
		for i := 0; i < n && len(pointers) > 0; i++ {
			element := start + i*typeWord(p, inner, typeSize)
			for _, offset := range pointers {
				offsets = append(offsets, element+offset)
			}
		}
	}
	switch kind := p.source(t).Data()[typeKind] & kindMask; {
	case words == 0:
	case kind == kindArray:
		repeat(p.follow(t, arrayElem), 0, typeWord(p, t, arrayLen))
	case kind == kindStruct:
		for at, offset := range structFieldsOf(p, t) {
			repeat(p.follow(t, at+fieldType), offset, 1)
		}
	default:
		mask := p.source(p.follow(t, typeMask)).Data()
		for i := range words {
			if mask[i/8]>>(i%8)&1 != 0 {
				offsets = append(offsets, i*wordSize)
			}
		}
	}
	return offsets, ok
}

// typeOf returns the type of a variable, or 0.
func typeOf(p *program, variable id) id {
	src := p.source(variable)
	for r := range src.Aux(goobj.AuxGoType) {
		return p.resolve(src.in, r)
	}
	return 0
}

// tombstone is a write that hides a type or an itab of the base from reflect and the runtime, which search all of them.
// They must not find one that a patch has dropped or moved, but its bytes have to stay, because Go 1.27 walks over them.
//
// Both searches compare the types that the candidate is made of by address (typesByString in reflect/type.go, and
// itabTableType.find in runtime/iface.go). So one such pointer gets a value that is never searched for: the hidden
// type itself, or for an itab its interface as the concrete type.
type tombstone struct {
	symbol         id
	pointer, value uint32
}

// tombstoneOf reports false for a type that is made of no other, and so cannot go out of date.
func tombstoneOf(p *program, s id) (tombstone, bool) {
	src, addr := p.source(s), uint32(p.addr(s))
	if src.Is(goobj.Itab) {
		return tombstone{s, addr + itabType, uint32(p.addr(p.follow(s, itabInterface)))}, true
	}
	for j := range src.NumRelocs() {
		if r := src.Reloc(j); r.Type == goobj.Addr && r.Offset >= typeCommonEnd {
			if to := p.resolve(src.in, r.Target); to != s && p.source(to).Is(goobj.GoType) {
				return tombstone{s, addr + uint32(r.Offset), addr}, true
			}
		}
	}
	return tombstone{}, false
}
