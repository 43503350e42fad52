package supervisor

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// closeTimeout is well above the longest grace period that an operator is started with.
const closeTimeout = 10 * time.Second

// Local is a supervisor on this machine. It stops its operator and exits when this process ends, even by a crash.
type Local struct {
	*Client
	cmd   *exec.Cmd
	stdin io.Closer
}

// StartLocal runs the supervisor at path, listening on socket.
func StartLocal(path, socket string) (*Local, error) {
	_ = os.Remove(socket)
	token := rand.Text()
	var stderr bytes.Buffer
	cmd := exec.Command(path, "host", socket)
	cmd.Env, cmd.Stderr = []string{wire.EnvToken + "=" + token}, &stderr
	// A separate process group keeps Ctrl-C from the supervisor: the loop decides when the operator stops.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the supervisor: %w", err)
	}
	stuck := time.AfterFunc(AnswerTimeout, func() { _ = cmd.Process.Kill() })
	defer stuck.Stop()
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		err = cmd.Wait()
		return nil, fmt.Errorf("start the supervisor: %w: %s", err, &stderr)
	}
	dial := func(ctx context.Context) (net.Conn, error) { return (&net.Dialer{}).DialContext(ctx, "unix", socket) }
	return &Local{Client: NewClient(dial, token), cmd: cmd, stdin: stdin}, nil
}

// Close waits for the supervisor to exit. After closeTimeout it kills the supervisor, whose guard kills the operator.
func (l *Local) Close() {
	_ = l.stdin.Close()
	stuck := time.AfterFunc(closeTimeout, func() { _ = l.cmd.Process.Kill() })
	defer stuck.Stop()
	_ = l.cmd.Wait()
	l.Client.Close()
}
