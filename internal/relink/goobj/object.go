// Package goobj reads the archives that Go's compiler and assembler write, in place and without copying.
//
// The format is that of $GOROOT/src/cmd/internal/goobj/objfile.go. Byte slices and strings that this package
// returns point into the archive, so a caller that unmaps the archive must copy them first. Parse checks only
// that an object is whole: a method that meets a damaged table panics with an index out of range.
package goobj

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"path"
	"strconv"
	"strings"
	"unsafe"
)

var le = binary.LittleEndian

// An archive is in the format of ar(1). Each object in it has a text header, and then the binary part.
const (
	archiveMagic                           = "!<arch>\n"
	memberNameEnd, memberSize, memberStart = 16, 48, 60
	headerEnd, objectMagic                 = "\n!\n", "\x00go120ld"
	fingerprintAt, flagsAt, blocksAt       = 8, 16, 20
	objectFromAssembly, objectStd          = 1 << 2, 1 << 4
)

// The blocks of an object, in their order.
const (
	blockImports = iota
	blockPackages
	blockFiles
	blockIndexed
	blockShortHashed
	blockHashed
	blockNamed
	blockReferences
	blockRefFlags
	blockShortHashes
	blockHashes
	blockRelocIndex
	blockAuxIndex
	blockDataIndex
	blockRelocs
	blockAux
	blockData
	blockRefNames
	numBlocks
)

// The sizes of the blocks' records.
const (
	stringSize, importSize, symSize, refFlagsSize, relocSize, auxSize = 8, 16, 21, 10, 23, 9
	shortHashSize, hashSize                                           = 8, 16
)

// Object is one member of an archive. Its symbols are numbered from 0, in five runs.
type Object struct {
	// Header is the first line, which names the platform, the Go version and the experiments.
	Header string
	// Cgo is set if the source has //go:cgo_ directives for the linker.
	Cgo bool
	// Std and Assembly are set for the standard library, and for the assembler's output.
	Std, Assembly bool
	// Other packages refer to the symbols before ShortHashed by number. Those up to Named go by a hash of their
	// content, and those up to Defined by name. The rest, up to End, only name a symbol that is defined elsewhere.
	ShortHashed, Hashed, Named, Defined, End uint32

	start, end int
	b          []byte
	blocks     [numBlocks + 1]uint32
}

// Parse finds the objects in an archive. It reads only their headers.
func Parse(archive []byte) (objects []*Object, err error) {
	if !bytes.HasPrefix(archive, []byte(archiveMagic)) {
		return nil, errors.New("not an archive")
	}
	for at := len(archiveMagic); at < len(archive); {
		if len(archive)-at < memberStart {
			return nil, errors.New("the archive is cut short")
		}
		name := strings.TrimSpace(string(archive[at : at+memberNameEnd]))
		size, err := strconv.Atoi(strings.TrimSpace(string(archive[at+memberSize : at+memberStart-2])))
		start := at + memberStart
		if err != nil || size < 0 || size > len(archive)-start {
			return nil, errors.New("the archive is cut short")
		}
		at = start + size + size&1
		// These are the members that cmd/link/internal/ld.loadobjfile skips.
		if ext := path.Ext(name); len(name) < memberNameEnd && ext != ".o" && ext != ".syso" {
			continue
		}
		o, err := parseObject(archive, start, start+size)
		if err != nil {
			return nil, fmt.Errorf("%s %w", name, err)
		}
		objects = append(objects, o)
		o.Std = objects[0].Std // Only the compiler sets that flag in every release, and its object comes first.
	}
	if len(objects) == 0 {
		return nil, errors.New("the archive has no object")
	}
	return objects, nil
}

