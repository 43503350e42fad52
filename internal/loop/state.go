package loop

import (
	"fmt"
	"path/filepath"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// StateDir is where a project's state lives.
func StateDir(root config.Root) string { return filepath.Join(root.Path, config.StateDirName) }

// access is where the state folder leads other commands, and as whom; nothing if it is damaged. It
// leaves out what a user may well change in the kubeconfig, such as the namespace.
func access(root config.Root) string {
	info, recorded := cluster.Recorded(StateDir(root))
	if !recorded {
		return ""
	}
	client, err := kube.Connect(info.Kubeconfig)
	if err != nil {
		return ""
	}
	c := client.Config
	return fmt.Sprintf("%s %s %s %s %s %t", c.Host, c.CAData, c.CertData, c.KeyData, c.BearerToken, c.ExecProvider != nil)
}
