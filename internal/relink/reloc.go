package relink

import "github.com/devloop-k8s/devloop/internal/relink/goobj"

// relocator fills in relocations as relocsym in cmd/link/internal/ld/data.go and archreloc in
// cmd/link/internal/arm64/asm.go do, and reads back the addresses that those filled in.
type relocator struct {
	prog *program
	base *image
	// trampoline returns the address of a jump to target that an arm64 call at pc can reach. It is nil for the base.
	trampoline func(pc, target int64) (int64, error)
}

const (
	// The offset of the goroutine's pointer from the thread's, on amd64 and arm64.
	tlsOffsetAMD64, tlsOffsetARM64 = -8, 16
	// callRangeARM64 is how far an arm64 call reaches each way.
	callRangeARM64 = 1 << 27
	// deadMethod is the offset that a method table has for a dead method.
	deadMethod = -1
)

func isCall(r goobj.Reloc) bool { return r.Type == goobj.Call || r.Type == goobj.CallARM64 }
func isTLS(r goobj.Reloc) bool  { return r.Type == goobj.TLS || r.Type == goobj.TLSARM64 }

// pairShift is for the relocations of an arm64 ADRP and the instruction after it. It returns how that instruction
// scales its offset.
func pairShift(r goobj.Reloc) (shift int, ok bool) {
	if r.Type >= goobj.LoadStore8ARM64 && r.Type <= goobj.LoadStore64ARM64 {
		return int(r.Type - goobj.LoadStore8ARM64), true
	}
	return 0, r.Type == goobj.AddrARM64
}

// pairBits returns the bits that such a pair of instructions at pc needs for addr.
func pairBits(pc, addr int64, shift int) int64 {
	pages := addr>>12 - pc>>12
	return pages&3<<29 | pages>>2&0x7ffff<<5 | addr&0xfff>>shift<<42
}

// destination returns the symbol whose address a relocation gets. If it may refer to a dead symbol and does, that
// is a stand-in, or 0.
func (l *relocator) destination(src source, r goobj.Reloc) id {
	to := l.prog.resolve(src.in, r.Target)
	switch {
	case isTLS(r):
	case l.prog.is(to, live) || !r.Weak && r.Type != goobj.MethodOff:
		return to
	case r.Type == goobj.Addr:
		return unreachableMethod(l.prog)
	case isCall(r):
		return emptyMapInit(l.prog)
	}
	return 0
}

// origin returns the address that offsets to s count from. A patch uses the base's, so that each can refer to the other.
func (l *relocator) origin(s id) int64 {
	switch {
	case l.prog.has(s, isText):
		return l.base.text
	case l.prog.has(s, isType):
		return l.base.types
	}
	return l.base.rodata
}

// link returns the content of s in the program. It reuses the memory of buffer.
func (l *relocator) link(s id, buffer []byte) ([]byte, error) {
	src := l.prog.source(s)
	b := append(buffer[:0], src.Data()...)
	b = append(b, make([]byte, int(l.prog.symbols[s].now.size)-len(b))...)
	for j := range src.NumRelocs() {
		if r := src.Reloc(j); r.Size > 0 {
			if err := l.fill(src, r, l.prog.addr(s)+int64(r.Offset), b[r.Offset:len(b):len(b)][:r.Size]); err != nil {
				return nil, err
			}
		}
	}
	return b, nil
}

// fill applies r to field, which is at the address pc.
func (l *relocator) fill(src source, r goobj.Reloc, pc int64, field []byte) (err error) {
	to := l.destination(src, r)
	if to != 0 && l.prog.addr(to) == 0 {
		return refuse("%s needs a symbol that no package defines", src.Name())
	}
	value := l.prog.addr(to) + r.Addend
	shift, isPair := pairShift(r)
	switch {
	case r.Type == goobj.Addr:
	case r.Type == goobj.Call || r.Type == goobj.PCRel:
		value -= pc + int64(r.Size)
	case r.Type == goobj.MethodOff && to == 0:
		value = deadMethod
	case r.Type == goobj.AddrOff && to == 0:
		return nil
	case r.Type == goobj.AddrOff || r.Type == goobj.MethodOff:
		value -= l.origin(to)
	case r.Type == goobj.TLS:
		value += tlsOffsetAMD64
	case r.Type == goobj.TLSARM64:
		value = int64(int32(le.Uint32(field))) | tlsOffsetARM64<<5
	case r.Type == goobj.CallARM64:
		if !inCallRange(pc, value) && l.trampoline != nil {
			value, err = l.trampoline(pc, value)
		}
		if err != nil || !inCallRange(pc, value) {
			return refuse("the program is too large for the arm64 call in %s", src.Name())
		}
		value = int64(int32(le.Uint32(field))) | (value-pc)>>2&0x3ffffff
	case isPair && value&(1<<shift-1) == 0:
		value = int64(le.Uint64(field)) | pairBits(pc, value, shift)
	default:
		return refuse("%s has a relocation of type %d, which is not supported", src.Name(), r.Type)
	}
	switch {
	case r.Size == 8:
		le.PutUint64(field, uint64(value))
	case r.Size == 4 && value == int64(int32(value)):
		le.PutUint32(field, uint32(value))
	default:
		return refuse("the program is too large for a relocation in %s", src.Name())
	}
	return nil
}

func inCallRange(pc, target int64) bool {
	return target-pc >= -callRangeARM64 && target-pc < callRangeARM64
}

// readBack is the inverse of fill: it returns the address of to, from a field at pc that the stock linker filled in.
// The result for an unknown type is wrong, but fill then refuses.
func (l *relocator) readBack(r goobj.Reloc, to id, pc int64, field []byte) int64 {
	value := int64(int32(le.Uint32(field)))
	shift, isPair := pairShift(r)
	switch {
	case r.Type == goobj.Call || r.Type == goobj.PCRel:
		value += pc + int64(r.Size)
	case r.Type == goobj.AddrOff || r.Type == goobj.MethodOff:
		value += l.origin(to)
	case r.Type == goobj.CallARM64:
		value = pc + value<<38>>36
	case isPair:
		pages := (value>>29&3 | value>>5&0x7ffff<<2) << 43 >> 43
		value = (pc>>12+pages)<<12 + int64(le.Uint32(field[4:]))>>10&0xfff<<shift
	}
	return value - r.Addend
}

// trampolineCode returns the instructions at pc that jump to target: ADRP, ADD and BR, in the register R16 that
// Go's ABI leaves to the linker (gentramp in cmd/link/internal/arm64/asm.go).
func trampolineCode(pc, target int64) []byte {
	return le.AppendUint32(le.AppendUint64(nil, 0x91000210_90000010|uint64(pairBits(pc, target, 0))), 0xd61f0200)
}
