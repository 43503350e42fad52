// Package redact keeps the values of Secrets out of text. A Watch fills a Memory with the values
// that a cluster has had, and a Redactor made from that Memory hides them.
//
// A Redactor decodes the text rather than encoding the values, so it finds a value under any
// nesting of the encodings in escapes.go and digits.go, also where it was encoded with other text.
package redact

import (
	"strings"
	"unicode"

	"github.com/devloop-k8s/devloop/internal/colour"
)

// Marker replaces a Secret's value.
const Marker = "[redacted]"

const (
	// minLength is the length of the shortest value that is hidden: "1" or "on" would match
	// unrelated text everywhere.
	minLength = 3
	// minInWord is the length from which a value is hidden inside a longer word too.
	minInWord = 6
	// minDistinct is the length from which even a plain word or number is unlikely to occur by chance.
	minDistinct = 8
	// longestWord is the length beyond which letters alone are a passphrase rather than a plain word.
	longestWord = 15
	// maxNesting is how many encodings, one inside another, are undone.
	maxNesting = 6
)

// Redactor hides a fixed set of values. It is safe for concurrent use.
type Redactor struct {
	// exact holds the values. spaceless holds those that have spaces or quotes, without them.
	exact, spaceless index
	// shortest is the length of the shortest entry of either index.
	shortest int
	public   []string
}

// New returns a Redactor for values. A match that lies wholly within one of the public texts,
// such as a namespace's name, is not hidden.
func New(values []string, public ...string) *Redactor {
	r := &Redactor{public: public, shortest: minDistinct}
	for _, value := range values {
		// Encoders of text replace the bytes that are not UTF-8.
		r.add(value)
		r.add(string([]rune(value)))
		// A report drops its colours before it is redacted.
		r.add(colour.Drop(value))
	}
	return r
}

// add indexes a value and its unescaped forms, because unescape cannot tell an escape that an
// encoder wrote from one that was part of the value.
func (r *Redactor) add(value string) {
	for level := 0; level < maxNesting && len(value) >= minLength; level++ {
		r.exact.add(value)
		r.shortest = min(r.shortest, len(value))
		if bare := withoutSpacing(value).text; strings.ContainsAny(value, " \t\r\n'\"") && len(bare) >= minInWord {
			r.spaceless.add(bare)
			r.shortest = min(r.shortest, len(bare))
		}
		next, changed := unescape(value)
		if !changed {
			return
		}
		value = next.text
	}
}

// Text returns text with Marker in place of each value.
func (r *Redactor) Text(text string) string { return r.Replace(text, Marker) }

// Name is Text for a name or a key. It leaves plain words and short values, because a Secret that
// holds "postgres" or "password" would otherwise hide the name of a Service or a field.
func (r *Redactor) Name(name string) string { return r.ReplaceInName(name, Marker) }

// Replace is Text with another marker.
func (r *Redactor) Replace(text, marker string) string {
	return r.replace(text, marker, func(string) bool { return true })
}

// ReplaceInName is Name with another marker.
func (r *Redactor) ReplaceInName(name, marker string) string {
	return r.replace(name, marker, func(found string) bool {
		return len(found) > longestWord || len(found) >= minDistinct && !only(unicode.IsLetter, found)
	})
}

// replace marks first and replaces afterwards, so that no part of two overlapping values stays visible.
func (r *Redactor) replace(text, marker string, wanted func(found string) bool) string {
	var hidden []bool
	r.find(text, maxNesting, func(from, to int) {
		if !wanted(text[from:to]) || r.isPublic(text, from, to) {
			return
		}
		if hidden == nil {
			hidden = make([]bool, len(text))
		}
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	})
	if hidden == nil {
		return text
	}
	var safe strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			safe.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			safe.WriteString(marker)
		}
	}
	return safe.String()
}

func (r *Redactor) isPublic(text string, from, to int) bool {
	for _, public := range r.public {
		if to-from <= len(public) && strings.Contains(text[max(0, to-len(public)):min(len(text), from+len(public))], public) {
			return true
		}
	}
	return false
}

// A report receives the byte offsets of a value in a text.
type report func(from, to int)

// find reports each value in text, and in all that text decodes to within depth steps.
func (r *Redactor) find(text string, depth int, found report) {
	if len(text) < r.shortest || r.exact.entries == nil {
		return
	}
	r.exact.find(text, found)
	if r.spaceless.entries != nil && len(text) >= minInWord {
		bare := withoutSpacing(text)
		r.spaceless.find(bare.text, bare.through(found))
	}
	if depth == 0 {
		return
	}
	search := func(d decoded) { r.find(d.text, depth-1, d.through(found)) }
	if plain, changed := withoutColours(text); changed {
		search(plain)
		return
	}
	if plain, changed := unescape(text); changed {
		search(plain)
	}
	decodeDigits(text, r.shortest, search)
}

// decoded is the result of decoding part of a source text.
type decoded struct {
	text string
	// source maps offsets in text to offsets in the source text. It is nil where they are the same.
	source func(from, to int) (int, int)
}

// through returns a report that takes offsets in d, and passes the offsets in its source to found.
func (d decoded) through(found report) report {
	if d.source == nil {
		return found
	}
	return func(from, to int) { found(d.source(from, to)) }
}

// decoder builds a decoded piece by piece.
type decoder struct {
	text []byte
	// places holds, for each byte of text, the range of the source that it came from.
	places [][2]int32
}

func newDecoder(size int) *decoder {
	return &decoder{text: make([]byte, 0, size), places: make([][2]int32, 0, size)}
}

func (d *decoder) add(b byte, from, to int) {
	d.text = append(d.text, b)
	d.places = append(d.places, [2]int32{int32(from), int32(to)})
}

func (d *decoder) result() decoded {
	places := d.places
	return decoded{string(d.text), func(from, to int) (int, int) { return int(places[from][0]), int(places[to-1][1]) }}
}

// index finds any number of strings, each of at least minLength bytes, in one pass.
type index struct {
	entries map[[minLength]byte][]string
	known   map[string]bool
	// starts marks the first two bytes of each entry, which avoids the map lookup at most offsets.
	starts [256][256]bool
}

func (x *index) add(value string) {
	if x.entries == nil {
		x.entries, x.known = map[[minLength]byte][]string{}, map[string]bool{}
	}
	if !x.known[value] {
		start := [minLength]byte{value[0], value[1], value[2]}
		x.known[value] = true
		x.entries[start] = append(x.entries[start], value)
		x.starts[value[0]][value[1]] = true
	}
}

func (x *index) find(text string, found report) {
	for from := 0; from+minLength <= len(text); from++ {
		if !x.starts[text[from]][text[from+1]] {
			continue
		}
		for _, value := range x.entries[[minLength]byte{text[from], text[from+1], text[from+2]}] {
			to := from + len(value)
			if strings.HasPrefix(text[from:], value) && (len(value) >= minInWord || !inWord(text, from-1) && !inWord(text, to)) {
				found(from, to)
			}
		}
	}
}

// inWord reports whether text has an ASCII letter or digit at i.
func inWord(text string, i int) bool {
	if i < 0 || i >= len(text) {
		return false
	}
	lower := text[i] | 0x20
	return '0' <= text[i] && text[i] <= '9' || 'a' <= lower && lower <= 'z'
}

func only(class func(rune) bool, text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return !class(c) })
}
