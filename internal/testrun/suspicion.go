package testrun

import (
	"fmt"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// An error is a suspicion once it is still being repeated after suspectAfter. The log is read every suspicionInterval.
	suspectAfter      = 2 * time.Second
	suspicionInterval = time.Second
)

// suspect tells a scenario's run, once, of an error that the operator keeps repeating after the trial's fault, and that
// no clean run had. It decides nothing, since a correct operator may return errors while it waits.
func (s *Server) suspect(sc *scenario) {
	var first *api.ReconcileError
	var firstSeen time.Time
	for sleep.For(sc.connected, suspicionInterval) == nil {
		injected := sc.injector.result().injected
		if injected == nil {
			continue
		}
		namespaces := sc.usage.scope().Namespaces
		_, lines := logsAbout(namespaces, s.Loop.Log(injected.Time))
		repeated := evidence.RepeatedError(lines, namespaces, s.secrets.Known(sc.usage.ofProcess()), sc.trial.Usual...)
		switch {
		case repeated == nil || first == nil || repeated.Object != first.Object:
			first, firstSeen = repeated, time.Now()
		case time.Since(firstSeen) < suspectAfter:
			first = repeated
		case repeated.Count > first.Count:
			s.registry.tellRun(sc.run, fmt.Sprintf("suspicion at %s of %s, whose verdict is still to come: the operator keeps failing: %s",
				injected.Point, sc.name, repeated))
			return
		}
	}
}

// errorKinds returns the Errors of a scenario's Ending.
func errorKinds(sc *scenario) []string {
	s := sc.server
	namespaces := sc.usage.scope().Namespaces
	_, lines := logsAbout(namespaces, s.Loop.Log(sc.began))
	return evidence.ErrorKinds(lines, namespaces, s.secrets.Known(sc.usage.ofProcess()))
}
