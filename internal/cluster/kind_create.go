package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	kindcluster "sigs.k8s.io/kind/pkg/cluster"
	kindexec "sigs.k8s.io/kind/pkg/exec"
	kindlog "sigs.k8s.io/kind/pkg/log"

	"github.com/devloop-k8s/devloop/internal/config"
)

// finishCreation returns the given nodes if their creation finished. Otherwise it removes them and creates new ones.
func (k *kindCluster) finishCreation(ctx context.Context, nodes []node) ([]node, origin, error) {
	if len(nodes) > 0 {
		from, finished, err := k.engine.creationFinished(ctx, nodes)
		if err != nil || finished {
			return nodes, from, err
		}
		k.o.progressf(ctx, "the creation of the kind cluster %s was interrupted; removing what it left", k.o.Config.Name)
		if err := removeKind(k.engine, k.o.Config.Name); err != nil {
			return nil, origin{}, err
		}
	}
	nodes, err := k.create(ctx)
	return nodes, k.origin, err
}

func (k *kindCluster) create(ctx context.Context) ([]node, error) {
	name := k.o.Config.Name
	if hasLoadBalancer(k.config) && len(name) > config.MaxBalancedClusterName {
		return nil, fmt.Errorf("the cluster name %s has %d characters, and kind's host names leave room for %d with several control planes; "+
			"shorten or remove cluster.name, and %s", name, len(name), config.MaxBalancedClusterName, adviceDown)
	}
	if err := errors.Join(ctx.Err(), removeRecord(k.o.StateDir)); err != nil {
		return nil, err
	}
	if err := writeRecord(k.o.StateDir, record{Info: k.Info()}); err != nil {
		return nil, err
	}
	// kind always merges into a kubeconfig. Give it a scratch one, because a lock left there would block the next run.
	scratch := filepath.Join(k.o.StateDir, "kind-create")
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o700)); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	k.o.progressf(ctx, "creating the kind cluster %s on %s", name, k.engine.name)
	var warnings []error
	logger := stepLogger{
		step: func(step string) { k.o.progressf(ctx, "%s", step) },
		warn: func(warning string) {
			k.o.progressf(ctx, "kind warns: %s", warning)
			warnings = append(warnings, errors.New("kind had warned: "+warning))
		},
	}
	failure := k.engine.kind(logger).Create(name,
		kindcluster.CreateWithV1Alpha4Config(k.config.DeepCopy()),
		kindcluster.CreateWithKubeconfigPath(filepath.Join(scratch, "kubeconfig")),
		// After a failure kind deletes by name, and so could delete another process's cluster of the same name.
		kindcluster.CreateWithRetain(true))

	uncancelled := context.WithoutCancel(ctx)
	nodes, err := k.engine.nodes(uncancelled, name)
	if failure == nil {
		if err != nil {
			return nil, err
		}
		return nodes, k.engine.markFinished(uncancelled, nodes, k.origin)
	}
	if err == nil && madeFor(k.o.Checkout, nodes...) {
		nodes, err = nil, removeKind(k.engine, name)
	}
	if err == nil && len(nodes) == 0 {
		err = removeRecord(k.o.StateDir)
	}
	what := name
	if k.o.Config.KindConfig != "" {
		what += " from " + k.o.Config.KindConfig
	}
	return nil, errors.Join(fmt.Errorf("create the kind cluster %s: %w", what, withOutput(failure)), errors.Join(warnings...), err)
}

func (k *kindCluster) warnIfChanged(ctx context.Context, from origin) {
	if k.warned || from == k.origin {
		return
	}
	k.warned = true
	what := "kind config"
	if from.Image != k.origin.Image {
		what = "node image"
	}
	k.o.progressf(ctx, "the %s has changed since the cluster %s was created; to apply it, run `devloop down`, which deletes the cluster",
		what, k.o.Config.Name)
}

// stepLogger is a logger for kind that passes on its warnings and the start of each step.
type stepLogger struct {
	kindlog.NoopLogger
	step, warn func(string)
}

func (l stepLogger) Warn(message string) { l.warn(strings.TrimSpace(message)) }

func (l stepLogger) Warnf(format string, args ...any) { l.Warn(fmt.Sprintf(format, args...)) }

func (l stepLogger) V(level kindlog.Level) kindlog.InfoLogger {
	if level > 0 {
		return kindlog.NoopInfoLogger{}
	}
	return l
}

func (stepLogger) Enabled() bool { return true }

func (l stepLogger) Infof(format string, args ...any) { l.Info(fmt.Sprintf(format, args...)) }

func (l stepLogger) Info(message string) {
	text, begins := strings.CutPrefix(strings.TrimSpace(message), "•")
	text = strings.Trim(strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return -1
		}
		return r
	}, text), " .")
	if begins && text != "" {
		l.step(strings.ToLower(text[:1]) + text[1:])
	}
}

// withOutput adds the failed command's output, which kind's errors leave out.
func withOutput(err error) error {
	failed := kindexec.RunErrorForError(err)
	if failed == nil || len(failed.Output) == 0 {
		return err
	}
	return fmt.Errorf("%w\n%s", err, lastLines(string(failed.Output)))
}
