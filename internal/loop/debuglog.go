package loop

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/devloop-k8s/devloop/internal/config"
)

// debugLogLimit is the size at which debug.log becomes debug.log.1, replacing the one before.
const debugLogLimit = 1 << 20

// debugLog writes .devloop/debug.log, which holds the loop's decisions and the logs of libraries. It
// opens the file for each write, since the state folder may be deleted and made again.
type debugLog struct {
	path   string
	redact func(string) string
	mu     sync.Mutex
}

func newDebugLog(root config.Root, redact func(string) string) *debugLog {
	return &debugLog{path: filepath.Join(root.StateDir(), "debug.log"), redact: redact}
}

// Write reports no error, since a log that cannot be written must not stop the loop.
func (l *debugLog) Write(p []byte) (int, error) {
	_ = l.add(l.redact(string(p)))
	return len(p), nil
}

func (l *debugLog) add(text string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := os.Stat(l.path); err == nil && info.Size() > debugLogLimit {
		if err := os.Rename(l.path, l.path+".1"); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = io.WriteString(file, text)
	return errors.Join(err, file.Close())
}
