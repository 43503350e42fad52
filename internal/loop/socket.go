package loop

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

// socket is where the loop listens. It holds the lock that keeps a project to one loop.
type socket struct {
	path   string
	unlock func()
	server *http.Server
	users  users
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

// close gives clients a moment to take the last events, and gives the lock back.
func (s *socket) close() {
	if s.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.server.Shutdown(ctx)
		_ = s.server.Close()
	}
	s.unlock()
}
