package yamltest

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestRealTools runs the tools that are on the PATH against one API server.
func TestRealTools(t *testing.T) {
	dir := t.TempDir()
	start := sync.OnceValues(func() (string, error) {
		cache, err := testenv.ControlPlane()
		if err != nil {
			return "", err
		}
		o := cluster.Options{Config: config.Cluster{Provider: config.ProviderEmbedded}, Checkout: dir, CheckoutID: testenv.CheckoutID(),
			StateDir: dir, CacheDir: cache, Env: os.Environ()}
		c, err := cluster.Open(t.Context(), o)
		if err != nil {
			return "", err
		}
		t.Cleanup(func() {
			_, err := cluster.Delete(context.Background(), o)
			must(t, err)
		})
		err = c.Ensure(t.Context())
		return c.Info().Kubeconfig, err
	})
	for program, test := range map[string]func(*testing.T, string){"chainsaw": testChainsaw, "kubectl-kuttl": testKuttl} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath(program); err != nil {
				t.Skipf("%s is not on PATH", program)
			}
			kubeconfig, err := start()
			must(t, err)
			test(t, kubeconfig)
		})
	}
}

// outcome is a result, and the words that the test's commands wrote to the file $TRACE.
type outcome struct {
	Result
	trace string
}

// runAll runs each test in a subtest, and checks that none adds a file to the project.
func runAll(t *testing.T, s *Suite, kubeconfig string, want map[string]outcome) {
	program, err := s.FindProgram(os.Environ())
	must(t, err)
	list := func() (paths []string) {
		must(t, filepath.WalkDir(s.root, func(path string, _ fs.DirEntry, err error) error {
			paths = append(paths, path)
			return err
		}))
		return paths
	}
	before := list()
	if len(s.Tests) != len(want) {
		t.Errorf("got the tests %+v, want %d", s.Tests, len(want))
	}
	for _, test := range s.Tests {
		t.Run(test.ID, func(t *testing.T) {
			private := t.TempDir()
			trace := filepath.Join(private, "trace")
			must(t, os.WriteFile(trace, nil, 0o600))
			c, err := s.Command(test, Run{Program: program, Private: private, OnFailure: []string{"sh", "-c", `echo "$0" >>"$TRACE"`, "$HOME"}})
			must(t, err)
			cmd := exec.CommandContext(t.Context(), c.Argv[0], c.Argv[1:]...)
			cmd.Dir, cmd.Env = c.Dir, slices.Concat(os.Environ(), c.Env, []string{"KUBECONFIG=" + kubeconfig, "TRACE=" + trace})
			output, err := cmd.CombinedOutput()
			if _, exited := errors.AsType[*exec.ExitError](err); !exited {
				must(t, err)
			}
			t.Logf("%s", output)
			got := c.Result(cmd.ProcessState.ExitCode())
			if got.Status == Passed && got.Duration <= 0 {
				t.Errorf("got the duration %s", got.Duration)
			}
			got.Duration = 0
			if want[test.ID].Step == "" {
				got.Step = "" // Versions differ in which failures they put into the report.
			}
			checkResult(t, test.ID, got, want[test.ID].Result)
			written, err := os.ReadFile(trace)
			must(t, err)
			if words := strings.Join(strings.Fields(strings.ReplaceAll(string(written), "$HOME", "hook")), " "); words != want[test.ID].trace {
				t.Errorf("got the trace %q, want %q", words, want[test.ID].trace)
			}
			if after := list(); !slices.Equal(before, after) {
				t.Errorf("the project had %q, and now has %q", before, after)
			}
		})
	}
}

