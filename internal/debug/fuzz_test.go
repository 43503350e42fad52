package debug

import (
	"bytes"
	"net/netip"
	"testing"
)

// editLaunchJSON either refuses a file, or edits it so that a second edit changes nothing.
func FuzzEditLaunchJSON(f *testing.F) {
	f.Add([]byte("\ufeff{\r\n\t\"configurations\": [{\"name\": \"mine\"}, // note\r\n\t],\r\n}"))
	f.Add([]byte("/* only */ // comments"))
	f.Add([]byte(`{"configurations": 1}`))
	f.Add([]byte(`{"a": 1 /* b */}`))
	configs := []attachConfig{{address: netip.MustParseAddrPort("127.0.0.1:2345")}}
	f.Fuzz(func(t *testing.T, old []byte) {
		once, err := editLaunchJSON(old, configs)
		if err != nil {
			return
		}
		if twice, err := editLaunchJSON(once, configs); err != nil || !bytes.Equal(once, twice) || !bytes.Contains(once, []byte("2345")) {
			t.Errorf("got %q, and then %q, %v", once, twice, err)
		}
	})
}
