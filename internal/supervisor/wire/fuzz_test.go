package wire

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzParseTarget(f *testing.F) {
	f.Add("/apis/apps/v1/namespaces/a/deployments/b/status")
	f.Add("/api/v1/namespaces/a/finalize")
	f.Fuzz(func(t *testing.T, path string) {
		got := ParseTarget(path)
		if got.Namespace != "" && !strings.Contains(path, "/namespaces/"+got.Namespace+"/"+got.Resource) {
			t.Errorf("got %+v", got)
		}
	})
}

func FuzzReadEvent(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x0d\x0a\x05ADDED\x12\x04\x0a\x02{}"), true)
	f.Add([]byte(`{"type": "ADDED", "object": {"kind": "A"}}`), false)
	f.Fuzz(func(t *testing.T, frame []byte, protobuf bool) {
		_, object := ReadEvent(frame, protobuf)
		ReadHeader(object)
		if !bytes.Contains(frame, object) {
			t.Errorf("%q is not from the frame", object)
		}
	})
}
