package yamlfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func aliasBomb() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	return text
}

func TestParse(t *testing.T) {
	const clean, want = "a: é😀/\n---\nb: [1, 2]\n", `{"a":"é😀/"}{"b":[1,2]}`
	for name, tt := range map[string]struct{ text, want string }{
		"clean":           {clean, want},
		"CRLF":            {strings.ReplaceAll(clean, "\n", "\r\n"), want},
		"CR":              {strings.ReplaceAll(clean, "\n", "\r"), want},
		"BOM":             {"\ufeff" + clean, want},
		"joined BOMs":     {"\ufeffa: é😀/\n\ufeff---\n\ufeffb: [1, 2]", want},
		"UTF-16LE":        {inUTF16(clean, binary.LittleEndian), want},
		"UTF-16BE":        {inUTF16(clean, binary.BigEndian), want},
		"empty documents": {"---\n# note\n---\n" + clean + "---\nnull\n---\n", want},
		"nothing":         {"", ""},
		"JSON":            {"\t{\n\t\"a\":\t\"\\u00e9\\ud83d\\ude00\\/\", \"b\": \"\\\\/\"\n}", `{"a":"é😀/","b":"\\/"}`},
		"merge order":     {"- &x {a: 1, b: 1}\n- &y {b: 2, c: 2}\n- {<<: [*x, *y], a: 3}", `[{"a":1,"b":1},{"b":2,"c":2},{"a":3,"b":1,"c":2}]`},
		"two merge keys":  {"<<: {a: 1}\n<<: {b: 2}", `{"a":1,"b":2}`},
		"markers":         {"%YAML 1.1\n# note\n--- {a: 1}\n...\n--- # note\n\n  b: |\n    ---\n", `{"a":1}{"b":"---\n"}`},
		"Unicode lines":   {"# \u0085\u2028\u2029\n" + clean + "---\nc: 1", want + `{"c":1}`},
	} {
		docs, err := Parse([]byte(tt.text))
		got := ""
		for _, doc := range docs {
			got += string(doc.JSON)
		}
		if err != nil || got != tt.want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, tt.want)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for _, tt := range []struct {
		text      string
		line      int
		reason    string
		overLimit bool
	}{
		{"x: 1\na:\n  b: 1\n  c:\n    d: 1\n   e: 2\nf: 1\n", 6, "did not find expected key", false},
		{"a:\n\tb: 1\n", 2, "spaces, not tabs", false},
		{"a:\u00a01\nb: 2\n", 2, "no-break space on line 1", false},
		{"x: 1\na: [1, 2\nb: 3\n", 2, "invalid YAML", false},
		{"a: 1\nb: *nowhere\nc: 1\n", 2, "define the anchor", false},
		{"a: 1\nb: **/*.go\n", 2, "put quotes around", false},
		{"a: 1\nb: 2\na: 3\n", 3, `duplicate key "a", first set on line 1`, false},
		{"a: 1\nb: {{ .Values.b }}\n", 1, "expand the template", false},
		{"a:\n  <<: 1\n", 1, "give << an alias of a map", false},
		{"a: &a 1\n---\nb: *a\n", 3, "in the same document", false},
		{"{\"a\": 1}\n{\"b\": 2}\n", 2, "invalid YAML", false},
		{"a: 1\nb: caf\xe9\n", 2, "save the file as UTF-8", false},
		{"a: \x1b\n", 1, "control character", false},
		{"\ufeffa: 1\nb: caf\xe9\n", 2, "save the file as UTF-8", false},
		{"a: &a [*a]\n", 1, "contains itself", true},
		{strings.Repeat("[", 20000), 1, "exceeded max depth", true},
		{aliasBomb(), 1, "excessive aliasing", true},
	} {
		_, err := Parse([]byte(tt.text))
		got, ok := errors.AsType[*Error](err)
		if !ok || got.Line != tt.line || !strings.Contains(got.Reason, tt.reason) || got.OverLimit != tt.overLimit {
			t.Errorf("Parse(%.40q) = %#v; want line %d, %q", tt.text, err, tt.line, tt.reason)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(
		os.WriteFile(filepath.Join(dir, "large"), make([]byte, 1<<20+1), 0o600),
		syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"large": "limit of 1 MiB", "pipe": "not a regular file", "absent": "no such file"} {
		_, err := Read(filepath.Join(dir, name), 1)
		if err == nil {
			t.Fatalf("%s was read", name)
		}
		if _, reason := Locate(err); !strings.Contains(reason, want) {
			t.Errorf("%s: got %q, want %q", name, reason, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a: &a {b: 1}\nc: {<<: *a}\n---\n- x\n", `{"a": "\ud83d\ude00"}`, "\xff\xfea\x00", "a: [\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		docs, err := Parse(data)
		if got, ok := errors.AsType[*Error](err); err != nil && (!ok || got.Reason == "") {
			t.Fatalf("unexplained error %#v", err)
		}
		for _, doc := range docs {
			if doc.Line < 1 || len(doc.JSON) == 0 {
				t.Fatalf("incomplete document %#v", doc)
			}
		}
	})
}
