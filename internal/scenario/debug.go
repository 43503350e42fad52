package scenario

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// restartPatience is how long the end of a debugged run waits for an operator that is being restarted.
const restartPatience = 20 * time.Second

// LatestFailure returns the ID of the failed scenario that has the newest evidence, or "" if none of them has failed.
func LatestFailure(project *config.Project, scenarios []Scenario) (string, error) {
	failed, err := Failures(project, scenarios)
	if len(failed) == 0 {
		return "", err
	}
	// A failure whose evidence is missing or damaged can still be run.
	records, _ := evidence.List(stateDir(project))
	for _, r := range records {
		if i := slices.IndexFunc(failed, func(s Scenario) bool { return r.Of(s.Dir, s.Test) }); i >= 0 {
			return failed[i].ID, nil
		}
	}
	return failed[0].ID, nil
}

// DebugOperator puts the first operator under the debugger, unless it is there, by passing a request to move. Call it
// before Run, whose hold would keep the mode from changing. Afterwards call the returned function, even after an error:
// it restores the mode, unless an editor is still attached, and returns a note for the user or "".
func DebugOperator(ctx context.Context, client *api.Client, inPod bool, move func(api.Request) error) (back func() string, err error) {
	before, err := client.Status(ctx)
	if err != nil || before.Mode == config.ModeDebug {
		return func() string { return "" }, err
	}
	back = func() string { return restoreMode(context.WithoutCancel(ctx), client, before.Mode) }
	return back, move(api.Request{Mode: config.ModeDebug, Pod: inPod})
}

func restoreMode(ctx context.Context, client *api.Client, mode config.Mode) (note string) {
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	now, err := client.Status(ctx)
	// The status lists no editors between two processes, as when the operator returns to the default profile.
	for by := time.Now().Add(restartPatience); err == nil && now.Mode == config.ModeDebug && now.Debug.Address == "" && time.Now().Before(by); {
		_ = sleep.For(ctx, tick)
		now, err = client.Status(ctx)
	}
	switch {
	case err != nil, mode == "", now.Mode != config.ModeDebug && now.WantedMode != config.ModeDebug && now.Round == nil:
		return ""
	case len(now.Debug.Clients) > 0:
		return fmt.Sprintf("the operator stays under the debugger, since an editor is attached; `devloop mode %s` moves it back", mode)
	}
	if _, err := client.Sync(ctx, api.Request{Mode: mode}); err != nil {
		return fmt.Sprintf("cannot move the operator back to %s mode: %v", mode, err)
	}
	return fmt.Sprintf("the operator is back in %s mode", mode)
}

func (s Scenario) runsUnderDelve() bool { return s.IsSpec() || s.isGoTest() }

// worksInItsNamespace is false for the kinds whose tests make their own namespaces, which the proxy reports.
func (s Scenario) worksInItsNamespace() bool {
	return s.Kind == Library || s.Kind == Plain || s.Kind == Command
}

// debugsOperator reports whether an editor can attach to the first operator during a debugged run.
func (r *run) debugsOperator() bool { return r.Debug && r.status.Mode == config.ModeDebug }

func hasReadyEditor(o api.NamedOperator) bool { return o.Debug.EditorReady }

// announceDebugger says where editors attach. address is the test's, if it runs under Delve.
func (r *run) announceDebugger(address string) {
	s := r.Scenarios[len(r.Scenarios)-1]
	event := Event{Type: EventDebugger, Scenario: s.ID, Name: s.Name, Address: address}
	if r.debugsOperator() {
		event.OperatorAddress = cmp.Or(r.status.Debug.Address, r.Project.Operator.Debug.Address())
		if prefix := namespace.Prefix(s.recordedName()); s.worksInItsNamespace() {
			// Delve stops at a condition that it cannot evaluate, so the length is checked first.
			event.Text = fmt.Sprintf("len(req.Namespace) > %d && req.Namespace[:%[1]d] == %q", len(prefix), prefix)
		}
	}
	r.events.add(event)
}

// showCondition gives, once for each namespace, the condition of a breakpoint in Reconcile that stops only there.
func (r *run) showCondition(name string) {
	if !r.debugsOperator() || name == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.conditionShown, name) {
		r.conditionShown = append(r.conditionShown, name)
		r.events.add(Event{Type: EventCondition, Text: fmt.Sprintf("req.Namespace == %q", name)})
	}
}

// awaitEditor holds back a debugged scenario that is not written in Go, until an editor has continued an operator.
func (r *run) awaitEditor(ctx context.Context) error {
	if !r.Debug || r.Scenarios[0].runsUnderDelve() {
		return nil
	} else if !r.debugsOperator() {
		return fmt.Errorf("%s is not written in Go, so only the operator can be debugged, and that is not in debug mode; leave --mode out",
			r.Scenarios[0].Name)
	}
	r.announceDebugger("")
	for {
		status, err := r.loop.client.Status(ctx)
		if err != nil || status.Count(hasReadyEditor) > 0 {
			return err
		} else if err := sleep.For(ctx, tick); err != nil {
			return err
		}
	}
}

// followDebugger announces the Delve of a test's process, and starts the test if an editor has continued an operator instead.
func (j *job) followDebugger(ctx context.Context, end *ending) {
	r := j.run
	state, started := debug.ReadState(j.debugState())
	if started && !end.debugged {
		end.debugged = true
		r.announceDebugger(state.Address)
	}
	if !state.Waiting || !r.debugsOperator() {
		return
	}
	// Ignore an error: the run notices by itself that the loop has ended.
	if status, _ := r.loop.client.Status(ctx); status.Count(hasReadyEditor) > 0 {
		if err := debug.RunAlone(j.debugState()); err != nil {
			r.notice("cannot start the test without an editor: " + err.Error())
		}
	}
}
