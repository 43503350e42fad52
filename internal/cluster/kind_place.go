package cluster

import (
	"context"
	"os"
	"path"
	"time"
)

// placeTimeout leaves the caller another route where the engine has stalled.
const placeTimeout = 30 * time.Second

// PodFile names a file in an emptyDir volume of a running pod.
type PodFile struct{ Node, PodUID, Volume, Name string }

// Placer is a Cluster whose nodes are on this machine.
type Placer interface {
	// Place copies a program into a pod. That is quicker than a port-forward, whose bytes
	// pass through the API server and the kubelet. After an error a part of the file may be there.
	Place(ctx context.Context, program string, to PodFile) error
}

func (k *kindCluster) Place(ctx context.Context, program string, to PodFile) error {
	ctx, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	file, err := os.Open(program)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	target := path.Join("/var/lib/kubelet/pods", to.PodUID, "volumes/kubernetes.io~empty-dir", to.Volume, to.Name)
	_, err = k.engine.exec(ctx, node{Name: to.Node}, file, "sh", "-c", `cat >"$0" && chmod 755 "$0"`, target)
	return err
}
