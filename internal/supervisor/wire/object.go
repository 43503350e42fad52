package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"strconv"
	"strings"
)

// ParseTarget returns the resource and object that a Kubernetes API path refers to.
func ParseTarget(path string) Target {
	var t Target
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case len(parts) >= 3 && parts[0] == "api":
		t.Version, parts = parts[1], parts[2:]
	case len(parts) >= 4 && parts[0] == "apis":
		t.Group, t.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return t
	}
	if len(parts) >= 3 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		t.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	t.Resource, t.Name, t.Subresource = parts[0], parts[1], parts[2]
	return t
}

// Header holds the fields of an object that the tap needs. Version is the resourceVersion.
type Header struct {
	Kind, Namespace, Name string
	Version               uint64
}

// ReadHeader reads an object in JSON or in Kubernetes' protobuf. What it cannot read stays empty.
func ReadHeader(object []byte) Header {
	var parsed struct {
		Kind     string
		Metadata struct{ Namespace, Name, ResourceVersion string }
	}
	if envelope, ok := bytes.CutPrefix(object, []byte("k8s\x00")); ok {
		// The envelope has the type and then the object, whose first field is its metadata.
		metadata := field(field(envelope, 2), 1)
		parsed.Kind = string(field(field(envelope, 1), 2))
		parsed.Metadata.Name, parsed.Metadata.Namespace = string(field(metadata, 1)), string(field(metadata, 3))
		parsed.Metadata.ResourceVersion = string(field(metadata, 6))
	} else {
		_ = json.Unmarshal(object, &parsed)
	}
	version, _ := strconv.ParseUint(parsed.Metadata.ResourceVersion, 10, 64)
	return Header{Kind: parsed.Kind, Namespace: parsed.Metadata.Namespace, Name: parsed.Metadata.Name, Version: version}
}

// ReadEvent returns the type and the object of one watch event, which is a line of JSON or length-prefixed protobuf.
func ReadEvent(frame []byte, protobuf bool) (kind string, object []byte) {
	if protobuf {
		event := frame[min(4, len(frame)):]
		return string(field(event, 1)), field(field(event, 2), 1)
	}
	var event struct {
		Type   string
		Object json.RawMessage
	}
	_ = json.Unmarshal(frame, &event)
	return event.Type, event.Object
}

// field returns the first length-delimited field of a protobuf message that has the given number.
func field(message []byte, number uint64) []byte {
	value, _ := nextField(message, number)
	return value
}

// nextField is field, and also returns the rest of the message.
func nextField(message []byte, number uint64) (_, rest []byte) {
	const varint, delimited = 0, 2
	for {
		tag, n := binary.Uvarint(message)
		if n <= 0 {
			return nil, nil
		}
		value, m := binary.Uvarint(message[n:])
		if m <= 0 {
			return nil, nil
		}
		message = message[n+m:]
		switch {
		case tag&7 == varint:
		case tag&7 != delimited || value > uint64(len(message)):
			return nil, nil
		case tag>>3 == number:
			return message[:value], message[value:]
		default:
			message = message[value:]
		}
	}
}
