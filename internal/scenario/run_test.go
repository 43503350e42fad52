package scenario

import (
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/keep"
)

func TestNewsGoesToItsOwnProcess(t *testing.T) {
	r := &run{clock: clock{since: time.Now()}}
	library := &execution{run: r, scenarios: []Scenario{{Test: "TestBackup", Dir: "/e2e", Kind: Library}}}
	r.executions = []*execution{library}
	r.update(keep.RunUpdate{Busy: true})
	if !library.collect() {
		t.Error("a scenario that waits for its turn counts as stuck")
	}
	r.update(keep.RunUpdate{Scenario: &keep.Record{ID: "plain", Test: "TestBackup", Dir: "/legacy"}})
	r.update(keep.RunUpdate{Scenario: &keep.Record{ID: "own", Test: "TestBackup/size=1", Dir: "/elsewhere", Timeout: "0s"}})
	if len(library.inbox) != 1 || library.inbox[0].ID != "own" {
		t.Errorf("it was told of %+v", library.inbox)
	}
}
