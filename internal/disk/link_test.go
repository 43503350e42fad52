package disk

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestALinkedProgramOutlivesItsSource(t *testing.T) {
	for name, link := range map[string]func(from, to string) error{
		"with hard links": os.Link,
		"without":         func(_, _ string) error { return syscall.EXDEV },
	} {
		from, to := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to")
		err := errors.Join(os.WriteFile(from, []byte("first"), 0o755), os.WriteFile(to, []byte("older"), 0o600),
			linkOrCopy(link, from, to), WritePrivate(from, []byte("second")))
		if err != nil {
			t.Fatal(err)
		}
		if content, err := os.ReadFile(to); string(content) != "first" {
			t.Errorf("%s, the program holds %q, %v", name, content, err)
		}
		if info, err := os.Stat(to); err != nil || info.Mode()&0o100 == 0 {
			t.Errorf("%s, the program cannot be run: %v", name, err)
		}
	}
}
