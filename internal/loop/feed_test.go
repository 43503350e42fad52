package loop

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
)

func TestFloodOfLogsIsBoundedAndLosesNothingElse(t *testing.T) {
	f := newFeed()
	f.publish(api.Event{Type: api.EventNotice, Text: "first"})
	line := strings.Repeat("x", 1000)
	for range 3 * logBytes / len(line) {
		f.publish(api.Event{Type: api.EventLog, Text: line})
		f.publish(api.Event{Type: api.EventStatus, Status: &api.Status{}})
	}
	f.publish(api.Event{Type: api.EventLog, Text: "last"})
	f.close()

	var events []api.Event
	for batch := range f.batches(t.Context(), true) {
		events = append(events, batch...)
	}
	n := len(events)
	if n > logBytes/len(line) || events[0].Text != "first" || events[n-2].Type != api.EventStatus || events[n-1].Text != "last" {
		t.Errorf("got %d events, from %q to %q", n, events[0].Text, events[n-1].Text)
	}
}
