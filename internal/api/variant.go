package api

import (
	"context"
	"net/url"
)

// PathFinish follows PathRuns + "/" + the ID of a run with an instrumented Variant, whose scenarios have ended. It stops the
// processes that served them, so that the run's Conclusion has the races of that stop too, and answers with their Counters.
const PathFinish = "/finish"

// Counters is the coverage that some processes have recorded.
type Counters struct {
	// Files are what the processes have written to GOCOVERDIR, by name.
	Files map[string][]byte `json:"files,omitempty"`
	// Lost is the number of processes that ended without saving their counters.
	Lost int `json:"lost,omitempty"`
}

// Finish asks for PathFinish.
func (c *Client) Finish(ctx context.Context, run string) (Counters, error) {
	return Call[Counters](ctx, c, PathRuns+"/"+url.PathEscape(run)+PathFinish, struct{}{})
}
