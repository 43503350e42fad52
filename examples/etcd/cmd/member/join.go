package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

// prepare returns when etcd can start. Of the members that have no data yet, the first founds the
// cluster, and the others join it.
func (m *member) prepare(ctx context.Context, host string) error {
	// Until DNS has this pod's address, other members would dial the pod that it replaced, and refuse this pod's
	// certificate.
	err := await(ctx, "the pod's DNS name", func(ctx context.Context) error {
		addresses, err := net.DefaultResolver.LookupHost(ctx, host)
		if err == nil && !slices.Contains(addresses, os.Getenv("POD_IP")) {
			return fmt.Errorf("it still leads to %s", addresses)
		}
		return err
	})
	// A volume's root may hold lost+found, and a restore wants a folder that is not there.
	m.Dir = filepath.Join(m.Dir, "etcd")
	cluster, _, _ := strings.Cut(m.domain, ".")
	switch first := cluster + "-0"; {
	case err != nil || wal.Exist(datadir.ToWALDir(m.Dir)):
		return err
	case m.Name != first:
		return await(ctx, "a place in the cluster", func(ctx context.Context) error { return m.join(ctx, first) })
	case m.restore.dir != "":
		return m.restoreLatest(ctx)
	}
	for i := 1; i < m.founders; i++ {
		name := fmt.Sprintf("%s-%d", cluster, i)
		m.InitialCluster += "," + name + "=" + m.peerURL(name)
	}
	return nil
}

// join takes the member list from the first member, which serves it even with no quorum.
func (m *member) join(ctx context.Context, first string) error {
	peers, err := transport.NewTransport(m.PeerTLSInfo, time.Second)
	if err != nil {
		return err
	}
	defer peers.CloseIdleConnections()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.peerURL(first)+"/members", nil)
	if err != nil {
		return err
	}
	resp, err := peers.RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	var members []struct {
		Name     string
		PeerURLs []string
	}
	if err := json.NewDecoder(resp.Body).Decode(&members); err != nil {
		return err
	}
	var list []string
	state := embed.ClusterStateFlagExisting
	for _, other := range members {
		peer, err := url.Parse(other.PeerURLs[0])
		if err != nil {
			return err
		}
		// etcd gives up on a list with a name that does not resolve.
		if _, err := net.DefaultResolver.LookupHost(ctx, peer.Hostname()); err != nil {
			return err
		}
		name, _, _ := strings.Cut(peer.Hostname(), ".")
		list = append(list, name+"="+peer.String())
		// Only a founder has a name before it has started.
		if other.Name == m.Name {
			state = embed.ClusterStateFlagNew
		}
	}
	if !slices.Contains(list, m.InitialCluster) {
		return fmt.Errorf("the members are %s", list)
	}
	m.InitialCluster, m.ClusterState = strings.Join(list, ","), state
	return nil
}

// restoreLatest fills the data folder all at once, so that an interrupted restore starts afresh.
func (m *member) restoreLatest(ctx context.Context) error {
	source, err := m.restore.open()
	if err != nil {
		return err
	}
	work := localStore(m.Dir + ".restoring")
	if err := os.RemoveAll(string(work)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(string(work)) }()
	name, err := latest(ctx, source)
	if err != nil {
		return err
	}
	if err := copySnapshot(ctx, source, work, name); err != nil {
		return err
	}
	err = snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: work.path(name), OutputDataDir: work.path("etcd"),
		Name: m.Name, PeerURLs: []string{m.peerURL(m.Name)}, InitialCluster: m.InitialCluster, InitialClusterToken: m.InitialClusterToken,
	})
	if err != nil {
		return fmt.Errorf("restore %s: %w", name, err)
	}
	return os.Rename(work.path("etcd"), m.Dir)
}
