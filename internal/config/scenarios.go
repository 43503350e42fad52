package config

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
)

// Scenarios is one source of scenarios: a suite, or a named command. Exactly one of Go, Envtest, Chainsaw, Kuttl and
// Command is set, and Suite says which.
type Scenarios struct {
	// Go and Envtest are package patterns relative to Project.Dir, such as ./test/e2e/..., and Tags are their build tags.
	Go, Envtest string
	Tags        []string
	// Chainsaw is a folder with tests in or below it. Kuttl is a folder of test cases, or the one with kuttl-test.yaml.
	Chainsaw, Kuttl string
	Name            string
	Command         []string
	// Setup runs before the entry's first scenario of a run, and Teardown after its last, in Project.Dir and with Env.
	Setup, Teardown []string
	Labels          []string
	Timeout         time.Duration `yaml:"-"`
	// Env and Args are as the user wrote them. Expand returns them for one scenario.
	Env  map[string]string
	Args []string
}

// SuiteKind is the kind of an entry of `scenarios`, spelled like the entry's key.
type SuiteKind string

// The kinds of entries.
const (
	SuiteGo       SuiteKind = "go"
	SuiteEnvtest  SuiteKind = "envtest"
	SuiteChainsaw SuiteKind = "chainsaw"
	SuiteKuttl    SuiteKind = "kuttl"
	SuiteCommand  SuiteKind = "command"
)

// IsGo reports whether entries of this kind name Go packages.
func (k SuiteKind) IsGo() bool { return k == SuiteGo || k == SuiteEnvtest }

// Suite returns the entry's kind and its target: a package pattern if the kind IsGo, the name of a command, and
// otherwise an absolute folder.
func (s Scenarios) Suite() (kind SuiteKind, target string) {
	switch {
	case s.Go != "":
		return SuiteGo, s.Go
	case s.Envtest != "":
		return SuiteEnvtest, s.Envtest
	case s.Chainsaw != "":
		return SuiteChainsaw, s.Chainsaw
	case s.Kuttl != "":
		return SuiteKuttl, s.Kuttl
	}
	return SuiteCommand, s.Name
}

// Expand returns a copy of the entry with $(DEVLOOP_NAMESPACE) and $(KUBECONFIG) replaced in Args and Env. Any other
// text stays as written, and so does a reference whose value is given as empty.
func (s Scenarios) Expand(namespace, kubeconfig string) Scenarios {
	values := map[string]string{"DEVLOOP_NAMESPACE": namespace, "KUBECONFIG": kubeconfig}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	// Each $$ is escaped, because a shell's process ID or a password must keep both dollars.
	expand := func(text string) string { return child.Expand(strings.ReplaceAll(text, "$$", "$$$$"), values) }
	s.Args, s.Env = slices.Clone(s.Args), maps.Clone(s.Env)
	for i, arg := range s.Args {
		s.Args[i] = expand(arg)
	}
	for name, value := range s.Env {
		s.Env[name] = expand(value)
	}
	return s
}
