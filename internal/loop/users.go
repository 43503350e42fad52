package loop

import (
	"slices"
	"sync"
)

// users decides how long a loop lives. A user is an `up` or a `test` that has joined it. The loop
// ends with its last user, unless it has been detached. The zero value counts the command that
// started the loop, which has yet to join.
type users struct {
	mu     sync.Mutex
	joined []int
	// tests are those of joined that are a `test`.
	tests  []int
	lastID int
	// starterSettled is set once the command that started the loop has joined or gone.
	starterSettled bool
	detached       bool
	// ended is set once the last user has gone. Nobody can join after that.
	ended bool
	// watched is set once an `up` has joined.
	watched bool
}

// join adds a user, and returns its ID. It reports false if the loop is ending.
func (u *users) join(starter, watches bool) (id int, ok bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ended {
		return 0, false
	}
	u.lastID++
	u.joined = append(u.joined, u.lastID)
	if !watches {
		u.tests = append(u.tests, u.lastID)
	}
	u.starterSettled, u.watched = u.starterSettled || starter, u.watched || watches
	return u.lastID, true
}

// leave removes a user, and reports whether the loop must end. With unlessLast, a user whose
// leaving would end the loop stays, and gets the same report.
func (u *users) leave(id int, unlessLast bool) (last bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(u.joined), func(other int) bool { return other == id })
	last = len(others) == 0 && u.starterSettled && !u.detached
	if !last || !unlessLast {
		u.joined, u.ended = others, last
		u.tests = slices.DeleteFunc(u.tests, func(test int) bool { return test == id })
	}
	return last
}

// starterGone reports whether the loop must end, now that its starter will not join any more.
func (u *users) starterGone() (last bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.starterSettled = true
	u.ended = len(u.joined) == 0 && !u.detached
	return u.ended
}

// detach lets the loop outlive its users. It reports false if the loop is ending.
func (u *users) detach() (ok bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.detached = !u.ended
	return u.detached
}

// forSaves reports whether an `up` has joined, so that the loop no longer serves tests alone.
func (u *users) forSaves() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.watched
}

// testing reports whether a `test` is among the users.
func (u *users) testing() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.tests) > 0
}
