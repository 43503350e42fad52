package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// The pod's side of the supervisor needs a pod, and is tested in the test package on kind.

func TestLocal(t *testing.T) {
	// The usual temporary folder is too long for a socket on macOS.
	dir, err := os.MkdirTemp("/tmp", "supervisor")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path, err := supervisor.Compile(t.Context(), dir, append(os.Environ(), "GOFLAGS=-mod=vendor", "GOOS=plan9"), runtime.GOOS, runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(dir, "socket")
	local, err := supervisor.StartLocal(path, socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(local.Close)

	// start runs a script, and returns that run's events up to the first that until accepts.
	start := func(t *testing.T, script string, until func(wire.Event) bool) (seen []wire.Event) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		status, err := local.Start(ctx, wire.Spec{Build: "b", Command: []string{"/bin/sh", "-c", script}, Env: []string{"PATH=" + os.Getenv("PATH")}})
		if err != nil {
			t.Fatal(err)
		}
		events, err := local.Events(ctx)
		if err != nil {
			t.Fatal(err)
		}
		for e := range events {
			if e.Run >= status.Run {
				seen = append(seen, e)
				if until(e) {
					return seen
				}
			}
		}
		t.Fatalf("the events ended after %v", seen)
		return nil
	}
	aLine := func(e wire.Event) bool { return e.Status == nil }
	awaitGone := func(t *testing.T, events []wire.Event) {
		t.Helper()
		pid, err := strconv.Atoi(events[len(events)-1].Line)
		if err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the operator's child to end", func() error {
			if stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ") {
				return fmt.Errorf("process %d is alive", pid)
			}
			return nil
		})
	}

	t.Run("a crash follows its output, and is restarted", func(t *testing.T) {
		var story []string
		start(t, "echo token=$"+wire.EnvToken+"; head -c 100000 /dev/zero | tr '\\0' x; echo; printf last >&2; exit 3", func(e wire.Event) bool {
			if e.Status != nil {
				story = append(story, string(e.Status.State)+e.Status.Exit)
			} else {
				story = append(story, e.Line[max(0, len(e.Line)-7):])
			}
			return len(story) == 6
		})
		if got, want := strings.Join(story, "|"), "running|token=|x [cut]|last|exitedexit status 3|running"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})

	t.Run("stop ends a whole group that ignores SIGTERM", func(t *testing.T) {
		events := start(t, "trap '' TERM; sleep 600 & echo $!; wait", aLine)
		if err := local.Stop(t.Context(), wire.Stop{}); err != nil {
			t.Fatal(err)
		}
		awaitGone(t, events)
	})

	t.Run("stop with a grace period lets the operator shut down", func(t *testing.T) {
		done := filepath.Join(dir, "done")
		start(t, "trap 'sleep 1; touch "+done+"; exit' TERM; echo ready; while :; do sleep 0.1; done", aLine)
		if err := local.Stop(t.Context(), wire.Stop{Grace: time.Minute}); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(done); err != nil {
			t.Errorf("the operator was killed before it had shut down: %v", err)
		}
	})

	t.Run("coverage is saved before a kill, and before the supervisor ends", func(t *testing.T) {
		own, err := supervisor.StartLocal(path, socket+"3")
		if err != nil {
			t.Fatal(err)
		}
		closeOwn := sync.OnceFunc(own.Close)
		defer closeOwn()
		events, err := own.Events(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		// The script does what the hook in an operator does, and has already saved its counters once.
		folder := filepath.Join(dir, "cover")
		script := "mkdir " + folder + "; cd " + folder + "; echo old >covcounters.h.1.1; echo ready; " +
			"while :; do if [ -e request ]; then echo new >covcounters.h.1.2; rm request; fi; sleep 0.01; done"
		spec := wire.Spec{Command: []string{"/bin/sh", "-c", script}, Env: []string{"PATH=" + os.Getenv("PATH")}, CoverFolder: folder}
		if _, err := own.Start(t.Context(), spec); err != nil {
			t.Fatal(err)
		}
		var got []string
		for e := range events {
			for name, content := range e.Coverage {
				got = append(got, fmt.Sprintf("%d %s %s", e.Run, name, content))
			}
			if e.Line == "ready" && e.Run == 1 {
				killErr := own.Kill(t.Context())
				_, err = own.Start(t.Context(), spec)
				err = errors.Join(killErr, err)
			} else if e.Line == "ready" {
				closeOwn()
			}
		}
		if want := "1 covcounters.h.1.2 new\n2 covcounters.h.1.2 new\n"; err != nil || strings.Join(got, "") != want {
			t.Errorf("the coverage is %q: %v", got, err)
		}
	})

	t.Run("the operator's children end with a supervisor that is killed", func(t *testing.T) {
		doomed, err := supervisor.StartLocal(path, socket+"2")
		if err != nil {
			t.Fatal(err)
		}
		defer doomed.Close()
		file := filepath.Join(dir, "child")
		script := "sleep 600 & echo $! $PPID >" + file + "; wait"
		if _, err := doomed.Start(t.Context(), wire.Spec{Command: []string{"/bin/sh", "-c", script}, Env: []string{"PATH=" + os.Getenv("PATH")}}); err != nil {
			t.Fatal(err)
		}
		var child, parent int
		testenv.Eventually(t, "the operator's child", func() error {
			content, _ := os.ReadFile(file)
			_, err := fmt.Sscanf(string(content), "%d %d\n", &child, &parent)
			return err
		})
		if err := syscall.Kill(parent, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		awaitGone(t, []wire.Event{{Line: strconv.Itoa(child)}})
	})

	t.Run("dial", func(t *testing.T) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "far") }))
		defer server.Close()
		resp, err := (&http.Client{Transport: &http.Transport{DialContext: local.Dial}}).Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = resp.Body.Close() }()
		if body, _ := io.ReadAll(resp.Body); string(body) != "far" {
			t.Errorf("got %q", body)
		}
	})

	t.Run("a wrong token is refused", func(t *testing.T) {
		stranger := supervisor.NewClient(func(context.Context) (net.Conn, error) { return net.Dial("unix", socket) }, "guess")
		if _, err := stranger.Status(t.Context()); err == nil || !strings.Contains(err.Error(), "wrong token") {
			t.Errorf("got %v", err)
		}
	})

	t.Run("the operator ends with the loop's pipe", func(t *testing.T) {
		events := start(t, "sleep 600 & echo $!; wait", aLine)
		local.Close()
		awaitGone(t, events)
	})
}
