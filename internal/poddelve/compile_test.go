package poddelve

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestSumsAreThoseOfDevloop(t *testing.T) {
	own, err := os.ReadFile("../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(goMod())) {
		if module, ok := strings.CutPrefix(strings.TrimSpace(line), "require "); ok && !strings.Contains(string(own), "\t"+module) {
			t.Errorf("go.mod does not require %s; copy that module's lines from go.sum to modules.sum", module)
		}
	}
}

func TestCompileOnceWhateverTheUsersSettings(t *testing.T) {
	cache := t.TempDir()
	if err := os.WriteFile(filepath.Join(cache, "go.work"), []byte("go 1.26\nuse ./missing\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	env := append(os.Environ(), "GOFLAGS=-mod=vendor -race", "GOWORK="+filepath.Join(cache, "go.work"), "GOOS=windows", "CGO_ENABLED=1")
	announced := 0
	for range 2 {
		path, err := Compile(t.Context(), cache, env, runtime.GOARCH, func() { announced++ })
		if err != nil {
			t.Fatal(err)
		}
		info, err := buildinfo.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if text := info.String(); !strings.Contains(text, "GOOS=linux") || !strings.Contains(text, "github.com/go-delve/delve") {
			t.Errorf("it was built from:\n%s", text)
		}
	}
	if announced != 1 {
		t.Errorf("it was compiled %d times", announced)
	}
}
