package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// providers make an empty store for each value of the axis "backup", other than "none".
var providers = map[string]func(*e2e.Scenario) v1alpha1.Store{"local": localStore, "s3": s3Store}

func localStore(s *e2e.Scenario) v1alpha1.Store {
	s.ApplyYAML(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: backups}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	return v1alpha1.Store{Local: &v1alpha1.LocalStore{ClaimName: "backups"}}
}

const s3Server = `
apiVersion: v1
kind: Secret
metadata: {name: s3}
stringData: {accessKey: %[2]s, secretKey: %[3]s}
---
apiVersion: v1
kind: Service
metadata: {name: s3}
spec:
  selector: {app: s3}
  ports: [{port: 9000, targetPort: 7070}]
---
apiVersion: v1
kind: Pod
metadata: {name: s3, labels: {app: s3}}
spec:
  terminationGracePeriodSeconds: 0
  automountServiceAccountToken: false
  containers:
    - name: s3
      image: %[1]s
      env: [{name: ACCESS_KEY, value: %[2]s}, {name: SECRET_KEY, value: %[3]s}]
      resources: {requests: {cpu: 20m}}
`

// s3Store runs a server of the scenario's own, and makes a bucket there.
func s3Store(s *e2e.Scenario) v1alpha1.Store {
	const user, password, bucket = "scenario", "not-a-secret", "backups"
	s.ApplyYAML(fmt.Sprintf(s3Server, s.Image("S3_IMAGE"), user, password))
	host := "s3." + s.Namespace + ".svc:9000"
	s.Eventually("a bucket", func(ctx context.Context) error {
		s3, err := minio.New(host, &minio.Options{
			Creds: credentials.NewStaticV4(user, password, ""), Region: "us-east-1", Transport: &http.Transport{DialContext: s.Dial, DisableKeepAlives: true},
		})
		if err != nil {
			return err
		}
		if exists, err := s3.BucketExists(ctx, bucket); exists || err != nil {
			return err
		}
		return s3.MakeBucket(ctx, bucket, minio.MakeBucketOptions{})
	})
	return v1alpha1.Store{S3: &v1alpha1.S3Store{URL: "http://" + host + "/" + bucket, SecretName: "s3"}}
}

// snapshot calls the first member's backup endpoint.
func (c *cluster) snapshot(ctx context.Context, method string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.URL(0, v1alpha1.BackupPort, c.Spec.TLS.Backup)+"/snapshot", nil)
	if err != nil {
		return "", err
	}
	resp, err := (&http.Transport{DialContext: c.s.Dial, TLSClientConfig: c.tlsConfig(c.Spec.TLS.Backup), DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", resp.Status, body)
	}
	return string(body), err
}

// awaitBackup waits until the store's latest snapshot contains every value. etcd stores values unencoded, so a
// search of the bytes finds them.
func (c *cluster) awaitBackup() {
	c.t.Helper()
	c.s.Eventually("a snapshot with all the data", func(ctx context.Context) error {
		snapshot, err := c.snapshot(ctx, http.MethodGet)
		for _, value := range c.data {
			if err == nil && !strings.Contains(snapshot, value) {
				return fmt.Errorf("the latest lacks %q", value)
			}
		}
		return err
	})
}

func (c *cluster) backUp() {
	c.t.Helper()
	c.s.Eventually("a snapshot to be taken", func(ctx context.Context) error {
		_, err := c.snapshot(ctx, http.MethodPost)
		return err
	})
	c.awaitBackup()
}

func TestCopyBackups(t *testing.T) {
	s := e2e.New(t, usual()...)
	original := newCluster(t, s, "db", 1)
	original.Spec.Backup = &v1alpha1.Backup{Store: localStore(s), PeriodSeconds: 1}
	original.start().awaitBackup()
	original.change(replicas(0))

	task := &v1alpha1.CopyBackupsTask{ObjectMeta: named("copy"), Spec: v1alpha1.CopyBackupsSpec{Source: original.Spec.Backup.Store, Target: s3Store(s)}}
	s.Apply(task)
	s.WaitCondition(task, v1alpha1.Succeeded, metav1.ConditionTrue)

	restored := newCluster(t, s, "restored", 1)
	restored.Spec.RestoreFrom, restored.data = &task.Spec.Target, maps.Clone(original.data)
	restored.start().check()
}

func TestCompaction(t *testing.T) {
	s := e2e.New(t, usual()...)
	c := newCluster(t, s, "db", 1)
	c.Spec.CompactAfter, c.Spec.TLS.Client = 50, c.secret("client", "on")
	early := c.start().write(10)
	compacted := func() bool {
		return call(c, 0, "with its history", func(ctx context.Context, etcd *clientv3.Client) (bool, error) {
			_, err := etcd.Get(ctx, "key-0", clientv3.WithRev(early))
			if errors.Is(err, rpctypes.ErrCompacted) {
				return true, nil
			}
			return false, err
		})
	}

	// The operator starts a Job before it reports the revision that called for one.
	e2e.WaitFor(s, c.Etcd, "the writes to be noticed", func(e *v1alpha1.Etcd) bool { return e.Status.Revision >= early })
	var jobs batchv1.JobList
	if err := s.Client.List(s.Context(), &jobs); err != nil || len(jobs.Items) > 0 || compacted() {
		t.Fatalf("compaction has begun at revision %d, with %d Jobs (%v)", early, len(jobs.Items), err)
	}

	c.write(40)
	s.WaitCondition(&batchv1.Job{ObjectMeta: named("db-compact-0")}, string(batchv1.JobComplete), metav1.ConditionTrue)
	e2e.WaitFor(s, c.Etcd, "the compaction to be noted", func(e *v1alpha1.Etcd) bool { return e.Status.CompactedRevision >= 50 })
	if !compacted() {
		t.Fatalf("revision %d can still be read", early)
	}
	c.check()
}
