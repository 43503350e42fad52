package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The go command runs cache.go in a module of its own, which compiles in a moment. The package
// that does not call it shows that a result would have been cached.
func TestGoDoesNotCacheTheResult(t *testing.T) {
	source, err := os.ReadFile("cache.go")
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.test/m\n\ngo 1.21\n"), 0o600))
	for name, body := range map[string]string{"scenario": "preventCaching(); preventCaching()", "unit": ""} {
		check(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, name, "cache.go"), source, 0o600))
		check(t, os.WriteFile(filepath.Join(dir, name, "a_test.go"),
			[]byte("package e2e\nimport \"testing\"\nfunc TestA(*testing.T) {"+body+"}\n"), 0o600))
	}
	var output []byte
	for i := 0; i < 2; i++ {
		cmd := exec.Command("go", "test", "-vet=off", "./...")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOFLAGS=-mod=mod", "GOWORK=off")
		output, err = cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
	}
	if !strings.Contains(string(output), "unit\t(cached)") || strings.Contains(string(output), "scenario\t(cached)") {
		t.Errorf("want only the unit test to be cached, got:\n%s", output)
	}
}
