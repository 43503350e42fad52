package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
)

// These constants repeat those of the API package, whose import would add the Kubernetes libraries to this
// program.
const (
	clientPort = "2379"
	peerPort   = "2380"
	probePort  = "2381"
	backupPort = "2382"
)

// member is one pod of a StatefulSet.
type member struct {
	*embed.Config
	domain   string
	founders int
	restore  *storeFlags
}

func address(host, port string, tls transport.TLSInfo) []url.URL {
	u := url.URL{Scheme: "https", Host: net.JoinHostPort(host, port)}
	if tls.Empty() {
		u.Scheme = "http"
	}
	return []url.URL{u}
}

func (m *member) peerURL(name string) string {
	return address(name+"."+m.domain, peerPort, m.PeerTLSInfo)[0].String()
}

func serve(ctx context.Context, flags *flag.FlagSet, args []string) error {
	m, b := &member{Config: embed.NewConfig(), restore: newStoreFlags(flags, "restore")}, &backups{}
	backupStore := newStoreFlags(flags, "backup")
	flags.StringVar(&m.domain, "domain", "", "The DNS name of the headless Service.")
	flags.IntVar(&m.founders, "founders", 1, "How many members a new cluster has.")
	flags.StringVar(&m.Dir, "data", "", "The folder of the data.")
	flags.Int64Var(&m.QuotaBackendBytes, "quota", 0, "The limit of the database, in bytes.")
	flags.DurationVar(&b.period, "backup-period", time.Hour, "The time between snapshots.")
	tlsFlag(flags, "client-tls", &m.ClientTLSInfo)
	tlsFlag(flags, "peer-tls", &m.PeerTLSInfo)
	tlsFlag(flags, "backup-tls", &b.tls)
	err := flags.Parse(args)
	if err != nil {
		return err
	}
	m.Name, err = os.Hostname()
	if err != nil {
		return err
	}
	host := m.Name + "." + m.domain
	m.ListenClientUrls, m.AdvertiseClientUrls = address("0.0.0.0", clientPort, m.ClientTLSInfo), address(host, clientPort, m.ClientTLSInfo)
	m.ListenPeerUrls, m.AdvertisePeerUrls = address("0.0.0.0", peerPort, m.PeerTLSInfo), address(host, peerPort, m.PeerTLSInfo)
	m.InitialCluster, m.InitialClusterToken = m.Name+"="+m.peerURL(m.Name), m.domain
	m.LogLevel, m.EnableGRPCGateway = "warn", false
	if err := m.prepare(ctx, host); err != nil {
		return err
	}

	etcd, err := embed.StartEtcd(m.Config)
	if err != nil {
		return err
	}
	// Skip the transfer of leadership: it only delays the exit when all members stop together.
	defer etcd.Server.HardStop()
	failed := make(chan error, 2)
	for ready := etcd.Server.ReadyNotify(); ; ready = nil {
		select {
		case <-ready:
			if err := m.open(ctx, etcd, b, backupStore, failed); err != nil {
				return err
			}
		case <-etcd.Server.StopNotify():
			return errors.New("etcd has stopped, as it does when its member is removed")
		case err := <-etcd.Err():
			return err
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// open starts the backups and, last, the readiness probe. Their servers report to failed.
func (m *member) open(ctx context.Context, etcd *embed.Etcd, b *backups, backupStore *storeFlags, failed chan<- error) (err error) {
	client, id := v3client.New(etcd.Server), etcd.Server.MemberID()
	// The scheme of the peer URL changes when TLS is switched.
	if urls := []string{m.peerURL(m.Name)}; !slices.Equal(urls, etcd.Server.Cluster().Member(id).PeerURLs) {
		if _, err := client.MemberUpdate(ctx, uint64(id), urls); err != nil {
			return fmt.Errorf("change the peer URL: %w", err)
		}
	}
	if backupStore.dir != "" {
		b.store, err = backupStore.open()
		if err != nil {
			return err
		}
		b.client, b.leads = client, func() bool { return etcd.Server.Leader() == id }
		go b.repeat(ctx)
		go func() { failed <- b.serve() }()
	}
	go func() {
		failed <- http.ListenAndServe(":"+probePort, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if etcd.Server.IsLearner() {
				http.Error(w, "a learner serves no clients", http.StatusServiceUnavailable)
			} else if _, err := client.Get(req.Context(), "any"); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		}))
	}()
	return nil
}
