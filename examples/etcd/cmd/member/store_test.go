package main

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLatestIsTheHighestWholeSnapshot(t *testing.T) {
	s := localStore(t.TempDir())
	if _, err := latest(t.Context(), s); err == nil {
		t.Fatal("an empty store has a latest snapshot")
	}
	err := errors.Join(
		s.put(t.Context(), snapshotName(10), strings.NewReader("ten")),
		s.put(t.Context(), snapshotName(9), strings.NewReader("nine")),
		os.Mkdir(s.path("lost+found"), 0o700),
	)
	if err != nil {
		t.Fatal(err)
	}
	broken := io.MultiReader(strings.NewReader("ele"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := s.put(t.Context(), snapshotName(11), broken); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("a snapshot that broke off gave %v", err)
	}
	if name, err := latest(t.Context(), s); name != snapshotName(10) {
		t.Errorf("the latest is %q (%v); want that of revision 10", name, err)
	}
}
