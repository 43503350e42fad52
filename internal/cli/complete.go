package cli

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/timing"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// completeTimeout limits how long the Tab key can block the shell.
const completeTimeout = 10 * time.Second

// wordSource lists the candidates for a completion. It returns no error, because a shell prompt cannot show one.
type wordSource func(context.Context, config.Root) []string

// completer provides shell completion. It never queries the cluster or runs the project's code, so it offers the specs
// of a Ginkgo suite as they were last listed.
type completer struct{ *environment }

// register adds completion of arguments and flag values to the subcommands of root.
func (c completer) register(root *cobra.Command) {
	arguments := map[string]wordSource{"test": c.scenarioNames, "inspect": failureNames, "clean": failureNames, "timings": timingNames}
	values := map[string]cobra.CompletionFunc{
		"mode":         choices(config.ModePod, config.ModeHost, config.ModeDebug),
		"reload":       choices(config.ReloadSwap, config.ReloadImage),
		"cluster":      choices(config.ProviderAuto, config.ProviderKind, config.ProviderEmbedded, config.ProviderExisting),
		"keep":         choices(api.Policies...),
		"operator":     c.complete(operatorNames),
		"level":        choices(logline.LevelNames...),
		"namespace":    c.complete(namespaceNames),
		"label":        c.completeLabels,
		"upgrade-from": c.complete(c.versionNames),
		// If no git ref matches, the shell offers files.
		"compare": func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			refs, _ := c.complete(c.refNames)(cmd, args, typed)
			return refs, cobra.ShellCompDirectiveDefault
		},
	}
	_ = root.MarkPersistentFlagDirname("dir")
	for _, cmd := range root.Commands() {
		if find, ok := arguments[cmd.Name()]; ok {
			cmd.ValidArgsFunction = c.completeArgument(find)
		} else if cmd.ValidArgs == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if complete, ok := values[flag.Name]; ok {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete)
			} else if placeholder, _ := pflag.UnquoteUsage(flag); placeholder != "" && placeholder != "FILE" {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.NoFileCompletions)
			}
		})
	}
}

// operatorNames asks the loop, since only a running one has operators to move.
func operatorNames(ctx context.Context, root config.Root) []string {
	status, _ := api.NewClient(root).Status(ctx)
	return status.Names()
}

// namespaceNames lists the namespaces that the operator's log names.
func namespaceNames(ctx context.Context, root config.Root) (names []string) {
	if events, err := api.NewClient(root).Events(ctx, api.Span{History: true}); err == nil {
		for e := range events {
			names = append(names, logline.Parse(e.Text).Namespace)
		}
	}
	return names
}

func choices[T ~string](all ...T) cobra.CompletionFunc {
	var names []string
	for _, choice := range all {
		names = append(names, string(choice))
	}
	return cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)
}

func (c completer) complete(find wordSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		root, err := config.FindRoot(c.dir)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completeTimeout)
		defer cancel()
		// The shell's script reads one word per line, and takes a tab as the start of a description.
		found := slices.DeleteFunc(find(ctx, root), func(word string) bool {
			return word == "" || !strings.HasPrefix(word, typed) || ui.OneLine(word) != word
		})
		slices.Sort(found)
		return slices.Compact(found), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeArgument omits the words that are already on the command line, and offers none if the command takes no more.
func (c completer) completeArgument(find wordSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if cmd.ValidateArgs(append(slices.Clone(args), typed)) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		found, directive := c.complete(find)(cmd, args, typed)
		return slices.DeleteFunc(found, func(word string) bool { return slices.Contains(args, word) }), directive
	}
}

// completeLabels completes the last item of a list such as "slow,!fla".
func (c completer) completeLabels(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	start := strings.LastIndexAny(typed, ",!") + 1
	found, directive := c.complete(c.labelNames)(cmd, args, typed[start:])
	for i := range found {
		found[i] = typed[:start] + found[i]
	}
	return found, directive
}

func (c completer) findScenarios(ctx context.Context, root config.Root) []scenario.Scenario {
	project, err := config.Load(root, config.Overrides{})
	if err != nil {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil
	}
	// Completion must download no modules. The scenarios' names do not depend on them.
	all, _ := scenario.Finder{Env: append(slices.Clone(c.env), "GOPROXY=off"), Self: self}.Find(ctx, project)
	return all
}

func (c completer) scenarioNames(ctx context.Context, root config.Root) (names []string) {
	for _, s := range c.findScenarios(ctx, root) {
		names = append(names, s.Name)
	}
	return names
}

func (c completer) labelNames(ctx context.Context, root config.Root) (names []string) {
	for _, s := range c.findScenarios(ctx, root) {
		names = append(names, s.Labels...)
	}
	return names
}

func failureNames(_ context.Context, root config.Root) []string {
	records, _ := evidence.List(root.StateDir())
	return scenariosOf(records)
}

func timingNames(_ context.Context, root config.Root) []string {
	samples, _ := timing.Read(timing.Path(root.StateDir()))
	return scenariosOf(timingRecords(samples))
}

func (c completer) refNames(ctx context.Context, root config.Root) []string {
	refs, _ := git.Repository{Dir: root.Path, Env: c.env}.Refs(ctx)
	return refs
}

func (c completer) versionNames(ctx context.Context, root config.Root) []string {
	names := c.refNames(ctx, root)
	if project, err := config.Load(root, config.Overrides{}); err == nil {
		names = slices.AppendSeq(names, maps.Keys(project.Versions))
	}
	return names
}
