// Package testproxy stands between an unedited test and the API server. It protects what devloop deployed, keeps
// what a failure left from the test's clean-up, and records what the test creates.
//
// A delete that it withholds seems to succeed, and the object is then hidden from the test, so that the test's waits end.
package testproxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/pki"
)

// Runner is what a Proxy needs from package scenario, which runs its process. Its methods are called concurrently, and
// never after Proxy.Close has returned.
type Runner interface {
	// BeforeWrite is called before each write, and may block until ctx ends. An error fails the write.
	BeforeWrite(ctx context.Context, deleting bool) (State, error)
	// Deploys counts the skipped steps, such as `make deploy`, that would have deployed the operator. After each, the
	// process sees again what devloop deployed and the process has "deleted". It is called for every request.
	Deploys() int
	// Uses is called after BeforeWrite, before each write in or to a namespace is forwarded, so the Runner must drop
	// repeats. made says that the suite created the namespace in this run, or is about to, which may yet fail. A new
	// namespace is also reported once it exists, before the test is answered. With a generated name, that is the first time.
	Uses(ctx context.Context, namespace string, made bool)
	// Note passes on a sentence for the user, about a State.Scenario. Each is sent once, within a second or at Proxy.Flush.
	Note(scenario, text string)
}

// State is what a test process is doing.
type State struct {
	// Scenario is empty outside a test, as in TestMain or AfterSuite.
	Scenario string
	// Keep names the namespaces of a scenario that has failed. From then on, no process of the suite can delete them.
	Keep []string
	// KeepObjects also keeps what is in those namespaces at that moment, with its owners and CRDs. In a namespace that
	// was there before, that is only what this process created, and its dependents. Leave it unset while other tests of
	// the process run. It means nothing without Keep.
	KeepObjects bool
}

// Suite is what the proxies of one run, or iteration, of one suite share. It is safe for concurrent use.
type Suite struct {
	// NotKind says that the cluster is not kind's, and so lacks the pods of kind's control plane. Set it before Start.
	NotKind bool

	client   *kube.Client
	record   *leftover.Record
	remover  leftover.Remover
	upstream upstream
	// current is the context of the cluster's kubeconfig, and context its name.
	context string
	current *clientcmdapi.Context
	pair    pki.Pair
	ledger  *ledger
	// settingUp orders the creates outside tests, so that of two processes the second finds what the first created.
	settingUp sync.Mutex
	// owners maps the UID of an owner to its metadata, and noted holds each note that was sent.
	owners, noted sync.Map
	// displaced identifies the objects that are older than began, and that the suite has deleted. One that the suite
	// creates again, as `kubectl replace --force` does, is not the suite's, and must not be removed after the run.
	displaced sync.Map
	began     time.Time
}

// NewSuite prepares the proxies for the run that record belongs to. It sends no request.
func NewSuite(cluster *namespace.Cluster, record *leftover.Record) (*Suite, error) {
	client, err := cluster.Client()
	if err != nil {
		return nil, err
	}
	kubeconfig, loadErr := clientcmd.LoadFromFile(cluster.Kubeconfig)
	up, upErr := newUpstream(client.Config)
	pair, signErr := pki.Sign(x509.Certificate{Subject: pkix.Name{CommonName: "devloop-test"}, IsCA: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}, nil)
	if err := errors.Join(loadErr, upErr, signErr); err != nil {
		return nil, err
	}
	return &Suite{client: client, record: record, remover: leftover.Remover{Client: client, Timeout: leftover.Timeout}, upstream: up,
		context: kubeconfig.CurrentContext, current: kubeconfig.Contexts[kubeconfig.CurrentContext], pair: pair,
		ledger: newLedger(record.Hidden), began: time.Now()}, nil
}

// Proxy serves one test process, and the programs that it starts. It is safe for concurrent use.
type Proxy struct {
	suite  *Suite
	runner Runner
	token  string
	notes  notes
	// atStart is what was hidden when the process began.
	atStart view
	stop    func()
	// deploys is the latest answer of Runner.Deploys.
	deploys atomic.Int64
	// writing is held for reading during each write, so that Close can wait for them.
	writing sync.RWMutex

	// keeping guards lastKept, and makes writes wait while Keep lists the cluster.
	keeping  sync.Mutex
	lastKept State
}

// Start listens on loopback, and writes a kubeconfig for the process to the path kubeconfig, with a default namespace
// or else the cluster's own. It sends no request. kubectl makes a cache for each new port, so give the process a
// KUBECACHEDIR that is removed later.
func (s *Suite) Start(runner Runner, kubeconfig, defaultNamespace string) (*Proxy, error) {
	certificate, err := tls.X509KeyPair(s.pair.Cert, s.pair.Key)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{suite: s, runner: runner, token: rand.Text(), notes: notes{runner: runner, sent: &s.noted}}
	p.atStart = p.view()
	defaultNamespace = cmp.Or(defaultNamespace, s.current.Namespace)
	content, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: s.context,
		Contexts:       map[string]*clientcmdapi.Context{s.context: {Cluster: s.current.Cluster, AuthInfo: s.context, Namespace: defaultNamespace}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{s.context: {Token: p.token}},
		// A test may hand this CA to a pod, which talks to the API server itself.
		Clusters: map[string]*clientcmdapi.Cluster{s.current.Cluster: {
			Server: "https://" + listener.Addr().String(), CertificateAuthorityData: slices.Concat(s.pair.Cert, s.client.Config.CAData)}},
	})
	if err == nil {
		err = disk.WritePrivate(kubeconfig, content)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	life, cancel := context.WithCancel(context.Background())
	quiet := log.New(io.Discard, "", 0)
	server := &http.Server{
		Handler: &httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(s.upstream.url) }, Transport: roundTripper(p.answer), ErrorLog: quiet},
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}, ErrorLog: quiet, ReadHeaderTimeout: time.Minute,
		// Closing the server does not end upgraded connections, but this context does.
		BaseContext: func(net.Listener) context.Context { return life },
	}
	p.stop = func() {
		cancel()
		_ = server.Close()
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	return p, nil
}

// reveal shows the process again what devloop deployed and the process has "deleted".
func (p *Proxy) reveal() { p.suite.ledger.reveal(func(h hiding) bool { return h.from == p }) }

// Flush sends the notes that are waiting. Call it before reporting a scenario's result.
func (p *Proxy) Flush() { p.notes.flush() }

// Close ends every connection and sends the last notes. Call it when the process has ended, before the next one starts.
func (p *Proxy) Close() {
	p.stop()
	p.writing.Lock()
	defer p.writing.Unlock()
	p.reveal()
	p.recordClaims()
	// Under `go test`, a TestMain's teardown would not come between two tests. So later processes must not see what is
	// still terminating, and their creates wait for it.
	for _, o := range p.suite.ledger.where(func(h history) bool { return h.deleter == p && h.deleted }) {
		p.suite.ledger.hide(o, nil)
	}
	p.Flush()
}
