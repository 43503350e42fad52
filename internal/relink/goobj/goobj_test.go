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

// readAll calls every accessor, and returns the names of the inlined functions by those of their callers.
func readAll(archive []byte) (inlined map[string][]string, err error) {
	objects, err := Parse(archive)
	inlined = map[string][]string{}
	for _, o := range objects {
		if err := o.Check(); err != nil {
			return nil, err
		}
		_, _ = o.Fingerprint(), o.UsedInInterface()
		for path := range o.Imports() {
			_ = Prefix(path)
		}
		for i := range o.NumPackages() {
			_ = o.Package(i)
		}
		for i := range o.NumFiles() {
			_ = o.File(i)
		}
		for i := range o.End {
			s := o.Sym(i)
			_, _, _, _, _, _, _ = s.ABI(), s.Kind(), s.Is(DupOK), s.Size(), s.Align(), s.Hash(), s.Data()
			for j := range s.NumRelocs() {
				if target, ok := o.Local(s.Reloc(j).Target); ok {
					_ = o.Sym(target).Name()
				}
			}
			info, _ := s.FuncInfo()
			_ = info.Files()
			for callee := range info.Inlined() {
				if i, ok := o.Local(callee); ok {
					inlined[s.Name()] = append(inlined[s.Name()], o.Sym(i).Name())
				}
			}
		}
	}
	return inlined, err
}

func TestReadsTheCompilersOutput(t *testing.T) {
	inlined, err := readAll(compile(t))
	prefix := Prefix("example.com/p.v1")
	if err != nil || !slices.Equal(inlined[prefix+".F"], []string{prefix + ".inner"}) {
		t.Errorf("got the inlined calls %v and the error %v", inlined, err)
	}
}

func TestDamageIsAnErrorOrHarmless(t *testing.T) {
	archive := compile(t)
	for at := range archive {
		damaged := slices.Clone(archive)
		damaged[at] ^= 0xff
		_, _ = readAll(damaged)
		// The last byte may be padding.
		if _, err := readAll(archive[:at]); err == nil && at < len(archive)-1 {
			t.Errorf("the first %d of %d bytes were accepted", at, len(archive))
		}
	}
}

func FuzzParse(f *testing.F) {
	archive := compile(f)
	for _, seed := range [][]byte{archive, archive[:len(archive)/2], []byte(archiveMagic), nil} {
		f.Add(seed)
	}
	f.Fuzz(func(_ *testing.T, archive []byte) { _, _ = readAll(archive) })
}
