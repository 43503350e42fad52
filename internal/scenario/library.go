package scenario

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/api"
)

const (
	// libraryParallel is the -test.parallel of a library package. It is high so that every scenario queues
	// in the loop, which knows their profiles and enforces Options.Parallel.
	libraryParallel = 1024
	// libraryGrace gives the e2e library time to fail a test that has timed out, so that the rest of its package keeps running.
	libraryGrace = 15 * time.Second
	// recordTimeout limits the wait for the loop's record of a test. Records arrive separately from the
	// test's output, and none arrives for a test that asked for no namespace.
	recordTimeout = 2 * time.Second
)

// librarySuite is the tests of a package that calls e2e.New. They run in one process, and each asks the loop for
// its namespace.
type librarySuite struct{ *goPackage }

// plan divides the parallel slots among the library packages. All other scenarios together count as one more package.
func (librarySuite) plan(r *run, chosen []Scenario) plan {
	packages, others := 0, 0
	for _, scenarios := range bySuite(r.Scenarios) {
		if scenarios[0].Kind == Library {
			packages++
		} else {
			others += len(scenarios)
		}
	}
	return plan{slots: max(1, (r.Parallel-min(others, r.Parallel/(packages+1)))/packages), serial: [][]Scenario{chosen}}
}

func (u librarySuite) execute(ctx context.Context, j *job) {
	r, parallel := j.run, libraryParallel
	if r.Drive != nil {
		parallel = 1
	}
	a := &access{job: j}
	defer a.close()
	if err := a.equipLibrary(ctx); err != nil {
		j.refuse(ctx, err)
		return
	}
	e := &libraryRun{job: j, log: j.goTranscript(u.binary), records: map[string]api.Record{}, granted: map[string]time.Duration{}, reported: map[string]Status{}}
	defer e.subscribe()()
	scenarios := slices.Clone(j.scenarios)
	scenarios[0] = a.scenario
	p := program{j.testCommand(u.binary, testArguments(scenarios, parallel)), a.env, u.Dir}
	frames, lastActivity := 0, r.clock.now()
	e.concludeAll(ctx, j.runProgram(ctx, p, e.log, func(p *process, end *ending) {
		if busy := e.collect(); busy || frames != e.log.progress() {
			frames, lastActivity = e.log.progress(), r.clock.now()
		}
		e.concludeEnded(ctx)
		if late, limit := e.overdue(lastActivity); limit > 0 {
			end.late, end.overdue = late, fmt.Sprint("timed out after ", limit)
			p.stop(syscall.SIGQUIT)
		}
	}))
}

// equipLibrary sets the environment of a library package. Its kubeconfig is a copy, since the stand-ins add contexts to it.
func (a *access) equipLibrary(ctx context.Context) error {
	j := a.job
	kubeconfig, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: j.run.cluster.Kubeconfig}).Load()
	if err == nil {
		a.dir, err = j.run.tempDir()
	}
	if err != nil {
		return err
	}
	a.kubeconfig = filepath.Join(a.dir, "kubeconfig")
	if err := clientcmd.WriteToFile(*kubeconfig, a.kubeconfig); err != nil {
		return err
	}
	a.scenario = j.scenarios[0].expanded("", a.kubeconfig)
	a.env = j.environment(a.scenario, api.Grant{}, a.kubeconfig)
	return a.confine(ctx)
}

// libraryRun is the process of a librarySuite.
type libraryRun struct {
	job *job
	// inbox holds the loop's new records. run.mu guards it.
	inbox []api.Record

	log *transcript
	// records holds the loop's record of each test, and granted the time on the run's clock when the test got its namespace.
	records map[string]api.Record
	granted map[string]time.Duration
	// reported holds the status of each scenario whose result has been emitted.
	reported map[string]Status
}

// subscribe makes the run put the loop's records of these tests in the inbox, until cancel is called.
func (e *libraryRun) subscribe() (cancel func()) {
	e.job.run.mu.Lock()
	defer e.job.run.mu.Unlock()
	e.job.run.libraries = append(e.job.run.libraries, e)
	return func() {
		e.job.run.mu.Lock()
		defer e.job.run.mu.Unlock()
		e.job.run.libraries = slices.DeleteFunc(e.job.run.libraries, func(other *libraryRun) bool { return other == e })
	}
}

// collect moves the inbox into records, and reports whether any scenario of the run has a namespace or waits for one.
func (e *libraryRun) collect() (busy bool) {
	e.job.run.mu.Lock()
	arrived, busy := e.inbox, e.job.run.busy
	e.inbox = nil
	e.job.run.mu.Unlock()
	for _, record := range arrived {
		e.addRecord(record)
	}
	return busy
}

