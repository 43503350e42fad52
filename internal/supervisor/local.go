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

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Local is a supervisor on this machine. It ends, with its operator, when this process does,
// however that happens.
type Local struct {
	*Client
	cmd  *exec.Cmd
	life io.Closer
}

// StartLocal runs the supervisor at path, listening on socket.
func StartLocal(path, socket string) (*Local, error) {
	_ = os.Remove(socket)
	token := rand.Text()
	var complaint bytes.Buffer
	cmd := exec.Command(path, "host", socket)
	cmd.Env, cmd.Stderr = []string{wire.EnvToken + "=" + token}, &complaint
	// Its own group keeps the terminal's Ctrl-C away: the loop decides when the operator stops.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	life, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	greeting, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the supervisor: %w", err)
	}
	if _, err := bufio.NewReader(greeting).ReadString('\n'); err != nil {
		err = cmd.Wait()
		return nil, fmt.Errorf("start the supervisor: %w: %s", err, &complaint)
	}
	dial := func(ctx context.Context) (net.Conn, error) { return (&net.Dialer{}).DialContext(ctx, "unix", socket) }
	return &Local{Client: NewClient(dial, token), cmd: cmd, life: life}, nil
}

// Close returns once the supervisor and its operator have ended.
func (l *Local) Close() {
	_ = l.life.Close()
	_ = l.cmd.Wait()
	l.Client.Close()
}
