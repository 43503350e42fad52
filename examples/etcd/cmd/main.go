// The manager command runs the etcd operator.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
	"github.com/devloop-k8s/devloop/examples/etcd/internal/controller"
)

func main() {
	etcds := &controller.EtcdReconciler{Image: os.Getenv("MEMBER_IMAGE")}
	flag.BoolVar(&etcds.Auto, "auto-reconcile", false, "Apply a spec at once, without the annotation "+v1alpha1.ReconcileAnnotation+".")
	flag.BoolVar(&etcds.Repair, "repair", true, "Repair a difference between etcd's members and the StatefulSet's replicas.")
	metrics := flag.String("metrics-bind-address", "0", "Address of /metrics over plain HTTP, or 0 for none.")
	flag.Parse()
	ctrl.SetLogger(zap.New(zap.ConsoleEncoder()))

	if err := run(ctrl.SetupSignalHandler(), etcds, *metrics); err != nil {
		ctrl.Log.Error(err, "The operator failed")
		os.Exit(1)
	}
}

func run(ctx context.Context, etcds *controller.EtcdReconciler, metrics string) error {
	if etcds.Image == "" {
		return errors.New("set MEMBER_IMAGE to the image of ./cmd/member")
	}
	config, err := ctrl.GetConfig()
	if err := errors.Join(err, v1alpha1.AddToScheme(scheme.Scheme)); err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: metrics},
		Cache:   cache.Options{ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: labels.SelectorFromSet(controller.MemberLabels)}}},
		// Read these kinds from the API server, not the cache. A StatefulSet's replicas are compared with etcd's
		// members, so they must be current. With a stale Service, a requested reconcile could end without
		// recreating a deleted one.
		Client: client.Options{Cache: &client.CacheOptions{DisableFor: []client.Object{&appsv1.StatefulSet{}, &corev1.Service{}, &corev1.Secret{}}}},
	})
	if err != nil {
		return fmt.Errorf("create the manager: %w", err)
	}
	etcds.Client = mgr.GetClient()
	copies := &controller.CopyReconciler{Client: mgr.GetClient(), Image: etcds.Image}
	if err := errors.Join(etcds.SetupWithManager(mgr), copies.SetupWithManager(mgr)); err != nil {
		return fmt.Errorf("set up the controllers: %w", err)
	}
	return mgr.Start(ctx)
}
