package testproxy

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func (p *project) recordFiles() []string {
	files, err := filepath.Glob(filepath.Join(p.cluster.StateDir, "created", "*.jsonl"))
	must(p.t, err)
	return files
}

func testSecondRun(p *project) {
	t := p.t
	const widget, crd = "widgets.second.test second/one", crds + "widgets.second.test"
	test := p.start(p.begin("suite"), "leaves")
	test.crd("second.test")
	test.namespace("second")
	test.create(clusterRoles+"second", "ClusterRole")
	test.create("secrets default/second", "Secret", "stringData: {password: correct-horse}")
	// The suite's controller made this one, so it is not recorded.
	p.create(widget, "Widget", "metadata: {finalizers: [example.com/tidy]}")
	p.end(test)
	content, err := os.ReadFile(p.recordFiles()[0])
	must(t, err)
	if strings.Count(string(content), "\n") != 4 || strings.Contains(string(content), "password") {
		t.Errorf("the record is:\n%s", content)
	}

	must(t, p.begin("another suite").record.Close())
	p.sees(widget, "secrets default/second")

	resource, _ := p.locate(widget)
	events, err := resource.Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	p.wantEvent(events, watch.Added, "one")
	var record *leftover.Record
	began := make(chan error, 1)
	go func() {
		var err error
		record, err = leftover.Begin(t.Context(), p.cluster, "suite", func(string) bool { return false })
		began <- err
	}()
	p.wantEvent(events, watch.Modified, "one")
	p.sees(crd, "namespaces second", clusterRoles+"second")
	p.patch(widget, `{"metadata":{"finalizers":null}}`)
	must(t, <-began)
	must(t, record.Stuck)
	must(t, record.Close())
	p.lacks(crd, "namespaces second", clusterRoles+"second", "secrets default/second")
	if len(record.Removed) != 4 || len(p.recordFiles()) != 1 {
		t.Errorf("removed %v, and left the files %v", record.Removed, p.recordFiles())
	}
}

func testSpared(p *project) {
	t := p.t
	const recreated, adopted, open, used = "secrets default/recreated", clusterRoles + "adopted", "secrets default/open", crds + "widgets.used.test"
	const putBack = "secrets default/put-back"
	p.create(putBack, "Secret")
	running := p.start(p.begin("suite"), "runs")
	running.create(open, "Secret")
	test := p.start(p.begin("suite"), "leaves")
	test.delete(putBack)
	test.create(putBack, "Secret")
	test.create(recreated, "Secret")
	test.create(adopted, "ClusterRole")
	test.crd("used.test")
	test.namespace("kept-by-another")
	p.labelKept("kept-by-another")
	test.create("secrets default/plain", "Secret")
	test.become(State{Scenario: "fails"})
	test.create("secrets kube-public/kept", "Secret")
	must(t, test.proxy.Keep(t.Context(), State{Scenario: "fails", Keep: []string{"kube-public"}, KeepObjects: true}))
	p.end(test)
	p.delete(recreated)
	p.create(recreated, "Secret")
	p.patch(adopted, `{"metadata":{"labels":{"`+kube.LabelCheckout+`":"`+p.cluster.Checkout+`"}}}`)
	p.create("widgets.used.test default/theirs", "Widget")

	test = p.start(p.begin("suite"), "leaves")
	test.sees(putBack, recreated, adopted, open, used)
	p.lacks("secrets default/plain")
	p.end(test)

	clean := func(scenario string) {
		outcome, err := leftover.Clean(t.Context(), p.cluster, false, func(name string) bool { return name == scenario })
		must(t, err)
		must(t, outcome.Stuck)
	}
	clean("leaves")
	clean("runs")
	p.sees(recreated, adopted, open, used, "secrets kube-public/kept", "namespaces kept-by-another")
	p.end(running)
	clean("fails")
	clean("runs")
	p.lacks(open, "secrets kube-public/kept")
}

func testClaims(p *project) {
	const (
		prefix                  = "persistentvolumeclaims claims/"
		older, left, kept, none = prefix + "data-db-9", prefix + "data-db-server-0", prefix + "data-broken-0", prefix + "data-other-0"
	)
	claim := func(name string) {
		p.create(name, "PersistentVolumeClaim", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}")
		// No pod uses the claim, and the embedded cluster need not run the controller that would see that.
		p.patch(name, `{"metadata":{"finalizers":null}}`)
	}
	p.namespace("claims")
	p.crd("claims.test")
	claim(older)
	testenv.Eventually(p.t, "a later creation time", func() error {
		if time.Since(p.get(older).GetCreationTimestamp().Time) < time.Second {
			return errors.New("it is the same second")
		}
		return nil
	})
	test := p.start(p.begin("suite"), "passes")
	test.create("widgets.claims.test claims/db", "Widget")
	claim(left)
	claim(none)
	test.delete("widgets.claims.test claims/db")
	test.become(State{Scenario: "fails"})
	test.create("widgets.claims.test claims/broken", "Widget")
	claim(kept)
	must(p.t, test.proxy.Keep(p.t.Context(), State{Scenario: "fails", Keep: []string{"claims"}, KeepObjects: true}))
	p.end(test)

	must(p.t, p.begin("suite", "passes").record.Close())
	p.lacks(left)
	p.sees(older, none, kept)
	must(p.t, p.begin("suite", "fails").record.Close())
	p.lacks(kept)
	p.sees(older, none)
}
