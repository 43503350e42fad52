package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestStoreTakesOnlyTheBinaryThatIsNamed(t *testing.T) {
	sum := func(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }
	routes := map[string]func(s *store, sum, content, keep string) error{
		"upload": func(s *store, sum, content, keep string) error { return s.put(sum, strings.NewReader(content), keep) },
		"copy": func(s *store, sum, content, keep string) error {
			if err := os.WriteFile(filepath.Join(s.dir, "copied"), []byte(content), 0o755); err != nil {
				return err
			}
			return s.adopt(sum, "copied", keep)
		},
	}
	for name, deliver := range routes {
		t.Run(name, func(t *testing.T) {
			s := openStore(t.TempDir(), "")
			has := func(content string) bool {
				path, ok := s.find(sum(content))
				stored, _ := os.ReadFile(path)
				if ok && string(stored) != content {
					t.Errorf("%q is stored as %q", content, stored)
				}
				return ok
			}
			for _, content := range []string{"old", "running"} {
				if err := deliver(s, sum(content), content, sum("old")); err != nil {
					t.Fatal(err)
				}
			}
			if err := deliver(s, sum("new"), "ne", sum("running")); err == nil || has("new") || !has("running") {
				t.Fatalf("half a binary: the error is %v; want one, and only the running build", err)
			}
			if err := deliver(s, sum("new"), "new", sum("running")); err != nil || !has("new") || !has("running") {
				t.Fatalf("the whole binary: the error is %v; want none, and both builds", err)
			}
			if entries, _ := os.ReadDir(s.dir); len(entries) != 2 {
				t.Errorf("the folder holds %v", entries)
			}
		})
	}
}
