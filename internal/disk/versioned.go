package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// The errors of ReadVersioned and DecodeVersioned wrap these.
var (
	// ErrNewer means that the file's format is newer than this devloop can read.
	ErrNewer = errors.New("written by a newer devloop")
	// ErrDamaged means that the content is not JSON of the wanted type, or has an older version or none.
	ErrDamaged = errors.New("damaged")
)

// ReadVersioned reads a JSON file whose "version" key must equal version. The error wraps ErrNewer or
// ErrDamaged, or is that of os.ReadFile. With an error, the value is zero.
func ReadVersioned[T any](path string, version int) (T, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		var zero T
		return zero, err
	}
	return DecodeVersioned[T](path, content, version)
}

// DecodeVersioned is ReadVersioned for content that is already read, such as one line of the file at path.
func DecodeVersioned[T any](path string, content []byte, version int) (T, error) {
	var zero, value T
	var header struct {
		Version int `json:"version"`
	}
	// Read the version first: a newer format need not fit T.
	err := json.Unmarshal(content, &header)
	if header.Version > version {
		return zero, fmt.Errorf("%s was %w (format %d); upgrade devloop", path, ErrNewer, header.Version)
	}
	if err != nil || header.Version != version || json.Unmarshal(content, &value) != nil {
		return zero, fmt.Errorf("%s is %w", path, ErrDamaged)
	}
	return value, nil
}

// WriteJSON is WritePrivate for a value, which it writes as indented JSON.
func WriteJSON[T any](path string, value T) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return WritePrivate(path, append(content, '\n'))
}
