package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Half of the seeded delays are zero. The others are log-uniform between these limits.
const (
	shortestDelay = 2 * time.Millisecond
	longestDelay  = 400 * time.Millisecond
)

// faults reports the operator's traffic to the loop, and intercepts or delays what the loop has armed.
type faults struct {
	reporters reporters

	mu sync.Mutex
	// reports wait for the next item of traffic. reportBytes is their size, with that of the reports in the queue.
	reports     []wire.Reconcile
	reportBytes int
	// queue is kept between listeners, so that a forbidden request at the operator's start is not lost.
	queue chan wire.Traffic
	seq   uint64
	// queued closes when the queue grows, and is then replaced.
	queued chan struct{}
	// listening closes when the current listener disconnects or is replaced. It is nil with no listener.
	listening chan struct{}
	arming    wire.Arming
	// lifted closes when the delays are disarmed, and rearmed whenever arming is set. Each is then replaced.
	lifted, rearmed chan struct{}
	// lossless makes report wait for room in the queue.
	lossless bool
	// counts holds how often each kind of traffic has been delayed under the present seed.
	counts      map[string]int
	intercepted map[uint64]chan wire.Answer
}

func newFaults() *faults {
	return &faults{
		queue: make(chan wire.Traffic, 512), intercepted: map[uint64]chan wire.Answer{}, reporters: reporters{open: map[*reporter]bool{}},
		queued: make(chan struct{}), lifted: make(chan struct{}), rearmed: make(chan struct{}),
	}
}

func (f *faults) sent() uint64 {
	f.catchUp()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.flushReports()
	return f.seq
}

func (f *faults) setLossless(on bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lossless = on
}

// report queues traffic for the loop. If the queue is full it drops the traffic rather than block the operator, unless
// lossless is set.
func (f *faults) report(t wire.Traffic) {
	f.catchUp()
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.lossless && f.listening != nil && len(f.queue) == cap(f.queue) {
		f.mu.Unlock()
		time.Sleep(time.Millisecond)
		f.mu.Lock()
	}
	if f.listening != nil || t.Exchange.Code == http.StatusForbidden {
		f.enqueue(t)
	}
}

func (f *faults) enqueue(t wire.Traffic) bool {
	t.Seq, t.Reconciles = f.seq+1, f.reports
	select {
	case f.queue <- t:
		f.seq, f.reports = f.seq+1, nil
		close(f.queued)
		f.queued = make(chan struct{})
		return true
	default:
		return false
	}
}

// intercept reports t, and waits until the loop answers or disconnects. It fails if the operator is killed meanwhile.
func (f *faults) intercept(ctx context.Context, t wire.Traffic) (wire.Answer, error) {
	f.catchUp()
	answer := make(chan wire.Answer, 1)
	f.mu.Lock()
	t.Ask = f.seq + 1
	listening := f.listening
	if listening == nil || !f.enqueue(t) {
		f.mu.Unlock()
		return wire.Answer{}, nil
	}
	f.intercepted[t.Ask] = answer
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.intercepted, t.Ask)
	}()
	select {
	case a, answered := <-answer:
		if !answered {
			return wire.Answer{}, errors.New("the operator was killed")
		}
		return a, nil
	case <-listening:
		return wire.Answer{}, nil
	case <-ctx.Done():
		return wire.Answer{}, ctx.Err()
	}
}

func (f *faults) answer(a wire.Answer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if waiting, ok := f.intercepted[a.Ask]; ok {
		waiting <- a
		delete(f.intercepted, a.Ask)
	}
}

// failIntercepted fails every waiting call of intercept, so that no write of a killed operator is sent.
func (f *faults) failIntercepted() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, waiting := range f.intercepted {
		close(waiting)
		delete(f.intercepted, id)
	}
}

func (f *faults) arm(a wire.Arming) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a.Delays == nil || f.arming.Delays == nil || *a.Delays != *f.arming.Delays {
		f.counts = map[string]int{}
	}
	if f.listening != nil {
		f.setArming(a)
	}
}

