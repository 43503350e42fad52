package deploy

import (
	"fmt"
	"os"
	"testing"
)

func TestLedgerIsBounded(t *testing.T) {
	s := newShipper(t.Context(), Options{StateDir: t.TempDir()}, nil)
	working, commit := t.TempDir(), t.TempDir()
	note := func(main, ref string) (refs []string) {
		t.Helper()
		if err := s.note(shipment{Main: main, Repository: main, Content: ref, Ref: ref}); err != nil {
			t.Fatal(err)
		}
		for _, kept := range newShipper(t.Context(), s.Options, nil).ledger.Shipments {
			refs = append(refs, kept.Ref)
		}
		return refs
	}
	note(commit, "old")
	for _, ref := range []string{"1", "2", "3"} {
		note(working, ref)
	}
	if got := fmt.Sprint(note(working, "4")); got != "[4 3 2 old]" {
		t.Errorf("it keeps %s", got)
	}
	if err := os.Remove(commit); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(note(working, "5")); got != "[5 4 3]" {
		t.Errorf("with the commit's checkout gone it keeps %s", got)
	}
}
