package loop

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

func TestDebugLogIsRedactedPrivateAndBounded(t *testing.T) {
	root := config.Root{Path: t.TempDir()}
	log := newDebugLog(root, strings.NewReplacer("hunter2", "[redacted]").Replace)
	_, _ = fmt.Fprintln(log, "lost")
	if disk.Exists(root.StateDir()) {
		t.Fatal("the log made a state folder that had been deleted")
	}
	if err := disk.MakeIgnored(root.StateDir()); err != nil {
		t.Fatal(err)
	}
	for range 3 {
		_, _ = fmt.Fprintln(log, strings.Repeat("x", debugLogLimit))
	}
	_, _ = fmt.Fprintln(log, "the password hunter2")
	content, _ := os.ReadFile(log.path)
	if string(content) != "the password [redacted]\n" {
		t.Errorf("the log holds %.80q", content)
	}
	if older, err := os.Stat(log.path + ".1"); err != nil || older.Size() > 2*debugLogLimit || older.Mode().Perm() != 0o600 {
		t.Errorf("the older log is %v, %v", older, err)
	}
}
