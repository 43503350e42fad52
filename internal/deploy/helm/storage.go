package helm

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

var secrets = corev1.SchemeGroupVersion.WithResource("secrets")

// history is what the labels of Helm's Secrets say of a release. It uses only those, since the content is slow to decode.
type history struct {
	// secrets has the name of each revision's Secret.
	secrets []string
	// last is the number of the last revision, or 0. status and checkout are that revision's.
	last     int
	status   common.Status
	checkout string
	// succeeded is set if any revision has been deployed.
	succeeded bool
}

func (o *Options) readHistory(ctx context.Context, chart *manifest.Chart) (h history, _ error) {
	list, err := o.Kube.Metadata.Resource(secrets).Namespace(chart.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + chart.Release})
	if err != nil {
		return h, fmt.Errorf("read the history of the Helm release %s: %w", chart.ID(), err)
	}
	for _, secret := range list.Items {
		status := common.Status(secret.Labels["status"])
		h.secrets, h.succeeded = append(h.secrets, secret.Name), h.succeeded || status == common.StatusDeployed || status == common.StatusSuperseded
		if number, _ := strconv.Atoi(secret.Labels["version"]); number > h.last {
			h.last, h.status, h.checkout = number, status, secret.Labels[kube.LabelCheckout]
		}
	}
	return h, nil
}

// next returns the number of the next revision. It is 1, for an install, until one has succeeded. `helm upgrade --install`
// would follow a failed install with an upgrade, and so never run the rest of the install's hooks.
func (h history) next() int {
	if !h.succeeded || h.status == common.StatusUninstalled || h.status == common.StatusUninstalling {
		return 1
	}
	return h.last + 1
}

func (h history) isDeployed(checkout string, revision int) bool {
	return h.status == common.StatusDeployed && h.checkout == checkout && h.last == revision
}

// store returns Helm's usual storage for the release. It logs nothing, since its messages may quote a hook's output.
func (r *Revision) store() *storage.Storage {
	inSecrets := driver.NewSecrets(r.Kube.CoreV1().Secrets(r.chart.Namespace))
	inSecrets.SetLogger(slog.DiscardHandler)
	return storage.Init(inSecrets)
}

// deployedObjects returns the ordinary objects of the deployed revision in Helm's record. It leaves out what it cannot
// read: Helm's upgrade reports a damaged record.
func (r *Revision) deployedObjects() (objects []manifest.Object) {
	stored, _ := r.store().Deployed(r.chart.Release)
	deployed, _ := stored.(*release.Release)
	if deployed == nil {
		return nil
	}
	for _, document := range releaseutil.SplitManifests(deployed.Manifest) {
		decoded, _ := manifest.Decode(r.chart.Path, []byte(document))
		objects = append(objects, decoded...)
	}
	for _, object := range objects {
		object.SetNamespace(cmp.Or(object.GetNamespace(), r.chart.Namespace))
	}
	return objects
}

// clearHistory removes what would make Helm refuse the revision: the attempts before an install, and a pending status
// that a killed loop has left.
func (r *Revision) clearHistory(ctx context.Context) error {
	if r.record.Revision > 1 {
		if r.history.status.IsPending() {
			return r.markFailed(r.history.last, "Interrupted")
		}
		return nil
	}
	for _, name := range r.history.secrets {
		if err := r.Kube.CoreV1().Secrets(r.chart.Namespace).Delete(ctx, name, metav1.DeleteOptions{}); apply.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (r *Revision) markFailed(number int, why string) error {
	store := r.store()
	stored, err := store.Get(r.chart.Release, number)
	revision, found := stored.(*release.Release)
	if err != nil || !found {
		return err
	}
	revision.SetStatus(common.StatusFailed, why)
	return store.Update(revision)
}

// recordKey is the key of a record's Secret, and carries the version of the format: JSON, compressed with gzip.
const recordKey = "revision.v1"

// record is what devloop adds to Helm's own record of the last revision, so that another loop can render that
// revision again. It is kept in a Secret.
type record struct {
	Revision int `json:"revision"`
	// Inputs is a digest of the chart, its values and its use. Output is one of the rendered objects.
	Inputs  string           `json:"inputs"`
	Output  string           `json:"output"`
	Answers manifest.Answers `json:"answers"`
	// Deferred are the hooks that count as ordinary objects, because the cluster lacked their kinds when they were due.
	Deferred []apply.Ref `json:"deferred,omitempty"`
}

func (o *Options) recordName(chart *manifest.Chart) string {
	return "devloop-chart-" + o.Checkout + "-" + apply.Digest(chart.ID())
}

// readRecord returns the zero value for a record that is missing or damaged, which leads to an upgrade.
func (o *Options) readRecord(ctx context.Context, chart *manifest.Chart) (stored record, _ error) {
	secret, err := o.Kube.CoreV1().Secrets(apply.InventoryNamespace).Get(ctx, o.recordName(chart), metav1.GetOptions{})
	if err != nil {
		return record{}, apply.IgnoreNotFound(err)
	}
	reader, err := gzip.NewReader(bytes.NewReader(secret.Data[recordKey]))
	if err != nil || json.NewDecoder(reader).Decode(&stored) != nil {
		return record{}, nil
	}
	return stored, nil
}

func (r *Revision) writeRecord(ctx context.Context) error {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	// Neither can fail: the record holds valid JSON, and the writer is a buffer.
	_ = json.NewEncoder(writer).Encode(r.record)
	_ = writer.Close()
	header := metav1.ObjectMeta{Namespace: apply.InventoryNamespace, Name: r.recordName(r.chart), Labels: map[string]string{kube.LabelRole: kube.RoleRecord}}
	return r.Applier.Apply(ctx, manifest.FromTyped(&corev1.Secret{ObjectMeta: header, Data: map[string][]byte{recordKey: packed.Bytes()}}, "devloop"))
}
