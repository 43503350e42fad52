package evidence

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/redact"
)

// withheld replaces a text that cannot be redacted.
const withheld = "[not saved, because the Secrets could not be read and their values may be in it]"

// Redactor hides the values of Secrets, and knows whether it has seen all of them. Get one after
// reading the texts to redact, so that it knows every value that can be in them.
type Redactor struct {
	*redact.Redactor
	// unread is the error that prevented reading some Secrets, if any.
	unread error
}

// textOrWithheld returns the text redacted, or withheld if some Secrets could not be read.
func (r *Redactor) textOrWithheld(text string) string {
	if r.unread != nil && text != "" {
		return withheld
	}
	return r.Text(text)
}

// TestName redacts the subtest in a test's name, which is the only part that is made at run time.
func (r *Redactor) TestName(name string) string {
	if test, subtest, ok := strings.Cut(name, "/"); ok {
		return test + "/" + r.Name(subtest)
	}
	return name
}

// Answer redacts a client's texts and names, with marker in place of each value.
func (r *Redactor) Answer(request api.Redaction, marker string) api.Redacted {
	var answer api.Redacted
	if r.unread != nil {
		answer.Unread = r.Text(r.unread.Error())
	}
	for _, text := range request.Texts {
		answer.Texts = append(answer.Texts, r.Replace(text, marker))
	}
	for _, name := range request.Names {
		answer.Names = append(answer.Names, r.ReplaceInName(name, marker))
	}
	return answer
}

// currentSecrets returns a Redactor for a command that has no loop to ask. It knows the Secrets that
// are now in the namespaces and in the operator's.
func (r Reader) currentSecrets(ctx context.Context, namespaces ...string) *Redactor {
	var memory redact.Memory
	client, err := r.Connect()
	if err == nil {
		for _, name := range append(r.operatorNamespaces(ctx, client), namespaces...) {
			_, readErr := memory.Read(ctx, client, name)
			err = errors.Join(err, readErr)
		}
	}
	values := memory.Values(func(string, time.Time) redact.Selection { return redact.All })
	return &Redactor{Redactor: redact.New(values, namespaces...), unread: err}
}

// operatorNamespaces returns the namespaces in which devloop has applied a Secret or a ServiceAccount, as
// far as the user may list them.
func (r Reader) operatorNamespaces(ctx context.Context, client *kube.Client) []string {
	var namespaces []string
	options := metav1.ListOptions{LabelSelector: kube.LabelCheckout + "=" + r.Checkout}
	for _, resource := range []string{"secrets", "serviceaccounts"} {
		list, err := client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).List(ctx, options)
		if err != nil {
			continue
		}
		for _, item := range list.Items {
			namespaces = append(namespaces, item.Namespace)
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}
