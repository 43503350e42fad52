package scenario

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// suite is the scenarios of one kind in a package or folder, or one command, as one entry of the configuration runs
// them. It serves one run.
type suite interface {
	// prepare compiles the tests or finds their tool. changed is when a generator or a setup last wrote files, if one has.
	prepare(ctx context.Context, r *run, chosen []Scenario, changed time.Time) error
	// plan groups the chosen scenarios into processes. It may be called before prepare.
	plan(r *run, chosen []Scenario) plan
	// execute runs one of those processes, and reports a result for each of its scenarios.
	execute(ctx context.Context, j *job)
}

// plan says in which processes, and in which order, the scenarios of a suite run.
type plan struct {
	// name identifies the suite in the records of leftovers. Suites with the same turn run one after another.
	name, turn string
	// slots is how many of Options.Parallel the suite takes, without the further ones for concurrent processes.
	slots int
	// serial and concurrent hold the scenarios of each process. The serial ones run first, and alone in their suite.
	serial, concurrent [][]Scenario
	// limit is the most concurrent processes at once, or 0 for no other limit than Options.Parallel.
	limit int
}

// oneEach plans a process for each scenario.
func oneEach(name, turn string, chosen []Scenario, concurrent func(Scenario) bool) plan {
	p := plan{name: name, turn: turn, slots: 1}
	for _, s := range chosen {
		if concurrent(s) {
			p.concurrent = append(p.concurrent, []Scenario{s})
		} else {
			p.serial = append(p.serial, []Scenario{s})
		}
	}
	return p
}

// obstacle is why some scenarios cannot run. reason goes in the result of each, and problem once in the report.
type obstacle struct{ reason, problem string }

func (o *obstacle) Error() string { return o.problem }

// bySuite groups scenarios. Library packages come first, because each needs several of the parallel slots at once.
func bySuite(scenarios []Scenario) [][]Scenario {
	var library, others [][]Scenario
	for _, s := range scenarios {
		list := &others
		if s.Kind == Library {
			list = &library
		}
		i := slices.IndexFunc(*list, func(group []Scenario) bool {
			return group[0].suite == s.suite && group[0].variantSuffix() == s.variantSuffix()
		})
		if i < 0 {
			i, *list = len(*list), append(*list, nil)
		}
		(*list)[i] = append((*list)[i], s)
	}
	return append(library, others...)
}

// schedule runs the scenarios of a run, any number of times.
type schedule struct {
	run     *run
	entries entries
	// prepare holds a function for each suite that prepares it, only once. Its entry's setup must have run.
	prepare map[suite]func() error
}

func newSchedule(ctx context.Context, r *run, changed time.Time) *schedule {
	sc := &schedule{run: r, entries: entries{}, prepare: map[suite]func() error{}}
	for _, chosen := range bySuite(r.Scenarios) {
		first := chosen[0]
		e := sc.entries.add(r, chosen)
		sc.prepare[first.suite] = sync.OnceValue(func() error {
			if len(first.source.Setup) == 0 {
				return first.suite.prepare(ctx, r, chosen, changed)
			}
			return first.suite.prepare(ctx, r, chosen, e.ready)
		})
	}
	return sc
}

// warmUp prepares the suites that need no setup first. Their errors are reported when their turn comes.
func (sc *schedule) warmUp() {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, chosen := range bySuite(sc.run.Scenarios) {
		if len(chosen[0].source.Setup) == 0 {
			group.Go(sc.prepare[chosen[0].suite])
		}
		// Compile the first suite alone, or every suite would compile the shared dependencies.
		if i == 0 {
			_ = group.Wait()
		}
	}
	_ = group.Wait()
}

// planned is a suite's part in one iteration.
type planned struct {
	plan
	chosen []Scenario
}

// iterate runs each of the scenarios once. In the last iteration, it runs an entry's teardown after its last suite.
func (sc *schedule) iterate(ctx context.Context, scenarios []Scenario, iteration int, last bool) {
	var queues [][]planned
	for _, chosen := range bySuite(scenarios) {
		p := planned{chosen[0].suite.plan(sc.run, chosen), chosen}
		i := slices.IndexFunc(queues, func(queue []planned) bool { return p.turn != "" && queue[0].turn == p.turn })
		if i < 0 {
			i, queues = len(queues), append(queues, nil)
		}
		queues[i] = append(queues[i], p)
		sc.entries[chosen[0].source].pending.Add(1)
	}
	var running sync.WaitGroup
	defer running.Wait()
	slots := semaphore.NewWeighted(int64(sc.run.Parallel))
	for _, queue := range queues {
		taken := int64(slices.MaxFunc(queue, func(a, b planned) int { return a.slots - b.slots }).slots)
		if slots.Acquire(ctx, taken) != nil {
			taken = 0 // The run has been stopped, so the scenarios are only reported.
		}
		running.Go(func() {
			defer slots.Release(taken)
			for _, p := range queue {
				e := sc.entries[p.chosen[0].source]
				sc.runSuite(ctx, p, job{run: sc.run, entry: e, iteration: iteration}, slots)
				if e.pending.Add(-1) == 0 && last {
					e.tearDown(ctx)
				}
			}
		})
	}
}

// runSuite runs the processes of a suite, as copies of a job. The caller has the slots for one at a time.
func (sc *schedule) runSuite(ctx context.Context, p planned, template job, slots *semaphore.Weighted) {
	u := p.chosen[0].suite
	template.scenarios, template.leftovers = p.chosen, &leftovers{run: sc.run, suite: p.name, scenarios: p.chosen, quiet: template.iteration > 1}
	defer template.leftovers.close()
	err := ctx.Err()
	if err == nil {
		err = template.entry.setUp(ctx)
	}
	if err == nil {
		err = sc.prepare[u]()
	}
	if err != nil {
		template.refuse(ctx, err)
		return
	}
	execute := func(scenarios []Scenario) {
		j := template
		j.scenarios = scenarios
		if ctx.Err() != nil {
			j.refuse(ctx, ctx.Err())
		} else {
			u.execute(ctx, &j)
		}
	}
	for _, scenarios := range p.serial {
		execute(scenarios)
	}
	waiting := make(chan []Scenario, len(p.concurrent))
	for _, scenarios := range p.concurrent {
		waiting <- scenarios
	}
	close(waiting)
	work := func() {
		for scenarios := range waiting {
			execute(scenarios)
		}
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	wanted, stop := context.WithCancel(ctx)
	defer stop()
	for n := 1; n < len(p.concurrent) && n != p.limit; n++ {
		workers.Go(func() {
			if slots.Acquire(wanted, 1) == nil {
				defer slots.Release(1)
				work()
			}
		})
	}
	work()
}
