// The manager command runs the Appliance operator.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	webhookserver "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
	"github.com/devloop-k8s/devloop/examples/appliance/api/v1beta1"
	"github.com/devloop-k8s/devloop/examples/appliance/internal/controller"
	"github.com/devloop-k8s/devloop/examples/appliance/internal/webhook"
)

// Leader election needs these, in the operator's own namespace only.
// +kubebuilder:rbac:namespace=system,groups=coordination.k8s.io,resources=leases,verbs=get;create;update
// +kubebuilder:rbac:namespace=system,groups="",resources=events,verbs=create;patch

type options struct {
	leaderElect     bool
	probeAddress    string
	metricsAddress  string
	webhookCertPath string
	webhookPort     int
}

func main() {
	var opts options
	flag.BoolVar(&opts.leaderElect, "leader-elect", false, "Reconcile only while holding the leader lease.")
	flag.StringVar(&opts.probeAddress, "health-probe-bind-address", ":8081", "Address of /healthz and /readyz, or 0 for none.")
	flag.StringVar(&opts.metricsAddress, "metrics-bind-address", "0", "Address of /metrics over plain HTTP, or 0 for none.")
	flag.StringVar(&opts.webhookCertPath, "webhook-cert-path", "", "Folder with tls.crt and tls.key. Webhooks are served only when it is given.")
	flag.IntVar(&opts.webhookPort, "webhook-port", 9443, "Port of the webhooks.")
	logging := zap.Options{Development: true}
	logging.BindFlags(flag.CommandLine)
	flag.Parse()
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&logging)))

	if err := run(ctrl.SetupSignalHandler(), opts); err != nil {
		ctrl.Log.Error(err, "The operator failed")
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) error {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, v1alpha1.AddToScheme, v1beta1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return fmt.Errorf("register the kinds: %w", err)
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return fmt.Errorf("find the cluster: %w", err)
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                 scheme,
		LeaderElection:         opts.leaderElect,
		LeaderElectionID:       "appliance.demo.devloop.dev",
		HealthProbeBindAddress: opts.probeAddress,
		Metrics:                metricsserver.Options{BindAddress: opts.metricsAddress},
		WebhookServer:          webhookserver.NewServer(webhookserver.Options{CertDir: opts.webhookCertPath, Port: opts.webhookPort}),
	})
	if err != nil {
		return fmt.Errorf("create the manager: %w", err)
	}

	reconciler := &controller.ApplianceReconciler{Client: mgr.GetClient()}
	if err := reconciler.SetupWithManager(mgr); err != nil {
		return fmt.Errorf("set up the controller: %w", err)
	}
	ready := healthz.Ping
	if opts.webhookCertPath != "" {
		if err := webhook.Setup(mgr); err != nil {
			return fmt.Errorf("set up the webhooks: %w", err)
		}
		ready = mgr.GetWebhookServer().StartedChecker()
	}
	if err := errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ready", ready)); err != nil {
		return fmt.Errorf("set up the probes: %w", err)
	}
	return mgr.Start(ctx)
}
