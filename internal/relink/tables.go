package relink

import (
	"hash/maphash"
	"iter"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// id numbers a symbol of the program, however many objects define or name it. It stays the same from the base to a
// patch. 0 is no symbol.
type id uint32

// key is what makes two objects' symbols the same one: a name with its ABI, or the compiler's hash of the content.
// It is a 128-bit hash of that, so that the index need not keep the names.
type key [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// abiMethodName is for the names of methods, which get ids too.
const abiMethodName = 0xfffe

func nameKey(name string, abi uint16) key {
	return key{maphash.String(seeds[0], name) + uint64(abi), maphash.String(seeds[1], name)}
}

// keyOf returns the zero key for a symbol that only its own object can refer to.
func keyOf(s goobj.Sym) key {
	if hash := s.Hash(); hash != nil {
		// The stock linker gives copies that differ in size or alignment the largest of each. Here they are
		// different symbols, which may share an address.
		return key{maphash.Bytes(seeds[0], hash) + uint64(s.Size()), ^maphash.Bytes(seeds[1], hash) + uint64(s.Align())}
	}
	if s.ABI() == goobj.ABIStatic || s.Name() == "" {
		return key{}
	}
	return nameKey(s.Name(), s.ABI())
}

// place is a range of addresses. Address 0 means none.
type place struct{ addr, size uint32 }

type symbol struct {
	key key
	// winner is the definition that the program uses, or 0. definitions and uses are the heads of lists.
	winner, definitions, uses uint32
	// base is the symbol's place in the base, and now that in the program being linked.
	base, now place
	state     state
}

type state uint8

const (
	// live marks a symbol that the program needs.
	live state = 1 << iota
	// kept marks a live symbol that is in the base, with the same definition.
	kept
	// inInterface marks a type whose values may be in an interface, so that its methods may be called through one.
	inInterface
	// undecided marks a symbol whose winner must be chosen again.
	undecided
)

// definition is one object's copy of a symbol.
type definition struct {
	object, index, size uint32
	next                uint32
	traits              traits
}

// traits are what choosing a winner and relocating need to know of a definition, so that they read no archive.
type traits uint8

const (
	isIndexed traits = 1 << iota
	isDupOK
	// isAnyCopy marks a definition that is as good as any other of its symbol; see copiesMayDiffer.
	isAnyCopy
	isText
	isZeroed
	// isType marks the symbols that the stock linker puts among the type descriptors, by their prefix "type:".
	isType
)

// use says that the content of a symbol in the base depends on the address of the symbol that lists the use.
type use struct {
	by   id
	next uint32
}

// tables are the parts of an index that grow with the program. Row 0 of symbols, definitions and uses is unused.
type tables struct {
	symbols []symbol
	// slots is a hash table of the symbols that have a key. It is at most half full.
	slots []id
	// ids holds the id of each object's symbols, or 0 where none was needed yet. See object.firstID.
	ids         []id
	definitions []definition
	uses        []use
	// uncalled holds the methods that no live code can call, of the types that are inInterface.
	uncalled []method
	// duplicated holds the symbols whose winner was chosen among several definitions.
	duplicated []id
}

func (t *tables) slot(k key) *id {
	mask := uint64(len(t.slots) - 1)
	for i := k[0] & mask; ; i = (i + 1) & mask {
		if s := t.slots[i]; s == 0 || t.symbols[s].key == k {
			return &t.slots[i]
		}
	}
}

// lookup returns the symbol of a name, or 0.
func (t *tables) lookup(name string, abi uint16) id { return *t.slot(nameKey(name, abi)) }

// intern returns the symbol of a key, and adds it if need be. The zero key gives a new symbol each time.
func (t *tables) intern(k key) id {
	s := id(len(t.symbols))
	if k != (key{}) {
		slot := t.slot(k)
		if *slot != 0 {
			return *slot
		}
		*slot = s
	}
	t.symbols = append(t.symbols, symbol{key: k})
	if 2*len(t.symbols) > len(t.slots) {
		t.slots = make([]id, 2*len(t.slots))
		for i := range t.symbols {
			if k := t.symbols[i].key; k != (key{}) {
				*t.slot(k) = id(i)
			}
		}
	}
	return s
}

func (t *tables) is(s id, bits state) bool { return t.symbols[s].state&bits != 0 }
func (t *tables) has(s id, bits traits) bool {
	return t.definitions[t.symbols[s].winner].traits&bits != 0
}
func (t *tables) defined(s id) bool { return t.symbols[s].winner != 0 }
func (t *tables) addr(s id) int64   { return int64(t.symbols[s].now.addr) }

// addUse lists by as a user of s. It skips a repetition of the last use.
func (t *tables) addUse(s, by id) {
	if head := &t.symbols[s].uses; s != 0 && t.uses[*head].by != by {
		t.uses = append(t.uses, use{by, *head})
		*head = uint32(len(t.uses) - 1)
	}
}

// keptUsers yields the kept symbols whose content depends on the address of s.
func (t *tables) keptUsers(s id) iter.Seq[id] {
	return func(yield func(id) bool) {
		for i := t.symbols[s].uses; i != 0; i = t.uses[i].next {
			if by := t.uses[i].by; t.is(by, kept) && !yield(by) {
				return
			}
		}
	}
}

func (t *tables) hasKeptUser(s id) bool {
	for range t.keptUsers(s) {
		return true
	}
	return false
}
