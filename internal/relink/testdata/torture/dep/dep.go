// Package dep plays a dependency: it never changes, and the base uses little of it.
package dep

import (
	"fmt"
	"reflect"
)

type Thing struct{ N int }

func (t *Thing) Used() int          { return t.N }
func (t *Thing) Dropped() string    { return fmt.Sprint("dropped", t.N) }
func (t *Thing) ByName() string     { return fmt.Sprint("by name", t.N) }
func (t *Thing) InTemplate() string { return fmt.Sprint("in template", t.N) }
func (t *Thing) hidden() int        { return -t.N }

type User interface{ Used() int }

type Both interface {
	User
	Dropped() string
}

//go:noinline
func NewBoth(n int) Both { return &Thing{n} }

//go:noinline
func NewAny(n int) any { return &Thing{n} }

//go:noinline
func AsUser(v any) User { return v.(User) }

//go:noinline
func Use(u User) int { return u.Used() }

//go:noinline
func Hidden(v any) int { return v.(interface{ hidden() int }).hidden() }

// NeverBoxed is in the base, but in no interface there.
type NeverBoxed struct{ P *int }

func (NeverBoxed) String() string { return "boxed at last" }

var Sink *NeverBoxed

//go:noinline
func Alloc() { Sink = new(NeverBoxed) }

// Plain has no slice type in this package.
type Plain struct{ A, B int }

// Letters is dead in the base, and so is its initialiser.
var Letters = map[string]int{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6, "g": 7, "h": 8, "i": 9, "j": 10, "k": 11, "l": 12, "m": 13,
	"n": 14, "o": 15, "p": 16, "q": 17, "r": 18, "s": 19, "t": 20, "u": 21, "v": 22, "w": 23, "x": 24, "y": 25, "z": 26}

// Big puts the patch beyond the reach of an arm64 call, in both directions.
var Big [200 << 20]byte

// Set keeps its underlying type in the base, though nothing refers to that.
type Set map[Plain]bool

//go:noinline
func NewSet() any { return Set{} }

var Order []string

func init() { Order = append(Order, "dep") }

type Box[T any] struct{ V T }

func (b *Box[T]) Get() T { return b.V }

//go:noinline
func IntBox() any { return &Box[int]{7} }

//go:noinline
func Largest[T int | int8](a, b T) T { return max(a, b) }

//go:noinline
func Call(f func()) { f() }

//go:noinline
func SliceOf(v any) reflect.Type { return reflect.SliceOf(reflect.TypeOf(v)) }

//go:noinline
func Strings() any { return [][3]string{} }

//go:noinline
func Pairs() any { return [][2]int8{{Largest[int8](1, 2), int8(Largest(3, 4))}} }

var blocks map[int][2000]byte

// Missing returns the zero value that all packages share, which is as large as any of them needs.
//
//go:noinline
func Missing() [2000]byte { return blocks[0] }

var (
	empty struct{}
	Empty = &empty
)

var Version, Changed, Removed, Unused = "none", "none", "none", "none"

var Added string
