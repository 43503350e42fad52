package main

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// write sends a request that may change an object, and reports it. While writes are armed, the loop decides what happens
// before the request is sent, and again before its response is returned.
func (t *transport) write(req *http.Request, target wire.Target, dryRun bool) (*http.Response, error) {
	ctx, faults, arming := req.Context(), t.tap.faults, t.tap.faults.armed()
	exchange := wire.Exchange{Target: target, Began: time.Now(), Method: req.Method, DryRun: dryRun}
	// Never intercept a review: the operator's webhook may send one while the loop waits for a dry run through that webhook,
	// which would deadlock.
	intercepted := arming.Writes && !dryRun && !target.IsReview()
	var answer wire.Answer
	if intercepted {
		request, err := bufferBody(&req.Body)
		if err != nil {
			return nil, err
		}
		exchange.Circumstances = t.circumstances(target, request, arming.Measure)
		intent := exchange
		intent.URI, intent.ContentType, intent.Request = t.originalURL(req).RequestURI(), req.Header.Get("Content-Type"), request
		answer, err = faults.intercept(ctx, wire.Traffic{Exchange: &intent})
		if err != nil {
			return nil, err
		}
	}
	var highestBefore uint64
	exchange.Before, highestBefore = t.tap.tracker.last(target)
	resp, err := t.sendOrRefuse(req, answer.Failure)
	if err != nil {
		return nil, err
	}
	exchange.Response, err = bufferBody(&resp.Body)
	if err != nil {
		return nil, err
	}
	// A write that stores something gets a version above any that was seen before it began.
	header := wire.ReadHeader(exchange.Response)
	exchange.Code, exchange.Unchanged = resp.StatusCode, header.Version != 0 && header.Version <= highestBefore
	if !dryRun && header.Version != 0 {
		t.tap.tracker.store(target, header, exchange.Response)
	}
	if !intercepted {
		faults.report(wire.Traffic{Exchange: &exchange})
		return resp, nil
	}
	if arming.Measure {
		exchange.Circumstances.IOAfter = t.tap.meter.read()
	}
	answer, err = faults.intercept(ctx, wire.Traffic{Exchange: &exchange})
	if answer.Failure != nil {
		resp = failureResponse(req, answer.Failure)
	}
	return resp, err
}

func (t *transport) circumstances(target wire.Target, request []byte, measure bool) wire.Circumstances {
	watchesIt := func(w wire.Watch) bool { return resourceOf(w.Target) == resourceOf(target) }
	c := wire.Circumstances{
		Conditional: target.Name != "" && wire.ReadHeader(request).Version != 0,
		Watched:     slices.ContainsFunc(t.tap.tracker.state(nil).Watches, watchesIt),
	}
	if measure {
		c.IOBefore = t.tap.meter.read()
	}
	return c
}

func (t *transport) sendOrRefuse(req *http.Request, failure *wire.Failure) (*http.Response, error) {
	if failure != nil {
		return failureResponse(req, failure), nil
	}
	return t.shared.RoundTrip(req)
}

// failureResponse is in JSON whatever the request accepts, since client-go decodes a response by its Content-Type.
func failureResponse(req *http.Request, failure *wire.Failure) *http.Response {
	return &http.Response{
		Request: req, StatusCode: failure.Code, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(failure.Status)), ContentLength: int64(len(failure.Status)),
	}
}
