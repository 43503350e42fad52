package build

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

func TestFlagsFromGoEnvWApply(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"cmd/main.go": "package main\n\nvar a, b, tag = \"-\", \"-\", \"-\"\n\nfunc main() { println(a, b, tag) }\n",
		"cmd/tag.go":  "//go:build mine\n\npackage main\n\nfunc init() { tag = \"mine\" }\n",
		"dev.mod":     "module example.test/renamed\n\ngo 1.24\n",
	}
	added := config.Build{Tags: []string{"other"}, Ldflags: []string{"-X main.b=added"}}
	for flags, want := range map[string]string{
		"-tags=mine -ldflags=-X=main.a=set":                              "set added mine",
		`"-ldflags=-X 'main.a=two words'"`:                               "two words added -",
		"-ldflags=./cmd=-X=main.a=cmd -ldflags=./other=-X=main.a=other":  "cmd added -",
		"-modfile=dev.mod -ldflags=example.test/renamed/...=-X=main.a=x": "x added -",
	} {
		b := project(t, files)
		write(t, b.opts.Dir, map[string]string{"goenv": "GOFLAGS=" + flags + "\n"})
		recipe := must(b.Recipe(t.Context(), "cmd", added))(t)
		wantOutput(t, must(b.Compile(t.Context(), Request{Recipe: recipe, Platform: host}))(t), want)
	}
}

func TestKoTemplatesAreExpandedOnceForEachConfiguration(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{".ko.yaml": "defaultLdflags: ['{{.Env.WHO}}']"}, "WHO=first")
	ldflags := func() string { return strings.Join(request(t, b).Recipe.Ldflags, " ") }
	got := []string{ldflags()}
	b.opts.Env = append(b.opts.Env, "WHO=second")
	got = append(got, ldflags())
	write(t, b.opts.Dir, map[string]string{".ko.yaml": "defaultLdflags: ['{{.Env.WHO}}', more]"})
	if got := strings.Join(append(got, ldflags()), ","); got != "first,first,second more" {
		t.Errorf("the linker flags were %s", got)
	}
}

func TestTheGoCommandDecidesWhichFailpointsAreBuilt(t *testing.T) {
	t.Parallel()
	marked := func(constraint, name string) string {
		return fmt.Sprintf("//go:build %s\n\npackage main\n\nfunc init() {\n// gofail: var %s struct{}\nprintln()\n}\n", constraint, name)
	}
	b := project(t, map[string]string{"goenv": "GOFLAGS=-tags=mine\n", "cmd/a.go": marked("mine", "In"), "cmd/b.go": marked("!mine", "Out")})
	binary := must(b.Compile(t.Context(), withSources(t, b)))(t)
	if want := map[string]string{"In": "struct{}"}; !maps.Equal(binary.Failpoints, want) {
		t.Errorf("the failpoints are %v, want %v", binary.Failpoints, want)
	}
}

// A fake go command, whose gofmt accepts anything, acts as a newer Go.
func TestAMarkerInSyntaxNewerThanDevloopIsAnError(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	write(t, root, map[string]string{
		"bin/gofmt": "#!/bin/sh\n",
		"bin/go": fmt.Sprintf("#!/bin/sh\n[ \"$1\" = env ] || exec %q \"$@\"\necho '{\"GOROOT\": %q, \"GOVERSION\": \"go1.99\"}'\n",
			must(exec.LookPath("go"))(t), root),
	})
	source := "package main\n\nfunc main() {\n// gofail: var A struct{}\nprintln()?\n}\n"
	b := project(t, map[string]string{"cmd/main.go": source}, "PATH="+filepath.Join(root, "bin")+":"+os.Getenv("PATH"))
	_, err := b.Compile(t.Context(), withSources(t, b))
	wantError(t, err, "go1.99", "cmd/main.go:5", "upgrade devloop")
}
