package goenv

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestFlags(t *testing.T) {
	for text, want := range map[string][]string{
		"":                                   nil,
		" -a\t--tags=x,y\n":                  {"-a", "--tags=x,y"},
		`'-ldflags=-X a=b' "-gcflags=-N -l"`: {"-ldflags=-X a=b", "-gcflags=-N -l"},
		`"-ldflags=-X 'a=b c'" -tags='x'`:    {"-ldflags=-X 'a=b c'", "-tags='x'"},
	} {
		if got := (Settings{"GOFLAGS": text}).Flags(); !slices.Equal(got, want) {
			t.Errorf("%s splits into %q, want %q", text, got, want)
		}
	}
}

func TestFlagValueIsTheLast(t *testing.T) {
	args := []string{"-tags=a", "-v", "--tags", "b", "-tagsfile=c"}
	if got := FlagValue(args, "tags"); got != "b" {
		t.Errorf("the tags in %q are %q", args, got)
	}
}

func TestReadSeesWhatGoEnvWrote(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "env")
	if err := os.WriteFile(file, []byte("GOFLAGS=-tags=written\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for exported, want := range map[string]string{"": "-tags=written", "-tags=exported": "-tags=exported"} {
		settings, err := Read(t.Context(), dir, append(os.Environ(), "GOENV="+file, "GOFLAGS="+exported))
		if err != nil || !slices.Equal(settings.Flags(), []string{want}) || !slices.Contains(settings.Files(dir, nil), file) {
			t.Errorf("with GOFLAGS=%s the flags are %q, and the files %q: %v", exported, settings.Flags(), settings.Files(dir, nil), err)
		}
	}
	_, err := Read(t.Context(), dir, append(os.Environ(), "GOEXPERIMENT=misspelt"))
	if err == nil || !strings.Contains(err.Error(), "misspelt") {
		t.Errorf("a bad setting gave %v", err)
	}
}
