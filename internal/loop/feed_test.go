package loop

import (
	"strings"
	"testing"
)

func TestFloodOfLogsIsBoundedAndLosesNothingElse(t *testing.T) {
	f := newFeed()
	f.publish(Event{Type: EventNotice, Text: "first"})
	line := strings.Repeat("x", 1000)
	for range 3 * logBytes / len(line) {
		f.publish(Event{Type: EventLog, Text: line})
		f.publish(Event{Type: EventStatus, Status: &Status{}})
	}
	f.publish(Event{Type: EventLog, Text: "last"})
	f.close()

	var events []Event
	for batch := range f.batches(t.Context(), true) {
		events = append(events, batch...)
	}
	n := len(events)
	if n > logBytes/len(line) || events[0].Text != "first" || events[n-2].Type != EventStatus || events[n-1].Text != "last" {
		t.Errorf("got %d events, from %q to %q", n, events[0].Text, events[n-1].Text)
	}
}
