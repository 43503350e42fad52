package ginkgo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// listTimeout ends a dry run in which the code before RunSpecs waits for a cluster.
const listTimeout = 30 * time.Second

// Spec is a spec of a suite.
type Spec struct {
	// Text includes the texts of the spec's containers. ID is Text, with a suffix such as " (2)" for a repetition.
	// It is unique in the suite, and does not depend on lines.
	ID, Text string
	// Name is Text in lower case with hyphens, with a suffix such as "-2" if it would not be unique.
	Name string
	File string
	Line int
	// Labels include those of the containers and of the suite.
	Labels          []string
	Pending, Serial bool
	// Filtered means that Ginkgo skips the spec because of the user's filters, or of programmatic focus.
	Filtered bool
	// Ordered is the ID of the first spec of the outermost Ordered container that the spec is in, if any.
	Ordered string
}

// List returns the specs in the order of their files and lines, from a dry run of the compiled binary with the
// user's args and env. KUBECONFIG leads nowhere in that run, and none of the suite's nodes runs.
//
// TestMain often starts a cluster, so it runs only if it seems to decide which specs there are, or if the dry
// run fails without it. The code before RunSpecs is where Ginkgo's manual loads the data for generated specs, so it
// is left out only if it fails. The list can therefore be incomplete, which a Run notices.
//
// A suite that cannot be listed can still run as one plain Go test.
func (s Suite) List(ctx context.Context, binary string, args, env []string) ([]Spec, error) {
	attempts := []agent.Setup{{SkipMain: true}, {SkipMain: true, SkipBody: true}}
	if s.mainShapesTree {
		attempts = slices.Insert(attempts, 0, agent.Setup{})
	} else if s.hasMain {
		attempts = append(attempts, agent.Setup{})
	}
	var first error
	for _, setup := range attempts {
		setup.Suite, setup.DryRun, setup.Description, setup.Labels = s.Test, true, s.description, s.labels
		specs, err := s.dryRun(ctx, setup, binary, args, env)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err == nil {
			return specs, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, fmt.Errorf("list the Ginkgo specs in %s: %w", s.dir, first)
}

func (s Suite) dryRun(ctx context.Context, setup agent.Setup, binary string, args, env []string) ([]Spec, error) {
	scratch, err := os.MkdirTemp("", "devloop-list-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	var specs []Spec
	reports := map[string]agent.Report{}
	server, err := testhook.Listen(1, func(*testhook.Process) (agent.Setup, testhook.Handler) {
		return setup, testhook.Handler{
			Choose: func(tree agent.Tree) []string {
				specs = s.specsOf(tree)
				return idsOf(specs)
			},
			Ended: func(report agent.Report) { reports[report.Test] = report },
		}
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	env = append(slices.Clone(env), server.Env(), "PWD="+s.dir, "KUBECONFIG="+filepath.Join(scratch, "kubeconfig"))
	// The flag keeps the specs from running even if the agent never gets to see them.
	output, err := child.Group(ctx, s.dir, env, binary, slices.Concat(s.Args(), []string{"-ginkgo.dry-run"}, args)...).CombinedOutput()
	server.Close()
	// The exit status does not matter once the suite has reported: programmatic focus makes it 197, for example.
	suite, reported := reports[""]
	if !reported || suite.Node != "" || len(specs) == 0 {
		return nil, fmt.Errorf("%w\n%s", cmp.Or(err, errors.New("the dry run found no specs")), strings.TrimSpace(string(output)))
	}
	for i, spec := range specs {
		report := reports[spec.ID]
		specs[i].Labels = sets.List(sets.New(report.Labels...).Insert(suite.Labels...))
		specs[i].Pending, specs[i].Filtered, specs[i].Serial = report.State == "pending", report.State == "skipped", report.Serial
	}
	// Specs that are generated from a map come in another order each time, and shards must agree.
	groups := Groups(specs)
	slices.SortStableFunc(groups, func(a, b []Spec) int {
		return cmp.Or(cmp.Compare(a[0].File, b[0].File), cmp.Compare(a[0].Line, b[0].Line), cmp.Compare(a[0].Text, b[0].Text))
	})
	return slices.Concat(groups...), nil
}

// specsOf names the specs of a tree, and keeps their order.
func (s Suite) specsOf(tree agent.Tree) []Spec {
	var texts, slugs []string
	for _, leaf := range tree.Specs {
		words := strings.FieldsFunc(strings.ToLower(leaf.Text), func(r rune) bool { return !unicode.In(r, unicode.L, unicode.N, unicode.M) })
		texts, slugs = append(texts, cmp.Or(leaf.Text, "spec")), append(slugs, cmp.Or(strings.Join(words, "-"), "spec"))
	}
	ids, names := unique(texts, texts, "%s (%d)"), unique(slugs, texts, "%s-%d")
	specs, firsts := make([]Spec, len(ids)), map[int]string{}
	for i, leaf := range tree.Specs {
		if leaf.Ordered != 0 {
			firsts[leaf.Ordered] = cmp.Or(firsts[leaf.Ordered], ids[i])
		}
		specs[i] = Spec{ID: ids[i], Text: leaf.Text, Name: names[i], File: s.path(leaf.File), Line: leaf.Line, Ordered: firsts[leaf.Ordered]}
	}
	return specs
}

// unique numbers the repetitions among words, in the order of their keys and then of their positions.
// A word that occurs once stays as it is.
func unique(words, keys []string, format string) []string {
	order := make([]int, len(words))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(keys[a], keys[b]) })
	result, taken, count := slices.Clone(words), sets.New(words...), map[string]int{}
	for _, i := range order {
		word := words[i]
		for count[word]++; count[word] > 1; count[word]++ {
			result[i] = fmt.Sprintf(format, word, count[word])
			if !taken.Has(result[i]) {
				break
			}
		}
	}
	return result
}

// path restores the path of a file of the user's module, which -trimpath starts with the import path instead.
func (s Suite) path(file string) string {
	if rel, err := filepath.Rel(s.importPath, file); err == nil && file != "" && disk.Exists(filepath.Join(s.dir, rel)) {
		return filepath.Join(s.dir, rel)
	}
	return file
}

func idsOf(specs []Spec) []string {
	ids := make([]string, len(specs))
	for i, spec := range specs {
		ids[i] = spec.ID
	}
	return ids
}

// Groups splits specs, in the order of a list, into the units that a shard takes whole: each Ordered container,
// and each other spec.
func Groups(specs []Spec) (groups [][]Spec) {
	for i, spec := range specs {
		if i == 0 || spec.Ordered == "" || spec.Ordered != specs[i-1].Ordered {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], spec)
	}
	return groups
}
