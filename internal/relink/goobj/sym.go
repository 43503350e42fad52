package goobj

import (
	"errors"
	"iter"
)

// Ref refers to a symbol. The zero Ref refers to none.
type Ref struct {
	// Package is RefBuiltin, one of the values that Object.Local knows, or an argument for Object.Package.
	Package, Index uint32
}

// The special values of Ref.Package. RefBuiltin numbers the runtime's functions, as goobj/builtinlist.go lists them.
const (
	refNamed = 1<<31 - 1 - iota
	refShortHashed
	refHashed
	RefBuiltin
	refSelf
)

// The ABIs of symbols. Data has ABI0. A static symbol is visible only in its own object.
const (
	ABI0        = 0
	ABIInternal = 1
	ABIStatic   = 0xffff
)

// Kind is the section that a symbol asks for; see cmd/internal/objabi/symkind.go.
type Kind uint8

// The kinds of symbol. Sym.Kind gives those in the FIPS module the kind of their ordinary counterpart.
const (
	Text            Kind = 1
	ReadOnly        Kind = 3
	NoPointerData   Kind = 5
	Data            Kind = 7
	Zeroed          Kind = 9
	NoPointerZeroed Kind = 10
	FirstDWARF      Kind = 12
	LastDWARF       Kind = 21
)

// Flag is a property of a symbol.
type Flag uint16

// The flags that matter to a linker.
const (
	DupOK           Flag = 1
	Typelink        Flag = 1 << 2
	NoSplit         Flag = 1 << 4
	ReflectMethod   Flag = 1 << 5
	GoType          Flag = 1 << 6
	UsedInInterface Flag = 1 << 8
	Itab            Flag = 1 << 9
	Linkname        Flag = 1 << 12
)

// RelocType says how a relocation is filled in; see cmd/internal/objabi/reloctype.go.
type RelocType uint16

// The relocation types that have the same number in every supported release.
const (
	Addr               RelocType = 1
	AddrOff            RelocType = 5
	MethodOff          RelocType = 26
	Call               RelocType = 7
	CallIndirect       RelocType = 10
	PCRel              RelocType = 14
	TLS                RelocType = 15
	UseType            RelocType = 22
	UseInterface       RelocType = 23
	UseInterfaceMethod RelocType = 24
	UseNamedMethod     RelocType = 25
	Keep               RelocType = 27
	AddrARM64          RelocType = 3
	CallARM64          RelocType = 9
	TLSARM64           RelocType = 32
	LoadStore8ARM64    RelocType = 37
	LoadStore64ARM64   RelocType = 40 // 16 and 32 bits lie between.
	weakReloc          RelocType = 1 << 15
)

// Reloc is a place in a symbol that depends on another symbol's address. One of size 0 only tells the linker a fact.
type Reloc struct {
	Offset, Size int
	Type         RelocType
	// Weak is set if the relocation does not keep its target in the program.
	Weak   bool
	Addend int64
	Target Ref
}

// AuxType is the role of a symbol that describes another.
type AuxType uint8

// The auxiliary symbols that a program without DWARF needs.
const (
	AuxGoType   AuxType = 0
	AuxFuncInfo AuxType = 1
	AuxFuncdata AuxType = 2
	AuxPCSP     AuxType = 7
	AuxPCFile   AuxType = 8
	AuxPCLine   AuxType = 9
	AuxPCInline AuxType = 10
	AuxPCData   AuxType = 11
)

// Sym is a symbol of an Object.
type Sym struct {
	o *Object
	i uint32
}

// The fields of a symbol's record, after its name.
const symABI, symKind, symFlags, symDataSize, symAlign = 8, 10, 11, 13, 17

func (s Sym) at() uint32 { return s.o.blocks[blockIndexed] + s.i*symSize }

// Name is empty for most auxiliary symbols.
func (s Sym) Name() string { return s.o.str(s.at()) }

// ABI tells apart symbols of the same name.
func (s Sym) ABI() uint16 { return le.Uint16(s.o.b[s.at()+symABI:]) }

// Kind returns the symbol's kind.
func (s Sym) Kind() Kind {
	kind := Kind(s.o.b[s.at()+symKind])
	if kind >= Text && kind < Zeroed && kind%2 == 0 {
		return kind - 1 // A FIPS kind follows its counterpart.
	}
	return kind
}

// Is reports whether the symbol has any of the flags.
func (s Sym) Is(flags Flag) bool { return Flag(le.Uint16(s.o.b[s.at()+symFlags:]))&flags != 0 }

