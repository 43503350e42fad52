package cluster

import (
	"context"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// A checkout's objects are known by a hash of its path, which a colleague or a CI job may have too.
// The claim is a ConfigMap that says whose they are.
const (
	claimHolder = "holder"
	claimToken  = "token"
)

func claimName(o Options) string { return "devloop-claim-" + o.CheckoutID }

// holder still knows a checkout whose record is lost, and the token one whose machine was renamed.
func holder() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("user %d on %s", os.Getuid(), host)
}

func (c *connection) claim(ctx context.Context, o Options, token string) error {
	claims := c.ConfigMaps(metav1.NamespaceSystem)
	claim := &corev1.ConfigMap{
		// The label keeps the operator's own webhooks away from it.
		ObjectMeta: metav1.ObjectMeta{Name: claimName(o), Labels: map[string]string{kube.LabelRole: kube.RoleRecord}},
		Data:       map[string]string{claimHolder: holder(), claimToken: token},
	}
	_, err := claims.Create(ctx, claim, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		if err := c.checkClaim(ctx, o, token); err != nil {
			return err
		}
		_, err = claims.Update(ctx, claim, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("%s: %w\ndevloop keeps its records in kube-system; log in as one of the cluster's administrators", c.source, err)
	}
	return nil
}

func (c *connection) checkClaim(ctx context.Context, o Options, token string) error {
	claim, err := c.ConfigMaps(metav1.NamespaceSystem).Get(ctx, claimName(o), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("%s: %w", c.source, err)
	case claim.Data[claimHolder] == holder(), token != "" && claim.Data[claimToken] == token:
		return nil
	}
	return fmt.Errorf("%s uses the cluster %s from a checkout at the same path, so devloop could not tell its objects from yours\n"+
		"run `devloop down` there, or move this checkout; if that one is gone, deleting the ConfigMap kube-system/%s makes its objects yours",
		claim.Data[claimHolder], c.Context, claim.Name)
}

func (c *connection) unclaim(ctx context.Context, o Options) error {
	if err := c.ConfigMaps(metav1.NamespaceSystem).Delete(ctx, claimName(o), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
