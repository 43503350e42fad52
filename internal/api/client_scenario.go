package api

import (
	"context"
	"encoding/json"
	"net/url"
)

// Begin returns a scenario's namespace. Its hold lasts until End, or until ctx ends.
func (c *Client) Begin(ctx context.Context, begin Begin) (Grant, error) {
	return c.BeginWatching(ctx, begin, func(bool) {})
}

// BeginWatching is Begin, and passes each Update's Paused to setPaused: the first before it returns, and the rest
// from one goroutine. The last call, once the scenario or ctx has ended, passes false.
func (c *Client) BeginWatching(ctx context.Context, begin Begin, setPaused func(bool)) (Grant, error) {
	return watchScenario(ctx, c, PathScenarios, begin, setPaused)
}

func watchScenario[Request any](ctx context.Context, c *Client, path string, request Request, setPaused func(bool)) (Grant, error) {
	body, err := post(ctx, c, path, request)
	if err != nil {
		return Grant{}, err
	}
	in, first := json.NewDecoder(body), Update{}
	if err := in.Decode(&first); err != nil || first.Grant == nil {
		_ = body.Close()
		return Grant{}, cutOff(ctx)
	}
	setPaused(first.Paused)
	// The loop ends the stream at the scenario's End, and the transport when ctx ends.
	go func() {
		decodeEach(in, func(u Update) bool { setPaused(u.Paused); return true })
		_ = body.Close()
		setPaused(false)
	}()
	return *first.Grant, nil
}

// End reports the result of the scenario with the given Grant.ID.
func (c *Client) End(ctx context.Context, id string, end End) (Record, error) {
	return Call[Record](ctx, c, scenarioPath(id, PathEnd), end)
}

// Settle passes what the operator still does to waiting, and returns the line that ends the wait. id is as for
// PathSettle, or empty for PathSettleOperator.
func (c *Client) Settle(ctx context.Context, id string, request SettleRequest, waiting func(why string)) (last Settling, err error) {
	path := PathSettleOperator
	if id != "" {
		path = scenarioPath(id, PathSettle)
	}
	body, err := post(ctx, c, path, request)
	if err != nil {
		return last, err
	}
	defer func() { _ = body.Close() }()
	decodeEach(json.NewDecoder(body), func(line Settling) bool {
		last = line
		if line.Waiting != "" {
			waiting(line.Waiting)
		}
		return true
	})
	if !last.Settled && last.Impossible == "" {
		return last, cutOff(ctx)
	}
	return last, nil
}

func scenarioPath(id, path string) string { return PathScenarios + "/" + url.PathEscape(id) + path }

// ScenarioClient makes requests about one scenario.
type ScenarioClient struct {
	client *Client
	id     string
}

// Scenario returns a client for the scenario with the given Grant.ID, whichever process began it.
func (c *Client) Scenario(id string) ScenarioClient { return ScenarioClient{c, id} }

// Use reports a namespace. Call it before the test's first write there is forwarded. For a namespace that the test
// creates, call it after the API server has accepted that, and before the test has the answer. Repeats do no harm.
func (s ScenarioClient) Use(ctx context.Context, use Use) error {
	_, err := Call[struct{}](ctx, s.client, scenarioPath(s.id, PathUse), use)
	return err
}

// SaveEvidence saves the evidence of a scenario that has failed but not ended. The record's KeptNamespaces say
// where the test's clean-up must be withheld.
func (s ScenarioClient) SaveEvidence(ctx context.Context, output string) (Record, error) {
	return Call[Record](ctx, s.client, scenarioPath(s.id, PathEvidence), End{Outcome: Failed, Output: output})
}

// Checkpoint reports whether a sweep finds the scenario's objects wrong, before the test deletes any.
func (s ScenarioClient) Checkpoint(ctx context.Context) (wrong bool, err error) {
	return Call[bool](ctx, s.client, scenarioPath(s.id, PathCheckpoint), struct{}{})
}

// Alone returns once no other scenario runs, and keeps them out until this one ends.
func (s ScenarioClient) Alone(ctx context.Context) error {
	_, err := Call[struct{}](ctx, s.client, scenarioPath(s.id, PathAlone), struct{}{})
	return err
}

// Attach returns the Grant of the scenario that is running within this one, or else this one's own. It calls
// setPaused as BeginWatching does. The end of ctx does not affect the scenario.
func (s ScenarioClient) Attach(ctx context.Context, setPaused func(bool)) (Grant, error) {
	return watchScenario(ctx, s.client, scenarioPath(s.id, PathAttach), struct{}{}, setPaused)
}
