package envtest

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/pki"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// readTimeout limits one reading of the objects. envtest allows 20 seconds for a Stop, which includes the last.
const readTimeout = 5 * time.Second

// apiServer is one kube-apiserver that a test has started, with the tap in front of it.
type apiServer struct {
	name    string
	standIn report
	// life ends when the tap closes.
	life    context.Context
	end     context.CancelFunc
	taps    *tap.Set
	objects *objects
	// The next three are set by open. client goes past the tap, as an administrator.
	dir        string
	supervisor *supervisor.Local
	client     *kube.Client

	// mu is held while the API server or its tap is read, which keeps both from being stopped.
	mu sync.Mutex
	// last is set when the API server begins to stop.
	last *state
}

func newAPIServer(standIn report, secrets *evidence.Secrets) *apiServer {
	// The tap's warnings are dropped: a test may well provoke a refusal, or write in a loop.
	s := &apiServer{standIn: standIn, taps: tap.NewSet(func(string) {}), objects: &objects{secrets: secrets, byKey: map[objectKey]object{}}}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// open starts the tap at the address in the stand-in's arguments, and returns the arguments for the API server behind it.
// The caller must call close, also after an error.
func (s *apiServer) open(parentDir, supervisorPath string, metrics func(context.Context) ([]byte, error)) (args []string, err error) {
	s.dir, err = os.MkdirTemp(parentDir, "")
	if err != nil {
		return nil, err
	}
	spec, err := s.takeOver()
	if err != nil {
		return nil, err
	}
	s.supervisor, err = supervisor.StartLocal(supervisorPath, filepath.Join(s.dir, "tap.sock"))
	if err != nil {
		return nil, err
	}
	args, err = s.moveBehind(&spec)
	if err != nil {
		return nil, err
	}
	if _, err := s.supervisor.OpenTap(s.life, spec); err != nil {
		return nil, err
	}
	return args, s.taps.Of(config.FirstOperator).Attach(s.life, tap.Source{
		Client: s.supervisor.Client, Kube: s.client, External: true, Ready: func() bool { return true }, Metrics: metrics, Wrote: s.objects.wrote,
	})
}

// takeOver returns the spec of a tap that serves as the stand-in's arguments say.
func (s *apiServer) takeOver() (spec wire.TapSpec, err error) {
	flag := func(name string) string { return flagValue(s.standIn.Args, name) }
	read := func(path string) []byte {
		content, readErr := os.ReadFile(disk.Resolve(s.standIn.Dir, path))
		err = errors.Join(err, readErr)
		return content
	}
	spec.Cert = read(cmp.Or(flag("tls-cert-file"), filepath.Join(flag("cert-dir"), "apiserver.crt")))
	spec.Key = read(cmp.Or(flag("tls-private-key-file"), filepath.Join(flag("cert-dir"), "apiserver.key")))
	spec.Front = &wire.Front{Address: net.JoinHostPort(cmp.Or(flag("bind-address"), "127.0.0.1"), flag("secure-port"))}
	if path := flag("client-ca-file"); path != "" {
		spec.Front.ClientCA = read(path)
	}
	return spec, err
}

// moveBehind completes the spec, connects s.client, and returns the arguments that put the API server on another port.
// One new CA is its serving certificate there, and signs the certificates of the tap and of s.client.
func (s *apiServer) moveBehind(spec *wire.TapSpec) (args []string, err error) {
	ca, err := pki.Sign(x509.Certificate{Subject: pkix.Name{CommonName: "devloop-tap"}, IsCA: true, IPAddresses: []net.IP{{127, 0, 0, 1}}}, nil)
	if err != nil {
		return nil, err
	}
	admin, err := pki.Sign(x509.Certificate{Subject: pkix.Name{CommonName: "devloop", Organization: []string{"system:masters"}}}, &ca)
	if err != nil {
		return nil, err
	}
	// If another program takes the port before the API server does, envtest starts again.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	spec.Upstream, spec.CA, spec.Front.SignerCert, spec.Front.SignerKey = "https://127.0.0.1:"+port, ca.Cert, ca.Cert, ca.Key
	path := func(name string) string { return filepath.Join(s.dir, name) }
	err = errors.Join(
		listener.Close(),
		os.WriteFile(path("ca.crt"), ca.Cert, 0o600),
		os.WriteFile(path("ca.key"), ca.Key, 0o600),
		// The suite's own CA stays, since the API server publishes this file for extension servers.
		os.WriteFile(path("clients.crt"), slices.Concat(ca.Cert, spec.Front.ClientCA), 0o600),
		clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{"envtest": {Server: spec.Upstream, CertificateAuthorityData: ca.Cert}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{"devloop": {ClientCertificateData: admin.Cert, ClientKeyData: admin.Key}},
			Contexts:       map[string]*clientcmdapi.Context{"envtest": {Cluster: "envtest", AuthInfo: "devloop"}},
			CurrentContext: "envtest",
		}, path("kubeconfig")),
	)
	if err != nil {
		return nil, err
	}
	s.client, err = kube.Connect(path("kubeconfig"))
	// The last value of a flag counts.
	return append(slices.Clip(s.standIn.Args), "--bind-address=127.0.0.1", "--secure-port="+port,
		"--tls-cert-file="+path("ca.crt"), "--tls-private-key-file="+path("ca.key"), "--client-ca-file="+path("clients.crt")), err
}

// catchUp returns once every write so far has been recorded.
func (s *apiServer) catchUp(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil
	}
	_, err := s.taps.Writes(ctx, time.Now())
	return err
}

// state returns the objects as they are now, or as they were when the API server began to stop.
func (s *apiServer) state(ctx context.Context) state {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil {
		return *s.last
	}
	return s.read(ctx)
}

// saveLastState reads the objects for a failure that is reported only after the API server has stopped.
func (s *apiServer) saveLastState() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.last = new(s.read(s.life))
	}
}

// read is called with s.mu held.
func (s *apiServer) read(ctx context.Context) state {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	// If the tap does not answer, catchUp reports that when the evidence is redacted.
	_, _ = s.taps.Writes(ctx, time.Now())
	return s.objects.read(ctx, s.client)
}

// close stops the tap, once its last writes have been recorded. It may be called more than once.
func (s *apiServer) close() {
	_ = s.catchUp(s.life)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return
	}
	s.end()
	if s.supervisor != nil {
		s.supervisor.Close()
	}
	_ = os.RemoveAll(s.dir)
}
