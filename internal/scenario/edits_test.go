package scenario

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

func TestEdits(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) {
		t.Helper()
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	const settings = "operator: {main: .}\nmanifests: [{files: operator.yaml}]\nscenarios: [{go: ./suite}]\n"
	write("go.mod", "module example.com/edited\n\ngo 1.24\n")
	write("main.go", "package main\n\nfunc main() {}\n")
	write("operator.yaml", "")
	write("suite/a_test.go", "package suite\n")
	write(config.FileName, "nonsense: 1\n")
	root, err := config.FindRoot(dir)
	must(t, err)
	edits := NewEdits(root, config.Overrides{}, os.Environ(), func(string) {})
	defer edits.Close()
	wantError(t, edits.mark(t.Context()), "nonsense")
	write(config.FileName, settings)

	duringRun := func(name string) func() {
		return func() {
			defer edits.Running()()
			write(name, "package suite // Written during a run.\n")
		}
	}
	for _, step := range []struct {
		name   string
		change func()
		want   bool
	}{
		{"the operator", func() { write("main.go", "package main\n\nfunc main() { println() }\n") }, false},
		{"the same bytes", func() { write("suite/a_test.go", "package suite\n") }, false},
		{"a new test", func() { write("suite/b_test.go", "package suite\n") }, true},
		{"testdata", func() { write("suite/testdata/want.yaml", "a") }, true},
		{"testdata, during a run", duringRun("suite/testdata/want.yaml"), false},
		{"a test, during a run", duringRun("suite/a_test.go"), true},
		{"the configuration breaks", func() { write(config.FileName, "nonsense: 1\n") }, true},
		{"a test, while it is broken", func() { write("suite/b_test.go", "package suite // Edited.\n") }, true},
	} {
		must(t, edits.mark(t.Context()))
		step.change()
		if edits.edited() != step.want {
			t.Errorf("%s: edited is %t", step.name, !step.want)
		}
	}

	must(t, edits.mark(t.Context()))
	defer edits.Running()()
	write("suite/testdata/want.yaml", "b")
	if edits.edited() {
		t.Error("testdata counts as edited before the run has ended")
	}

	// Rerun runs at once, again after an edit that is made during a run, and again after a trigger.
	write(config.FileName, settings)
	var firsts []bool
	done := errors.New("done")
	err = edits.Rerun(t.Context(), func(first bool) error {
		firsts = append(firsts, first)
		if first {
			write("suite/c_test.go", "package suite\n")
		} else if len(firsts) == 3 {
			return done
		}
		return nil
	}, func(ctx context.Context) error {
		if len(firsts) == 1 {
			<-ctx.Done()
		}
		return nil
	})
	if !errors.Is(err, done) || !slices.Equal(firsts, []bool{true, false, false}) {
		t.Errorf("Rerun called run with %v, and returned %v", firsts, err)
	}
}
