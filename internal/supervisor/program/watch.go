package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// frame is one event of a watch, and the time before which the operator must not have it.
type frame struct {
	content []byte
	due     time.Time
}

// follow puts itself between a watch and the operator. Frames are stamped as they arrive and
// passed on in order, so that delays overlap, as those of a slow network do.
func (t *tap) follow(ctx context.Context, target wire.Target, query url.Values, resp *http.Response) {
	encoding := resp.Header.Get("Content-Type")
	protobuf := strings.Contains(encoding, "protobuf")
	if !protobuf && !strings.Contains(encoding, "json") {
		return
	}
	from, _ := strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	watch := t.seen.open(wire.Watch{Target: target, Labels: query.Get("labelSelector"), Fields: query.Get("fieldSelector"), Delivered: from})
	upstream, frames := resp.Body, make(chan frame, 256)
	reader, writer := io.Pipe()
	resp.Body = reader

	// failure may be read once frames is closed.
	var failure error
	go func() {
		defer close(frames)
		defer func() { _ = upstream.Close() }()
		for in := bufio.NewReader(upstream); ; {
			var content []byte
			if content, failure = readFrame(in, protobuf); failure != nil {
				return
			}
			frames <- frame{content, time.Now().Add(t.faults.delay("watch "+target.Resource, true))}
		}
	}()
	go func() {
		defer t.seen.close(watch)
		// When the operator leaves, ctx ends the upstream, and what is left here fails quickly.
		for f := range frames {
			kind, object := wire.ReadEvent(f.content, protobuf)
			header := wire.ReadHeader(object)
			if sleep(ctx, time.Until(f.due)) != nil {
				continue
			}
			// Stored before the operator can act on it, and counted as delivered only afterwards.
			if kind == "ADDED" || kind == "MODIFIED" {
				t.seen.store(target, header, object)
			}
			if _, err := writer.Write(f.content); err == nil {
				t.seen.deliver(watch, header)
			}
		}
		_ = writer.CloseWithError(failure)
	}()
}

func readFrame(in *bufio.Reader, protobuf bool) ([]byte, error) {
	if !protobuf {
		return in.ReadBytes('\n')
	}
	length, err := in.Peek(4)
	if err != nil {
		return nil, err
	}
	content := make([]byte, 4+int(binary.BigEndian.Uint32(length)))
	_, err = io.ReadFull(in, content)
	return content, err
}
