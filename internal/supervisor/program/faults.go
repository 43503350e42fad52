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

// A seeded delay is none half of the time, and otherwise spread evenly over the orders of
// magnitude between these.
const (
	shortestDelay = 2 * time.Millisecond
	longestDelay  = 400 * time.Millisecond
)

// faults tells the loop of traffic, and holds the operator where the loop wants a say.
type faults struct {
	mu sync.Mutex
	// queue outlasts listeners, so that a refusal at the operator's start is not lost.
	queue chan wire.Traffic
	seq   uint64
	// listening closes when the present listener goes; it is nil with none.
	listening chan struct{}
	arming    wire.Arming
	// counts holds how often each kind of traffic has been delayed under the present seed.
	counts map[string]int
	asks   map[uint64]chan *wire.Action
}

func newFaults() *faults {
	return &faults{queue: make(chan wire.Traffic, 512), asks: map[uint64]chan *wire.Action{}}
}

func (f *faults) sent() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seq
}

// tell never holds the operator up: what the loop cannot take in time is dropped.
func (f *faults) tell(t wire.Traffic) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.listening != nil || t.Exchange.Code == http.StatusForbidden {
		f.enqueue(t)
	}
}

func (f *faults) enqueue(t wire.Traffic) bool {
	t.Seq = f.seq + 1
	select {
	case f.queue <- t:
		f.seq++
		return true
	default:
		return false
	}
}

// ask waits for the loop's answer, or for the loop to go. It fails if the operator has been killed meanwhile.
func (f *faults) ask(ctx context.Context, t wire.Traffic) (*wire.Action, error) {
	answer := make(chan *wire.Action, 1)
	f.mu.Lock()
	t.Ask = f.seq + 1
	listening := f.listening
	if listening == nil || !f.enqueue(t) {
		f.mu.Unlock()
		return nil, nil
	}
	f.asks[t.Ask] = answer
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.asks, t.Ask)
	}()
	select {
	case action, answered := <-answer:
		if !answered {
			return nil, errors.New("the operator was killed")
		}
		return action, nil
	case <-listening:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *faults) answer(a wire.Answer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if waiting, ok := f.asks[a.Ask]; ok {
		waiting <- a.Action
		delete(f.asks, a.Ask)
	}
}

// abandon fails every open question, so that no held write is sent on behalf of a dead process.
func (f *faults) abandon() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, waiting := range f.asks {
		close(waiting)
		delete(f.asks, id)
	}
}

func (f *faults) arm(a wire.Arming) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a.Delays == nil || f.arming.Delays == nil || *a.Delays != *f.arming.Delays {
		f.counts = map[string]int{}
	}
	if f.listening != nil {
		f.arming = a
	}
}

func (f *faults) holdsWrites() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.arming.Writes
}

// delay depends on the seed, the kind of traffic and its place among that kind alone, so that a
// seed repeats its delays even where the kinds interleave differently.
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

// listen streams traffic until its client, or a newer one, ends that.
func (f *faults) listen(w http.ResponseWriter, req *http.Request) {
	mine := make(chan struct{})
	f.mu.Lock()
	if f.listening != nil {
		close(f.listening)
	}
	f.listening, f.arming = mine, wire.Arming{}
	dealtWith := f.seq - uint64(len(f.queue))
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.listening == mine {
			close(mine)
			f.listening, f.arming = nil, wire.Arming{}
		}
	}()
	out := json.NewEncoder(w)
	// The first line says where the numbering stands.
	_ = out.Encode(wire.Traffic{Seq: dealtWith})
	for http.NewResponseController(w).Flush() == nil {
		select {
		case t := <-f.queue:
			_ = out.Encode(t)
		case <-mine:
			return
		case <-req.Context().Done():
			return
		}
	}
}

// serveFailpoints returns the value of wire.EnvFailpoints. Its secret keeps the machine's other users out.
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
	mux.HandleFunc(fmt.Sprintf("GET /%x/{name}", secret), func(w http.ResponseWriter, req *http.Request) {
		f.mu.Lock()
		armed := slices.Contains(f.arming.Failpoints, req.PathValue("name"))
		f.mu.Unlock()
		if armed {
			if action, _ := f.ask(req.Context(), wire.Traffic{Failpoint: req.PathValue("name")}); action != nil {
				_ = json.NewEncoder(w).Encode(action)
				return
			}
		}
		w.WriteHeader(http.StatusNoContent)
	})
	go func() { _ = (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	return fmt.Sprintf("http://%s/%x/", listener.Addr(), secret), nil
}