// setArming is called with f.mu held.
func (f *faults) setArming(a wire.Arming) {
	if f.arming.Delays != nil && a.Delays == nil {
		close(f.lifted)
		f.lifted = make(chan struct{})
	}
	close(f.rearmed)
	f.arming, f.rearmed = a, make(chan struct{})
}

// awaitRelease returns once the events of a watch are not held back.
func (f *faults) awaitRelease(ctx context.Context, watched wire.Target) error {
	for {
		f.mu.Lock()
		held, rearmed := slices.Contains(f.arming.Held, resourceOf(watched)), f.rearmed
		f.mu.Unlock()
		if !held {
			return nil
		}
		select {
		case <-rearmed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// untilLifted returns a channel that closes when the present delays are disarmed.
func (f *faults) untilLifted() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lifted
}

func (f *faults) armed() wire.Arming {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.arming
}

// delay returns how long to delay a request, a response or a watch event. It depends only on the seed, the kind of traffic
// and the count of that kind, so a seed repeats its delays even if the kinds interleave differently.
func (f *faults) delay(kind string, watch bool) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch d := f.arming.Delays; {
	case d == nil || d.Fixed > 0 && !watch:
		return 0
	case d.Fixed > 0:
		return d.Fixed
	}
	f.counts[kind]++
	sum := sha256.Sum256(fmt.Append(nil, f.arming.Delays.Seed, kind, f.counts[kind]))
	if sum[0]&1 == 0 {
		return 0
	}
	share := float64(binary.BigEndian.Uint16(sum[1:])) / math.MaxUint16
	return time.Duration(float64(shortestDelay) * math.Pow(float64(longestDelay/shortestDelay), share))
}

// listen streams traffic until the client disconnects, or a newer listener replaces it.
func (f *faults) listen(w http.ResponseWriter, req *http.Request) {
	mine := make(chan struct{})
	f.mu.Lock()
	if f.listening != nil {
		close(f.listening)
	}
	f.listening = mine
	f.setArming(wire.Arming{})
	taken := f.seq - uint64(len(f.queue))
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.listening == mine {
			close(mine)
			f.listening = nil
			f.setArming(wire.Arming{})
		}
	}()
	out := json.NewEncoder(w)
	// The first line gives the Seq of the last item that earlier listeners took.
	_ = out.Encode(wire.Traffic{Seq: taken})
	for http.NewResponseController(w).Flush() == nil {
		items, queued := f.take(mine)
		for _, t := range items {
			_ = out.Encode(t)
		}
		if len(items) > 0 {
			continue
		}
		select {
		case <-queued:
		case <-mine:
			return
		case <-req.Context().Done():
			return
		}
	}
}

// take empties the queue for the current listener. A replaced listener gets nothing, because its successor would wait for
// ever for those sequence numbers.
func (f *faults) take(listener chan struct{}) (items []wire.Traffic, queued <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.listening == listener && len(f.queue) > 0 {
		items, f.reportBytes = append(items, <-f.queue), 0
		if len(f.queue) == 0 {
			f.flushReports()
		}
	}
	return items, f.queued
}

// serveFailpoints starts the server that the operator's failpoints call, and returns its URL for wire.EnvFailpoints. The
// URL has a random part, to keep the machine's other users out.
func (f *faults) serveFailpoints() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	secret := make([]byte, 16)
	if _, err := rand.Read(secret); err != nil {
		return "", err
	}
	mux := http.NewServeMux()
	mux.HandleFunc(fmt.Sprintf("POST /%x/{$}", secret), f.serveReports)
	mux.HandleFunc(fmt.Sprintf("GET /%x/{name}", secret), func(w http.ResponseWriter, req *http.Request) {
		f.mu.Lock()
		armed := slices.Contains(f.arming.Failpoints, req.PathValue("name"))
		f.mu.Unlock()
		if armed {
			if answer, _ := f.intercept(req.Context(), wire.Traffic{Failpoint: req.PathValue("name")}); answer.Action != nil {
				_ = json.NewEncoder(w).Encode(answer.Action)
				return
			}
		}
		w.WriteHeader(http.StatusNoContent)
	})
	go func() { _ = (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	return fmt.Sprintf("http://%s/%x/", listener.Addr(), secret), nil
}
