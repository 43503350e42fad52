package loop

import (
	"context"
	"encoding/json"
	"net/http"
	"runtime"
)

// Usage is what a loop holds that cannot be seen from outside its process.
type Usage struct {
	Goroutines int `json:"goroutines"`
	// HeapBytes is what is left after a garbage collection.
	HeapBytes uint64 `json:"heapBytes"`
}

func serveUsage(w http.ResponseWriter, _ *http.Request) {
	// What a sync.Pool holds goes only with the second.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	_ = json.NewEncoder(w).Encode(Usage{Goroutines: runtime.NumGoroutine(), HeapBytes: memory.HeapAlloc})
}

// Usage measures the loop.
func (c *Client) Usage(ctx context.Context) (usage Usage, err error) {
	body, err := c.open(ctx, http.MethodGet, pathUsage, nil)
	if err != nil {
		return usage, err
	}
	defer func() { _ = body.Close() }()
	err = json.NewDecoder(body).Decode(&usage)
	return usage, err
}
