package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestClusterKeysAgree(t *testing.T) {
	const named = "cluster:\n  provider: existing\n  kubeconfig: ~/k\n  context: dev\n"
	for _, tt := range []struct {
		file, want string
		line       int
	}{
		{file: named},
		{file: named + "  registry: localhost:5000\n"},
		{file: named + "  registry: registry.example.com/team/me\n"},
		{named + "  registry: me\n", "give a host", 5},
		{named + "  registry: https://registry.example.com\n", "no scheme", 5},
		{named + "  registry: registry.example.com/me:dev\n", "no scheme or tag", 5},
		{named + "  registry: registry.example.com/me/\n", "repository prefix", 5},
		{"cluster:\n  kubeconfig: k\n  provider: existing\n", "cluster.context is missing", 3},
		{"cluster:\n  provider: existing\n  context: dev\n", "cluster.kubeconfig is missing", 2},
		{"cluster:\n  name: a\n  context: dev\n", "the provider is auto", 3},
		{"cluster:\n  provider: kind\n  registry: localhost:5000\n", "the provider is kind", 3},
	} {
		root := Root{Path: t.TempDir(), ID: "1234"}
		for name, content := range map[string]string{"go.mod": "module example.com/m\n", FileName: tt.file} {
			if err := os.WriteFile(filepath.Join(root.Path, name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		_, err := readFiles(root)
		if err == nil && tt.want == "" {
			continue
		}
		got, ok := errors.AsType[*Error](err)
		if !ok || tt.want == "" || got.Line != tt.line || !strings.Contains(got.Reason, tt.want) {
			t.Errorf("%q: got %v; want %q on line %d", tt.file, err, tt.want, tt.line)
		}
	}
}
