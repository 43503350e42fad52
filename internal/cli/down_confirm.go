package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// confirmDown asks a person, before anything has stopped, whether kept namespaces may go with the cluster.
func (a *app) confirmDown(ctx context.Context, root config.Root) error {
	if !a.interactive() {
		return nil
	}
	kept := loop.KeptNow(ctx, root)
	if len(kept) == 0 {
		return nil
	}
	question := "Delete the cluster?"
	if loop.Idle(root).Cluster.Shared() {
		question = "Remove them, and all else that devloop made in the cluster?"
	}
	a.progressf("These kept namespaces would go; their evidence stays:")
	for _, k := range kept {
		a.progressf("  %s, of %s", k.Namespace, k.Scenario)
	}
	_, _ = fmt.Fprint(a.Err, question, " [y/N] ")
	// A read of the terminal cannot be cancelled, so an interrupt leaves it to the process's end.
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.In).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answered:
		if answer != "y" && answer != "yes" {
			return errors.New("nothing was stopped or deleted; `devloop down --keep-cluster` stops the loop and leaves them")
		}
		return nil
	}
}
