package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestReadVersioned(t *testing.T) {
	type stored struct{ Name string }
	path := filepath.Join(t.TempDir(), "state.json")
	if _, err := ReadVersioned[stored](path, 2); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v, want fs.ErrNotExist", err)
	}
	for _, c := range []struct {
		content, name string
		err           error
		message       string
	}{
		{content: `{"version": 2, "name": "one"}`, name: "one"},
		{content: `{"version": 3, "name": ["one"]}`, err: ErrNewer, message: " was written by a newer devloop (format 3); upgrade devloop"},
		{content: `{"version": 1, "name": "one"}`, err: ErrDamaged, message: " is damaged"},
		{content: `{"name": "one"}`, err: ErrDamaged, message: " is damaged"},
		{content: `{"version": 2, "name": 1}`, err: ErrDamaged, message: " is damaged"},
		{content: `{"version": 3, "na`, err: ErrDamaged, message: " is damaged"},
		{content: ``, err: ErrDamaged, message: " is damaged"},
	} {
		if err := os.WriteFile(path, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := ReadVersioned[stored](path, 2)
		if got.Name != c.name || !errors.Is(err, c.err) || err != nil && err.Error() != path+c.message {
			t.Errorf("%s gave %q, %v; want %q and the error %q", c.content, got.Name, err, c.name, c.message)
		}
	}
}
