package e2e

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Image returns the image that devloop built for the entry of `images` with this `env`, as it was
// when the scenario began. The cluster's nodes have it.
func (s *Scenario) Image(env string) string {
	s.t.Helper()
	if s.hold == nil {
		s.fatalf("Image needs a loop: use e2e.New instead of e2e.Connect")
	}
	images := s.hold.grant.Images
	if images[env] == "" {
		s.fatalf("no entry of `images` in .devloop.yaml has the env %q; there are %q", env, sortedKeys(images))
	}
	return images[env]
}

// Metric reads the operator's Prometheus metrics, in any mode, and returns the sum of the series with this name
// and these labels, each written "name=value". found is false if there is none. The sum covers all operators
// that serve metrics. It needs the tap, devloop's proxy in front of the API server, which is on by default.
func (s *Scenario) Metric(name string, labels ...string) (value float64, found bool) {
	s.t.Helper()
	if s.hold == nil {
		s.fatalf("Metric needs a loop: use e2e.New instead of e2e.Connect")
	}
	for _, label := range labels {
		if !strings.Contains(label, "=") {
			s.fatalf("the label %q is not of the form name=value", label)
		}
	}
	ctx, cancel := s.waitContext()
	defer cancel()
	s.must("read the operator's metrics", s.clock.awaitRunning(ctx))
	body, err := postAs(ctx, s.hold, pathMetrics, end{})
	s.must("read the operator's metrics", err)
	defer func() { _ = body.Close() }()
	var answer struct {
		Text string `json:"text"`
	}
	s.must("read the operator's metrics", json.NewDecoder(body).Decode(&answer))
	return sumSeries(answer.Text, name, labels)
}

// sumSeries reads Prometheus's text format itself, because the API of Prometheus's own parser differs
// between the versions that users' modules have.
func sumSeries(text, name string, labels []string) (sum float64, found bool) {
	for _, line := range strings.Split(text, "\n") {
		rest, named := strings.CutPrefix(line, name)
		if !named || !strings.HasPrefix(rest, "{") && !strings.HasPrefix(rest, " ") {
			continue
		}
		var has []string
		for strings.HasPrefix(rest, "{") || strings.HasPrefix(rest, ",") {
			label, after, _ := strings.Cut(rest[1:], "=")
			quoted, _ := strconv.QuotedPrefix(after)
			value, _ := strconv.Unquote(quoted)
			has, rest = append(has, label+"="+value), after[len(quoted):]
		}
		number, _, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(rest, "}")), " ")
		value, err := strconv.ParseFloat(number, 64)
		if err == nil && !slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(has, label) }) {
			sum, found = sum+value, true
		}
	}
	return sum, found
}
