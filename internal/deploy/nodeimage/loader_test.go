package nodeimage

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/devloop-k8s/devloop/internal/cluster"
)

func TestImageCacheIsBounded(t *testing.T) {
	s := New(t.Context(), Options{StateDir: t.TempDir()}, nil)
	working, commit := t.TempDir(), t.TempDir()
	note := func(main, ref string) (refs []string) {
		t.Helper()
		if err := s.remember(loadedImage{Main: main, Repository: main, Content: ref, Ref: ref}); err != nil {
			t.Fatal(err)
		}
		for _, kept := range New(t.Context(), s.Options, nil).cache.Images {
			refs = append(refs, kept.Ref)
		}
		return refs
	}
	note(commit, "old")
	for _, ref := range []string{"1", "2", "3"} {
		note(working, ref)
	}
	if got := fmt.Sprint(note(working, "4")); got != "[4 3 2 old]" {
		t.Errorf("it keeps %s", got)
	}
	if err := os.Remove(commit); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(note(working, "5")); got != "[5 4 3]" {
		t.Errorf("with the commit's checkout gone it keeps %s", got)
	}
}

// fullStore has every image.
type fullStore struct{ cluster.ImageStore }

func (fullStore) Has(context.Context, string) (bool, error) { return true, nil }

func TestAStableTagThatWillBePrunedIsLoadedAgain(t *testing.T) {
	l := New(t.Context(), Options{StateDir: t.TempDir()}, fullStore{})
	for _, step := range []struct {
		ref, stable string
		want        bool
	}{{"1", "swap", true}, {"2", "", true}, {"3", "", true}, {"4", "", false}, {"5", "swap", true}} {
		if err := l.remember(loadedImage{Content: step.ref, Ref: step.ref, Stable: step.stable}); err != nil {
			t.Fatal(err)
		}
		l.Forget()
		if has, err := l.has(t.Context(), "swap"); err != nil || has != step.want {
			t.Errorf("after image %s: got %t, %v; want %t", step.ref, has, err, step.want)
		}
	}
}
