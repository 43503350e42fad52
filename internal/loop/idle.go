package loop

import (
	"cmp"
	"time"

	"github.com/devloop-k8s/devloop/internal/deploy"
)

const (
	// pingInterval is how often an idle loop asks whether the cluster is still there.
	pingInterval = 5 * time.Second
	// retryInterval spaces attempts after a failure that may clear by itself.
	retryInterval = 10 * time.Second
)

// idle waits for a reason to run a round.
func (l *Loop) idle(last Outcome, retry <-chan time.Time) cause {
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for justEnded := true; ; justEnded = false {
		// Taken before the look at the disk, so that no request is answered from an older look.
		requests, testing := l.pending()
		files := l.maker.inputs.changed(false)
		if next, due := l.decide(requests, testing, files, justEnded && last == Failed); due {
			return next
		}
		l.board.idle(len(files) > 0, l.held(), l.profile)
		for woken := false; !woken; {
			select {
			case <-l.life.Done():
				return cause{}
			case <-l.maker.inputs.watcher.C():
				woken = true
			case <-l.wake:
				woken = true
			case <-l.board.lost:
				return cause{why: "the operator's pod went away", repair: true}
			case <-retry:
				return cause{why: "another try", repair: true}
			case <-l.board.freed:
				woken = true
			case <-ping.C:
				if l.deployer != nil && l.deployer.Ping(l.life) != nil {
					return cause{why: "the cluster stopped answering", repair: true}
				} else if l.deployer != nil && access(l.Root) != l.access {
					return cause{why: "the files in .devloop were damaged", repair: true, make: true}
				}
			}
		}
	}
}

// decide answers what needs no round, and returns the cause of the next one. testing says that
// a test is waiting to start, and justFailed spares an insistent request from repeating a
// failure that it was waiting for.
func (l *Loop) decide(requests []*request, testing bool, files []string, justFailed bool) (next cause, due bool) {
	held, behind := l.held(), len(files) > 0
	if l.pinned != nil && !l.heldAlone() {
		l.pinned, l.converged = nil, false
		return cause{why: whyWorkingVersion, interrupt: true}, true
	}
	var settled []*request
	for _, r := range requests {
		switch {
		case r.restart:
			return cause{why: whyRestart}, true
		case r.version != nil:
			return cause{why: whyVersion + cmp.Or(*r.version, "on disk")}, true
		case !behind && !r.switches() && !r.Confirm && (!r.Insist || justFailed || held):
			settled = append(settled, r)
		case !held:
			return cause{why: whyReload, files: files, make: true}, true
		case !r.told:
			r.told = true
			l.board.Notice("scenarios are running; the reload follows when they have ended")
		}
	}
	l.answer(settled)
	if behind && !held && (testing || !l.board.current().Paused) {
		return cause{files: files, make: true}, true
	}
	switch status := l.board.current(); {
	case l.deferred && !held && !status.Debug.busy():
		return cause{why: "the debugger let go"}, true
	case l.converged && status.Operator.State == deploy.Running && l.deployer != nil && l.release == l.started && l.unmade == nil && l.deployer.Unfinished():
		return cause{why: "the operator is ready for the rest of the manifests"}, true
	}
	return l.admit(behind)
}
