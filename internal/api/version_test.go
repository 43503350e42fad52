package api

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// serve answers on a private socket until the test ends, and returns the socket's path.
func serve(t *testing.T, handler http.Handler) string {
	t.Helper()
	// The usual temporary folder is too long for a socket on macOS.
	dir, err := os.MkdirTemp("/tmp", "api")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func TestDifferentVersionsSaySo(t *testing.T) {
	for _, c := range []struct{ command, loop, want string }{
		{"v1.1.0", "v1.1.0", ""},
		{"(devel)", "v1.1.0", ""},
		{"v1.2.0", "v1.1.0", "the running loop is devloop v1.1.0, and this command is devloop v1.2.0"},
		{"(devel)", "", "the running loop is an older devloop"},
		{"", "(devel)", "this command is an older devloop"},
	} {
		stopped := make(chan struct{}, 1)
		var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == PathDown {
				stopped <- struct{}{}
			}
			_, _ = w.Write([]byte("{}"))
		})
		if c.loop != "" {
			handler = WithVersion(handler, c.loop)
		}
		client := NewSocketClient(serve(t, handler))
		client.version = c.command
		if _, err := client.Status(t.Context()); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("the command %q and the loop %q: got %v, want %q", c.command, c.loop, err, c.want)
		}
		_ = client.tell(t.Context(), PathDown)
		if len(stopped) == 0 {
			t.Errorf("the command %q cannot stop the loop %q", c.command, c.loop)
		}
	}
}
