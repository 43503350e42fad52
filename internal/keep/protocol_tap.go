package keep

const (
	// PathSettle follows PathScenarios + "/" + Grant.ID. It answers with a stream of Settlings,
	// for as long as the client cares to wait.
	PathSettle = "/settle"
	// PathMetrics follows PathScenarios + "/" + Grant.ID, and answers with Metrics.
	PathMetrics = "/metrics"
	// PathTimeline takes a Timeline with only its namespace, and answers with it filled in.
	PathTimeline = "/v1/timeline"
)

// Settling is a line of PathSettle's stream. Exactly one field is set.
type Settling struct {
	// Waiting is what stands in the way now.
	Waiting string `json:"waiting,omitempty"`
	// Settled and Impossible, which is a reason, end the stream.
	Settled    bool   `json:"settled,omitempty"`
	Impossible string `json:"impossible,omitempty"`
}

// Metrics are the operator's, in Prometheus's text format.
type Metrics struct {
	Text string `json:"text"`
}

// Timeline is the operator's writes that concern a namespace, one to a line.
type Timeline struct {
	Namespace string `json:"namespace"`
	Text      string `json:"text,omitempty"`
}
