package wire

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http/httputil"
	"sync"
	"time"
)

// replyTimeout is how long Splice waits for a reply from a connection that cannot be half-closed.
const replyTimeout = 5 * time.Second

// Splice copies both ways, and closes both connections once both directions have ended or a read
// has failed. The end of one direction is passed on as a half-close, so a reply can still follow.
func Splice(a, b io.ReadWriteCloser) {
	closeBoth := sync.OnceFunc(func() { _, _ = a.Close(), b.Close() })
	defer closeBoth()
	done := make(chan struct{}, 2)
	pump := func(to io.Writer, from io.Reader) {
		source := &errorReader{Reader: from}
		// After a failed write, the other direction still delivers what that side had sent.
		_, _ = io.Copy(to, source)
		if source.err != nil && !errors.Is(source.err, io.EOF) {
			closeBoth()
		} else if source.err == nil || closeWrite(to) != nil {
			time.AfterFunc(replyTimeout, closeBoth)
		}
		done <- struct{}{}
	}
	go pump(a, b)
	go pump(b, a)
	<-done
	<-done
}

// errorReader remembers the result of the last read.
type errorReader struct {
	io.Reader
	err error
}

func (r *errorReader) Read(p []byte) (n int, err error) {
	n, r.err = r.Reader.Read(p)
	return n, r.err
}

func closeWrite(w io.Writer) error {
	if half, ok := w.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Stream joins a connection to the buffer that has already read from it.
type Stream struct {
	io.Reader
	io.WriteCloser
}

// CloseWrite half-closes the connection.
func (s Stream) CloseWrite() error { return closeWrite(s.WriteCloser) }

// ChunkedConn carries each direction of a connection in HTTP's chunked encoding, whose last chunk
// stands for a half-close. A port-forward cannot pass on a real one: it ends both directions.
type ChunkedConn struct {
	net.Conn
	in io.Reader

	writing sync.Mutex
	buffer  *bufio.Writer
	out     io.WriteCloser
}

// NewChunkedConn wraps an upgraded connection. buffered reads from conn, and starts with whatever
// was read ahead during the upgrade.
func NewChunkedConn(conn net.Conn, buffered io.Reader) *ChunkedConn {
	buffer := bufio.NewWriterSize(conn, 64<<10)
	return &ChunkedConn{Conn: conn, in: httputil.NewChunkedReader(buffered), buffer: buffer, out: httputil.NewChunkedWriter(buffer)}
}

// Read returns io.EOF after the other side's CloseWrite, and another error after its Close.
func (c *ChunkedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

// Write sends p at once.
func (c *ChunkedConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	n, err := c.out.Write(p)
	if err != nil {
		return n, err
	}
	return n, c.buffer.Flush()
}

// CloseWrite ends the sending direction.
func (c *ChunkedConn) CloseWrite() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return errors.Join(c.out.Close(), c.buffer.Flush())
}