func parseObject(archive []byte, start, end int) (*Object, error) {
	text, _, found := bytes.Cut(archive[start:end], []byte(headerEnd+objectMagic))
	if !found || !bytes.HasPrefix(text, []byte("go object ")) {
		return nil, errors.New("is not a Go object, as with cgo or a .syso file")
	}
	header, _, _ := bytes.Cut(text, []byte("\n"))
	o := Object{Header: string(header), Cgo: bytes.Contains(text, []byte("\n$$  // cgo")), start: start + len(text) + len(headerEnd), end: end}.In(archive)
	previous := uint32(blocksAt + 4*len(o.blocks))
	if len(o.b) < int(previous) {
		return nil, errors.New("is cut short")
	}
	for i := range o.blocks {
		o.blocks[i] = o.u32(blocksAt + 4*uint32(i))
		if o.blocks[i] < previous || int(o.blocks[i]) > len(o.b) {
			return nil, errors.New("has a block outside the file")
		}
		previous = o.blocks[i]
	}
	before := func(block int) uint32 { return (o.blocks[block] - o.blocks[blockIndexed]) / symSize }
	o.ShortHashed, o.Hashed, o.Named = before(blockShortHashed), before(blockHashed), before(blockNamed)
	o.Defined, o.End = before(blockReferences), before(blockRefFlags)
	o.Std, o.Assembly = o.u32(flagsAt)&objectStd != 0, o.u32(flagsAt)&objectFromAssembly != 0
	return o, nil
}

// In returns the same object in another copy of its archive. With nil, the result no longer points into any.
func (o Object) In(archive []byte) *Object {
	o.b = nil
	if archive != nil {
		o.b = archive[o.start:o.end:o.end]
	}
	return &o
}

func (o *Object) u32(at uint32) uint32 { return le.Uint32(o.b[at:]) }
func (o *Object) ref(at uint32) Ref    { return Ref{o.u32(at), o.u32(at + 4)} }
func (o *Object) count(block int, size uint32) uint32 {
	return (o.blocks[block+1] - o.blocks[block]) / size
}

// str decodes a string, which is a length and an offset.
func (o *Object) str(at uint32) string {
	b := o.b[o.u32(at+4):][:o.u32(at)]
	return unsafe.String(unsafe.SliceData(b), len(b))
}

// Bytes returns the binary part of the object, which has no build ID.
func (o *Object) Bytes() []byte { return o.b }

// Fingerprint is a hash of the package's export data.
func (o *Object) Fingerprint() uint64 { return le.Uint64(o.b[fingerprintAt:]) }

// Imports yields the path of each imported package, with the fingerprint that it had when o was compiled.
func (o *Object) Imports() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for i := range o.count(blockImports, importSize) {
			if at := o.blocks[blockImports] + i*importSize; !yield(o.str(at), le.Uint64(o.b[at+stringSize:])) {
				return
			}
		}
	}
}

// NumPackages is the number of values that Package accepts.
func (o *Object) NumPackages() uint32 { return o.count(blockPackages, stringSize) }

// Package returns the package that a Ref names, spelled as by Prefix.
func (o *Object) Package(i uint32) string { return o.str(o.blocks[blockPackages] + i*stringSize) }

// NumFiles is the number of values that File accepts.
func (o *Object) NumFiles() uint32 { return o.count(blockFiles, stringSize) }

// File returns the name of a source file.
func (o *Object) File(i uint32) string { return o.str(o.blocks[blockFiles] + i*stringSize) }

// UsedInInterface returns the types of other packages that the object's static data converts to an interface.
func (o *Object) UsedInInterface() (types []Ref) {
	for i := range o.count(blockRefFlags, refFlagsSize) {
		if at := o.blocks[blockRefFlags] + i*refFlagsSize; Flag(le.Uint16(o.b[at+8:]))&UsedInInterface != 0 {
			types = append(types, o.ref(at))
		}
	}
	return types
}

// Local returns the number of the symbol that r refers to, if that is one of o's own.
func (o *Object) Local(r Ref) (i uint32, ok bool) {
	switch r.Package {
	case refSelf:
		return r.Index, r.Index < o.ShortHashed
	case refShortHashed:
		return o.ShortHashed + r.Index, r.Index < o.Hashed-o.ShortHashed
	case refHashed:
		return o.Hashed + r.Index, r.Index < o.Named-o.Hashed
	case refNamed:
		return o.Named + r.Index, r.Index < o.End-o.Named
	}
	return 0, false
}

// Sym returns a symbol by its number, which must be less than o.End.
func (o *Object) Sym(i uint32) Sym { return Sym{o, i} }

// Prefix returns an import path as the names of symbols spell it, like cmd/internal/objabi.PathToPrefix.
func Prefix(importPath string) string {
	var b strings.Builder
	slash := strings.LastIndex(importPath, "/")
	for i, c := range []byte(importPath) {
		if c <= ' ' || c == '.' && i > slash || c == '%' || c == '"' || c >= 0x7f {
			fmt.Fprintf(&b, "%%%02x", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}