// Size is the symbol's size in a program. Data may be shorter; the rest is zero.
func (s Sym) Size() uint32 { return s.o.u32(s.at() + symDataSize) }

// Align is the alignment that the symbol asks for, or 0.
func (s Sym) Align() uint32 { return s.o.u32(s.at() + symAlign) }

// Hash returns the hash of the symbol's content, or nil if it does not go by one.
func (s Sym) Hash() []byte {
	switch o := s.o; {
	case s.i < o.ShortHashed || s.i >= o.Named:
		return nil
	case s.i < o.Hashed:
		return o.b[o.blocks[blockShortHashes]+(s.i-o.ShortHashed)*shortHashSize:][:shortHashSize]
	default:
		return o.b[o.blocks[blockHashes]+(s.i-o.Hashed)*hashSize:][:hashSize]
	}
}

// span returns the symbol's range in an index block.
func (s Sym) span(index int) (from, to uint32) {
	if s.i >= s.o.Defined {
		return 0, 0
	}
	at := s.o.blocks[index] + 4*s.i
	return s.o.u32(at), s.o.u32(at + 4)
}

// Data returns the symbol's content, before relocation.
func (s Sym) Data() []byte {
	from, to := s.span(blockDataIndex)
	return s.o.b[s.o.blocks[blockData]:][from:to:to]
}

// NumRelocs is the number of values that Reloc accepts.
func (s Sym) NumRelocs() int {
	from, to := s.span(blockRelocIndex)
	return int(to - from)
}

// Reloc returns one of the symbol's relocations, which are sorted by offset.
func (s Sym) Reloc(j int) Reloc {
	from, _ := s.span(blockRelocIndex)
	at := s.o.blocks[blockRelocs] + (from+uint32(j))*relocSize
	b := s.o.b[at:][:relocSize]
	typ := RelocType(le.Uint16(b[5:]))
	return Reloc{int(le.Uint32(b)), int(b[4]), typ &^ weakReloc, typ&weakReloc != 0, int64(le.Uint64(b[7:])), s.o.ref(at + 15)}
}

// Aux yields the symbol's auxiliary symbols of one type, in their order.
func (s Sym) Aux(typ AuxType) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for j, end := s.span(blockAuxIndex); j < end; j++ {
			if at := s.o.blocks[blockAux] + j*auxSize; AuxType(s.o.b[at]) == typ && !yield(s.o.ref(at+1)) {
				return
			}
		}
	}
}

// AuxData returns the content of the first auxiliary symbol of a type, or nil if the object has none.
func (s Sym) AuxData(typ AuxType) []byte {
	for r := range s.Aux(typ) {
		if i, ok := s.o.Local(r); ok {
			return s.o.Sym(i).Data()
		}
	}
	return nil
}

// FuncInfo describes a function; see cmd/internal/goobj/funcinfo.go.
type FuncInfo struct {
	Args, Locals, StartLine uint32
	ID, Flags               uint8
	files, inlined          []byte
}

// FuncInfo returns the description of a function.
func (s Sym) FuncInfo() (FuncInfo, error) {
	const numFilesAt, filesAt = 16, 20
	b := s.AuxData(AuxFuncInfo)
	if len(b) >= filesAt {
		filesEnd := filesAt + 4*int(le.Uint32(b[numFilesAt:]))
		if len(b) >= filesEnd+4 && len(b) == filesEnd+4+inlinedSize*int(le.Uint32(b[filesEnd:])) {
			return FuncInfo{le.Uint32(b), le.Uint32(b[4:]), le.Uint32(b[12:]), b[8], b[9], b[filesAt:filesEnd], b[filesEnd+4:]}, nil
		}
	}
	return FuncInfo{}, errors.New("the function's description is missing or damaged")
}

// Files returns the function's source files, as arguments for Object.File.
func (f FuncInfo) Files() (files []uint32) {
	for b := f.files; len(b) > 0; b = b[4:] {
		files = append(files, le.Uint32(b))
	}
	return files
}

// The record of an inlined call.
const inlinedCallee, inlinedParentPC, inlinedSize = 12, 20, 24

// Inlined yields the callee of each inlined call, and the offset of an instruction that stands for the call.
func (f FuncInfo) Inlined() iter.Seq2[Ref, uint32] {
	return func(yield func(Ref, uint32) bool) {
		for b := f.inlined; len(b) > 0; b = b[inlinedSize:] {
			if !yield(Ref{le.Uint32(b[inlinedCallee:]), le.Uint32(b[inlinedCallee+4:])}, le.Uint32(b[inlinedParentPC:])) {
				return
			}
		}
	}
}
