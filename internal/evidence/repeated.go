package evidence

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/nsset"
)

const (
	// minRepeats leaves out the error that a healthy operator meets once or twice on its way.
	minRepeats = 3
	// conflict is in the API server's refusal of a write from a stale cache. The next reconcile clears that.
	conflict = "the object has been modified"
)

// varying matches the words, such as ports and request IDs, that differ between repeats of one error.
var varying = regexp.MustCompile(`\w*\d\w*`)

// ErrorKinds returns a digest of each kind of reconcile error that a log has for the namespaces. They are the same in every run.
func ErrorKinds(lines []string, namespaces nsset.Set, secrets *Redactor) (kinds []string) {
	for _, line := range lines {
		if r, ok := logline.ParseReconcile(line); ok && r.Error != "" && (r.Namespace == "" || slices.Contains(namespaces, r.Namespace)) {
			kinds = append(kinds, errorKind(r, namespaces, secrets))
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func errorKind(r logline.Reconcile, namespaces nsset.Set, secrets *Redactor) string {
	text := secrets.textOrWithheld(Scope{Namespaces: namespaces}.Anonymiser("", "")(r.Error))
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(r.Controller+" "+varying.ReplaceAllString(text, ""))))
}

// RepeatedError returns the reconcile error that an operator's log has most often for one object, redacted, or nil.
// The object is in one of the namespaces. Failing that it is cluster-scoped, since those have no known owner.
// Errors of the usual ErrorKinds are left out.
func RepeatedError(lines []string, namespaces nsset.Set, secrets *Redactor, usual ...string) *api.ReconcileError {
	type tally struct {
		logline.Reconcile
		kind  string
		count int
	}
	var tallies []tally
	for _, line := range lines {
		r, ok := logline.ParseReconcile(line)
		switch {
		case !ok || r.Namespace != "" && !slices.Contains(namespaces, r.Namespace):
		case r.Succeeded:
			tallies = slices.DeleteFunc(tallies, func(t tally) bool { return t.Request == r.Request })
		case r.Error != "" && !strings.Contains(r.Error, conflict):
			next := tally{r, varying.ReplaceAllString(r.Error, ""), 1}
			if i := slices.IndexFunc(tallies, func(t tally) bool { return t.Request == r.Request && t.kind == next.kind }); i >= 0 {
				next.count += tallies[i].count
				tallies[i] = next
			} else {
				tallies = append(tallies, next)
			}
		}
	}
	tallies = slices.DeleteFunc(tallies, func(t tally) bool {
		return t.count < minRepeats || slices.Contains(usual, errorKind(t.Reconcile, namespaces, secrets))
	})
	if len(tallies) == 0 || secrets.unread != nil {
		return nil
	}
	most := slices.MaxFunc(tallies, func(a, b tally) int {
		return cmp.Or(min(len(a.Namespace), 1)-min(len(b.Namespace), 1), a.count-b.count)
	})
	return &api.ReconcileError{
		Message: fmt.Sprintf("%.2000s", secrets.Text(most.Error)), Count: most.count, Controller: most.Controller,
		Object: strings.TrimPrefix(most.Namespace+"/"+secrets.Name(most.Name), "/"),
	}
}
