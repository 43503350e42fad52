package relink

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"slices"
)

// image is a private mapping of the base. It records what is written to it.
type image struct {
	file   []byte
	digest uint64
	entry  int64
	// text, rodata, types and fips are the addresses of sections.
	text, rodata, types, fips int64
	// headers are the program headers. code, constants and variables point to those of the three segments.
	headers                    []elf.Prog64
	code, constants, variables *elf.Prog64
	writes                     []Write
}

func parseImage(file []byte, digest uint64, t *target) (*image, error) {
	f, err := elf.NewFile(bytes.NewReader(file))
	if err != nil {
		return nil, refuse("the binary is damaged: %v", err)
	}
	m := &image{file: file, digest: digest, entry: int64(f.Entry), headers: make([]elf.Prog64, len(f.Progs))}
	var loads []*elf.Prog64
	for i, p := range f.Progs {
		m.headers[i] = elf.Prog64{Type: uint32(p.Type), Flags: uint32(p.Flags), Off: p.Off, Vaddr: p.Vaddr, Paddr: p.Paddr, Filesz: p.Filesz, Memsz: p.Memsz, Align: p.Align}
		if p.Type == elf.PT_LOAD && p.Off+p.Filesz <= uint64(len(file)) {
			loads = append(loads, &m.headers[i])
		}
	}
	text, rodata, types, fips := f.Section(".text"), f.Section(".rodata"), f.Section(t.typeSection), f.Section(".go.fipsinfo")
	if f.Machine != t.machine || f.Type != elf.ET_EXEC || f.Section(".dynamic") != nil || len(loads) != 3 ||
		slices.Contains([]*elf.Section{text, rodata, types, fips}, nil) {
		return nil, refuse("the binary is not a whole, statically linked Go program")
	}
	m.text, m.rodata, m.types, m.fips = int64(text.Addr), int64(rodata.Addr), int64(types.Addr), int64(fips.Addr)
	m.code, m.constants, m.variables = loads[0], loads[1], loads[2]
	return m, nil
}

func holds(segment *elf.Prog64, addr, size int64) bool {
	return size >= 0 && addr >= int64(segment.Vaddr) && addr+size <= int64(segment.Vaddr+segment.Filesz)
}

// offset returns where the file has a range of addresses.
func (m *image) offset(addr, size int64) (offset int64, ok bool) {
	for i := range m.headers {
		if segment := &m.headers[i]; elf.ProgType(segment.Type) == elf.PT_LOAD && holds(segment, addr, size) {
			return addr - int64(segment.Vaddr) + int64(segment.Off), true
		}
	}
	return 0, false
}

// read returns nil for a range that is not in the file.
func (m *image) read(addr, size int64) []byte {
	if offset, ok := m.offset(addr, size); ok {
		return m.file[offset : offset+size : offset+size]
	}
	return nil
}

func (m *image) equal(addr int64, b []byte) bool { return bytes.Equal(m.read(addr, int64(len(b))), b) }
func (m *image) word(addr int64) int64           { return int64(le.Uint64(m.read(addr, wordSize))) }
func (m *image) u32(addr int64) uint32           { return le.Uint32(m.read(addr, 4)) }

func (m *image) write(addr int64, b []byte) error {
	offset, ok := m.offset(addr, int64(len(b)))
	if !ok {
		return refuse("the address %#x is not in the binary", addr)
	}
	m.writeAt(offset, b)
	return nil
}

// writeAt records the runs of b that differ from the file. It joins runs that are close, since a Write has a cost.
func (m *image) writeAt(offset int64, b []byte) {
	const minGap = 16
	old := m.file[offset:][:len(b)]
	if bytes.Equal(old, b) {
		return
	}
	for start := 0; start < len(b); start++ {
		if old[start] == b[start] {
			continue
		}
		end := start + 1
		for i := end; i < min(len(b), end+minGap); i++ {
			if old[i] != b[i] {
				end = i + 1
			}
		}
		m.writes = append(m.writes, Write{offset + int64(start), slices.Clone(b[start:end])})
		start = end
	}
	copy(old, b)
}

// fipsChecksum returns the address and the due value of the checksum that the program checks if it runs with
// GODEBUG=fips140=on; see crypto/internal/fips140/check/check.go.
func (m *image) fipsChecksum() (addr int64, sum []byte) {
	const sumAt, rangesAt, numRanges = 16, 56, 4
	h := hmac.New(sha256.New, make([]byte, sha256.Size))
	_, _ = h.Write([]byte("go fips object v1\n"))
	for i := range int64(numRanges) {
		at := m.fips + rangesAt + i*2*wordSize
		start, end := m.word(at), m.word(at+wordSize)
		_, _ = h.Write(binary.BigEndian.AppendUint64(nil, uint64(end-start)))
		_, _ = h.Write(m.read(start, end-start))
	}
	return m.fips + sumAt, h.Sum(nil)
}

// extend appends segments to the file, and returns its new size.
func (m *image) extend(page int64, segments []*segment) (size int64, err error) {
	// The longer table of program headers goes into the unused middle of the file's first page.
	const tableAt, headerTableOffset, headerTableLength = 0xa00, 32, 56
	size = int64(len(m.file))
	headers := slices.Clone(m.headers)
	for _, g := range segments {
		if g.end() == g.addr {
			continue
		}
		offset := roundUp(size, page)
		headers = append(headers, elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(g.flags), Off: uint64(offset), Vaddr: uint64(g.addr),
			Paddr: uint64(g.addr), Filesz: uint64(len(g.content)), Memsz: uint64(g.end() - g.addr), Align: uint64(page)})
		m.writes = append(m.writes, Write{offset, g.content})
		size = offset + int64(len(g.content))
	}
	length, self := binary.Size(headers), &headers[0]
	if elf.ProgType(self.Type) != elf.PT_PHDR || m.code.Off != 0 || !bytes.Equal(m.file[tableAt:][:length], make([]byte, length)) {
		return 0, refuse("the binary has no room for more program headers")
	}
	self.Off, self.Vaddr, self.Paddr, self.Filesz, self.Memsz = tableAt, m.code.Vaddr+tableAt, m.code.Vaddr+tableAt, uint64(length), uint64(length)
	table, _ := binary.Append(nil, le, headers) // It fails only for a type of no fixed size.
	m.writeAt(tableAt, table)
	m.writeAt(headerTableOffset, words(tableAt))
	m.writeAt(headerTableLength, le.AppendUint16(nil, uint16(len(headers))))
	return size, nil
}

// segment is a range of addresses that a patch adds to the base.
type segment struct {
	addr    int64
	flags   elf.ProgFlag
	content []byte
	// zeros is the number of zero bytes that follow the content in memory, but not in the file.
	zeros int64
}

func (g *segment) end() int64 { return g.addr + int64(len(g.content)) + g.zeros }

// reserve appends zeros to the content, and returns their address.
func (g *segment) reserve(size, align int64) int64 {
	addr := roundUp(g.end(), align)
	g.content = append(g.content, make([]byte, addr+size-g.end())...)
	return addr
}

func (g *segment) add(b []byte) int64 {
	addr := g.reserve(0, wordSize)
	g.content = append(g.content, b...)
	return addr
}

func roundUp(n, to int64) int64 { return (n + to - 1) / to * to }

func words(values ...int64) (b []byte) {
	for _, v := range values {
		b = le.AppendUint64(b, uint64(v))
	}
	return b
}

func append32(b []byte, values ...uint32) []byte {
	for _, v := range values {
		b = le.AppendUint32(b, v)
	}
	return b
}
