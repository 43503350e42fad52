package build

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

var host = Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}

func TestMain(m *testing.M) {
	if code, handled := RunChild(os.Args[1:], os.Environ(), os.Stdin, os.Stdout, os.Stderr); handled {
		os.Exit(code)
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func program(text string) string {
	return "package main\n\nvar version = \"" + text + "\"\n\nfunc main() { println(version) }\n"
}

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
}

// project returns a builder for a new module whose main package is cmd.
func project(t *testing.T, files map[string]string, env ...string) *Builder {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, map[string]string{"go.mod": "module example.test/op\n\ngo 1.24\n", "cmd/main.go": program("one")})
	write(t, dir, files)
	isolated := []string{
		"GOPROXY=off", "GOFLAGS=", "GOWORK=", "GOENV=" + filepath.Join(dir, "goenv"),
		"KO_CONFIG_PATH=", "KO_DEFAULTBASEIMAGE=", "DOCKER_CONFIG=" + t.TempDir(),
	}
	return New(Options{
		Dir: dir, StateDir: filepath.Join(dir, ".devloop"), CacheDir: t.TempDir(),
		Env: mergeEnv(os.Environ(), isolated, env), Self: must(os.Executable())(t),
	})
}

func request(t *testing.T, b *Builder) Request {
	t.Helper()
	return Request{Recipe: must(b.Recipe(t.Context(), "cmd", config.Build{}))(t), Platform: host}
}

func compile(t *testing.T, b *Builder) Binary {
	t.Helper()
	return must(b.Compile(t.Context(), request(t, b)))(t)
}

func wantOutput(t *testing.T, binary Binary, want string) {
	t.Helper()
	if got := strings.TrimSpace(string(must(exec.Command(binary.Path).CombinedOutput())(t))); got != want {
		t.Errorf("the program printed %q, want %q", got, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func wantNoScratch(t *testing.T, b *Builder) {
	t.Helper()
	if left := must(os.ReadDir(b.store.path(workDir)))(t); len(left) > 0 {
		t.Errorf("temporary folders are left: %v", left)
	}
}
