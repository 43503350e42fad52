package deploy

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// The flags of kubebuilder's scaffold that devloop sets where it has to.
const (
	flagWebhookPort   = "webhook-port"
	flagProbeAddress  = "health-probe-bind-address"
	flagMetrics       = "metrics-bind-address"
	flagMetricsSecure = "metrics-secure"
)

// KnownFlags are the flags that Program.Flags speaks of.
var KnownFlags = []string{flagWebhookPort, flagProbeAddress, flagMetrics, flagMetricsSecure}

// metricsPort is where an operator whose metrics are off is asked to serve them, on loopback.
const metricsPort = 17392

func (d *Deployer) authority() authority { return authority{dir: filepath.Join(d.StateDir, "certs")} }

// tapping is how the operator comes to use the tap. It is zero where the tap is off.
type tapping struct {
	spec wire.TapSpec
	// trust verifies both the tap and the API server.
	trust []byte
}

func (t tapping) on() bool { return t.trust != nil }

// encoded is the value of wire.EnvTap.
func (t tapping) encoded() []byte {
	if !t.on() {
		return []byte{}
	}
	data, _ := json.Marshal(t.spec)
	return data
}

func (d *Deployer) planTap(r *Release) (tapping, error) {
	if r.Settings.NoTap {
		return tapping{}, nil
	}
	root, err := d.authority().root()
	if err != nil {
		return tapping{}, err
	}
	cluster, err := d.rootCA()
	if err != nil {
		return tapping{}, err
	}
	own, err := d.authority().issue(root, certificateSpec{CommonName: "devloop-tap", IPAddresses: []string{"127.0.0.1"}})
	return tapping{spec: wire.TapSpec{CA: cluster, Cert: own.Cert, Key: own.Key}, trust: slices.Concat(cluster, []byte("\n"), root.Cert)}, err
}

// withMetrics turns an operator's metrics on where they are off, since Settle reads them.
func withMetrics(operator manifest.Operator, flags []string) manifest.Operator {
	if metricsPortOf(operator) != 0 || !slices.Contains(flags, flagMetrics) {
		return operator
	}
	args := []string{fmt.Sprintf("--%s=127.0.0.1:%d", flagMetrics, metricsPort)}
	if slices.Contains(flags, flagMetricsSecure) {
		args = append(args, "--"+flagMetricsSecure+"=false")
	}
	return operator.With(config.Settings{Args: args})
}

// metricsPortOf is 0 where the container does not say that it serves metrics.
func metricsPortOf(operator manifest.Operator) int {
	for _, flag := range []string{flagMetrics, "metrics-addr"} {
		if address, given := operator.Flag(flag); given {
			_, digits, _ := net.SplitHostPort(address)
			port, _ := strconv.Atoi(digits)
			return port
		}
	}
	return operator.Port("metrics")
}

// scraper reads an operator's metrics, over HTTP or, as kubebuilder's manifests have it, over
// HTTPS with a token that may read nothing else.
type scraper struct {
	client  *http.Client
	address string
	issue   func(context.Context) (string, error)

	mu      sync.Mutex
	secure  bool
	token   string
	renewal time.Time
}

func (d *Deployer) metricsOf(operator manifest.Operator, client *supervisor.Client) func(context.Context) ([]byte, error) {
	port := metricsPortOf(operator)
	if port == 0 {
		return nil
	}
	s := &scraper{address: fmt.Sprint("127.0.0.1:", port), issue: func(ctx context.Context) (string, error) { return d.metricsToken(ctx, operator.Deployment.Namespace) }}
	// The certificate is usually one that the operator made up, and the connection goes nowhere but to it.
	s.client = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{
		DialContext: client.Dial, DisableCompression: true, IdleConnTimeout: 5 * time.Second, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	return s.scrape
}

func (s *scraper) scrape(ctx context.Context) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, code, err := s.get(ctx)
	if err != nil && ctx.Err() == nil || code == http.StatusBadRequest {
		s.secure = !s.secure
		text, code, err = s.get(ctx)
	}
	if err == nil && s.secure && code != http.StatusOK && time.Now().After(s.renewal) {
		if s.token, err = s.issue(ctx); err == nil {
			s.renewal = time.Now().Add(time.Minute)
			text, code, err = s.get(ctx)
		}
	}
	switch {
	// The refusal is the supervisor's, and arrives as text.
	case code == http.StatusNotFound, err != nil && strings.Contains(err.Error(), syscall.ECONNREFUSED.Error()):
		err = fmt.Errorf("%w at %s", tap.ErrNotServed, s.address)
	case err == nil && code != http.StatusOK:
		err = fmt.Errorf("%s answers %d", s.address, code)
	}
	return text, err
}

func (s *scraper) get(ctx context.Context) (text []byte, code int, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.address+"/metrics", nil)
	if err != nil {
		return nil, 0, err
	}
	if s.secure {
		req.URL.Scheme = "https"
		req.Header.Set("Authorization", "Bearer "+s.token)
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, 0, err
	}
	text, err = io.ReadAll(resp.Body)
	return text, resp.StatusCode, errors.Join(err, resp.Body.Close())
}

func (d *Deployer) metricsToken(ctx context.Context, namespace string) (string, error) {
	name := d.applier.ownName("devloop-metrics")
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{kube.LabelRole: kube.RoleRecord}}
	account := &corev1.ServiceAccount{ObjectMeta: meta}
	account.Namespace = namespace
	for _, object := range []runtime.Object{
		account,
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}}}},
		&rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}}},
	} {
		if err := d.applier.apply(ctx, manifest.FromTyped(object, "devloop")); err != nil {
			return "", err
		}
	}
	issued, err := d.kube.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return issued.Status.Token, nil
}

// attachTap has the Tap listen to the monitor's supervisor for as long as the monitor does.
func (d *Deployer) attachTap(m *monitor) error {
	return d.Tap.Attach(m.life, tap.Source{Client: m.client, Kube: d.kube,
		Ready: func() bool { return m.state() == Running },
		User: func() string {
			m.mu.Lock()
			defer m.mu.Unlock()
			return m.checks.user
		},
		Metrics: func(ctx context.Context) ([]byte, error) {
			m.mu.Lock()
			metrics := m.checks.metrics
			m.mu.Unlock()
			if metrics == nil {
				return nil, tap.ErrNoMetrics
			}
			return metrics(ctx)
		},
	})
}
