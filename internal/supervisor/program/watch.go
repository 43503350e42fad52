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

// frame is one event of a watch, and the time at which to deliver it.
type frame struct {
	content []byte
	due     time.Time
	// lifted ends the wait early. Otherwise the event would hold up those of later tests, which asked for no delays.
	lifted <-chan struct{}
}

func (f frame) awaitDue(ctx context.Context) error {
	wait := time.Until(f.due)
	if wait <= 0 {
		return nil
	}
	select {
	case <-time.After(wait):
	case <-f.lifted:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// follow replaces a watch's response body with one that tracks and delays its events. Each delay counts from the event's
// arrival and the order is kept, so delays overlap as they do on a slow network. With spareStartUp, the events that first
// fill an informer's cache are not delayed.
func (t *tap) follow(ctx context.Context, target wire.Target, query url.Values, resp *http.Response, spareStartUp bool) {
	encoding := resp.Header.Get("Content-Type")
	protobuf := strings.Contains(encoding, "protobuf")
	if !protobuf && !strings.Contains(encoding, "json") {
		return
	}
	from, _ := strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	syncing, _ := strconv.ParseBool(query.Get("sendInitialEvents"))
	labels, fields := query.Get("labelSelector"), query.Get("fieldSelector")
	watch := t.tracker.open(wire.Watch{Target: target, Labels: labels, Fields: fields, Delivered: from, Syncing: syncing})
	upstream, frames := resp.Body, make(chan frame, 256)
	reader, writer := io.Pipe()
	resp.Body = reader

	// failure may be read once frames is closed.
	var failure error
	go func() {
		defer close(frames)
		defer func() { _ = upstream.Close() }()
		for in, spared := bufio.NewReader(upstream), spareStartUp && syncing; ; {
			content, err := readFrame(in, protobuf)
			if err != nil {
				failure = err
				return
			}
			due, lifted := time.Now(), t.faults.untilLifted()
			if spared {
				kind, _ := wire.ReadEvent(content, protobuf)
				spared = kind == "ADDED"
			} else {
				due = due.Add(t.faults.delay("watch "+target.Resource, true))
			}
			frames <- frame{content, due, lifted}
		}
	}()
	go func() {
		grace, initial := rewatchGrace, syncing
		// When the operator closes the watch, ctx ends the upstream request, and the remaining frames are skipped.
		for f := range frames {
			kind, object := wire.ReadEvent(f.content, protobuf)
			header := wire.ReadHeader(object)
			if f.awaitDue(ctx) != nil || t.faults.awaitRelease(ctx, target) != nil {
				continue
			}
			if kind == "ERROR" {
				grace = relistGrace
			}
			// Store the object before the operator can act on it, and count it as delivered only afterwards.
			if kind == "ADDED" || kind == "MODIFIED" {
				t.tracker.store(target, header, object)
			}
			// The first bookmark ends the initial events.
			initial = initial && kind == "ADDED"
			if initial {
				t.deliveries.add(wire.Listed, target, object)
			} else if header.Name != "" {
				t.deliveries.add(kind, target, object)
			}
			if _, err := writer.Write(f.content); err == nil {
				t.tracker.deliver(watch, kind, header)
			}
		}
		if ctx.Err() == nil {
			grace = relistGrace
		}
		t.tracker.close(watch, grace)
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
