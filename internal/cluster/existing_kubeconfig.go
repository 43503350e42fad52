package cluster

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
)

// source is how the user named an existing cluster.
type source struct {
	// File is an absolute path.
	File    string `json:"file"`
	Context string `json:"context"`
}

func (s source) String() string { return fmt.Sprintf("the context %s of %s", s.Context, s.File) }

func (o Options) source() (source, error) {
	s := source{File: o.Config.Kubeconfig, Context: o.Config.Context}
	if below, ok := strings.CutPrefix(s.File, "~/"); ok {
		s.File = filepath.Join(child.Getenv(o.Env, "HOME"), below)
	}
	// client-go would take the current context for a missing one.
	if !filepath.IsAbs(s.File) || s.Context == "" {
		return s, &config.Error{Reason: "an existing cluster needs cluster.kubeconfig and cluster.context; set both, and HOME if the path starts with ~/"}
	}
	return s, nil
}

// extract returns a kubeconfig with this context alone, which works from any folder. Certificates
// are copied into it; a token file and a credential plugin stay where they are, to be renewed there.
func (s source) extract() ([]byte, error) {
	refuse := func(format string, args ...any) ([]byte, error) {
		return nil, &config.Error{File: s.File, Reason: fmt.Sprintf(format, args...)}
	}
	file, err := clientcmd.LoadFromFile(s.File)
	if err != nil {
		return refuse("%v; set cluster.kubeconfig to a kubeconfig that kubectl can read", err)
	}
	entry := file.Contexts[s.Context]
	if entry == nil {
		return refuse("it has no context %q; set cluster.context to one of %q", s.Context, slices.Sorted(maps.Keys(file.Contexts)))
	}
	if user := file.AuthInfos[entry.AuthInfo]; user != nil && user.AuthProvider != nil {
		return refuse("the context %s logs in with the auth-provider %s, which writes to the kubeconfig; use an exec credential plugin", s.Context, user.AuthProvider.Name)
	}
	file.CurrentContext = s.Context
	for _, step := range []func(*clientcmdapi.Config) error{clientcmdapi.MinifyConfig, clientcmd.ResolveLocalPaths, clientcmdapi.FlattenConfig} {
		if err := step(file); err != nil {
			return refuse("the context %s: %v; repair it, or choose another in cluster.context", s.Context, err)
		}
	}
	if err := clientcmd.ConfirmUsable(*file, s.Context); err != nil {
		return refuse("the context %s: %v; repair it, or choose another in cluster.context", s.Context, err)
	}
	return clientcmd.Write(*file)
}
