package logline

import (
	"cmp"
	"regexp"
	"strings"
)

// Startup collects what the log says about the start of a controller-runtime manager. The zero value is ready to use.
type Startup struct {
	// WorkersStarted has a key for each controller that has begun to start.
	WorkersStarted map[string]bool
	// AwaitingLease is set while the operator waits to become the leader.
	AwaitingLease bool
	// ListForbidden is set once RBAC has refused one of the operator's lists.
	ListForbidden bool
	// MissingKind is a kind that the operator watches and the cluster lacks, such as "Widget of example.com/v1".
	MissingKind string
}

var (
	controllerName = regexp.MustCompile(`\bcontroller"?\s*[:=]\s*"?([\w.-]+)`)
	unknownKind    = regexp.MustCompile(`no matches for kind \\*"(\w+)\\*" in version \\*"([\w./-]+)`)
)

// Read takes the next line of the log.
func (s *Startup) Read(line string) {
	has := func(text string) bool { return strings.Contains(line, text) }
	workers := has("Starting workers")
	switch {
	// "Starting Controller" is no sign of controller-runtime: many operators that never log their workers write it too.
	case workers || has("Starting EventSource"):
		var name string
		if match := controllerName.FindStringSubmatch(line); match != nil {
			name = match[1]
		}
		if s.WorkersStarted == nil {
			s.WorkersStarted = map[string]bool{}
		}
		s.WorkersStarted[name] = s.WorkersStarted[name] || workers
	// The case of the first letter of these two messages depends on client-go's version.
	case has("ttempting to acquire leader lease"):
		s.AwaitingLease = true
	case has("uccessfully acquired lease"):
		s.AwaitingLease = false
	case has("is forbidden: ") && has("cannot list"):
		s.ListForbidden = true
	case has("no matches for kind"):
		if match := unknownKind.FindStringSubmatch(line); match != nil {
			s.MissingKind = match[1] + " of " + match[2]
		}
	}
}

// Request is an object in a controller's queue.
type Request struct {
	Controller, Namespace, Name string
}

// Reconcile is how one reconcile ended.
type Reconcile struct {
	Request
	// Succeeded is set for an empty result, and Failed for an error. Neither is set for a requeue.
	Succeeded, Failed bool
	// Retried is set if the object is now in backoff.
	Retried bool
	// Error is the error's text.
	Error string
}

const reconcilerError = "Reconciler error"

// ParseReconcile reads controller-runtime's line about the end of a reconcile. controller-runtime
// always logs errors, but logs the other results only at verbosity 5.
func ParseReconcile(line string) (r Reconcile, ok bool) {
	switch {
	case strings.Contains(line, reconcilerError):
		r.Failed = true
	case strings.Contains(line, "Reconcile successful"):
		r.Succeeded = true
	case strings.Contains(line, "Reconcile done, requeueing after"):
	case strings.Contains(line, "Reconcile done, requeueing"):
		r.Retried = true
	default:
		return r, false
	}
	fields := Fields(line)
	r.Request = Request{Controller: fields["controller"], Namespace: fields["namespace"], Name: fields["name"]}
	if r.Failed {
		r.Error = cmp.Or(fields["error"], fields["err"])
		r.Retried = !strings.Contains(r.Error, "terminal error")
	}
	return r, true
}

// PanicSource is the library that logged a recovered panic. Two of them may log the same panic.
type PanicSource int

const (
	// FromAPIMachinery is the line "Observed a panic".
	FromAPIMachinery PanicSource = iota
	// FromReconciler is the error that controller-runtime makes of a panic.
	FromReconciler
	// FromHTTPServer is net/http's line about a handler.
	FromHTTPServer
)

// Panic is a line about a panic that a library recovered from.
type Panic struct {
	Source PanicSource
	// Value is what was passed to panic.
	Value string
	// Namespace and Stack are empty if the line does not have them.
	Namespace, Stack string
}

var (
	// observedPanic does not match "Observed a panic in reconciler", which is followed by a crash.
	observedPanic  = regexp.MustCompile(`Observed a panic(?:: (.*)|["\t]|\s+\w+=|$)`)
	recoveredError = regexp.MustCompile(`panic: (.*) \[recovered\]`)
	servingPanic   = regexp.MustCompile(`http2?: panic serving \S+: (.*)`)
)

// ParsePanic reads a line about a recovered panic.
func ParsePanic(line string) (Panic, bool) {
	if !strings.Contains(line, "panic") {
		return Panic{}, false
	}
	fields := Fields(line)
	if match := observedPanic.FindStringSubmatch(line); match != nil {
		return Panic{
			Source:    FromAPIMachinery,
			Value:     cmp.Or(match[1], fields["panic"], "its value is not in the log"),
			Namespace: fields["namespace"],
			// klog writes "<" in place of a value that follows on lines of its own.
			Stack: strings.TrimPrefix(fields["stacktrace"], "<"),
		}, true
	}
	if match := recoveredError.FindStringSubmatch(line); match != nil && strings.Contains(line, reconcilerError) {
		return Panic{Source: FromReconciler, Value: match[1], Namespace: fields["namespace"]}, true
	}
	if match := servingPanic.FindStringSubmatch(line); match != nil {
		return Panic{Source: FromHTTPServer, Value: match[1]}, true
	}
	return Panic{}, false
}
