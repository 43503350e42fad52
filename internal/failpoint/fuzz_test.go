package failpoint

import (
	"errors"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"testing"
)

// For valid Go, Instrument either returns an error with a line number, or code that still parses.
func FuzzInstrument(f *testing.F) {
	f.Add("\t// gofail: var A string\n\t// return A\n\treturn \"\"")
	f.Add("\t// gofail: again:\n\tfor {\n\t\t// gofail: var B struct{}\n\t\t// continue again\n\t}")
	f.Add("\t_ = []int{\n\t\t// gofail: var C int\n\t}")
	path := filepath.Join(f.TempDir(), "a.go")
	f.Fuzz(func(t *testing.T, body string) {
		if err := os.WriteFile(path, []byte("package a\n\nfunc f() string {\n"+body+"\n}\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		overlay, err := Instrument([]string{path}, func(string) bool { return true })
		if markerErr, ok := errors.AsType[*MarkerError](err); err != nil && (!ok || markerErr.Line < 1) {
			t.Fatalf("unexplained error %#v", err)
		}
		if source, changed := overlay.Files[path]; changed {
			if _, err := parser.ParseFile(token.NewFileSet(), path, source, 0); err != nil {
				t.Errorf("%v in\n%s", err, source)
			}
		}
	})
}
