package cluster

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// loginTimeout leaves a credential plugin the time to ask someone.
const loginTimeout = 2 * time.Minute

// connection reaches whichever cluster a source leads to at present.
type connection struct {
	*coreclient.CoreV1Client
	source
	kubeconfig []byte
	uid        string
}

func (s source) connect(ctx context.Context) (*connection, error) {
	kubeconfig, err := s.extract()
	if err != nil {
		return nil, err
	}
	client, err := connectWithin(kubeconfig, loginTimeout)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	system, err := client.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w\ncheck that the cluster answers, and that you are logged in as one of its administrators", s, err)
	}
	return &connection{CoreV1Client: client, source: s, kubeconfig: kubeconfig, uid: string(system.UID)}, nil
}

// reconnect refuses any cluster but the one that the checkout has used.
func (s source) reconnect(ctx context.Context, o Options, was use) (*connection, error) {
	c, err := s.connect(ctx)
	switch {
	case err != nil, was.UID == "", c.uid == was.UID:
		return c, err
	case s != was.source:
		return nil, fmt.Errorf("this checkout already uses the cluster of %s; to change to %s, run `devloop down` first", was.source, s)
	}
	return nil, fmt.Errorf("%s now leads to another cluster than the one that devloop has used, and devloop leaves it alone\n"+
		"point the context back and run `devloop down`, or, if that cluster is gone for good, remove %s", s, recordPath(o.StateDir))
}
