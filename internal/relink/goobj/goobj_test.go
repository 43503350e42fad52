package goobj

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// compile returns the archive of a small package.
func compile(t testing.TB) []byte {
	t.Helper()
	dir := t.TempDir()
	source := "package p\n\nvar V = []string{\"text\"}\n\nfunc inner() int { return len(V) }\n\nfunc F() any { return inner() }\n"
	if err := os.WriteFile(filepath.Join(dir, "p.go"), []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("go", "tool", "compile", "-pack", "-p", "example.com/p.v1", "-o", "p.a", "p.go")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	archive, err := os.ReadFile(filepath.Join(dir, "p.a"))
	if err != nil {
		t.Fatal(err)
	}
	return archive
}

func TestReadsTheCompilersOutput(t *testing.T) {
	objects, err := Parse(compile(t))
	if err != nil || len(objects) != 1 {
		t.Fatalf("got %d objects and the error %v", len(objects), err)
	}
	o, inlined := objects[0], map[string][]string{}
	for i := range o.Defined {
		info, _ := o.Sym(i).FuncInfo()
		for callee := range info.Inlined() {
			if j, ok := o.Local(callee); ok {
				inlined[o.Sym(i).Name()] = append(inlined[o.Sym(i).Name()], o.Sym(j).Name())
			}
		}
	}
	if prefix := Prefix("example.com/p.v1"); !slices.Equal(inlined[prefix+".F"], []string{prefix + ".inner"}) {
		t.Errorf("got the inlined calls %v", inlined)
	}
}

func TestAnArchiveThatIsCutShortIsAnError(t *testing.T) {
	archive := compile(t)
	// The last byte may be padding.
	for at := range len(archive) - 1 {
		if _, err := Parse(archive[:at]); err == nil {
			t.Errorf("the first %d of %d bytes were accepted", at, len(archive))
		}
	}
}

func FuzzParse(f *testing.F) {
	archive := compile(f)
	for _, seed := range [][]byte{archive, archive[:len(archive)/2], []byte(archiveMagic), nil} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		if objects, err := Parse(archive); (err == nil) != (len(objects) > 0) {
			t.Errorf("got %d objects and the error %v", len(objects), err)
		}
	})
}
