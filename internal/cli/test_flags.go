package cli

import (
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// testFlags are the flags of `devloop test`.
type testFlags struct {
	list, failed, watch, debug, pod, update, down, json, verbose bool
	keep, shard, junit, markdown, upgradeFrom                    string
	parallel, count                                              int
	labels, axes                                                 []string
	loop                                                         loopFlags
	// race and cover ask for an instrumented operator.
	race  bool
	cover string
	// downLater marks the process that --down starts.
	downLater bool

	// These are for sweeps and stress runs.
	crashSweep, stress, failFast, resume bool
	faultAt                              string
	sweep, points, ignore                []string
	seed                                 uint64
	delay, patience                      time.Duration

	// given reports whether a flag is on the command line.
	given func(name string) bool
}

func (f *testFlags) register(flags *pflag.FlagSet) {
	f.given = flags.Changed
	flags.BoolVar(&f.list, "list", false, "list the scenarios, and run nothing")
	flags.BoolVar(&f.failed, "failed", false, "run only the scenarios that failed and have not passed since")
	flags.StringSliceVar(&f.labels, "label", nil, "run only the scenarios with this `LABEL`; !LABEL runs those without it")
	flags.StringSliceVar(&f.axes, "axis", nil, "run only the matrix combinations with this `AXIS=VALUE`")
	flags.StringVar(&f.shard, "shard", "", "run only shard `I/N`: every Nth scenario, from the Ith, or part of a sweep's points")
	flags.BoolVar(&f.watch, "watch", false, "run the scenarios again whenever the operator is reloaded or a test is edited")
	flags.BoolVar(&f.debug, "debug", false, "debug one scenario, by default the latest failure, and the operator")
	flags.BoolVar(&f.pod, "pod", false, "with --debug, debug the operator in its pod")
	flags.StringVar(&f.keep, "keep", string(api.KeepFailed), "which namespaces to keep: failed, all or none")
	flags.IntVar(&f.parallel, "parallel", scenario.DefaultParallel, "run up to `N` scenarios at once; if given, also specs and plain Go tests. A sweep runs up to 4 points")
	flags.IntVar(&f.count, "count", 1, "run each scenario `N` times")
	flags.BoolVar(&f.update, "update", false, "rewrite golden files")
	flags.BoolVar(&f.race, "race", false, "build the operator with the race detector, and fail at a data race")
	flags.StringVar(&f.cover, "cover", "", "write the operator's coverage to `FILE`, for go tool cover")
	flags.BoolVar(&f.down, "down", false, "run devloop down afterwards, unless the command line or the configuration is wrong")
	flags.StringVar(&f.junit, "junit", "", "write a JUnit report to `FILE`")
	flags.StringVar(&f.markdown, "markdown", "", "write the results as Markdown tables to `FILE`")
	flags.BoolVar(&f.json, "json", false, "print the report, or the list, as JSON")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "show the output of every scenario as it comes")
	flags.StringVar(&f.loop.cluster, "cluster", "", "unless devloop up is running, which cluster to use: auto, kind, embedded or existing")
	flags.StringVar(&f.loop.mode, "mode", "", "unless devloop up is running, where the operator runs: pod, host or debug")
	flags.StringVar(&f.loop.reload, "reload", "", "unless devloop up is running, how code reaches the pod: image or swap "+
		"(default image, but swap with --watch)")
	flags.StringVar(&f.upgradeFrom, "upgrade-from", "", "the git `REF`, or a name under 'versions' in .devloop.yaml, that upgrade scenarios start from")
	flags.StringSliceVar(&f.sweep, "sweep", nil, "rerun one scenario with a fault at each of the operator's writes; `KINDS` are crash, error and stale")
	flags.BoolVar(&f.crashSweep, "crash-sweep", false, "the same as --sweep crash")
	flags.StringVar(&f.faultAt, "fault-at", "", "replay one `POINT` of a sweep")
	flags.StringVar(&f.faultAt, "crash-at", "", "the same as --fault-at `POINT`")
	flags.StringArrayVar(&f.points, "points", nil, "in a sweep, try only the points that contain this `GLOB`")
	flags.BoolVar(&f.failFast, "fail-fast", false, "stop a sweep at its first finding")
	flags.BoolVar(&f.resume, "resume", false, "in a sweep, skip the points that have a verdict for this operator and test")
	flags.StringArrayVar(&f.ignore, "ignore", nil, "in a sweep, do not compare this field `PATH`, Kind/name or 'Kind/name PATH' in the final objects")
	flags.DurationVar(&f.patience, "patience", 0, "in a sweep, the `TIME` that a run may take (default 20s plus three times a run with no fault)")
	flags.BoolVar(&f.stress, "stress", false, "repeat one scenario or suite with the operator's API traffic delayed, "+
		"until it fails or has passed --count times (default 100)")
	flags.Uint64Var(&f.seed, "seed", 0, "with --stress, start from the delays of seed `N` (default a random one)")
	flags.DurationVar(&f.delay, "delay", 0, "with --stress, delay every watch event by this `TIME`, instead of using a seed")
	flags.BoolVar(&f.downLater, "down-later", false, "")
	_ = flags.MarkHidden("down-later")
}

