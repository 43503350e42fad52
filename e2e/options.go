package e2e

import (
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	defaultTimeout     = 10 * time.Minute
	defaultWaitTimeout = time.Minute
)

// An Option changes how a scenario is set up. If two options set the same thing, the later one wins.
type Option func(*settings)

type settings struct {
	scheme      runtime.SchemeBuilder
	alone       bool
	namespace   string
	profile     string
	version     Version
	needsPods   bool
	needsEnv    []string
	timeout     time.Duration
	waitTimeout time.Duration
	quiet       time.Duration
	// onSkip is called with the reason when an option skips the scenario.
	onSkip func(reason string)
}

// Scheme registers types with the scenario's client, besides those built into Kubernetes.
func Scheme(addToScheme ...func(*runtime.Scheme) error) Option {
	return func(s *settings) { s.scheme.Register(addToScheme...) }
}

// Alone runs the scenario while no other runs, for one that restarts the operator or owns
// cluster-wide state.
func Alone() Option {
	return func(s *settings) { s.alone = true }
}

// InNamespace makes a namespace that the test has created the scenario's own, in place of the one that devloop
// gives it. The helpers use it, and Settle, crashes and evidence cover it. It must exist, and the test removes it.
func InNamespace(name string) Option {
	return func(s *settings) { s.namespace = name }
}

// Profile runs the scenario against the operator with a profile from .devloop.yaml. The empty name
// is the operator as it is configured.
func Profile(name string) Option {
	return func(s *settings) { s.profile = name }
}

// NeedsPods skips the scenario on a cluster that runs no pods, such as the embedded one.
func NeedsPods() Option {
	return func(s *settings) { s.needsPods = true }
}

// NeedsEnv skips the scenario unless all of these environment variables, such as credentials, are set.
func NeedsEnv(names ...string) Option {
	return func(s *settings) { s.needsEnv = append(s.needsEnv, names...) }
}

// Timeout limits the whole scenario. Time in which the operator or the test is paused does not count. The
// default is the timeout in .devloop.yaml under `devloop test`, and otherwise ten minutes. Zero means no limit.
func Timeout(limit time.Duration) Option {
	return func(s *settings) { s.timeout = limit }
}

// WaitTimeout limits each wait, golden check and restart. Paused time does not count. The default is one minute.
// With zero, only the scenario's [Timeout] applies.
func WaitTimeout(limit time.Duration) Option {
	return func(s *settings) { s.waitTimeout = limit }
}

func resolve(options []Option) (settings, error) {
	s := settings{timeout: defaultTimeout, waitTimeout: defaultWaitTimeout, onSkip: func(string) {}}
	if text := os.Getenv(envTimeout); text != "" {
		var err error
		s.timeout, err = time.ParseDuration(text)
		if err != nil {
			return s, fmt.Errorf("%s must be a duration such as 5m: %w", envTimeout, err)
		}
	}
	for _, option := range options {
		option(&s)
	}
	if s.timeout < 0 || s.waitTimeout < 0 {
		return s, fmt.Errorf("a timeout cannot be negative (%s, and %s for waits): use 0 for no limit", s.timeout, s.waitTimeout)
	}
	if s.quiet < 0 || s.waitTimeout > 0 && s.quiet >= s.waitTimeout {
		return s, fmt.Errorf("e2e.QuietPeriod(%s) must be positive, and shorter than the timeout of a wait, which is %s: "+
			"raise that with e2e.WaitTimeout", s.quiet, s.waitTimeout)
	}
	if os.Getenv(envDebug) == "1" {
		s.timeout, s.waitTimeout = 0, 0
	}
	return s, nil
}
