package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestDeliveriesAreBoundedAndSayWhatIsLost(t *testing.T) {
	t.Parallel()
	var d deliveries
	pods := wire.Target{Resource: "pods"}
	pod := func(name string, version int) string {
		return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":"%d"}}`, name, version)
	}
	list := func(query url.Values, items ...string) {
		body := `{"items":[` + strings.Join(items, ",") + `]}`
		resp := &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}
		d.copyList(pods, query, resp)
		if read, err := io.ReadAll(resp.Body); string(read) != body || err != nil || resp.Body.Close() != nil {
			t.Errorf("the operator read %d of %d bytes: %v", len(read), len(body), err)
		}
	}
	informer, huge := url.Values{"resourceVersion": {"0"}}, strings.Repeat(" ", unheardBytes)
	list(informer, pod("a", 1), pod("b", 2))
	list(nil, pod("uncached", 1))
	list(informer, pod("too-large", 1)+huge)
	d.add("MODIFIED", pods, []byte(pod("a", 3)))
	list(informer, pod("a", 3), pod("b", 4))
	d.add("MODIFIED", pods, []byte(pod("a", 5)+huge))
	d.add("MODIFIED", pods, []byte(pod("a", 6)+huge))
	list(informer, pod("b", 4))

	// A listener that has left still gets the first batch.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	out := httptest.NewRecorder()
	d.listen(out, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	var got []string
	for in := json.NewDecoder(out.Body); in.More(); {
		var entry wire.Delivery
		if err := in.Decode(&entry); err != nil {
			t.Fatal(err)
		}
		got = append(got, entry.Type+" "+wire.ReadHeader(entry.Object).Name)
	}
	if want := []string{"LISTED a", "LISTED b", "MODIFIED a", "LISTED b", "LOST ", "LISTED b", " "}; !slices.Equal(got, want) || d.bytes != 0 {
		t.Errorf("got %q, want %q; %d bytes are still counted", got, want, d.bytes)
	}
}
