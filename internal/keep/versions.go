package keep

import (
	"context"
	"errors"
)

const (
	// PathSwitch follows PathScenarios + "/" + Grant.ID. It takes a Switch from a scenario that
	// runs alone, and answers with its Record when that version is ready.
	PathSwitch = "/switch"
	// EnvUpgradeFrom is the version that `devloop test --upgrade-from` names.
	EnvUpgradeFrom = "DEVLOOP_UPGRADE_FROM"
	// Passing is a label selector for the namespaces of scenarios that are running or are being removed.
	Passing = labelState + " in (" + stateRunning + "," + stateRemoving + ")"
)

// Switch asks for another version of the operator, until the scenario ends.
type Switch struct {
	// Version is a git ref or an entry of `versions`; empty is the working version.
	Version string `json:"version,omitempty"`
}

func (s *Server) switchVersion(ctx context.Context, sc *scenario, to Switch) (Record, error) {
	sc.work.Lock()
	record := sc.record
	sc.work.Unlock()
	if !sc.begin.Alone || record.Outcome != "" {
		return record, errors.New("only a scenario that is running alone may switch the operator's version, since others would be disturbed")
	}
	err := s.Loop.Switch(ctx, to.Version)
	// A failure's evidence should name the build that it happened on.
	sc.work.Lock()
	defer sc.work.Unlock()
	sc.record.Build = s.Loop.State().Build
	return sc.record, err
}
