package tap

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// controller-runtime's default backoff after a failed reconcile.
const (
	firstBackoff = 5 * time.Millisecond
	lastBackoff  = 1000 * time.Second
)

// failure is a reconcile that returned an error.
type failure struct {
	controller, namespace, name string
	reason                      string
}

// logField matches a text field in zap's, slog's and klog's formats.
func logField(name string) *regexp.Regexp {
	return regexp.MustCompile(`(?:^|[\s{,])"?(?:` + name + `)"?\s*[:=]\s*("(?:[^"\\]|\\.)*"|[^\s",{}]+)`)
}

var failureFields = []*regexp.Regexp{logField("controller"), logField("namespace"), logField("name"), logField("error|err")}

// parseFailure reads controller-runtime's line about a failed reconcile.
func parseFailure(line string) (failure, bool) {
	if !strings.Contains(line, "Reconciler error") {
		return failure{}, false
	}
	values := make([]string, len(failureFields))
	for i, field := range failureFields {
		if m := field.FindStringSubmatch(line); m != nil {
			if values[i] = m[1]; m[1][0] == '"' {
				values[i], _ = strconv.Unquote(m[1])
			}
		}
	}
	return failure{controller: values[0], namespace: values[1], name: values[2], reason: values[3]}, true
}

// failures are the reconciles of the present process that may be waiting for a retry. The
// metrics do not show those, so their backoff is worked out from the log.
type failures struct {
	// logged counts all that the log has told of.
	logged  int
	waiting map[failure]*retry
}

type retry struct {
	reason string
	count  int
	at     time.Time
	// retried is set once the operator has been seen to work on the object again.
	retried bool
}

// due is when the retry will have been queued, with a margin.
func (r *retry) due() time.Time {
	backoff := min(firstBackoff<<min(r.count-1, 20), lastBackoff)
	return r.at.Add(backoff + backoff/10 + 50*time.Millisecond)
}

func (f *failures) add(failed failure, at time.Time) {
	f.logged++
	reason := failed.reason
	failed.reason = ""
	if strings.HasPrefix(reason, "terminal error") {
		delete(f.waiting, failed)
		return
	}
	if f.waiting == nil {
		f.waiting = map[failure]*retry{}
	}
	r := f.waiting[failed]
	// Long after its retry was due, that retry has succeeded, and the backoff starts again. Taking
	// it to go on when it has not only makes Settle wait longer.
	if r == nil || at.Sub(r.due()) > time.Minute {
		r = &retry{}
		f.waiting[failed] = r
	}
	r.reason, r.count, r.at, r.retried = reason, r.count+1, at, false
}

// wrote takes a write to a failed object, begun after the failure, as its retry. If that fails
// too, its line follows before the worker is idle.
func (f *failures) wrote(w Write, began time.Time) {
	for failed, r := range f.waiting {
		if w.Refusal == "" && !w.Bookkeeping() && failed.namespace == w.Namespace && failed.name == w.Name && began.After(r.at) {
			r.retried = true
		}
	}
}

// concerns reports whether it is in the namespace, or of a cluster-scoped object named after it.
func (f failure) concerns(namespace string) bool {
	return f.namespace == namespace || f.namespace == "" && strings.Contains(f.name, namespace)
}

// settled is pending for an operator that has been idle since. The retries that were due have
// then succeeded, so their backoff starts again.
func (f *failures) settled(namespace string, since time.Time) error {
	if err := f.pending(namespace, since); err != nil {
		return err
	}
	maps.DeleteFunc(f.waiting, func(failed failure, _ *retry) bool { return failed.concerns(namespace) })
	return nil
}

// pending describes a failed reconcile that concerns the namespace, and whose retry has yet to be queued.
func (f *failures) pending(namespace string, now time.Time) error {
	for failed, r := range f.waiting {
		if now.Sub(r.due()) > time.Hour {
			delete(f.waiting, failed)
		}
		if failed.concerns(namespace) && !r.retried && now.Before(r.due()) {
			return fmt.Errorf("controller %s has failed to reconcile %s %d times, and waits to try again: %s", failed.controller, failed.name, r.count, r.reason)
		}
	}
	return nil
}
