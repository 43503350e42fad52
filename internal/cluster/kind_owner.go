package cluster

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
)

const (
	ownerFolder = "/etc/devloop/checkout"
	// originFile is written to every node when the creation has finished.
	originFile = "/kind/devloop-origin.json"
)

// ownerMount returns a mount that marks a node as the checkout's. A mount exists from the container's creation, and can be
// read while it is stopped. kind cannot add labels, so the checkout's path is encoded in the mount's target. The source is
// /dev/null, which every host and every engine's virtual machine has.
func ownerMount(checkout string) v1alpha4.Mount {
	const longestName = 200
	target := ownerFolder
	for part := range slices.Chunk([]byte(base64.RawURLEncoding.EncodeToString([]byte(checkout))), longestName) {
		target = path.Join(target, string(part))
	}
	return v1alpha4.Mount{HostPath: "/dev/null", ContainerPath: target, Readonly: true}
}

// owner returns the checkout that a cluster was made for, or "" if it was made by hand.
func owner(nodes []node) string {
	for _, n := range nodes {
		for _, mount := range n.Mounts {
			encoded, ok := strings.CutPrefix(mount.Destination, ownerFolder+"/")
			if !ok {
				continue
			}
			if checkout, err := base64.RawURLEncoding.DecodeString(strings.ReplaceAll(encoded, "/", "")); err == nil {
				return string(checkout)
			}
		}
	}
	return ""
}

// ownedCluster returns the name of the cluster that was made for the checkout, or "".
func (e engine) ownedCluster(ctx context.Context, checkout string) (string, error) {
	nodes, err := e.nodes(ctx, "")
	for _, n := range nodes {
		if madeFor(checkout, n) {
			return n.cluster(), nil
		}
	}
	return "", err
}

func madeFor(checkout string, nodes ...node) bool {
	return checkout != "" && owner(nodes) == checkout
}

// origin is what a kind cluster was created from.
type origin struct {
	Image string `json:"image,omitempty"`
	// KindConfig is a hash of the kind config's settings.
	KindConfig string `json:"kindConfig,omitempty"`
}

func (e engine) markFinished(ctx context.Context, nodes []node, from origin) error {
	content, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return eachNode(ctx, kubernetesNodes(nodes), func(ctx context.Context, n node) error {
		_, err := e.exec(ctx, n, bytes.NewReader(content), "sh", "-c", `cat >"$0" && sync "$0"`, originFile)
		return err
	})
}

// creationFinished reports whether any node has originFile. The caller deletes the cluster on false, so a node that cannot
// be asked is an error.
func (e engine) creationFinished(ctx context.Context, nodes []node) (from origin, ok bool, err error) {
	const absent = "absent"
	for _, n := range kubernetesNodes(nodes) {
		out, err := e.exec(ctx, n, nil, "sh", "-c", `if [ -e "$0" ]; then cat "$0"; else echo `+absent+`; fi`, originFile)
		if err != nil {
			return origin{}, false, err
		}
		if strings.TrimSpace(out) != absent {
			// A damaged file still counts: its content is used only to warn of a changed configuration.
			_ = json.Unmarshal([]byte(out), &from)
			return from, true, nil
		}
	}
	return origin{}, false, nil
}
