package scenario

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/remove"
	"github.com/devloop-k8s/devloop/internal/shim"
	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
	"github.com/devloop-k8s/devloop/internal/testproxy"
)

// leftovers is the record of what a suite creates in one iteration, which the suite's proxies share.
type leftovers struct {
	run       *run
	suite     string
	scenarios []Scenario
	// quiet leaves out the note of what was removed.
	quiet bool

	once    sync.Once
	record  *leftover.Record
	proxies *testproxy.Suite
	err     error
}

// open removes what the suite's earlier runs left, on its first call.
func (l *leftovers) open(ctx context.Context) (*testproxy.Suite, error) {
	l.once.Do(func() {
		r := l.run
		runs := func(name string) bool {
			return slices.ContainsFunc(l.scenarios, func(s Scenario) bool { return s.recordedName() == name })
		}
		l.record, l.err = leftover.Begin(ctx, r.cluster, l.suite, runs)
		if l.err != nil {
			return
		}
		if l.record.Stuck != nil {
			r.notice(fmt.Sprintf("cannot remove all that earlier runs of %s left: %v", l.suite, l.record.Stuck))
		} else if len(l.record.Removed) > 0 && !l.quiet {
			r.notice(fmt.Sprintf("removed what earlier runs of %s left: %s", l.suite, strings.Join(phrase.Few(remove.Describe(l.record.Removed), 3), ", ")))
		}
		l.proxies, l.err = testproxy.NewSuite(r.cluster, l.record)
		if l.err == nil {
			l.proxies.NotKind = r.status.Cluster.Provider != config.ProviderKind
		}
	})
	return l.proxies, l.err
}

func (l *leftovers) close() {
	if l.record != nil {
		_ = l.record.Close() // Every line has been written already.
	}
}

// access is what one process gets in order to use the cluster: a namespace, a proxy and stand-ins for programs. That of
// an envtest suite has only its hold, and that of a library package only the stand-ins.
// It is the proxy's testproxy.Runner.
type access struct {
	job *job
	// scenario has the process's own values in its args and env.
	scenario Scenario
	env      []string
	// dir is a private folder for the process's files.
	dir, kubeconfig string
	home            home
	// own is the process's hold. A setup or teardown has none, but may have namespaces to keep.
	own  *hold
	keep []string

	proxy *testproxy.Proxy
	// shims is set after the proxy has started, since the stand-ins need its kubeconfig.
	shims  atomic.Pointer[shim.Folder]
	server *testhook.Server
	hook   atomic.Pointer[testhook.Process]
	// test is the hold of the test that is running. It is nil between tests, as in TestMain or BeforeSuite.
	test atomic.Pointer[hold]
}

// open begins a scenario, or with setup a process that runs several, and returns its access. The caller must end
// access.own, and call close.
func (j *job) open(ctx context.Context, s Scenario, setup bool) (*access, error) {
	// Leftovers go first, so that their removal counts for no timeout and meets no fault.
	if s.inCluster() {
		if _, err := j.leftovers.open(ctx); err != nil {
			return nil, err
		}
	}
	h, err := j.begin(ctx, s, api.Begin{Setup: setup})
	if err != nil {
		return nil, err
	}
	a := &access{job: j, own: h}
	if !setup {
		a.enter(h)
	}
	if err := a.equip(ctx, s, h.Grant); err != nil {
		h.end(ctx, &Result{Name: s.Name, Status: NotRun})
		a.close()
		return nil, err
	}
	return a, nil
}

// equip starts the proxy, writes the stand-ins, and sets the environment.
func (a *access) equip(ctx context.Context, s Scenario, grant api.Grant) (err error) {
	j, r := a.job, a.job.run
	if !s.inCluster() {
		a.scenario = s.expanded("", cmp.Or(grant.Kubeconfig, r.cluster.Kubeconfig))
		a.env = j.environment(a.scenario, grant, cmp.Or(grant.Kubeconfig, r.cluster.Kubeconfig))
		a.home, err = newHome(ctx, s.source, a.env, "")
		a.env = append(a.env, a.home.env...)
		return err
	}
	proxies, err := j.leftovers.open(ctx)
	if err != nil {
		return err
	}
	a.dir, err = r.tempDir()
	if err != nil {
		return err
	}
	a.kubeconfig = filepath.Join(a.dir, "kubeconfig")
	a.scenario = s.expanded(grant.Namespace, a.kubeconfig)
	a.env = append(j.environment(a.scenario, grant, a.kubeconfig), "KUBECACHEDIR="+filepath.Join(a.dir, "cache"))
	a.proxy, err = proxies.Start(a, a.kubeconfig, grant.Namespace)
	if err != nil {
		return err
	}
	return a.confine(ctx)
}

