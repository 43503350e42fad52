package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// newMisbehavingProject is the example with the faults and the suite of testdata/tap.
func newMisbehavingProject(t testing.TB) *project {
	p := newAppliance(t)
	p.install("tap/planted.go.txt", "internal/controller/planted.go")
	p.install("tap/settle_test.go.txt", "test/settle/settle_test.go")
	p.write(config.FileName, "scenarios: [{go: ./test/settle}]\n")
	p.edit(controllerFile, `\tvar err error\n`, "if result, handled, err := r.planted(ctx, &appliance); handled {\nreturn result, err\n}\nvar err error\n")
	return p
}

// asOperator returns a client with the kubeconfig of the operator on the host, so its requests pass through the
// tap.
func (p *project) asOperator() *kube.Client {
	p.t.Helper()
	client, err := kube.Connect(p.path(".devloop/host/kubeconfig"))
	must(p.t, err)
	return client
}

func (p *project) awaitNotice(parts ...string) {
	p.t.Helper()
	testenv.Eventually(p.t, fmt.Sprint("a notice with ", parts), func() error {
		events, err := p.loop().Events(p.t.Context(), api.Span{History: true})
		must(p.t, err)
		var notices []string
		for e := range events {
			if e.Type == api.EventNotice {
				notices = append(notices, e.Text)
			}
		}
		for _, part := range parts {
			if !strings.Contains(strings.Join(notices, "\n"), part) {
				return fmt.Errorf("the notices are %q", notices)
			}
		}
		return nil
	})
}

func TestTap(t *testing.T) {
	t.Parallel()
	p := newMisbehavingProject(t)
	p.devloop("up", "--detach", "--cluster", "embedded")

	p.step("Settle waits out slow and repeated reconciles, side by side", func(_ *testing.T, p *project) {
		p.devloop("test", "good-*", "--count", "2")
	})

	p.step("Settle waits out a short RequeueAfter, and no wait accepts a status from before an update", func(_ *testing.T, p *project) {
		p.devloop("test", "alone-*")
	})

	p.step("Settle waits for watch events that are late", func(_ *testing.T, p *project) {
		p.devloop("test", "good-deletion", "--stress", "--delay", "400ms", "--count", "1")
	})

	p.step("a spec's own namespaces are settled, traced and kept", testOwnNamespaces)

	p.step("what does not settle says why", func(t *testing.T, p *project) {
		r := p.try("test", "bad-failing", "bad-denied")
		contains(t, r.String(), "exit 1", "has failed to reconcile failing", "too small to work", "has failed to reconcile denied",
			`missing RBAC: // +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=create`)
		contains(t, p.devloop("inspect", "bad-denied"), "waiting for the operator to settle",
			"create serviceaccounts: forbidden; add: // +kubebuilder:rbac:")
		contains(t, p.try("test", "bad-hot").String(), "exit 1", "waiting for the operator to settle: timed out")
		// On a busy machine the scenario's own object may not have lived long enough for the warning.
		p.mustApply(appliance("hot", "{}"))
		p.awaitNotice("hot loop: the operator keeps rewriting appliances/status", "changing status.message each time")
		must(t, p.appliances("v1alpha1").Delete(t.Context(), "hot", metav1.DeleteOptions{}))
	})

	p.step("the timeline is in the evidence", func(t *testing.T, p *project) {
		p.fails(1, "test", "timeline")
		kept := p.status().Kept[0]
		timeline, err := os.ReadFile(filepath.Join(kept.Evidence, "writes.log"))
		must(t, err)
		order := `(?s)patch appliances plain: metadata.finalizers.*create clusterroles appliance:` + kept.Namespace +
			`.*create secrets plain-backup.*update appliances/status plain.*update configmaps plain-backup: data.size "medium" -> "large"`
		if !regexp.MustCompile(order).Match(timeline) || strings.Contains(string(timeline), "failing") {
			t.Errorf("the timeline is:\n%s", timeline)
		}
	})

	p.step("a crash or a recovered panic fails the run", func(t *testing.T, p *project) {
		contains(t, p.try("test", "--keep", "none", "crashing").String(), "exit 1", "the operator crashed (exit status 7)")
		contains(t, p.try("test", "--keep", "none", "panicking").String(), "exit 1", "panicked", "controller/planted.go")
	})

	p.step("the tap adds no credentials to a request", func(t *testing.T, p *project) {
		tapped := p.asOperator()
		if tapped.Config.Host == p.kube().Config.Host {
			t.Fatal("the operator talks to the API server directly")
		}
		_, err := tapped.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
		must(t, err)
		stranger, err := kubernetes.NewForConfig(rest.AnonymousClientConfig(tapped.Config))
		must(t, err)
		if _, err := stranger.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsUnauthorized(err) && !apierrors.IsForbidden(err) {
			t.Errorf("a client with no credentials got %v", err)
		}
	})

	p.step("with no metrics Settle fails, unless the test states a quiet period", func(t *testing.T, p *project) {
		p.roundOf(func() { p.edit("cmd/main.go", `flag\.StringVar\(&opts\.metricsAddress.*`, `opts.metricsAddress = "0"`) })
		for _, name := range []string{"good-chain", "golden", "alone-waits-after-an-update"} {
			contains(t, p.try("test", "--keep", "none", name).String(), "exit 1", "cannot tell when the operator is idle",
				"--metrics-bind-address", "e2e.QuietPeriod")
		}
		p.devloop("test", "stated-quiet")
		contains(t, p.fails(1, "settle", "-n", "kube-public"), "--quiet-period")
		p.devloop("settle", "-n", "kube-public", "--quiet-period", "100ms")
		sweep, _ := reportOf[fault.SweepReport](p, 0, "--crash-at", "after:update:appliances.demo.devloop.dev/status:chain:2", "without-settle")
		if sweep.Survived != 1 || sweep.QuietSeconds != 1 {
			t.Errorf("the sweep's report is %+v", sweep)
		}
	})

	p.step("the tap can be turned off", func(t *testing.T, p *project) {
		p.roundOf(func() { p.write(config.FileName, p.read(config.FileName)+"operator: {tap: false}\n") })
		if p.asOperator().Config.Host != p.kube().Config.Host {
			t.Error("the operator still talks to the tap")
		}
		p.reconciles("direct", "hello")
		contains(t, p.try("test", "good-chain").String(), "exit 1", "the tap is off")
		contains(t, p.fails(1, "settle"), "the tap is off", "tap: false")
		contains(t, p.try("test", "golden").String(), "the golden file missing.yaml does not exist")
	})
}