func (e *libraryRun) addRecord(record api.Record) {
	if s, _ := e.job.scenario(record.Test); e.records[record.Test].ID != record.ID && e.reported[s.Test] == "" {
		e.granted[record.Test] = e.job.run.clock.now()
		e.job.emitFor(record.Test, Event{Type: EventRunning, Namespace: record.Namespace})
	}
	e.records[record.Test] = record
}

// overdue returns the timeout that has expired, or 0, and names the test that timed out. The package itself times out
// if no scenario has been active since lastActivity.
func (e *libraryRun) overdue(lastActivity time.Duration) (late []string, limit time.Duration) {
	first := e.job.scenarios[0]
	for test, record := range e.records {
		own, err := time.ParseDuration(record.Timeout)
		if err != nil {
			own = first.timeout()
		}
		if record.Outcome == "" && own > 0 && e.job.expired(e.granted[test], own+libraryGrace) {
			return []string{test}, own
		}
	}
	if e.job.expired(lastActivity, first.timeout()+libraryGrace) {
		return nil, first.timeout()
	}
	return nil, 0
}

// concludeEnded reports the tests that have ended while the process still runs.
// A test can print a fake result line, so the loop's record must agree. Other tests wait for concludeAll.
func (e *libraryRun) concludeEnded(ctx context.Context) {
	for _, s := range e.job.scenarios {
		if e.reported[s.Test] != "" || !e.log.hasEnded(s.Test) {
			continue
		}
		var outcomes []api.Outcome
		for test, record := range e.records {
			if topOf(test) == s.Test {
				outcomes = append(outcomes, record.Outcome)
			}
		}
		if len(outcomes) == 0 || slices.Contains(outcomes, "") {
			continue
		}
		result := e.log.verdict(s, e.job.iteration, ending{})
		if result.Status != NotRun && slices.Contains(outcomes, api.Failed) == (result.Status == Failed) && e.hasFinalRecords(result) {
			e.conclude(ctx, s, result)
		}
	}
}

// concludeAll reports the remaining results once the process has ended. It also corrects any result
// that later output contradicts, which can happen with -test.count.
func (e *libraryRun) concludeAll(ctx context.Context, end ending) {
	deadline := time.Now().Add(recordTimeout)
	for _, s := range e.job.scenarios {
		result := e.judge(s, end)
		for !e.hasFinalRecords(result) && time.Now().Before(deadline) {
			time.Sleep(tick / 4)
			result = e.judge(s, end)
		}
		if result.Status != e.reported[s.Test] {
			e.conclude(ctx, s, result)
		}
	}
	explained := slices.Contains(slices.Collect(maps.Values(e.reported)), Failed)
	if !end.clean && end.stopped == "" && !explained {
		e.job.run.addProblems(fmt.Sprintf("%s failed outside its tests: %s", e.job.scenarios[0].Package, e.log.outsideTests(end)))
	}
}

// judge returns a scenario's result after its process has ended, using the loop's latest records.
func (e *libraryRun) judge(s Scenario, end ending) Result {
	e.collect()
	for test, record := range e.records {
		if record.Outcome == "" || record.Outcome == api.Abandoned || end.debugged {
			end.active = append(end.active, test)
		}
	}
	return e.log.verdict(s, e.job.iteration, end)
}

// hasFinalRecords reports whether every record that is expected for a library scenario has arrived with its outcome.
func (e *libraryRun) hasFinalRecords(result Result) bool {
	for _, c := range result.Cases() {
		known := false
		for _, test := range append(ancestors(c.Test), c.Test) {
			record, ok := e.records[test]
			known = known || ok
			if ok && record.Outcome == "" {
				return false
			}
		}
		if !known && (c.Status == Failed || c.Status == Passed && e.job.run.Keep == api.KeepAll) {
			return false
		}
	}
	return true
}

// conclude adds the loop's records to a result, and emits it. It first sends the loop each failure,
// and each outcome that the test did not send itself.
func (e *libraryRun) conclude(ctx context.Context, s Scenario, result Result) {
	all := result.All()
	for i := range all {
		r := &all[i]
		record, ok := e.records[r.Test]
		if !ok {
			continue
		}
		if record.Outcome == "" || record.Outcome == api.Abandoned || r.Status == Failed {
			record = e.job.sendEnd(ctx, record, *r, all)
		}
		r.add(record)
	}
	result = all[0]
	result.Subtests = all[1:]
	// The testing package leaves parallel subtests out of their parent's duration.
	for _, sub := range result.Subtests {
		result.Seconds = max(result.Seconds, sub.Seconds)
	}
	e.reported[s.Test] = result.Status
	e.job.run.finish(result)
}
