package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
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

func TestStoreTakesOnlyAPatchThatGivesItsChecksum(t *testing.T) {
	sum := func(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }
	image := filepath.Join(t.TempDir(), "image")
	if err := os.WriteFile(image, []byte("base"), 0o755); err != nil {
		t.Fatal(err)
	}
	s := openStore(t.TempDir(), image)
	// patch asks for result, by replacing the first byte of base and appending a byte and a zero.
	patch := func(base, result string) error {
		writes := []wire.Write{{Offset: 0, Data: []byte(result[:1])}, {Offset: 4, Data: []byte(result[4:5])}}
		err := s.patch(sum(result), wire.Patch{Base: sum(base), Writes: writes, Size: 6, CRC: crc32.ChecksumIEEE([]byte(result))})
		path, ok := s.find(sum(result))
		if stored, _ := os.ReadFile(path); ok != (err == nil) || ok && string(stored) != result {
			t.Errorf("after the error %v, %q is stored as %q", err, result, stored)
		}
		return err
	}
	for _, step := range []struct {
		base, result, failure string
		copied                bool
	}{
		{base: "base", result: "case1\x00"},
		{base: "base", result: "vase2\x00", copied: true},
		{base: "base", result: "wise3\x00", copied: true, failure: "checksum"},
		{base: "base", result: "ease4\x00"},
		{base: "next", result: "text5\x00", copied: true, failure: "lacks"},
	} {
		if step.copied {
			s.copyLater(sum(step.base), "")
		}
		if err := patch(step.base, step.result); (err == nil) != (step.failure == "") || !strings.Contains(fmt.Sprint(err), step.failure) {
			t.Errorf("the patch to %q ended with %v", step.result, err)
		}
	}

	// A delivered base outlasts a later delivery, and a copy of another base is not mistaken for its own.
	s.copyLater(sum("base"), "")
	err := errors.Join(s.put(sum("next"), strings.NewReader("next"), ""), patch("next", "text5\x00"),
		s.put(sum("stock"), strings.NewReader("stock"), sum("text5\x00")), patch("next", "wext6\x00"))
	if entries, _ := os.ReadDir(s.dir); err != nil || len(entries) != 2 {
		t.Errorf("after the error %v, the folder holds %v; want the base and the result", err, entries)
	}
}
