package runner

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

func serviceAccount(operator manifest.Operator) string {
	return cmp.Or(operator.Deployment.Spec.Template.Spec.ServiceAccountName, "default")
}

// ServiceAccountUser returns the user name by which the API server knows the operator.
func ServiceAccountUser(operator manifest.Operator) string {
	return "system:serviceaccount:" + operator.Deployment.Namespace + ":" + serviceAccount(operator)
}

// defaultToken is the token with which the operator calls the API server. It lasts long enough for a laptop that
// sleeps overnight.
var defaultToken = corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(24 * 60 * 60))}

// defaultRenewal is how often defaultToken is replaced, which also mends it once its account has been deleted and
// made again. client-go rereads a token file as often.
const defaultRenewal = time.Minute

// tokens issues the tokens of the operator's ServiceAccount, and keeps each until it is due for renewal.
type tokens struct {
	accounts typedcorev1.ServiceAccountInterface
	account  string
	// pod is nil if the operator has none.
	pod    *corev1.Pod
	issued map[tokenKind]issuedToken
}

type tokenKind struct {
	audience string
	seconds  int64
}

func kindOf(p corev1.ServiceAccountTokenProjection) tokenKind {
	return tokenKind{p.Audience, ptr.Deref(p.ExpirationSeconds, int64(time.Hour.Seconds()))}
}

type issuedToken struct {
	content []byte
	renewAt time.Time
}

func (t *tokens) get(ctx context.Context, projection corev1.ServiceAccountTokenProjection) ([]byte, error) {
	// Round drops the monotonic clock, which stands still while the machine sleeps.
	kind, now := kindOf(projection), time.Now().Round(0)
	if token := t.issued[kind]; now.Before(token.renewAt) {
		return token.content, nil
	}
	spec, isDefault := authenticationv1.TokenRequestSpec{ExpirationSeconds: &kind.seconds}, kind == kindOf(defaultToken)
	if kind.audience != "" {
		spec.Audiences = []string{kind.audience}
	}
	// The default token is not bound, so that losing the pod does not look like a fault of the operator.
	if t.pod != nil && !isDefault {
		spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: t.pod.Name, UID: t.pod.UID}
	}
	answer, err := t.accounts.CreateToken(ctx, t.account, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	renewal := answer.Status.ExpirationTimestamp.Sub(now) / 2
	if isDefault {
		renewal = defaultRenewal
	}
	t.issued[kind] = issuedToken{[]byte(answer.Status.Token), now.Add(renewal)}
	return t.issued[kind].content, nil
}

// writeDefault makes the file at path hold the current default token.
func (t *tokens) writeDefault(ctx context.Context, path string) error {
	token, err := t.get(ctx, defaultToken)
	if written, _ := os.ReadFile(path); err != nil || bytes.Equal(written, token) {
		return err
	}
	return disk.WritePrivate(path, token)
}
