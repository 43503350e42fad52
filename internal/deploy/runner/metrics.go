package runner

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// metricsPort is the loopback port on which WithMetrics makes an operator serve its metrics.
const metricsPort = 17392

// WithMetrics turns on an operator's metrics if they are off and it has the flag, since e2e's Settle reads them.
func WithMetrics(operator manifest.Operator, flags []string) manifest.Operator {
	if metricsPortOf(operator) != 0 || !slices.Contains(flags, release.FlagMetrics) {
		return operator
	}
	args := []string{fmt.Sprintf("--%s=127.0.0.1:%d", release.FlagMetrics, metricsPort)}
	if slices.Contains(flags, release.FlagMetricsSecure) {
		args = append(args, "--"+release.FlagMetricsSecure+"=false")
	}
	return operator.With(config.Settings{Args: args})
}

// metricsPortOf returns the port on which the container serves metrics, or 0 if it names none.
func metricsPortOf(operator manifest.Operator) int {
	for _, flag := range []string{release.FlagMetrics, release.FlagMetricsAddr} {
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
	*Options
	client *http.Client
	// namespace is the operator's.
	namespace, address string

	// turn is a lock that guards the fields below. Unlike with a mutex, waiting for it can be cancelled.
	turn    *semaphore.Weighted
	secure  bool
	token   string
	renewal time.Time
}

func newScraper(o *Options, client *supervisor.Client, namespace string, port int) *scraper {
	// The operator's certificate is usually self-signed, and the connection can lead only to the operator.
	insecure := &tls.Config{InsecureSkipVerify: true}
	transport := &http.Transport{DialContext: client.Dial, DisableCompression: true, IdleConnTimeout: 5 * time.Second, TLSClientConfig: insecure}
	return &scraper{
		Options: o, namespace: namespace, address: fmt.Sprint("127.0.0.1:", port), turn: semaphore.NewWeighted(1),
		// Try HTTPS first, since an HTTPS server logs each plain request as an error.
		secure: true,
		client: &http.Client{Timeout: 10 * time.Second, Transport: transport},
	}
}

func (s *scraper) scrape(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, supervisor.AnswerTimeout)
	defer cancel()
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.turn.Release(1)
	text, code, err := s.get(ctx)
	if err != nil && ctx.Err() == nil || code == http.StatusBadRequest {
		s.secure = !s.secure
		text, code, err = s.get(ctx)
	}
	if err == nil && s.secure && code != http.StatusOK && time.Now().After(s.renewal) {
		s.token, err = s.issueToken(ctx)
		if err == nil {
			s.renewal = time.Now().Add(time.Minute)
			text, code, err = s.get(ctx)
		}
	}
	switch {
	// The supervisor dials the port, so a refused connection arrives only as text.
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

func (s *scraper) issueToken(ctx context.Context) (string, error) {
	name := ownName(s.Applier, metricsName, s.Name)
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{kube.LabelRole: kube.RoleRecord}}
	account := &corev1.ServiceAccount{ObjectMeta: meta}
	account.Namespace = s.namespace
	for _, object := range []runtime.Object{
		account,
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}}}},
		&rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.namespace, Name: name}}},
	} {
		if err := s.Applier.Apply(ctx, manifest.FromTyped(object, "devloop")); err != nil {
			return "", err
		}
	}
	issued, err := s.Kube.CoreV1().ServiceAccounts(s.namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	return issued.Status.Token, err
}
