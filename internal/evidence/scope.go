package evidence

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/nsset"
)

// clockSlack allows for a cluster whose clock is behind this machine's.
const clockSlack = 5 * time.Second

// Scope says which objects are a scenario's, and so which Secrets to hide in one kind of file. Hiding every
// short word of every Secret that ever existed would leave little to read.
type Scope struct {
	// Namespaces are the scenario's, or none for the report of a whole run.
	Namespaces nsset.Set
	// Foreign are those of them that were there before. Only what has been written since Version counts in them.
	Foreign []string
	// Since is when the scenario's process or the run began, and Version the cluster's resource version then.
	Since   time.Time
	Version uint64
	// Compared is set for golden files and end states. They are compared between runs, so they must
	// not depend on the Secrets of other scenarios, except those in the namespaces of Process.
	Compared bool
	// Process holds the namespaces that the test's process has used, such as those of a suite's set-up.
	Process []string
}

// Own returns the namespaces that are not foreign.
func (sc Scope) Own() []string {
	return slices.DeleteFunc(slices.Clone(sc.Namespaces), func(name string) bool { return slices.Contains(sc.Foreign, name) })
}

// covers reports whether an object is in one of the namespaces, or is cluster-scoped and refers to one.
func (sc Scope) covers(o *unstructured.Unstructured) bool {
	belongsTo := func(namespaces nsset.Set) bool {
		return slices.Contains(namespaces, o.GetNamespace()) || o.GetNamespace() == "" && refersTo(o.Object, namespaces)
	}
	version, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64)
	// A restart makes the operator write to older objects, such as its Lease. Those must not differ in an end state.
	older := o.GetKind() == "Lease" || !sc.includes(o.GetCreationTimestamp().Time)
	return belongsTo(sc.Own()) || version > sc.Version && (!sc.Compared || !older) && belongsTo(sc.Foreign)
}

// includes reports whether a time, by the cluster's clock, may be after Since.
func (sc Scope) includes(at time.Time) bool { return at.After(sc.Since.Add(-clockSlack)) }

// where returns " in NAMESPACE", to follow an object's name, if there are several namespaces.
func (sc Scope) where(namespace string) string {
	if len(sc.Namespaces) < 2 || namespace == "" {
		return ""
	}
	return " in " + namespace
}

// Qualify puts the namespace and a slash before the name of an object that is in another than the first.
func (sc Scope) Qualify(namespace, name string) string {
	if slices.Index(sc.Namespaces, namespace) > 0 {
		return namespace + "/" + name
	}
	return name
}

// Anonymiser returns a function that replaces the names of the scenario's own namespaces, which may differ in every
// run. The first becomes before+after. A later one has its position, from 2, between the two.
func (sc Scope) Anonymiser(before, after string) func(text string) string {
	// A shorter name could be part of any word.
	const shortestDistinct = 6
	own := sc.Own()
	if len(own) == 0 {
		return func(text string) string { return text }
	}
	// If one name contains another, the longer must match first.
	slices.SortFunc(own, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for i, name := range own {
		own[i] = regexp.QuoteMeta(name)
		if len(name) < shortestDistinct {
			own[i] = `\b` + own[i] + `\b`
		}
	}
	names := regexp.MustCompile(strings.Join(own, "|"))
	return func(text string) string {
		return names.ReplaceAllStringFunc(text, func(name string) string {
			if i := slices.Index(sc.Namespaces, name); i > 0 {
				return before + strconv.Itoa(i+1) + after
			}
			return before + after
		})
	}
}
