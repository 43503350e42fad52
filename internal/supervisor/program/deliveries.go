package main

import (
	"encoding/json"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// backlogBytes bounds the objects that wait for the loop. It is reached only while the operator itself receives as
	// much. unheardBytes is the bound while no loop listens, as in a pod that has just started.
	backlogBytes = 32 << 20
	unheardBytes = 4 << 20
	// deliveryBytes is what an entry of the backlog takes besides its object.
	deliveryBytes = 200
	// batchTime is the pause between two batches, which keeps the loop from waking for every event.
	batchTime = 20 * time.Millisecond
	// keptVersions bounds the number of objects whose version a listener remembers.
	keptVersions = 100_000
	// wholeList is the type of an entry whose items are yet to be sent as wire.Listed.
	wholeList = "LIST"
)

// deliveries passes copies of the operator's watch events and lists to the loop. It never makes the operator wait: what
// does not fit is dropped. The zero value is ready to use.
type deliveries struct {
	mu      sync.Mutex
	backlog []wire.Delivery
	bytes   int
	seq     uint64
	// wake tells the current listener that the backlog has grown. It is nil with no listener.
	wake chan struct{}
}

func (d *deliveries) latest() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.seq
}

// reserve counts bytes against the bound, if they fit. A negative number gives them back.
func (d *deliveries) reserve(bytes int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if bytes > 0 && (d.bytes+bytes > backlogBytes || d.wake == nil && d.bytes+bytes > unheardBytes) {
		return false
	}
	d.bytes += bytes
	return true
}

// add queues an event or a list, or else a note that it is lost. A listed object is no event, so its loss needs none.
func (d *deliveries) add(kind string, watched wire.Target, object []byte) {
	entry := wire.Delivery{Type: kind, Time: time.Now(), Target: watched, Object: object}
	fits := d.reserve(len(object) + deliveryBytes)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch last := len(d.backlog) - 1; {
	case fits:
	case kind == wire.Listed || kind == wholeList:
		return
	case last >= 0 && d.backlog[last].Type == wire.Lost:
		d.backlog[last].Until = entry.Time
		return
	default:
		entry, d.bytes = wire.Delivery{Type: wire.Lost, Time: entry.Time, Until: entry.Time}, d.bytes+deliveryBytes
	}
	d.backlog, d.seq = append(d.backlog, entry), d.seq+1
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// copyList has a response's body added once the operator has read it, if it is an informer's list. A reconciler's own
// list may be ahead of the watch, and would hide what the next event changes.
func (d *deliveries) copyList(target wire.Target, query url.Values, resp *http.Response) {
	const informersLimit = "500"
	ofInformer := query.Has("resourceVersion") || query.Get("limit") == informersLimit
	if ofInformer && target.Resource != "" && target.Name == "" && resp.StatusCode == http.StatusOK {
		resp.Body = &listCopy{ReadCloser: resp.Body, to: d, target: target}
	}
}

// listCopy is a body that keeps what is read from it. It gives up when that no longer fits.
type listCopy struct {
	io.ReadCloser
	to      *deliveries
	target  wire.Target
	content []byte
	done    bool
}

func (c *listCopy) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if c.done || !c.to.reserve(n) {
		c.release()
		return n, err
	}
	c.content = append(c.content, p[:n]...)
	if err == io.EOF {
		c.to.add(wholeList, c.target, c.release())
	}
	return n, err
}

func (c *listCopy) Close() error {
	c.release()
	return c.ReadCloser.Close()
}

func (c *listCopy) release() (content []byte) {
	c.to.reserve(-len(c.content))
	content, c.content, c.done = c.content, nil, true
	return content
}

// listen streams the backlog until the client disconnects, or a newer listener replaces it.
func (d *deliveries) listen(w http.ResponseWriter, req *http.Request) {
	mine := make(chan struct{}, 1)
	d.mu.Lock()
	d.wake = mine
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.wake == mine {
			d.wake = nil
		}
	}()
	out := deliveryStream{out: json.NewEncoder(w), seed: maphash.MakeSeed(), versions: map[uint64]uint64{}}
	for {
		d.mu.Lock()
		batch, seq := d.backlog, d.seq
		if d.wake != mine {
			d.mu.Unlock()
			return
		}
		d.backlog = nil
		d.mu.Unlock()
		for i, entry := range batch {
			out.send(entry)
			batch[i].Object = nil
			d.reserve(-len(entry.Object) - deliveryBytes)
		}
		out.send(wire.Delivery{Seq: seq})
		if http.NewResponseController(w).Flush() != nil || sleep(req.Context(), batchTime) != nil {
			return
		}
		select {
		case <-mine:
		case <-req.Context().Done():
			return
		}
	}
}

// deliveryStream leaves out a listed object that it has sent in that version. Every new process of the operator lists all
// its objects, and sending them again would slow each save.
type deliveryStream struct {
	out  *json.Encoder
	seed maphash.Seed
	// versions are by a hash of what identifies the object.
	versions map[uint64]uint64
}

func (s deliveryStream) send(entry wire.Delivery) {
	if entry.Type == wholeList {
		wire.EachItem(entry.Object, func(object []byte) {
			s.send(wire.Delivery{Type: wire.Listed, Time: entry.Time, Target: entry.Target, Object: object})
		})
		return
	}
	if entry.Type == wire.Lost || len(s.versions) > keptVersions {
		clear(s.versions)
	}
	if entry.Object != nil {
		h := wire.ReadHeader(entry.Object)
		key := maphash.String(s.seed, fmt.Sprint(entry.Target, h.Kind == "PartialObjectMetadata", h.Namespace, "/", h.Name))
		if entry.Type == wire.Listed && s.versions[key] == h.Version {
			return
		}
		s.versions[key] = h.Version
	}
	_ = s.out.Encode(entry)
}
