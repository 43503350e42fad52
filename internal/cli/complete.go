package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/timing"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// completeTimeout bounds how long the Tab key can hold up a shell.
const completeTimeout = 10 * time.Second

// words finds what may be typed in a project. It has no way to fail: a prompt is no place for errors.
type words func(context.Context, config.Root) []string

// addCompletions teaches the commands their arguments and their flags' values. Nothing here asks
// the cluster, or runs the project's code.
func (a *app) addCompletions(root *cobra.Command) {
	arguments := map[string]words{"test": a.scenarioNames, "inspect": failureNames, "clean": failureNames, "timings": timingNames}
	values := map[string]cobra.CompletionFunc{
		"mode":         choices(config.ModePod, config.ModeHost, config.ModeDebug),
		"reload":       choices(config.ReloadSwap, config.ReloadImage),
		"cluster":      choices(config.ProviderAuto, config.ProviderKind, config.ProviderEmbedded, config.ProviderExisting),
		"keep":         choices(keep.Policies...),
		"label":        listOf(a.completer(a.labelNames)),
		"upgrade-from": a.completer(a.versionNames),
		// With no ref to offer, the shell offers files.
		"compare": func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			refs, _ := a.completer(a.refNames)(cmd, args, typed)
			return refs, cobra.ShellCompDirectiveDefault
		},
	}
	_ = root.MarkPersistentFlagDirname("dir")
	for _, cmd := range root.Commands() {
		if find, ok := arguments[cmd.Name()]; ok {
			cmd.ValidArgsFunction = a.argumentCompleter(find)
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

func choices[T ~string](all ...T) cobra.CompletionFunc {
	var names []string
	for _, choice := range all {
		names = append(names, string(choice))
	}
	return cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) completer(find words) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		root, err := config.FindRoot(a.dir)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completeTimeout)
		defer cancel()
		// The shell's side takes a line for a word, and a tab for the start of its description.
		found := slices.DeleteFunc(find(ctx, root), func(word string) bool {
			return word == "" || !strings.HasPrefix(word, typed) || ui.OneLine(word) != word
		})
		slices.Sort(found)
		return slices.Compact(found), cobra.ShellCompDirectiveNoFileComp
	}
}

// argumentCompleter offers no word twice, and none beyond those that the command takes.
func (a *app) argumentCompleter(find words) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if cmd.ValidateArgs(append(slices.Clone(args), typed)) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		found, directive := a.completer(find)(cmd, args, typed)
		return slices.DeleteFunc(found, func(word string) bool { return slices.Contains(args, word) }), directive
	}
}

// listOf completes the last item of a list such as "slow,!fla".
func listOf(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		start := strings.LastIndexAny(typed, ",!") + 1
		found, directive := complete(cmd, args, typed[start:])
		for i := range found {
			found[i] = typed[:start] + found[i]
		}
		return found, directive
	}
}

func (a *app) scenariosOf(ctx context.Context, root config.Root) []scenario.Scenario {
	project, err := config.Load(root, config.Overrides{})
	if err != nil {
		return nil
	}
	all, _ := scenario.Glance(ctx, project, a.env)
	return all
}

func (a *app) scenarioNames(ctx context.Context, root config.Root) (names []string) {
	for _, s := range a.scenariosOf(ctx, root) {
		names = append(names, s.Name)
	}
	return names
}

func (a *app) labelNames(ctx context.Context, root config.Root) (names []string) {
	for _, s := range a.scenariosOf(ctx, root) {
		names = append(names, s.Labels...)
	}
	return names
}

func failureNames(_ context.Context, root config.Root) (names []string) {
	records, _ := keep.List(loop.StateDir(root))
	for _, r := range records {
		names = append(names, r.Scenario)
	}
	return names
}

func timingNames(_ context.Context, root config.Root) (names []string) {
	samples, _ := timing.Read(timing.Path(loop.StateDir(root)))
	for _, s := range samples {
		names = append(names, timingName(s))
	}
	return names
}

func (a *app) refNames(ctx context.Context, root config.Root) []string {
	refs, _ := git.Repository{Dir: root.Path, Env: a.env}.Refs(ctx)
	return refs
}

func (a *app) versionNames(ctx context.Context, root config.Root) []string {
	names := a.refNames(ctx, root)
	if project, err := config.Load(root, config.Overrides{}); err == nil {
		for name := range project.Versions {
			names = append(names, name)
		}
	}
	return names
}
