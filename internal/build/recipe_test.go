package build

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

func TestRecipe(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		files map[string]string
		env   []string
		added config.Build
		want  Recipe
	}{
		"defaults": {
			files: map[string]string{".ko.yaml": "defaultEnv: [CGO_ENABLED=1]\ndefaultFlags: [-tags=a]\ndefaultLdflags: ['-X main.os={{.GoEnv.GOOS}}']"},
			want:  Recipe{Env: []string{"CGO_ENABLED=1"}, Flags: []string{"-tags=a"}, Ldflags: []string{"-X", "main.os=linux"}},
		},
		"a build replaces the defaults": {
			files: map[string]string{".ko.yaml": "defaultEnv: [A=1]\ndefaultFlags: [-tags=a]\nbuilds:\n" +
				"- {dir: cmd, main: main.go, env: [B=2], flags: [-tags, 'b{{.Env.B}}', -ldflags, -s]}"},
			want: Recipe{Dir: "cmd", Env: []string{"B=2"}, Flags: []string{"-tags", "b2"}, Ldflags: []string{"-s"}},
		},
		"KO_CONFIG_PATH and an override": {
			files: map[string]string{"hack/.ko.yaml": "defaultBaseImage: ko.local/base-a\nbaseImageOverrides: {example.test/op/cmd: ko.local/base-b}"},
			env:   []string{"KO_CONFIG_PATH=hack"},
			want:  Recipe{Base: "ko.local/base-b"},
		},
		"added to ko's": {
			files: map[string]string{".ko.yaml": "defaultEnv: [A=1]\ndefaultFlags: [-tags=a]\ndefaultLdflags: [-s]\ndefaultBaseImage: ko.local/base-a"},
			added: config.Build{Tags: []string{"b"}, Ldflags: []string{"-X 'a=b c'"}, Env: map[string]string{"A": "2"}, Base: "mine"},
			want:  Recipe{Env: []string{"A=1", "A=2"}, Flags: []string{"-tags=a", "-tags=a,b"}, Ldflags: []string{"-s", "-X", "'a=b c'"}, Base: "mine"},
		},
		"added to GOFLAGS": {
			env:   []string{"GOFLAGS=-tags=a -ldflags=-s"},
			added: config.Build{Tags: []string{"b"}, Ldflags: []string{"-w"}},
			want:  Recipe{GoFlags: []string{"-tags=a", "-ldflags=-s"}, Flags: []string{"-tags=a,b"}, Ldflags: []string{"-w"}},
		},
		"KO_DEFAULTBASEIMAGE":    {env: []string{"KO_DEFAULTBASEIMAGE=ko.local/base-c"}, want: Recipe{Base: "ko.local/base-c"}},
		"ko's own base, by name": {files: map[string]string{".ko.yaml": "defaultBaseImage: " + koDefaultBase}, want: Recipe{Base: koDefaultBase}},
	} {
		t.Run(name, func(t *testing.T) {
			b := project(t, test.files, test.env...)
			want := test.want
			want.Dir, want.Package = filepath.Join(b.opts.Dir, want.Dir), "example.test/op/cmd"
			want.Main, want.Kodata = filepath.Join(b.opts.Dir, "cmd"), filepath.Join(b.opts.Dir, "cmd", "kodata")
			got := must(b.Recipe(t.Context(), "cmd", test.added))(t)
			want.ModuleCache = must(goenv.Read(t.Context(), b.opts.Dir, b.opts.Env))(t)["GOMODCACHE"]
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(Recipe{}, "Modules")); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestRecipeWithoutConfigurationStartsNoKo(t *testing.T) {
	b := project(t, nil)
	b.opts.Self = ""
	if got := request(t, b).Recipe.Entrypoint(); got != "/ko-app/cmd" {
		t.Errorf("got the entrypoint %s", got)
	}
}

func TestRecipeErrors(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"a: [":                                 "line 1",
		"defaultLdflags: ['{{.Env.NOT_SET}}']": "NOT_SET",
		"builds: [{main: ./gone}]":             "gone",
	} {
		_, err := project(t, map[string]string{".ko.yaml": text}).Recipe(t.Context(), "cmd", config.Build{})
		wantError(t, err, ".ko.yaml", want)
	}
	_, err := project(t, nil).Recipe(t.Context(), "gone", config.Build{})
	wantError(t, err, "gone", ".devloop.yaml")
}

func TestLdflagsReachTheBinary(t *testing.T) {
	t.Parallel()
	files := map[string]string{".ko.yaml": `defaultLdflags: ["-X 'main.version=from {{.Env.WHO}}'"]`}
	wantOutput(t, compile(t, project(t, files, "WHO=ko")), "from ko")
	wantOutput(t, compile(t, project(t, nil, "GOFLAGS=-ldflags=-X=main.version=goflags")), "goflags")
}

func TestGoEnv(t *testing.T) {
	b := New(Options{Env: []string{"GOGC=50", "CGO_ENABLED=0", "GOOS=plan9"}})
	b.gcEnv = gcEnv(16*gib, 7)
	got := b.GoEnv(Recipe{Dir: "/op", Env: []string{"CGO_ENABLED=1", "GOARCH=386"}}, Platform{OS: "linux", Arch: "arm64"})
	want := []string{"GOGC=50", "GOMEMLIMIT=2048MiB", "CGO_ENABLED=1", "GOOS=linux", "PWD=/op", "GOARCH=arm64"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if env := gcEnv(2*gib, 2); env != nil {
		t.Errorf("a small machine gets %v, want the collector left on", env)
	}
}
