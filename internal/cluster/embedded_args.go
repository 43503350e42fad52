package cluster

import (
	"fmt"
	"net"
	"path/filepath"
	"strconv"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// Names within the folder of the embedded cluster, which is etcd, an API server and a controller manager as local processes.
const (
	etcdData                    = "data"
	pkiFolder                   = "pki"
	portsFile                   = "ports.json"
	controllerManagerKubeconfig = "controller-manager.kubeconfig"
)

type ports struct {
	Etcd              int `json:"etcd"`
	EtcdPeer          int `json:"etcdPeer"`
	APIServer         int `json:"apiServer"`
	ControllerManager int `json:"controllerManager"`
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// readPorts returns the ports of the last start. The file has no "version" key, which reads as 0.
func (e *embedded) readPorts() (ports, error) { return disk.ReadVersioned[ports](e.path(portsFile), 0) }

// choosePorts keeps each port that is still free, so that clients carry on after a restart.
func choosePorts(p ports) (ports, error) {
	for _, port := range []*int{&p.APIServer, &p.Etcd, &p.EtcdPeer, &p.ControllerManager} {
		listener, err := net.Listen("tcp", loopback(*port))
		if err != nil {
			listener, err = net.Listen("tcp", loopback(0))
		}
		if err != nil {
			return ports{}, fmt.Errorf("find a free port: %w", err)
		}
		// Keep listening until the function returns, so that no port is chosen twice.
		defer func() { _ = listener.Close() }()
		*port = listener.Addr().(*net.TCPAddr).Port
	}
	return p, nil
}

func (e *embedded) pki(file string) string { return e.path(pkiFolder, file) }

func (e *embedded) etcdArgs(p ports) []string {
	client, peer := "https://"+loopback(p.Etcd), "https://"+loopback(p.EtcdPeer)
	return []string{
		"--name=devloop",
		"--data-dir=" + e.path(etcdData),
		"--log-level=warn",
		"--listen-client-urls=" + client,
		"--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer,
		"--initial-advertise-peer-urls=" + peer,
		"--initial-cluster=devloop=" + peer,
		// Short timeouts speed up the start: a single member has no peers to wait for.
		"--heartbeat-interval=20",
		"--election-timeout=100",
		// Every local user can reach loopback, so both ports ask for a certificate.
		"--client-cert-auth",
		"--trusted-ca-file=" + e.pki(etcdCA),
		"--cert-file=" + e.pki(etcdCert),
		"--key-file=" + e.pki(etcdKey),
		"--peer-client-cert-auth",
		"--peer-trusted-ca-file=" + e.pki(etcdCA),
		"--peer-cert-file=" + e.pki(etcdCert),
		"--peer-key-file=" + e.pki(etcdKey),
	}
}

func (e *embedded) apiServerArgs(p ports) []string {
	return []string{
		"--bind-address=127.0.0.1",
		"--secure-port=" + strconv.Itoa(p.APIServer),
		// The default address needs a network route. Turn the reconciler off, since an endpoint cannot be on loopback.
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--tls-cert-file=" + e.pki(serverCert),
		"--tls-private-key-file=" + e.pki(serverKey),
		"--client-ca-file=" + e.pki(clusterCA),
		"--requestheader-client-ca-file=" + e.pki(proxyCA),
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + e.pki(proxyCert),
		"--proxy-client-key-file=" + e.pki(proxyKey),
		"--anonymous-auth=false",
		"--authorization-mode=RBAC",
		"--etcd-servers=https://" + loopback(p.Etcd),
		"--etcd-cafile=" + e.pki(etcdCA),
		"--etcd-certfile=" + e.pki(etcdCert),
		"--etcd-keyfile=" + e.pki(etcdKey),
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + e.pki(tokenKey),
		"--service-account-signing-key-file=" + e.pki(tokenKey),
		"--service-cluster-ip-range=10.96.0.0/16",
		"--allow-privileged",
		"--profiling=false",
	}
}

func (e *embedded) managerArgs(p ports) []string {
	return []string{
		"--kubeconfig=" + e.path(controllerManagerKubeconfig),
		"--bind-address=127.0.0.1",
		"--secure-port=" + strconv.Itoa(p.ControllerManager),
		"--tls-cert-file=" + e.pki(serverCert),
		"--tls-private-key-file=" + e.pki(serverKey),
		"--leader-elect=false",
		"--root-ca-file=" + e.pki(clusterCA),
		"--service-account-private-key-file=" + e.pki(tokenKey),
		// The controller manager creates this folder whenever it is missing. The default is under /usr, and one in the
		// checkout would bring a deleted checkout back.
		"--flex-volume-plugin-dir=" + filepath.Join(e.o.CacheDir, "volume-plugins"),
		// Raise the limits, because deleting a namespace takes a few requests for every kind of resource.
		"--kube-api-qps=1000",
		"--kube-api-burst=2000",
		"--concurrent-namespace-syncs=20",
		"--profiling=false",
	}
}
