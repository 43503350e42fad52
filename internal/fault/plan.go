package fault

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// sameReconcile is the gap in seconds below which two writes are taken to be parts of one piece of work.
const sameReconcile = 2

// point is one fault at one write, with what has become of it so far.
type point struct {
	api.Point
	test *sweptTest
	step step
	// order is its place among the writes. same is a point that it stands for too, if there is one.
	order int
	same  *point

	// tries counts the runs that have not reached it, or that have passed alone after it failed beside others. took is the time of all
	// its runs.
	tries int
	took  time.Duration
	// failedBeside is how it failed beside other runs. It is then tried alone.
	failedBeside *Failure
	// slow is set once a run was stopped while the operator was still making progress. It then gets twice the time.
	slow bool
}

func (p *point) id() string { return PointResult{Name: p.test.Name, Point: p.String()}.id() }

func (p *point) crashes() bool { return p.Fault.Kind() == api.SweepCrash }

// plan returns the points to try, in the order of their writes.
func (s Sweep) plan(tests []*sweptTest) ([]*point, error) {
	var all []*point
	for _, t := range tests {
		if s.At != nil {
			p := &point{Point: *s.At, test: t, step: step{Step: api.Step{Text: "a write that no clean run made"}}, order: len(all)}
			if i := t.stepAt(*s.At); i >= 0 {
				p.step = t.Steps[i]
			}
			all = append(all, p)
			continue
		}
		for _, step := range t.Steps {
			for _, injection := range api.Injections {
				if slices.Contains(s.Kinds, injection.Kind()) && injection.CanMeet(step.Step) {
					p := &point{Point: step.Point, test: t, step: step, order: len(all)}
					p.Fault = injection
					all = append(all, p)
				}
			}
		}
	}
	switch {
	case len(all) == 0 && slices.ContainsFunc(tests, func(t *sweptTest) bool { return len(t.Steps) > 0 }):
		return nil, fmt.Errorf("the operator watches nothing that it writes in %s, so it has no cache to be stale; sweep crash or error", s.Scenario.Name)
	case len(all) == 0:
		return nil, fmt.Errorf("the operator changed nothing in the namespace of %s, so there is no write to put a fault at; "+
			"choose a scenario that gives it work there", s.Scenario.Name)
	}
	chosen, err := filter(all, s.Only)
	return slices.DeleteFunc(withoutSame(chosen), func(p *point) bool { return !s.inShard(p) }), err
}

// filter returns the points that contain a match of any glob, or all if there are no globs.
func filter(all []*point, globs []string) ([]*point, error) {
	matched := map[*point]bool{}
	for _, glob := range globs {
		pattern, found := regexp.MustCompile(api.GlobRegexp(glob)), false
		var names []string
		for _, p := range all {
			names = append(names, p.String())
			if pattern.MatchString(p.String()) {
				matched[p], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("--points %.80q matches none of the points, which are:\n  %s", glob, strings.Join(phrase.Few(names, 200), "\n  "))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(p *point) bool { return len(globs) > 0 && !matched[p] }), nil
}

// withoutSame drops each crash after a write that leaves the same state as the crash before the next. The later one stays,
// because it also comes after anything outside Kubernetes that the operator has done unseen.
func withoutSame(points []*point) []*point {
	dropped := map[*point]bool{}
	for _, p := range points {
		next := p.step.Next
		next.Fault = api.CrashBefore
		i := slices.IndexFunc(points, func(other *point) bool { return other.test == p.test && other.Point == next })
		if p.Fault == api.CrashAfter && p.step.SameAsNext && i >= 0 {
			dropped[p], points[i].same = true, p
		}
	}
	return slices.DeleteFunc(points, func(p *point) bool { return dropped[p] })
}

// inShard goes by a point's name and not by its place, since the clean runs of two machines may differ by a write.
func (s Sweep) inShard(p *point) bool {
	return s.Shard.Count < 2 || int(crc32.ChecksumIEEE([]byte(p.id()))%uint32(s.Shard.Count)) == s.Shard.Index-1
}

// likeliestFirst orders points by how likely each is to be a finding. earlier names the findings of earlier sweeps.
func likeliestFirst(points []*point, earlier []string) []*point {
	score := func(p *point) int {
		if slices.Contains(earlier, p.id()) {
			return math.MaxInt
		}
		return p.likelihood()
	}
	return slices.SortedStableFunc(slices.Values(points), func(a, b *point) int { return cmp.Compare(score(b), score(a)) })
}

// likelihood is higher where a fault leaves work half done, and where a write does harm if it is made twice.
func (p *point) likelihood() (score int) {
	add := func(points int, condition bool) {
		if condition {
			score += points
		}
	}
	near := func(s step) bool { return s.Gap > 0 && s.Gap < sameReconcile }
	followsAnother := slices.ContainsFunc(p.test.Steps, func(s step) bool { return s.Next == p.step.Point && near(s) })
	made := p.Fault.Moment() == api.After
	add(3, made && near(p.step) || !made && followsAnother)
	// With no twin to stand for, the operator may have acted outside Kubernetes just before this write.
	add(1, p.Fault == api.CrashBefore && followsAnother && p.same == nil)
	add(2, p.Subresource != "status")
	add(1, p.Verb == "create" || p.Verb == "delete")
	add(2, made && p.Verb == "create" && strings.HasSuffix(p.Name, "*"))
	return score
}

// nextGroup takes the points that run next from a queue: its first, and up to width-1 others that can run beside that.
// Crashes wait for each other, so they are chosen close together in time, and no more than the operator has workers.
// A stale cache is stale in every namespace, so it could hold back the very event that another point needs.
func nextGroup(queue []*point, width int) (group, rest []*point) {
	first := queue[0]
	others := slices.DeleteFunc(slices.Clone(queue[1:]), func(p *point) bool {
		return p.test != first.test || p.Fault.Kind() != first.Fault.Kind() || p.failedBeside != nil
	})
	if first.crashes() {
		width = min(width, first.test.Workers)
		distance := func(p *point) float64 { return math.Abs(p.step.Seconds - first.step.Seconds) }
		slices.SortStableFunc(others, func(a, b *point) int { return cmp.Compare(distance(a), distance(b)) })
	}
	group = []*point{first}
	if first.test.Apart && first.failedBeside == nil && first.Fault != api.StaleCache && width > 1 {
		group = append(group, others[:min(len(others), width-1)]...)
	}
	return group, slices.DeleteFunc(slices.Clone(queue), func(p *point) bool { return slices.Contains(group, p) })
}
