package build

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// reconcilingMain reconciles one object until it has given each kind of result. It logs with callers and no times.
const reconcilingMain = `package main

import (
	"context"
	"errors"
	"flag"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// These would clash with a reporter that used plain names.
var json, net, os, fmt, sync = 1, 2, 3, 4, 5

func main() {
	verbosity := flag.Int("v", 0, "")
	flag.Parse()
	early := log.Log.WithName("early")
	log.SetLogger(funcr.New(func(_, text string) { println(text) }, funcr.Options{LogCaller: funcr.All, Verbosity: *verbosity,
		RenderValuesHook: func([]any) []any { return nil }}))
	early.Info("early")
	log.Log.Info("root")
	log.Log.WithName("late").WithCallDepth(0).Error(errors.New("late"), "late")
	log.Log.WithName("late").WithValues("key", "value").GetSink().(funcr.Underlier).GetUnderlying()("", "the sink has its own methods")
	ctx, stop := context.WithCancel(context.Background())
	runs := 0
	c, _ := controller.NewUnmanaged("widget", controller.Options{Logger: log.Log, UsePriorityQueue: new(bool),
		Reconciler: reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if request.Name == "" {
				return reconcile.Result{}, nil
			}
			own := logr.FromContextOrDiscard(ctx)
			own.Info("own", "verbose", own.V(5).Enabled())
			own.V(5).Info("Reconcile successful")
			log.FromContext(ctx).Info("derived")
			runs++
			switch runs {
			case 1:
				return reconcile.Result{}, errors.New("too small")
			case 2:
				return reconcile.Result{Requeue: true}, nil
			case 3:
				return reconcile.Result{RequeueAfter: time.Millisecond}, nil
			}
			stop()
			return reconcile.Result{}, nil
		})})
	c.Watch(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		q.Add(reconcile.Request{})
		q.Add(reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "ns", Name: "one"}})
		return nil
	}))
	c.Start(ctx)
}
`

func TestReporterReportsReconcilesAndLeavesTheLogAlone(t *testing.T) {
	t.Parallel()
	files := map[string]string{"cmd/main.go": reconcilingMain}
	for _, name := range []string{"go.mod", "go.sum"} {
		files[name] = string(must(os.ReadFile("../../examples/appliance/" + name))(t))
	}
	files["go.mod"] = strings.ReplaceAll(files["go.mod"], "../../e2e", must(os.Getwd())(t)+"/../../e2e")
	b := project(t, files, "GOPROXY="+os.Getenv("GOPROXY"))
	r := request(t, b)
	inputs := must(watch.GoInputs(t.Context(), watch.GoQuery{Dir: r.Recipe.Dir, Package: r.Recipe.Package, Env: b.GoEnv(r.Recipe, host)}))(t)
	r.Reporter = r.Recipe.Reporter(inputs)
	binary := must(b.Compile(t.Context(), r))(t)

	reported := make(chan []string, 1)
	supervisor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var reports []string
		defer func() { reported <- reports }()
		conn, in, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		for lines, r := json.NewDecoder(in), (wire.Reconcile{}); lines.Decode(&r) == nil; {
			reports = append(reports, strings.Join([]string{r.Controller, r.Namespace, r.Name, string(r.Result), r.Error, r.After.String()}, ","))
		}
	}))
	t.Cleanup(supervisor.Close)
	const began = "widget,ns,one,,,0s"
	want := []string{began, "widget,ns,one,error,too small,0s", began, "widget,ns,one,requeue,,0s",
		began, "widget,ns,one,requeueAfter,,1ms", began, "widget,ns,one,success,,0s"}
	for _, verbosity := range []string{"-v=0", "-v=5"} {
		// The controller logs its start and its end from other goroutines, so the order varies.
		logOf := func(env ...string) string {
			cmd := exec.Command(binary.Path, verbosity)
			cmd.Env = env
			return strings.Join(slices.Sorted(strings.Lines(string(must(cmd.CombinedOutput())(t)))), "")
		}
		plain, wrapped := logOf("UNSUPERVISED=1"), logOf(wire.EnvFailpoints+"="+supervisor.URL+"/")
		if plain != wrapped || !strings.Contains(plain, `"file"="main.go"`) {
			t.Errorf("with %s the log is\n%s\nand without a supervisor\n%s", verbosity, wrapped, plain)
		}
		if got := <-reported; !slices.Equal(got, want) {
			t.Errorf("with %s the reports are %q, want %q", verbosity, got, want)
		}
	}

	r.Recipe.Flags = append(r.Recipe.Flags, "-overlay=own.json")
	if r.Recipe.Reporter(inputs) != "" {
		t.Error("a build with an overlay of its own gets the reporter")
	}
}

func TestProgramBuildsWithoutAReporterThatDoesNotCompile(t *testing.T) {
	t.Parallel()
	b := project(t, nil)
	r := request(t, b)
	r.Reporter = failpoint.Reporter(controllerRuntime)
	wantOutput(t, must(b.Compile(t.Context(), r))(t), "one")
}
