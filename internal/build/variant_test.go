package build

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestCoverageKeepsFailpointsAndCountsOnlyTheUsersFiles(t *testing.T) {
	t.Parallel()
	supervisor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = w.Write([]byte(map[string]string{"/Skip": `{"kind":"return","bool":true}`, "/Word": `{"kind":"return","string":"armed"}`}[req.URL.Path]))
	}))
	t.Cleanup(supervisor.Close)
	b := project(t, map[string]string{
		"cmd/main.go": markedMain, "lib/lib.go": markedLib,
		"lib/unused.go": "\ufeffpackage lib\n\nimport \"example.test/op/other\"\n\nfunc Unused() { other.F() }\n",
		// This dependency's path lies below the user's module.
		"go.mod":                                "module example.test/op\n\ngo 1.24\n\nrequire example.test/op/other v1.0.0\n",
		"vendor/example.test/op/other/other.go": "package other\n\nfunc F() { println() }\n",
		"vendor/modules.txt":                    "# example.test/op/other v1.0.0\n## explicit; go 1.24\nexample.test/op/other\n",
	})
	r := withSources(t, b)
	r.Variant.Cover = true
	binary, folder := must(b.Compile(t.Context(), r))(t), filepath.Join(t.TempDir(), "cover")
	armed := exec.Command(binary.Path)
	armed.Env = []string{wire.EnvFailpoints + "=" + supervisor.URL + "/", wire.EnvCover + "=" + folder}
	if got := string(must(armed.CombinedOutput())(t)); got != "armed cmd/main.go 26\n" {
		t.Errorf("it printed %q", got)
	}
	profile := filepath.Join(t.TempDir(), "profile")
	must(exec.Command("go", "tool", "covdata", "textfmt", "-i="+folder, "-o="+profile).Output())(t)
	const want = `mode: atomic
example.test/op/cmd/main.go:16.13,18.16 1 1
example.test/op/cmd/main.go:18.16,24.3 1 1
example.test/op/cmd/main.go:26.2,27.48 2 1
example.test/op/lib/lib.go:3.20,7.2 1 1
example.test/op/lib/unused.go:5.15,5.28 1 0
`
	if got := string(must(os.ReadFile(profile))(t)); got != want {
		t.Errorf("the profile is\n%s", got)
	}

	r.Recipe.GoFlags = []string{"-toolexec=env"}
	_, err := b.Compile(t.Context(), r)
	wantError(t, err, "--cover needs -toolexec")
}

func TestALabelStaysWithItsLoopUnderCoverage(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{"cmd/main.go": "package main\n\nfunc main() {\n\tif false {\n\t}\n\t// gofail: again:\n\tfor range 1 {\n" +
		"\t\t// gofail: var Again struct{}\n\t\t// continue again\n\t}\n}\n"})
	r := withSources(t, b)
	r.Variant.Cover = true
	must(b.Compile(t.Context(), r))(t)
}

func TestRaceSaysWhatTheToolchainLacks(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the race detector needs a C compiler only on Linux")
	}
	tools := t.TempDir()
	write(t, tools, map[string]string{"cc": "#!/bin/sh\necho libc.a\n"})
	for want, c := range map[string]struct{ cc, arch string }{
		"no-such-cc is not on PATH; install gcc":                   {"no-such-cc", runtime.GOARCH},
		"needs a C compiler for the pod's platform, linux/ppc64le": {"gcc", "ppc64le"},
		"cc finds no libc.a":                                       {"cc", runtime.GOARCH},
	} {
		b := project(t, nil, "CC="+c.cc, "PATH="+tools+":"+os.Getenv("PATH"))
		r := request(t, b)
		r.Variant.Race, r.InPod, r.Platform.Arch = true, true, c.arch
		_, err := b.Compile(t.Context(), r)
		wantError(t, err, want)
	}
}

func TestColdNoticeCountsOnlyDependencies(t *testing.T) {
	t.Parallel()
	recipe, race := request(t, project(t, nil)).Recipe, config.Variant{Race: true}
	script := func(path string) []byte { return []byte(strings.Repeat("\n#\n# "+path+"\n#\n\nmkdir -p $WORK\n", 40)) }
	if got := recipe.ColdNotice(script("example.test/op/lib"), race); got != "" {
		t.Errorf("for the user's own packages: %s", got)
	}
	if got := recipe.ColdNotice(script("net/http"), race); !strings.Contains(got, "--race needs a cold build: Go's build cache lacks 40 packages") {
		t.Errorf("for dependencies: %q", got)
	}
}
