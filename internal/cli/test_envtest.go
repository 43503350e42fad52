package cli

import (
	"sync"

	"github.com/devloop-k8s/devloop/internal/envtest"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// envtestServer starts the server for envtest suites when a run first needs it. It is safe for concurrent use.
type envtestServer struct {
	options envtest.Options

	mu     sync.Mutex
	server *envtest.Server
}

// newEnvtestServer takes a function for the lines about slow steps, or nil. The caller must call close.
func newEnvtestServer(o loop.Options, progress func(step string)) *envtestServer {
	return &envtestServer{options: envtest.Options{Root: o.Root, Env: o.Env, Self: o.Self, CacheDir: o.CacheDir, Progress: progress}}
}

// socket is scenario.Options.Envtest.
func (s *envtestServer) socket() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil {
		server, err := envtest.Start(s.options)
		if err != nil {
			return "", err
		}
		s.server = server
	}
	return s.server.Socket(), nil
}

func (s *envtestServer) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		s.server.Close()
	}
}
