package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/watch"
)

func TestWorkTreeAgainstItsCommit(t *testing.T) {
	const commit = `mkdir -p op/api op/control && cd op
echo 'module example.test/op' >go.mod
echo 'package api; type A int' >api/a.go
printf 'package control\n// +kubebuilder:rbac:verbs=get\nfunc F() {}\n' >control/c.go
echo a >crd.yaml
echo ignored.go >.gitignore
git init -q .. && git add -A && git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false commit -qm a`
	for _, tt := range []struct {
		change               string
		committed, untouched bool
		changed              []string
	}{
		{"true", true, true, nil},
		{"touch api/a.go; echo {} >.devloop.local.yaml", true, true, nil},
		{"echo b >crd.yaml", true, false, []string{"crd.yaml"}},
		{"echo 'func G() {}' >>control/c.go", true, false, []string{"control/c.go"}},
		{"echo 'package control' >control/new.go", true, false, nil},
		{"echo '// +kubebuilder:rbac:verbs=list' >>control/c.go", false, false, []string{"control/c.go"}},
		{"rm -r control", false, false, []string{"control/c.go"}},
		{"echo 'type B int' >>api/a.go; git add -A", false, false, []string{"api/a.go"}},
		{"git rm -q api/a.go", false, false, []string{"api/a.go"}},
		{"echo 'package api' >api/b.go", false, false, nil},
		{"echo 'package api' >api/ignored.go", false, true, nil},
		{"rm -rf ../.git", false, false, nil},
	} {
		t.Run(tt.change, func(t *testing.T) {
			t.Parallel()
			top := t.TempDir()
			dir, env := filepath.Join(top, "op"), append(os.Environ(), "GIT_CEILING_DIRECTORIES="+filepath.Dir(top))
			after := func(in, script string) workTree {
				cmd := exec.Command("sh", "-ec", script)
				cmd.Dir, cmd.Env = in, env
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, out)
				}
				return readWorkTree(t.Context(), git.Repository{Dir: dir, Env: env})
			}
			before := after(top, commit)
			tree := after(dir, tt.change)
			inputs := watch.NewScanner().GeneratorInputs(watch.GeneratorQuery{
				Watch: watch.Globs(dir, "api/**/*.go"), Markers: true, Dir: dir, Modules: goenv.Settings{}.Modules(dir, nil),
			})
			if got := tree.hasCommitted(t.Context(), inputs); got != tt.committed {
				t.Errorf("the inputs are as committed = %t", got)
			}
			if got := tree.isUntouched(before.Commit); got != tt.untouched {
				t.Errorf("untouched = %t", got)
			}
			if got := tree.changedSince(before, dir); !slices.Equal(got, tt.changed) {
				t.Errorf("the changed files are %q", got)
			}
		})
	}
}
