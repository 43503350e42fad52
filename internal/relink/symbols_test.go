package relink

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// compareSymbols requires that a patched file has the code, the data and the functions' records of b's binary.
//
// It follows each reference from the entry point and the initialisers, so it also covers what a run never reaches. It
// knows only the file and the stock linker's program, and nothing of how the patch was made.
func (b built) compareSymbols(t *testing.T, x *Index, patched string) {
	t.Helper()
	files := newFileSet(nil)
	defer files.close()
	c, err := parseCall(b.call)
	check(t, err)
	stock, err := verify(t.Context(), files, c, b.binary)
	check(t, err)
	p := stock.prog
	for s := range p.symbols {
		p.symbols[s].now.addr = 0
	}

	m, err := files.image(x.basePath, p.target)
	check(t, err)
	m.file = readFile(t, patched)
	var header elf.Header64
	check(t, binary.Read(bytes.NewReader(m.file), le, &header))
	m.headers = make([]elf.Prog64, header.Phnum)
	check(t, binary.Read(bytes.NewReader(m.file[header.Phoff:]), le, m.headers))

	v := &verifier{relocator: relocator{prog: p, base: m}, module: x.module}
	v.locate(p.lookup(p.target.entry, goobj.ABI0), m.entry)
	if !v.locateTasks(initOrder(p, "main"), v.module.at("inittasks")) {
		t.Fatal("the patched file has other initialisers than the stock linker's")
	}
	baseFuncs, baseEnd := v.funcTables(), v.moduleWord("maxpc")
	v.module.addr = v.moduleWord("next")
	patchFuncs := v.funcTables()
	for i := 0; i < len(v.located); i++ {
		s := v.located[i]
		v.funcs = baseFuncs
		if p.addr(s) >= baseEnd {
			v.funcs = patchFuncs
		}
		if err := compareSymbol(v, s); err != nil {
			t.Fatalf("in the patched file, %s of package %s: %v", p.source(s).Name(), p.source(s).in.pkg.path, err)
		}
	}
	// Only the runtime's own lists refer to the few others.
	if len(v.located) < len(stock.located)*99/100 {
		t.Errorf("only %d of %d symbols were compared", len(v.located), len(stock.located))
	}
}

// compareSymbol checks the content of s, and locates what it refers to.
func compareSymbol(v *verifier, s id) error {
	p, m, addr := v.prog, v.base, v.prog.addr(s)
	if value, isSet := p.strings[s]; isSet && string(m.read(m.word(addr), m.word(addr+wordSize))) != value {
		return fmt.Errorf("the value is not %q", value)
	}
	if !v.fromObject(s) {
		return nil
	}
	src, got := p.source(s), m.read(addr, int64(p.symbols[s].now.size))
	want := make([]byte, p.symbols[s].now.size)
	copy(want, src.Data())
	for j := 0; j < src.NumRelocs() && got != nil; j++ {
		r := src.Reloc(j)
		copy(want[r.Offset:][:r.Size], got[r.Offset:])
		// A patch may keep what the stock linker drops.
		to := p.resolve(src.in, r.Target)
		if r.Size == 0 || isTLS(r) || !p.is(to, live) {
			continue
		}
		at := v.readBack(r, to, addr+int64(r.Offset), got[r.Offset:])
		if r.Type == goobj.CallARM64 {
			jump := at + r.Addend
			if far := v.readBack(goobj.Reloc{Type: goobj.AddrARM64}, to, jump, m.read(jump, 8)); m.equal(jump, trampolineCode(jump, far)) {
				at = far - r.Addend
			}
		}
		v.locate(to, at)
		if p.addr(to) != at {
			return fmt.Errorf("it has %q at %#x, and another symbol has that at %#x", p.source(to).Name(), at, p.addr(to))
		}
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("the content is\n%x, want\n%x", got, want)
	}
	if p.has(s, isText) {
		if same, err := v.verifyFunc(s); !same {
			return cmp.Or(err, errors.New("the function's record differs"))
		}
	}
	return nil
}
