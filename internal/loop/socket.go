package loop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// ErrRunning means that the project has a loop already.
var ErrRunning = errors.New("a loop is already running for this project")

// runDir holds sockets and locks. It is short, since macOS allows a socket's path 104 bytes; it
// does not depend on the environment, since an editor's differs from a terminal's; and it is
// outside the project, since `git clean` must not make room for a second loop.
func runDir() string { return fmt.Sprintf("/tmp/devloop-%d", os.Getuid()) }

// SocketPath is where a project's loop listens.
func SocketPath(root config.Root) string { return filepath.Join(runDir(), root.ID+".sock") }

func makeRunDir(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.CheckPrivate(dir)
}

// socket is the claim on a project. The system drops the lock when its process ends, however it ends.
type socket struct {
	path   string
	lock   *flock.Flock
	server *http.Server
}

func claim(root config.Root) (*socket, error) {
	if err := makeRunDir(runDir()); err != nil {
		return nil, err
	}
	s := &socket{path: SocketPath(root), lock: flock.New(filepath.Join(runDir(), root.ID+".lock"))}
	if locked, err := s.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, ErrRunning
	}
	return s, nil
}

func (s *socket) serve(handler http.Handler) error {
	_ = os.Remove(s.path)
	listener, err := net.Listen("unix", s.path)
	if err != nil {
		return err
	}
	s.server = &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = s.server.Serve(listener) }()
	return nil
}

// release gives clients a moment to take the last events, and gives up the claim.
func (s *socket) release() {
	if s.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.server.Shutdown(ctx)
		_ = s.server.Close()
	}
	_ = s.lock.Close()
}

// Exclude ends the project's loop, if it has one, and keeps another from starting until release
// is called. The loop does not hand over to the pod.
func Exclude(ctx context.Context, root config.Root) (release func(), err error) {
	for {
		s, err := claim(root)
		if err == nil {
			return s.release, nil
		} else if !errors.Is(err, ErrRunning) {
			return nil, err
		}
		// It may not be listening yet, or any more.
		_ = NewClient(root).call(ctx, http.MethodPost, pathDown, nil, nil)
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}
