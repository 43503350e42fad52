package loop

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

type hold struct {
	keep.Hold
	granted bool
	answer  chan error
}

// Hold returns once h is granted. The caller must call release.
func (l *Loop) Hold(ctx context.Context, h keep.Hold) (release func(), err error) {
	claim := &hold{Hold: h, answer: make(chan error, 1)}
	l.mu.Lock()
	l.holds = append(l.holds, claim)
	l.mu.Unlock()
	signal(l.wake)
	release = func() {
		l.mu.Lock()
		l.holds = slices.DeleteFunc(l.holds, func(other *hold) bool { return other == claim })
		l.mu.Unlock()
		signal(l.wake)
	}
	select {
	case err = <-claim.answer:
	case <-ctx.Done():
		err = ctx.Err()
	case <-l.life.Done():
		err = context.Cause(l.life)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Restart replaces the operator's process by another of the same release, and returns when that
// is ready. It is for the holder of an Alone hold.
func (l *Loop) Restart(ctx context.Context) error {
	return l.askAsHolder(ctx, Request{restart: true})
}

func (l *Loop) askAsHolder(ctx context.Context, r Request) error {
	status, err := l.ask(ctx, r)
	if err == nil && status.Problem != nil {
		return status.Problem
	}
	return err
}

// held reports whether any hold is granted.
func (l *Loop) held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.holds, func(h *hold) bool { return h.granted })
}

// admit answers the holds that it can, and returns the cause of a round if the operator has to
// change its profile. behind says that the disk is ahead of the release.
//
// A scenario that fits beside those that run goes ahead of those that wait, which groups a
// suite by profile. A suite is finite, so no one starves.
func (l *Loop) admit(behind bool) (next cause, due bool) {
	problem, recovering := l.board.obstacle()
	l.mu.Lock()
	defer l.mu.Unlock()
	var inRun, busy, alone bool
	for _, h := range l.holds {
		inRun, busy, alone = inRun || h.granted && h.Run, busy || h.granted && !h.Run, alone || h.granted && h.Alone
	}
	var waiting []*hold
	l.holds = slices.DeleteFunc(l.holds, func(h *hold) (refused bool) {
		var err error
		switch _, known := l.profiles[h.Profile]; {
		case h.granted, h.Run && behind:
			return false
		case h.Profile != "" && !known && l.release != nil:
			err = unknownProfile(h.Profile, l.profiles)
		case !h.Run && l.release != nil && (h.Profile != l.profile || alone || h.Alone && busy || recovering):
			waiting = append(waiting, h)
			return false
		// A test that is started by hand may be just what the person at the debugger is waiting for.
		case problem != nil && (h.Run || problem.Stage != StageDebugger):
			err = problem
		default:
			h.granted, busy, alone = true, busy || !h.Run, alone || h.Alone
		}
		h.answer <- err
		return err != nil
	})

	wanted := ""
	if len(waiting) > 0 {
		wanted = waiting[0].Profile
	}
	// Within a run, the next scenario may well want the same profile again.
	if busy || wanted == l.profile || len(waiting) == 0 && inRun {
		return cause{}, false
	}
	if l.profile = wanted; wanted == "" {
		return cause{why: whyDefaultProfile, interrupt: true}, true
	}
	return cause{why: whyProfile + wanted, interrupt: true}, true
}

func unknownProfile(name string, profiles map[string]config.Profile) error {
	text := fmt.Sprintf("there is no profile %q under `profiles` in %s", name, config.FileName)
	if near, ok := phrase.Nearest(name, slices.Sorted(maps.Keys(profiles))); ok {
		text += fmt.Sprintf("; did you mean %q?", near)
	}
	return &Problem{Stage: StageConfig, Message: text}
}

// heldAlone reports whether a scenario has the operator to itself.
func (l *Loop) heldAlone() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.holds, func(h *hold) bool { return h.granted && h.Alone })
}

// wanted is the last good release, or the version that a scenario has asked for, with the present profile.
func (l *Loop) wanted() *deploy.Release {
	release := *cmp.Or(l.pinned, l.release)
	release.Profile = l.profiles[l.profile]
	if objects, ok := release.ProfileObjects[l.profile]; ok {
		release.Objects = objects
	}
	return &release
}
