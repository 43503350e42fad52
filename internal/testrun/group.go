package testrun

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// group is some trials that run side by side. They share a hold that keeps all other scenarios out. A crash hits the whole
// operator, so those that want one wait at their points until all have arrived: each then meets one crash, at its own point.
type group struct {
	api.Group
	server *Server
	// killed is set once the process at which the trials waited has gone.
	killed atomic.Bool

	mu sync.Mutex
	// holds are by profile.
	holds map[string]*sharedHold
	// done has the numbers of the trials that have arrived or left, and waiting the faults of those that have arrived.
	done    map[int]bool
	waiting []*faults
	crashed bool
}

// sharedHold is one hold of the loop for any number of users. mu is held while the first waits for it.
type sharedHold struct {
	mu      sync.Mutex
	users   int
	release func()
}

func newGroup(s *Server, settings api.Group) *group {
	return &group{Group: settings, server: s, holds: map[string]*sharedHold{}, done: map[int]bool{}}
}

// hold is the holder for the group's scenarios.
func (g *group) hold(ctx context.Context, h Hold) (release func(), err error) {
	g.mu.Lock()
	if g.holds[h.Profile] == nil {
		g.holds[h.Profile] = &sharedHold{}
	}
	shared := g.holds[h.Profile]
	g.mu.Unlock()

	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.users == 0 {
		h.Alone = true
		shared.release, err = g.server.Loop.Hold(ctx, h)
		if err != nil {
			return nil, err
		}
	}
	shared.users++
	return func() {
		shared.mu.Lock()
		defer shared.mu.Unlock()
		shared.users--
		if shared.users == 0 {
			shared.release()
		}
	}, nil
}

// arrive adds a trial that has reached its crash, unless the group has had its crash. The caller must then begin one in f.
func (g *group) arrive(number int, f *faults) (inTime bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.crashed {
		return false
	}
	if len(g.waiting) == 0 {
		time.AfterFunc(g.Wait, func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.crash()
		})
	}
	g.waiting = append(g.waiting, f)
	g.count(number)
	return true
}

// leave says that a trial will not arrive, and reports whether the group has yet to have its crash.
func (g *group) leave(number int) (inTime bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	inTime = !g.crashed
	g.count(number)
	return inTime
}

// count crashes the operator if this trial is the last that the others wait for. The caller holds g.mu.
func (g *group) count(number int) {
	g.done[number] = true
	if len(g.done) >= g.Size && len(g.waiting) > 0 {
		g.crash()
	}
}

// crash kills and restarts the operator, only once. The caller holds g.mu.
func (g *group) crash() {
	if g.crashed {
		return
	}
	g.crashed = true
	go func() {
		err := g.server.Tap.Kill(g.server.life, config.FirstOperator)
		g.killed.Store(true)
		restart(g.waiting, config.FirstOperator, err)
	}()
}

// alive reports whether the process at which the trials wait may still be running.
func (g *group) alive() bool { return !g.killed.Load() }
