package deploy

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// once does a job unless the cluster records that it was done with this content. The record is a
// ConfigMap, so that it lasts as long as what the job did.
func (d *Deployer) once(ctx context.Context, job, content string, do func() error) error {
	name := "devloop-done-" + d.Project.ID
	if d.done == nil {
		stored, err := d.kube.CoreV1().ConfigMaps(inventoryNamespace).Get(ctx, name, metav1.GetOptions{})
		if ignoreNotFound(err) != nil {
			return err
		}
		d.done = labels.Merge(stored.Data, nil)
	}
	if d.done[job] == content {
		return nil
	}
	if err := do(); err != nil {
		return err
	}
	d.done[job] = content
	// Not cancelled, or the next loop would do the job again.
	return d.applier.apply(context.WithoutCancel(ctx), manifest.FromTyped(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: inventoryNamespace, Name: name, Labels: map[string]string{kube.LabelRole: kube.RoleRecord}},
		Data:       d.done,
	}, "devloop"))
}
