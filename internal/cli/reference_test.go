package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

const referenceHead = `<!-- Written by "make docs" from the commands' own help. -->
# Commands

Results go to standard output, and progress to standard error. The exit status is 0 for success, 1 if the work failed,
2 for a wrong command line or configuration, and 130 after an interrupt. Every command takes:
`

var referenceEscapes = strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`)

func flagTable(flags *pflag.FlagSet) (table string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		placeholder, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + strings.ReplaceAll(placeholder, "|", `\|`))
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if usage = referenceEscapes.Replace(usage); !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			usage += " (default `" + f.DefValue + "`)"
		}
		table = cmp.Or(table, "\n| Flag | Effect |\n|---|---|\n") + fmt.Sprintf("| `%s` | %s |\n", name, usage)
	})
	return table
}

func reference() string {
	root := (&app{}).rootCommand()
	root.InitDefaultCompletionCmd()
	text := referenceHead + flagTable(root.PersistentFlags())
	for _, cmd := range root.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		use, about := cmd.Use, cmp.Or(cmd.Long, cmd.Short+".")
		if cmd.Name() == "completion" {
			use, about = "completion bash|zsh|fish", "Print the script that gives a shell [completion](install.md#completion)."
		}
		text += fmt.Sprintf("\n## %s\n\n```\ndevloop %s\n```\n\n%s\n", cmd.Name(), use, strings.TrimSpace(about))
		if cmd.Example != "" {
			text += "\n```sh" + strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n") + "\n```\n"
		}
		text += flagTable(cmd.LocalFlags())
	}
	return text
}

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/commands.md"
	if *update {
		must(t, os.WriteFile(path, []byte(reference()), 0o644))
	}
	committed, err := os.ReadFile(path)
	must(t, err)
	if diff := gocmp.Diff(string(committed), reference()); diff != "" {
		t.Errorf("docs/commands.md is out of date; run `make docs`:\n%s", diff)
	}
}
