package shim

import (
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

var (
	imageGoal   = regexp.MustCompile(`^((docker|podman|container|image)[-_](build|buildx|push)|(build|push)[-_]image)$`)
	deployGoal  = regexp.MustCompile(`^(un)?deploy$`)
	installGoal = regexp.MustCompile(`^(un)?install([-_]crds?)?$`)
	// A goal that creates a cluster is not skipped. It often writes a kubeconfig too, which kind's stand-in does.
	deleteGoal = regexp.MustCompile(`^((kind|cluster)[-_](down|delete|destroy)|(delete|destroy)[-_](kind|cluster))([-_]cluster)?$`)
	testGoal   = regexp.MustCompile(`(^|[-_])(tests?|e2e|check)($|[-_])`)
	// mayTest matches a command that may run tests. That includes make, whose stand-in decides for itself. Here and below,
	// NUL is a value that only make can work out.
	mayTest = regexp.MustCompile(`(go\S*|\x00|helm\S*) test\b|ginkgo|gotestsum|chainsaw|kuttl|bats|pytest|(test|e2e)[\w.-]*\.(sh|py)\b|\.test( |$)|\bmake\b`)
	// ownKind matches the path of a kind that is not looked up in PATH.
	ownKind = regexp.MustCompile(`/kind([-_]v?\d.*)?$`)
)

// goals decides which goals of the operator's Makefile, in dir, to skip. It reads the Makefile, because `make -n` is not
// safe: that runs every line that mentions $(MAKE), and every $(shell).
type goals struct {
	rules
	config.Makefile
	dir string
}

// skipped returns the decisions to skip a goal or, failing that, its prerequisites.
func (g goals) skipped(goal string, seen map[string]bool) (all []decision) {
	if seen[goal] {
		return nil
	}
	seen[goal] = true
	if d := g.decide(goal); d.reason != "" && !g.runsTests(goal, map[string]bool{}) {
		return []decision{d}
	}
	prerequisites, _ := g.Rule(goal)
	// A variable that is set for the goal may make a prerequisite do something else, such as build another image.
	if slices.ContainsFunc(prerequisites, func(word string) bool { return strings.Contains(word, "=") }) {
		return nil
	}
	for _, prerequisite := range prerequisites {
		all = append(all, g.skipped(prerequisite, seen)...)
	}
	return all
}

func (g goals) runsTests(goal string, seen map[string]bool) bool {
	if seen[goal] {
		return false
	}
	seen[goal] = true
	prerequisites, commands := g.Rule(goal)
	return testGoal.MatchString(goal) ||
		slices.ContainsFunc(commands, func(words []string) bool { return mayTest.MatchString(strings.Join(words, " ")) }) ||
		slices.ContainsFunc(prerequisites, func(prerequisite string) bool { return g.runsTests(prerequisite, seen) })
}

func (g goals) decide(goal string) decision {
	d := decision{words: []string{goal}}
	switch _, commands := g.Rule(goal); {
	case len(commands) == 0:
	case imageGoal.MatchString(goal):
		for _, words := range commands {
			at := slices.IndexFunc(words, func(word string) bool { return oneOf("docker podman nerdctl")(filepath.Base(word)) })
			a := parseEngine(words[min(at+1, len(words)):])
			if a.word(0) == "\x00" {
				// Only make can work out which engine this is.
				a = parseEngine(words[1:])
			}
			if a.word(0) == "build" && !g.buildsOperator(a, g.dir) || a.word(0) == "push" && !g.isOperatorImage(last(a.words)) {
				return decision{}
			}
			d.made.Images = append(d.made.Images, a.all("t", "tag")...)
		}
		d.reason = reasonImage
	case deleteGoal.MatchString(goal):
		d.reason = reasonCluster
	// `make install` may as well install a program.
	case deployGoal.MatchString(goal), installGoal.MatchString(goal) && slices.ContainsFunc(commands, deploys), g.onlyDeploysOperator(commands):
		d.reason = reasonDeployed
	}
	return d
}

// deploys reports whether a command or pipeline writes objects with kubectl or Helm.
func deploys(words []string) bool {
	at := slices.IndexFunc(words, func(word string) bool { return oneOf("kubectl oc helm")(filepath.Base(word)) })
	return at >= 0 && slices.ContainsFunc(words[at:], func(word string) bool { return writesObjects(word) || writesRelease(word) })
}

func (g goals) onlyDeploysOperator(commands [][]string) bool {
	commands = slices.DeleteFunc(commands, func(words []string) bool {
		return words[0] == "cd" || words[0] == "echo" && !slices.Contains(words, "|") || slices.Contains(words, "edit")
	})
	return every(commands, func(words []string) bool {
		return deploys(words) && slices.ContainsFunc(words, func(word string) bool { return g.isManifests(g.dir, word) })
	})
}

func runMake(ctx context.Context, c *call) error {
	a := parse(c.args, oneOf("C directory f file makefile I include-dir o old-file assume-old W what-if new-file assume-new E eval"))
	if a.all("v", "version", "h", "help") != nil {
		return c.pass()
	}
	dir := c.cwd
	for _, folder := range a.all("C", "directory") {
		dir = resolved(disk.Resolve(dir, folder))
	}
	wanted := slices.DeleteFunc(slices.Clone(a.words), func(word string) bool { return strings.Contains(word, "=") })
	g := goals{c.rules, config.ReadMakefile(dir, variables(c.env), variables(a.words)), dir}
	// The goals of any other Makefile, such as a test helper's, are not about the operator.
	if within(c.original(dir), c.Dir) && a.all("f", "file", "makefile", "n", "dry-run", "just-print", "q", "question") == nil {
		var done []string
		seen := map[string]bool{}
		for _, goal := range wanted {
			// A goal may push what the one before it has built.
			g.made = c.made
			for _, d := range g.skipped(goal, seen) {
				if err := c.skip(d); err != nil {
					return err
				}
				// With -o, make takes a target to be up to date.
				done, c.args = append(done, d.words[0]), append([]string{"-o", d.words[0]}, c.args...)
			}
		}
		if every(wanted, func(goal string) bool { return slices.Contains(done, goal) }) {
			return nil
		}
	}
	if standIn := filepath.Join(c.Folder, binFolder, "kind"); ownKind.MatchString(g.Value("KIND")) && !slices.Contains(wanted, "kind") {
		c.addArgs("-o", standIn, "KIND="+standIn)
	}
	if !c.isTracked(ctx, dir) {
		return c.pass()
	}
	if a.all("C", "directory") != nil {
		// runInCopy redirects only paths that have no symbolic links.
		c.addArgs("-C", dir)
	}
	return c.runInCopy(wanted)
}

// addArgs adds arguments that override the call's own.
func (c *call) addArgs(args ...string) {
	c.args = slices.Insert(c.args, slices.Index(append(slices.Clone(c.args), "--"), "--"), args...)
}
