package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"time"
)

// PathDeliveries answers GET with a stream of Delivery. It is apart from PathTraffic, which a large list would hold up.
const PathDeliveries = "/deliveries"

// The types of a Delivery, besides a watch's ADDED, MODIFIED and DELETED.
const (
	// Listed is an object in an informer's list, or among a watch's initial events.
	Listed = "LISTED"
	// Lost stands for the watch events from Time to Until, which were dropped because the loop fell behind.
	Lost = "LOST"
)

// Delivery is an object that the operator has been sent. One with no Type only brings Seq up to date.
type Delivery struct {
	Seq   uint64    `json:"seq"`
	Type  string    `json:"type,omitempty"`
	Time  time.Time `json:"time"`
	Until time.Time `json:"until"`
	// Target is what the operator watches, and Object is in JSON or protobuf.
	Target Target `json:"target"`
	Object []byte `json:"object,omitempty"`
}

// EachItem passes each item of a list to yield, in the encoding that the object would have on its own.
func EachItem(list []byte, yield func(object []byte)) {
	envelope, protobuf := bytes.CutPrefix(list, []byte("k8s\x00"))
	if !protobuf {
		var parsed struct{ Items []json.RawMessage }
		_ = json.Unmarshal(list, &parsed)
		for _, item := range parsed.Items {
			yield(item)
		}
		return
	}
	encode := func(number byte, value []byte) []byte {
		return append(binary.AppendUvarint([]byte{number<<3 | 2}, uint64(len(value))), value...)
	}
	version, kind := field(field(envelope, 1), 1), bytes.TrimSuffix(field(field(envelope, 1), 2), []byte("List"))
	start := append([]byte("k8s\x00"), encode(1, append(encode(1, version), encode(2, kind)...))...)
	for item, rest := nextField(field(envelope, 2), 2); item != nil; item, rest = nextField(rest, 2) {
		yield(slices.Concat(start, encode(2, item)))
	}
}