// BenchmarkTap compares the same requests, with the same credentials, through the tap and directly.
func BenchmarkTap(b *testing.B) {
	p := newMisbehavingProject(b)
	p.devloop("up", "--detach", "--cluster", "embedded")
	p.mustApply("{apiVersion: v1, kind: ConfigMap, metadata: {name: target}}")
	p.grantOperator("edit")
	compareRequests(b, p, "few")

	var settles samples
	for _, match := range regexp.MustCompile(`timing settle: ([\d.]+s)`).FindAllStringSubmatch(p.try("test", "latency", "--verbose").String(), -1) {
		took, err := time.ParseDuration(match[1])
		must(b, err)
		settles = append(settles, took)
	}
	fmt.Println("Settle after a write, the operator's work included:", settles)

	benchmarkManyObjects(b, p)
}

// compareRequests measures what the tap adds, while the operator watches some number of objects.
func compareRequests(b *testing.B, p *project, objects string) {
	tapped := p.asOperator()
	straight := rest.CopyConfig(tapped.Config)
	straight.Host = p.kube().Config.Host
	direct, err := kubernetes.NewForConfig(straight)
	must(b, err)
	for _, request := range []string{"get", "update"} {
		var took [2]samples
		for i := range 4000 {
			configMaps := []kubernetes.Interface{direct, tapped}[i%2].CoreV1().ConfigMaps("default")
			var err error
			took[i%2].time(func() {
				if request == "get" {
					_, err = configMaps.Get(b.Context(), "target", metav1.GetOptions{})
				} else {
					_, err = configMaps.Patch(b.Context(), "target", "application/merge-patch+json", fmt.Appendf(nil, `{"data":{"n":"%d"}}`, i),
						metav1.PatchOptions{})
				}
			})
			must(b, err)
		}
		added := took[1].median() - took[0].median()
		fmt.Printf("with %s objects the tap adds %v to the median %s of %v; target 1ms\n", objects, added, request, took[0].median())
		if added > time.Millisecond {
			b.Errorf("the tap missed its target for %s", request)
		}
	}
}

// benchmarkManyObjects has a new loop list 10,000 ConfigMaps of 1 KB, and then changes each until the timeline has filled.
func benchmarkManyObjects(b *testing.B, p *project) {
	const objects = 10000
	applyAll := func(round int) {
		configMaps := p.kube().CoreV1().ConfigMaps("kube-public")
		var group errgroup.Group
		group.SetLimit(8)
		for i := range objects {
			group.Go(func() error {
				data := map[string]string{"round": fmt.Sprint(round), "text": strings.Repeat("x", 1000)}
				_, err := configMaps.Apply(b.Context(), applycorev1.ConfigMap(fmt.Sprint("many-", i), "kube-public").WithData(data), metav1.ApplyOptions{FieldManager: "test"})
				return err
			})
		}
		must(b, group.Wait())
	}
	// memory prints and checks the resident memory of the loop and the supervisor, once they have caught up.
	memory := func(when string) {
		p.devloop("why", "appliance/listed", "-n", "kube-system")
		number := func(pid int, name string) int {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			must(b, err)
			_, rest, _ := strings.Cut(string(status), "\n"+name+":")
			return sumOfFields(b, rest, 0)
		}
		s := p.status()
		loop, supervisor := number(s.PID, "RssAnon")>>10, number(number(s.Operator.PID, "PPid"), "RssAnon")>>10
		fmt.Printf("%s, the loop has %d MiB and the supervisor %d MiB; targets 200 and 64\n", when, loop, supervisor)
		if loop > 200 || supervisor > 64 {
			b.Errorf("memory missed its target %s", when)
		}
	}
	// The objects of kube-system come last in a list.
	p.mustApply(strings.Replace(appliance("listed", "{components: {metrics: {enabled: true}}}"), "name: listed", "name: listed, namespace: kube-system", 1))
	memory("with few objects")
	applyAll(0)
	p.devloop("down", "--keep-cluster")
	p.devloop("up", "--detach")
	memory("with 10,000 listed objects")
	_, err := p.kube().CoreV1().ConfigMaps("kube-system").Patch(b.Context(), "listed-metrics", "application/merge-patch+json",
		[]byte(`{"data":{"size":"odd"}}`), metav1.PatchOptions{FieldManager: "editor"})
	must(b, err)
	p.devloop("settle", "-n", "kube-system")
	contains(b, p.devloop("why", "appliance/listed", "-n", "kube-system"), "update of configmaps/listed-metrics by editor: data.size")
	compareRequests(b, p, "10,000")
	for round := 1; round <= 3; round++ {
		applyAll(round)
		memory(fmt.Sprintf("after %d more changes", round*objects))
	}
}