// confine adds the stand-ins and the home directory to the environment, once the process has its kubeconfig.
func (a *access) confine(ctx context.Context) (err error) {
	r := a.job.run
	a.home, err = newHome(ctx, a.scenario.source, a.env, a.kubeconfig)
	if err != nil {
		return err
	}
	a.env = append(a.env, a.home.env...)
	shims, err := shim.New("", shim.Options{Self: r.Self, CacheDir: r.CacheDir, Project: r.Project, Cluster: r.status.Cluster,
		CertManager: r.certManager, Env: a.env, UserEnv: r.Env})
	if err == nil {
		a.shims.Store(shims)
		a.env = append(a.env, shims.Env...)
	}
	return err
}

// listen serves some connections of package testhook at a time, and returns the environment with which they are made.
func (a *access) listen(connections int, connected func(*testhook.Process) testhook.Handler) (env []string, err error) {
	a.server, err = testhook.Listen(connections, func(p *testhook.Process) (agent.Setup, testhook.Handler) { return agent.Setup{}, connected(p) })
	if err != nil {
		return nil, err
	}
	return append(slices.Clone(a.env), a.server.Env()), nil
}

// enter says which test the process's requests belong to.
func (a *access) enter(h *hold) { a.test.Store(h) }

// leave is called when a test has ended. If that has failed, it keeps the test's objects from whatever runs next.
func (a *access) leave(ctx context.Context, h *hold) {
	a.enter(nil)
	if a.proxy == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	if err := a.proxy.Keep(ctx, testproxy.State{Scenario: h.name, Keep: h.kept(false), KeepObjects: true}); err != nil {
		a.job.run.notice(err.Error())
	}
}

// end sends the result of a hold to the loop, and adds the loop's record to it.
func (a *access) end(ctx context.Context, h *hold, result *Result) api.Record {
	record := h.end(ctx, result)
	a.leave(ctx, h)
	a.job.entry.keep(h.kept(false))
	a.flush()
	if missesDeployment(result.Status, a.job.run.status.Cluster, a.Deploys) {
		a.job.run.notice("the embedded cluster has no Deployment or pod of the operator; if the failed test needs them, use `--cluster kind`")
	}
	return record
}

// missesDeployment reports whether a test may have failed because it has deployed the operator, as far as it knows, on
// a cluster that runs no pods.
func missesDeployment(status Status, cluster api.Cluster, deploys func() int) bool {
	return status == Failed && !cluster.RunsPods() && deploys() > 0
}

// flush passes on the notes of the steps that were skipped.
func (a *access) flush() {
	shims := a.shims.Load()
	if shims == nil {
		return
	}
	if a.proxy != nil {
		a.proxy.Flush()
	}
	for _, step := range shims.Skipped() {
		a.job.run.notice(fmt.Sprintf("skipped `%s`: %s", step.Command, step.Reason))
	}
}

// disconnect returns once nothing of a process that has ended is still being served. It may be called again.
func (a *access) disconnect() {
	if a.server != nil {
		a.server.Close()
	}
	if a.proxy != nil {
		a.proxy.Close()
	}
}

func (a *access) close() {
	a.disconnect()
	a.flush()
	if shims := a.shims.Load(); shims != nil {
		_ = shims.Remove()
	}
	a.home.remove()
	// The run's folder is removed later in any case.
	_ = os.RemoveAll(a.dir)
}

// BeforeWrite holds a write while the operator cannot see it, and then finds out whether the test has failed.
func (a *access) BeforeWrite(ctx context.Context, deleting bool) (testproxy.State, error) {
	test := a.test.Load()
	h := cmp.Or(test, a.own)
	if h == nil {
		return testproxy.State{Keep: a.keep, KeepObjects: true}, nil
	}
	var failure *agent.Failure
	err := h.awaitOperator(ctx)
	if p := a.hook.Load(); p != nil && err == nil {
		failure, err = p.Failed(ctx, deleting)
	}
	if deleting && test != nil && failure == nil && err == nil && a.job.trial() > 0 {
		test.checkpoint(ctx)
	}
	state := testproxy.State{Keep: h.kept(failure != nil), KeepObjects: failure == nil || !failure.Shared}
	if test != nil {
		state.Scenario = test.name
	}
	return state, err
}

// Uses tells the loop of a namespace to which the process writes.
func (a *access) Uses(ctx context.Context, namespace string, made bool) {
	if h := cmp.Or(a.test.Load(), a.own); h != nil {
		h.use(ctx, api.Use{Namespace: namespace, Made: made})
	}
}

// Deploys counts the skipped steps that would have deployed the operator.
func (a *access) Deploys() int {
	if shims := a.shims.Load(); shims != nil {
		return shims.Deploys()
	}
	return 0
}

// Note adds a note of the proxy to the run.
func (a *access) Note(scenario, text string) {
	if scenario != "" {
		text = scenario + ": " + text
	}
	a.job.run.notice(text)
}