func testChainsaw(t *testing.T, kubeconfig string) {
	say := func(word string) string { return `{script: {content: 'echo ` + word + ` >>"$TRACE"'}}` }
	test := func(name, spec string) string { return chainsawFile("name: "+name, spec) + "---\n" }
	// The namespace exists already, which saves the wait for its removal.
	steps := func(steps string) string { return "namespace: default, steps: [" + steps + "]" }
	try := func(operation string) string {
		return steps("{name: s, try: [" + operation + "], finally: [" + say("finally") + "], cleanup: [" + say("cleanup") + "]}")
	}
	const fail, object = "{script: {content: exit 3}}", "{resource: {apiVersion: v1, kind: ConfigMap, metadata: {name: gone}}}"
	content := files{
		".chainsaw.yaml": chainsawConfig(chainsawV2, "error: {catch: ["+say("catch")+"]}, timeouts: {assert: 300ms, exec: 1m}, "+
			"report: {format: XML, path: .}, discovery: {fullName: true}, execution: {repeatCount: 2}"),
		"v1.yaml": chainsawConfig(chainsawV1, "catch: ["+say("catch")+"], timeouts: {exec: 1m}"),
		"e2e/chainsaw-test.yaml": test("a", try(say("first"))) + test("a", try(say("second"))) + test("skip", "skip: true, "+try(fail)) +
			test("each", "scenarios: [{}, {}], "+try(`{script: {env: [{name: ID, value: (to_string($test.scenarioId))}], content: 'echo $ID >>"$TRACE"'}}`)) +
			test("script", try(fail)) + test("assert", try("{assert: "+object+"}")) + test("file", try("{apply: {file: gone.yaml}}")) +
			test("continue", try("{continueOnError: true, script: {content: exit 3}}, "+say("next"))) +
			test("finally", steps("{name: s, try: ["+say("try")+"], finally: ["+fail+"]}")) +
			test("bindings", steps("{bindings: [{name: (nothing()), value: x}], try: ["+say("try")+"]}")),
		// Chainsaw reads a manifest that starts with a brace as JSON.
		"e2e/Nested A/00-apply.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: made}\n",
		"e2e/a/chainsaw-test.yaml":   test("a", try(say("nested"))),
	}
	pass, caught := Result{Status: Passed}, "hook catch finally cleanup"
	inStep, inOutput := Result{Status: Failed, Step: "s", Message: "exit status 3"}, Result{Status: Failed, Message: "see its output"}
	root := project(t, content)
	runAll(t, openSuite(t, OpenChainsaw, root, "--pause-on-failure"), kubeconfig, map[string]outcome{
		"e2e[a]":                 {pass, "first finally cleanup"},
		"e2e[a#01]":              {pass, "second finally cleanup"},
		"e2e/a[a]":               {pass, "nested finally cleanup"},
		"e2e[each]":              {pass, "1 finally cleanup"},
		"e2e[each#01]":           {pass, "2 finally cleanup"},
		"e2e/Nested A[nested_a]": {pass, ""},
		"e2e[skip]":              {Result{Status: Skipped}, ""},
		"e2e[script]":            {inStep, caught},
		"e2e[continue]":          {inStep, "next " + caught},
		"e2e[assert]":            {Result{Status: Failed, Step: "s"}, caught},
		"e2e[file]":              {inOutput, caught},
		"e2e[bindings]":          {inOutput, ""},
		"e2e[finally]":           {Result{Status: Failed}, "try"},
	})
	runAll(t, openSuite(t, OpenChainsaw, root, "--config=v1.yaml", "--include-test-regex=chainsaw/script"), kubeconfig,
		map[string]outcome{"e2e[script]": {inStep, caught}})
}

func testKuttl(t *testing.T, kubeconfig string) {
	step := func(script string) string {
		return "{apiVersion: kuttl.dev/v1beta1, kind: TestStep, commands: [{script: '" + script + "'}]}"
	}
	root := project(t, files{
		"kubeconfig":            "the user's",
		"bin/say":               "#!/bin/sh\necho \"$@\" >>\"$TRACE\"\n",
		"bin/manager":           "#!/bin/sh\nsay operator\n",
		"bin/server":            "#!/bin/sh\nsay server\ntouch \"$TRACE.up\"\nexec sleep 60\n",
		"../shared/object.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: installed}}",
		"kuttl-test.yaml": kuttlConfig(`testDirs: [e2e], manifestDirs: [../shared], startControlPlane: true, reportFormat: xml, commands: [
			{command: ./bin/say "a command", namespaced: true}, {command: test -f "$PWD/kuttl-test.yaml"},
			{script: test -d ../shared && say script}, {command: bin/manager, background: true},
			{command: bin/server, background: true}, {script: 'until test -e "$TRACE.up"; do sleep 0.01; done', timeout: 60}]`),
		"e2e/a (1)/00-say.yaml":   step("say one"),
		"e2e/a_(1)/00-say.yaml":   step("say two"),
		"e2e/a_(1)x/00-make.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, namespace: default}}",
		"e2e/a_(1)x/01-fail.yaml": step("exit 3"),
		"e2e/broken/00-step.yaml": "[",
	})
	const setUp = "a command --namespace default script server"
	runAll(t, openSuite(t, OpenKuttl, root), kubeconfig, map[string]outcome{
		"e2e/a (1)":  {Result{Status: Passed}, setUp + " one"},
		"e2e/a_(1)":  {Result{Status: Passed}, setUp + " two"},
		"e2e/a_(1)x": {Result{Status: Failed, Step: "1-fail", Message: "exit status 3"}, setUp},
		"e2e/broken": {Result{Status: Failed, Message: "see its output"}, setUp},
	})
	if data, err := os.ReadFile(filepath.Join(root, "kubeconfig")); err != nil || string(data) != "the user's" {
		t.Errorf("the project's file kubeconfig has changed: %v", err)
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	for _, name := range []string{"installed", "kept"} {
		_, err = corev1.NewForConfigOrDie(cfg).ConfigMaps("default").Get(t.Context(), name, metav1.GetOptions{})
		must(t, err)
	}
}
