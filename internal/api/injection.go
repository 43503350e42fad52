package api

import (
	"fmt"
	"slices"
	"time"
)

// SweepKind is a kind of fault, as --sweep names it.
type SweepKind string

// The kinds.
const (
	SweepCrash SweepKind = "crash"
	SweepError SweepKind = "error"
	SweepStale SweepKind = "stale"
)

// SweepKinds lists them all.
var SweepKinds = []SweepKind{SweepCrash, SweepError, SweepStale}

// Injection is what happens to the operator at one of its writes. It is the first part of a Point.
type Injection string

// The injections.
const (
	CrashBefore Injection = "before"
	CrashAfter  Injection = "after"
	// Conflict has the API server refuse the write because the object has changed, and ServerError for a failure of its own.
	Conflict    Injection = "conflict"
	ServerError Injection = "refused"
	// LostAnswer makes the write, and tells the operator that it timed out.
	LostAnswer Injection = "lost"
	// StaleCache keeps the write from the operator's watches until the next reconcile has run.
	StaleCache Injection = "stale"
)

// Injections lists them all.
var Injections = []Injection{CrashBefore, CrashAfter, Conflict, ServerError, LostAnswer, StaleCache}

var injections = map[Injection]struct {
	kind   SweepKind
	moment Moment
	phrase string
}{
	CrashBefore: {SweepCrash, Before, "a crash just before"},
	CrashAfter:  {SweepCrash, After, "a crash just after"},
	Conflict:    {SweepError, Before, "a conflict at"},
	ServerError: {SweepError, Before, "a server error at"},
	LostAnswer:  {SweepError, After, "the answer lost to"},
	StaleCache:  {SweepStale, After, "a stale cache after"},
}

// Kind returns the sweep that tries the injection.
func (i Injection) Kind() SweepKind { return injections[i].kind }

// Moment says whether the write has been made when the injection takes effect.
func (i Injection) Moment() Moment { return injections[i].moment }

// At describes the injection at a write, as in "a crash just after: create secrets key".
func (i Injection) At(write string) string { return injections[i].phrase + ": " + write }

// CanMeet reports whether a real API server could do this at a step. Only a write with a resource version can conflict,
// and only a resource that the operator watches has a cache.
func (i Injection) CanMeet(step Step) bool {
	return (i != Conflict || step.Conditional) && (i != StaleCache || step.Watched)
}

// ParseSweepKinds reads the values of --sweep.
func ParseSweepKinds(words []string) (kinds []SweepKind, err error) {
	if len(words) == 0 {
		words = []string{""}
	}
	for _, word := range words {
		if !slices.Contains(SweepKinds, SweepKind(word)) {
			return nil, fmt.Errorf("%.80q is not a kind of fault; name one or more of crash, error and stale, as in --sweep crash,error", word)
		}
		kinds = append(kinds, SweepKind(word))
	}
	return kinds, nil
}

// Injected is the fault that a sweep has given a scenario.
type Injected struct {
	Point string `json:"point"`
	// Text says what happened at which write, and Replay is a command that repeats it.
	Text   string    `json:"text"`
	Replay string    `json:"replay,omitempty"`
	Time   time.Time `json:"time"`
}
