package child

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

const parentEnv = "CHILD_TEST_PARENT"

// With parentEnv set, TestMain acts as a devloop whose command leaves a process running. That process ignores
// SIGTERM, and copies its standard input to its standard output, both of which are the test's pipes.
func TestMain(m *testing.M) {
	if os.Getenv(parentEnv) == "" {
		os.Exit(m.Run())
	}
	ctx, cancel := context.WithCancel(context.Background())
	cmd := Group(ctx, "/", nil, "sh", "-c", `trap "" TERM; cat <&3 &`)
	cmd.Stdout, cmd.ExtraFiles = os.Stdout, []*os.File{os.Stdin}
	err := cmd.Run()
	cancel()
	fmt.Println("ran:", err)
	_, _ = io.Copy(io.Discard, os.NewFile(3, "life"))
}

func TestWhatACommandLeavesRunningEndsWithDevloop(t *testing.T) {
	for _, ending := range []string{"exit", "kill"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			pipe := func() (*os.File, *os.File) {
				r, w, err := os.Pipe()
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { _, _ = r.Close(), w.Close() })
				return r, w
			}
			stdin, toLeftover := pipe()
			fromLeftover, stdout := pipe()
			life, endLife := pipe()
			_ = fromLeftover.SetReadDeadline(time.Now().Add(2 * time.Minute))
			parent := exec.Command(os.Args[0])
			parent.Env, parent.Stdin, parent.Stdout, parent.ExtraFiles = append(os.Environ(), parentEnv+"=1"), stdin, stdout, []*os.File{life}
			if err := parent.Start(); err != nil {
				t.Fatal(err)
			}
			_ = stdout.Close()
			lines := bufio.NewReader(fromLeftover)
			expect := func(want string, wantErr error) {
				t.Helper()
				if got, err := lines.ReadString('\n'); got != want || !errors.Is(err, wantErr) {
					t.Fatalf("read %q and %v, want %q and %v", got, err, want, wantErr)
				}
			}
			expect("ran: <nil>\n", nil)
			_, _ = fmt.Fprintln(toLeftover, "alive")
			expect("alive\n", nil)

			if ending == "kill" {
				_ = parent.Process.Kill()
			}
			_ = endLife.Close()
			_ = parent.Wait()
			expect("", io.EOF)
		})
	}
}
