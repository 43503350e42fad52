package deploy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor"
)

const (
	// readyPatience is how long an operator may take before it is reported as unready, and
	// deniedPatience how long once it has said that it may not list what it watches.
	readyPatience  = 45 * time.Second
	deniedPatience = 5 * time.Second
	// An operator that logs no controller is given this long to do so after its probe passes,
	// or, with no probe, after it starts.
	probeGrace   = 700 * time.Millisecond
	processGrace = 2 * time.Second
)

// signs is what an operator's log says about its start. The log is better evidence than a
// probe, which passes while an operator that may not list anything waits for its caches.
type signs struct {
	// working holds each controller that was heard of, and whether its workers have started.
	working  map[string]bool
	electing bool
	denied   bool
	// lacking is a kind that it watches and the cluster does not have.
	lacking string
}

var controllerName = regexp.MustCompile(`\bcontroller"?\s*[:=]\s*"?([\w.-]+)`)

var unknownKind = regexp.MustCompile(`no matches for kind \\*"(\w+)\\*" in version \\*"([\w./-]+)`)

func (s *signs) read(line string) {
	workers := strings.Contains(line, "Starting workers")
	switch {
	case workers || strings.Contains(line, "Starting EventSource") || strings.Contains(line, "Starting Controller"):
		var name string
		if match := controllerName.FindStringSubmatch(line); match != nil {
			name = match[1]
		}
		if s.working == nil {
			s.working = map[string]bool{}
		}
		s.working[name] = s.working[name] || workers
	case strings.Contains(line, "ttempting to acquire leader lease"):
		s.electing = true
	case strings.Contains(line, "uccessfully acquired lease"):
		s.electing = false
	case strings.Contains(line, "is forbidden: ") && strings.Contains(line, "cannot list"):
		s.denied = true
	case strings.Contains(line, "no matches for kind"):
		if match := unknownKind.FindStringSubmatch(line); match != nil {
			s.lacking = match[1] + " of " + match[2]
		}
	}
}

// verdict reports whether the log speaks of the start at all and, if so, what is still awaited.
func (s *signs) verdict() (heard bool, awaited error) {
	if s.electing {
		return true, errors.New("it is waiting for its leader lease")
	}
	for _, name := range slices.Sorted(maps.Keys(s.working)) {
		if !s.working[name] && s.denied {
			return true, fmt.Errorf("controller %s cannot start, because its role does not allow it to list what it watches; add the +kubebuilder:rbac marker or the rule", name)
		} else if !s.working[name] && s.lacking != "" {
			return true, fmt.Errorf("controller %s cannot start, because the cluster has no CRD for %s; add it to `dependencies` in %s", name, s.lacking, config.FileName)
		} else if !s.working[name] {
			return true, fmt.Errorf("controller %s has not started its workers", name)
		}
	}
	return len(s.working) > 0, nil
}

// checks are the ways to ask an operator how it is. Each may be nil.
type checks struct {
	probe, webhooks func(context.Context) error
	metrics         func(context.Context) ([]byte, error)
	// user is its name to the API server.
	user string
	// key changes when the answer for a running operator could.
	key string
}

func (d *Deployer) checksFor(p *plan, client *supervisor.Client, ports hostPorts) checks {
	operator := p.operator
	if p.Settings.Mode != config.ModePod {
		operator = p.onHost
	}
	c := checks{key: digest(p.routes), metrics: d.metricsOf(operator, client),
		user: fmt.Sprintf("system:serviceaccount:%s:%s", p.operator.Deployment.Namespace, serviceAccount(p.operator))}
	if len(p.routes) > 0 {
		c.webhooks = d.webhookProbe(p.routes)
	}
	probe := p.operator.Container().ReadinessProbe
	if probe == nil || probe.HTTPGet == nil {
		return c
	}
	port := ports.onHost(resolvePort(p.operator, probe.HTTPGet.Port))
	scheme := "http"
	if probe.HTTPGet.Scheme == "HTTPS" {
		scheme = "https"
	}
	url := scheme + "://" + net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) + "/" + strings.TrimPrefix(probe.HTTPGet.Path, "/")
	// Like the kubelet, it does not verify the certificate: it sends nothing and reads a status code.
	prober := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{
		DialContext: client.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	c.probe = func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		resp, err := prober.Do(req)
		if err != nil {
			return fmt.Errorf("its readiness probe fails: %w", err)
		}
		_ = resp.Body.Close()
		if resp.StatusCode >= http.StatusBadRequest {
			return fmt.Errorf("its readiness probe answers %s", resp.Status)
		}
		return nil
	}
	return c
}

func resolvePort(operator manifest.Operator, port intstr.IntOrString) int {
	if port.Type == intstr.String {
		return operator.Port(port.StrVal)
	}
	return port.IntValue()
}

// checkReadiness runs until the current run is ready, or ctx ends with it.
func (m *monitor) checkReadiness(ctx context.Context) {
	began, passing := time.Now(), time.Time{}
	for attempt := 0; ; attempt++ {
		// Quick at first, when the answer is awaited; then slow enough to be left running.
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(time.Duration(10+attempt)*time.Millisecond, time.Second)):
		}
		m.mu.Lock()
		heard, awaited := m.signs.verdict()
		c, denied := m.checks, m.signs.denied
		// Delve may take long to load the program, and a person longer still.
		held := m.debugFile != "" && (m.debug == nil || m.debug.Paused || m.debug.Waiting)
		m.mu.Unlock()
		if held {
			began, attempt = time.Now(), 0
			continue
		}

		by := "log"
		switch {
		case heard:
		case c.probe == nil:
			if by = "process"; time.Since(began) < processGrace {
				continue
			}
		default:
			by = "probe"
			if awaited = c.probe(ctx); awaited != nil {
				passing = time.Time{}
			} else if passing.IsZero() {
				passing = time.Now()
			}
			if awaited == nil && time.Since(passing) < probeGrace {
				continue
			}
		}
		if awaited == nil && c.webhooks != nil {
			awaited = c.webhooks(ctx)
		}
		if awaited != nil && time.Since(began) < readyPatience && (!denied || time.Since(began) < deniedPatience) {
			continue
		}
		m.update(func() {
			switch {
			case ctx.Err() != nil:
			case awaited == nil:
				m.readyBy, m.fault, m.crash = by, nil, nil
			case m.fault == nil:
				m.fault = &OperatorError{Reason: "the operator is not ready: " + awaited.Error(), Output: lastOutput(m.output)}
			}
		})
		if awaited == nil {
			return
		}
	}
}