func (f *testFlags) check() error {
	switch {
	case !slices.Contains(api.Policies, api.Policy(f.keep)):
		return usagef("--keep: %.80q is not one of failed, all and none", f.keep)
	case f.pod && !f.debugsOperator():
		return usagef("--pod needs --debug, and no --mode other than debug")
	case f.given("cover") && (f.cover == "" || f.cover[0] == '-'):
		return usagef("--cover needs the name of a file, as in --cover cover.out")
	case f.variant().Instrumented() && (f.list || f.debug || f.loop.mode == string(config.ModeDebug)):
		return usagef("--race and --cover cannot be combined with --list, --debug or --mode debug")
	case f.parallel < 1:
		return usagef("--parallel must be at least 1")
	case f.count < 1:
		return usagef("--count must be at least 1")
	}
	for _, pair := range f.axes {
		if settings := scenario.Combination(pair); len(settings) != 1 || settings[0].Value == "" {
			return usagef("--axis: %.80q is not of the form axis=value", pair)
		}
	}
	return nil
}

// variant returns how the code under test is built.
func (f *testFlags) variant() config.Variant {
	return config.Variant{Debug: f.debug, Race: f.race, Cover: f.cover != ""}
}

// debugsOperator reports whether --debug also covers the operator, which --mode can keep where it is.
func (f *testFlags) debugsOperator() bool {
	return f.debug && (f.loop.mode == "" || f.loop.mode == string(config.ModeDebug))
}

// faultModes has, for each flag that asks for faults, the flags of faultFlags that may go with it.
var faultModes = map[string][]string{
	"stress": {"seed", "delay", "count"}, "sweep": sweepFlags, "crash-sweep": sweepFlags, "fault-at": replayFlags, "crash-at": replayFlags,
}

var (
	replayFlags = []string{"ignore", "patience", "junit", "markdown"}
	sweepFlags  = append([]string{"points", "fail-fast", "resume", "shard", "parallel"}, replayFlags...)
	// faultFlags go with only some of the faultModes, or with none.
	faultFlags = slices.Concat(sweepFlags, []string{"seed", "delay", "count", "list", "failed", "watch", "debug", "update", "upgrade-from"})
)

// faultModes returns the flags that ask for a sweep, one point of a sweep, or a stress run.
func (f *testFlags) faultModes() []string {
	off := map[string]bool{"stress": !f.stress, "crash-sweep": !f.crashSweep}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(faultModes)), func(name string) bool { return !f.given(name) || off[name] })
}

func (f *testFlags) injectsFaults() bool { return len(f.faultModes()) > 0 }

// checkFaults checks the flags of sweeps and stress runs.
func (f *testFlags) checkFaults() error {
	modes := f.faultModes()
	switch {
	case len(modes) > 1:
		return usagef("--%s cannot be combined with --%s", modes[0], modes[1])
	case len(modes) == 1:
	case f.given("seed") || f.given("delay"):
		return usagef("--seed and --delay need --stress")
	case f.given("ignore") || f.given("patience"):
		return usagef("--ignore and --patience need --sweep or --fault-at")
	case f.given("points") || f.failFast || f.resume:
		return usagef("--points, --fail-fast and --resume need --sweep")
	default:
		return nil
	}
	if i := slices.IndexFunc(faultFlags, func(name string) bool { return f.given(name) && !slices.Contains(faultModes[modes[0]], name) }); i >= 0 {
		return usagef("--%s cannot be combined with --%s", modes[0], faultFlags[i])
	}
	switch {
	case f.given("seed") && f.given("delay"):
		return usagef("--delay takes the place of the seed's delays; give --seed or --delay")
	case f.given("delay") && f.delay <= 0, f.given("patience") && f.patience <= 0:
		return usagef("--delay and --patience must be above zero, like 300ms or 2m")
	}
	for _, text := range f.ignore {
		if err := evidence.CheckIgnore(text); err != nil {
			return usagef("--ignore: %w", err)
		}
	}
	return nil
}
