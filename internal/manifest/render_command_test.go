package manifest

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

func renderCommand(ctx context.Context, dir string, words ...string) (Rendered, error) {
	return Render(ctx, []config.Manifest{{Command: words}}, Options{Dir: dir, Env: []string{"PATH=" + os.Getenv("PATH")}})
}

func TestCommand(t *testing.T) {
	dir := sourceTree{"render.sh": `echo noise >&2; cat a.yaml; echo "data: {name: $NAME, cluster: $KUBECONFIG}"`, "a.yaml": configMapText("a"), "lib/b": "", "c": ""}.write(t)
	source := config.Manifest{Command: []string{"sh", "render.sh", "--lib=lib", "-f", "c", "absent", "prefix=/", ".."}}
	o := Options{Dir: dir, Env: []string{"PATH=" + os.Getenv("PATH"), "NAME=given", "KUBECONFIG=other"},
		Cluster: func(context.Context) (string, error) { return "private", nil }}
	r, err := Render(t.Context(), []config.Manifest{source}, o)
	if err != nil {
		t.Fatal(err)
	}
	wantData(t, r, "a", "cluster=private name=given")
	if !slices.Equal(r.Files, []string{dir + "/c", dir + "/render.sh"}) || !slices.Equal(r.Dirs, []string{dir + "/lib"}) || r.Warnings != nil {
		t.Errorf("the inputs are %v and %v, with warnings %q", r.Files, r.Dirs, r.Warnings)
	}

	source.Watch = []string{"*.yaml"}
	r, _ = Render(t.Context(), []config.Manifest{source}, o)
	if !slices.Equal(r.Globs, source.Watch) || r.Files != nil {
		t.Errorf("with watch, the inputs are %v and %v", r.Globs, r.Files)
	}
	r, _ = renderCommand(t.Context(), dir, "true")
	if len(r.Warnings) != 2 {
		t.Errorf("with no inputs and no output, the warnings are %q", r.Warnings)
	}
	r, err = renderCommand(t.Context(), dir, "cat", "gone.yaml")
	if err == nil || !slices.Contains(r.Files, dir+"/gone.yaml") {
		t.Errorf("after %v, the absent file is not among %v", err, r.Files)
	}
}

func TestCommandErrors(t *testing.T) {
	for want, words := range map[string][]string{
		"exit status 3\nno such chart":        {"sh", "-c", "echo no such chart >&2; exit 3"},
		"99999\n100000":                       {"sh", "-c", "seq 100000 >&2; false"},
		"install it, or correct the command":  {"./absent"},
		"more than the limit of 32 MiB":       {"yes"},
		"line 1 of its output: this is not a": {"echo", "Entering directory"},
		"1 | Entering directory":              {"echo", "Entering directory"},
	} {
		if _, err := renderCommand(t.Context(), t.TempDir(), words...); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 2*maxStderrBytes {
			t.Errorf("%q: got %.300v, want %q", words, err, want)
		}
	}
}

func TestCommandIsCancelledWithItsChildren(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(dir+"/alive", 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		_, err := renderCommand(ctx, dir, "sh", "-c", "sleep 3600 >alive & wait")
		done <- err
	}()
	// The pipe opens when the grandchild starts, and ends when it dies.
	alive, err := os.Open(dir + "/alive")
	cancel()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = alive.Close() }()
	_, _ = alive.Read(make([]byte, 1))
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
