package wire

import "io"

// Splice copies both ways until either side ends, then closes both.
func Splice(a, b io.ReadWriteCloser) {
	done := make(chan struct{}, 2)
	pump := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		done <- struct{}{}
	}
	go pump(a, b)
	go pump(b, a)
	<-done
	_ = a.Close()
	_ = b.Close()
	<-done
}

// Stream joins a connection to the buffer that has already read from it.
type Stream struct {
	io.Reader
	io.WriteCloser
}
