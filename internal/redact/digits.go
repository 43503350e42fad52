package redact

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
)

// decodeDigits calls each for every part of text that could be minBytes or more bytes in base64, base32,
// hexadecimal or decimal.
func decodeDigits(text string, minBytes int, each func(decoded)) {
	for _, a := range alphabets {
		a.decode(text, minBytes, each)
	}
	decodeNumbers(text, 10, minBytes, each)
	decodeNumbers(text, 16, minBytes, each)
	decodeDump(text, each)
}

// alphabet is an encoding in which each character stands for the same number of bits.
type alphabet struct {
	bits int
	// group is the number of characters after which a character and a byte start together again.
	group int
	// values holds each character's value plus one, and zero for a character outside the alphabet.
	values [256]byte
}

const (
	upperCase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
	decimal   = "0123456789"
)

// alphabets are base64, base32 and hexadecimal.
var alphabets = []*alphabet{
	newAlphabet(6, 4, upperCase+lowerCase+decimal+"+/", upperCase+lowerCase+decimal+"-_"),
	newAlphabet(5, 8, upperCase+"234567"),
	newAlphabet(4, 2, decimal+"abcdef", decimal+"ABCDEF"),
}

func newAlphabet(bits, group int, spellings ...string) *alphabet {
	a := &alphabet{bits: bits, group: group}
	for _, digits := range spellings {
		for i := range len(digits) {
			a.values[digits[i]] = byte(i + 1)
		}
	}
	return a
}

// decode reads each run of digits from every offset, since letters of other text may precede the
// first digit. A long run continues after a line break, as it does in PEM and YAML.
func (a *alphabet) decode(text string, minBytes int, each func(decoded)) {
	const wrappedFrom = 16
	var run []int
	for i := 0; i <= len(text); i++ {
		if i < len(text) && a.values[text[i]] != 0 {
			run = append(run, i)
			continue
		}
		if len(run) >= wrappedFrom && i < len(text) && (text[i] == '\n' || text[i] == '\r') {
			i = len(text) - len(strings.TrimLeft(text[i:], "\r\n \t")) - 1
			continue
		}
		for offset := 0; offset < a.group && (len(run)-offset)*a.bits/8 >= minBytes; offset++ {
			each(a.decodeRun(text, run[offset:]))
		}
		run = run[:0]
	}
}

// decodeRun decodes the characters at the given offsets.
func (a *alphabet) decodeRun(text string, places []int) decoded {
	var plain strings.Builder
	plain.Grow(len(places))
	pending, bits := 0, 0
	for _, at := range places {
		pending, bits = pending<<a.bits|int(a.values[text[at]]-1), bits+a.bits
		if bits >= 8 {
			bits -= 8
			plain.WriteByte(byte(pending >> bits))
		}
	}
	return decoded{plain.String(), func(from, to int) (int, int) {
		end := places[(to*8-1)/a.bits] + 1
		if to*8%a.bits != 0 {
			end = len(text) - len(strings.TrimLeft(text[end:], "="))
		}
		return places[from*8/a.bits], end
	}}
}

// decodeNumbers reads lists of bytes, such as "[104 105]", "0x68, 0x69" and "68:69". In a URL, a plus is a space.
func decodeNumbers(text string, base, minBytes int, each func(decoded)) {
	var list decoder
	flush := func() {
		if len(list.text) >= minBytes {
			each(list.result())
		}
		list.text, list.places = list.text[:0], list.places[:0]
	}
	for from := 0; from < len(text); {
		to := from
		for inWord(text, to) {
			to++
		}
		if b, ok := parseByte(text[from:to], base); ok {
			list.add(b, from, to)
		} else if to > from || strings.IndexByte(" +,:\t\r\n", text[from]) < 0 {
			flush()
		}
		from = max(to, from+1)
	}
	flush()
}

func parseByte(word string, base int) (b byte, ok bool) {
	digits := decimal
	if base == 16 {
		word, digits = strings.TrimPrefix(word, "0x"), decimal+"abcdefABCDEF"
	}
	if word == "" || len(word) > 3 || strings.Trim(word, digits) != "" {
		return 0, false
	}
	n, err := strconv.ParseUint(word, base, 8)
	return byte(n), err == nil
}

var dumpLine = regexp.MustCompile(`[0-9a-f]{8}[ +]{2}((?:[0-9a-f]{2}[ +]+){1,16})\|.+\|`)

// decodeDump reads the output of hex.Dump. A match hides whole lines, because each line shows
// its bytes twice: in hexadecimal and as text.
func decodeDump(text string, each func(decoded)) {
	if !strings.Contains(text, "  |") && !strings.Contains(text, "++|") {
		return
	}
	var dump decoder
	for _, at := range dumpLine.FindAllStringSubmatchIndex(text, -1) {
		content, _ := hex.DecodeString(withoutSpacing(text[at[2]:at[3]]).text) // The pattern admits only pairs of digits.
		for _, b := range content {
			dump.add(b, at[2], at[1])
		}
	}
	each(dump.result())
}
