package yamltest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type files map[string]string

type opener func(Options) (*Suite, error)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// project writes files into a folder whose name needs quoting everywhere.
func project(t *testing.T, content files) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "Bo's [a,b] $HOME")
	for name, text := range content {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o755))
	}
	return root
}

func openSuite(t *testing.T, open opener, root string, args ...string) *Suite {
	t.Helper()
	s, err := open(Options{Root: root, Dir: filepath.Join(root, "e2e"), Args: args})
	must(t, err)
	return s
}

func chainsawFile(metadata, spec string) string {
	return "apiVersion: " + chainsawV1 + "\nkind: Test\nmetadata: {" + metadata + "}\nspec: {" + spec + "}\n"
}

func chainsawConfig(version, spec string) string {
	return "apiVersion: " + version + "\nkind: Configuration\nmetadata: {name: c}\nspec: {" + spec + "}\n"
}

func kuttlConfig(fields string) string {
	return "{apiVersion: kuttl.dev/v1beta1, kind: TestSuite, " + fields + "}\n"
}

func TestChainsawListsTests(t *testing.T) {
	root := project(t, files{
		"e2e/a/chainsaw-test.yaml": "\ufeff# note\r\n" + chainsawFile("name: one, labels: {tier: smoke, slow: 'false'}", "") + "---\n" +
			chainsawFile("name: one", "skip: true") + "---\n" + chainsawFile("name: each", "scenarios: [{}, {name: big}]"),
		"e2e/a/chainsaw-test.yml":                chainsawFile("name: hidden", ""),
		"e2e/a/00-apply.yaml":                    "",
		"e2e/a/nested/chainsaw-test.yml":         chainsawFile("name: one", "concurrent: false"),
		"e2e/b/chainsaw-test.yaml":               chainsawFile("name: fixed", "namespace: mine"),
		"e2e/Old_Style/01-assert.yml":            "",
		"e2e/unused/chainsaw-test.yaml.disabled": chainsawFile("name: off", ""),
		".chainsaw.yaml":                         chainsawConfig(chainsawV2, "execution: {parallel: 3}"),
	})
	s := openSuite(t, OpenChainsaw, root)
	var got []string
	for _, test := range s.Tests {
		got = append(got, fmt.Sprintf("%s %s %s:%d %v skipped=%t concurrent=%t",
			test.ID, test.Name, strings.TrimPrefix(test.File, test.Dir), test.Line, test.Labels, test.Skipped, test.Concurrent))
	}
	if diff := cmp.Diff([]string{
		"e2e/Old_Style[old-style] old-style /01-assert.yml:1 [] skipped=false concurrent=true",
		"e2e/a[one] one /chainsaw-test.yaml:2 [slow=false tier tier=smoke] skipped=false concurrent=true",
		"e2e/a[one#01] one /chainsaw-test.yaml:7 [] skipped=true concurrent=true",
		"e2e/a[each] each-scenario-1 /chainsaw-test.yaml:12 [] skipped=false concurrent=true",
		"e2e/a[each#01] each-big /chainsaw-test.yaml:12 [] skipped=false concurrent=true",
		"e2e/a/nested[one] one /chainsaw-test.yml:1 [] skipped=false concurrent=false",
		"e2e/b[fixed] fixed /chainsaw-test.yaml:1 [] skipped=false concurrent=false",
	}, got); diff != "" {
		t.Error(diff)
	}
	if want := []string{root + "/e2e", root + "/.chainsaw.yaml"}; s.Parallel != 3 || !slices.Equal(s.Watch, want) {
		t.Errorf("got parallel %d and watch %q; want 3 and %q", s.Parallel, s.Watch, want)
	}
}

func TestSettingsDecideWhatRuns(t *testing.T) {
	v1 := func(spec string) files { return files{".chainsaw.yaml": chainsawConfig(chainsawV1, spec)} }
	v2 := func(spec string) files { return files{"e2e/.chainsaw.yaml": chainsawConfig(chainsawV2, spec)} }
	suite := func(fields string) files { return files{"kuttl-test.yaml": kuttlConfig(fields)} }
	for name, tt := range map[string]struct {
		open       opener
		files      files
		args, want string
	}{
		"no configuration":     {OpenChainsaw, nil, "--quiet --set a=b", "a b"},
		"above the project":    {OpenChainsaw, files{"../.chainsaw.yaml": "["}, "", "a b"},
		"v1 namespace":         {OpenChainsaw, v1("namespace: x"), "", "a! b!"},
		"v2 namespace":         {OpenChainsaw, v2("namespace: {name: x}"), "", "a! b!"},
		"template expression":  {OpenChainsaw, v2("namespace: {template: ($values.ns)}"), "", "a b"},
		"own namespace":        {OpenChainsaw, v1("namespace: x"), "--namespace $(DEVLOOP_NAMESPACE)", "a b"},
		"v1 parallel":          {OpenChainsaw, v1("parallel: 1"), "", "a! b!"},
		"flag wins":            {OpenChainsaw, v1("parallel: 1"), "--parallel=2", "a b"},
		"v1 test file":         {OpenChainsaw, v1("testFile: other"), "", "other b"},
		"v2 exclude":           {OpenChainsaw, v2("discovery: {excludeTestRegex: chainsaw/^b}"), "", "a"},
		"deeper exclude":       {OpenChainsaw, nil, "--exclude-test-regex=chainsaw/a/x", "a b"},
		"alternatives":         {OpenChainsaw, nil, "--include-test-regex other|chainsaw/(x|[/b])$", "b"},
		"escaped separator":    {OpenChainsaw, nil, `--include-test-regex chainsaw/\|?a`, "a"},
		"full names":           {OpenChainsaw, v1("fullName: true, includeTestRegex: 'chainsaw/e2e/^a\\[a'"), "", "a"},
		"selector":             {OpenChainsaw, nil, "--selector tier!=smoke", "b"},
		"named configuration":  {OpenChainsaw, files{"ci.yaml": chainsawConfig(chainsawV1, "parallel: 1"), ".chainsaw.yaml": "["}, "--config ci.yaml", "a! b!"},
		"kuttl alone":          {OpenKuttl, nil, "", "a b"},
		"kuttl --test":         {OpenKuttl, nil, "--test b", "b"},
		"kuttl parallel":       {OpenKuttl, suite("parallel: 1"), "", "a! b!"},
		"kuttl namespace":      {OpenKuttl, nil, "-n x", "a! b!"},
		"kuttl commands":       {OpenKuttl, suite("commands: [{script: 'true'}]"), "", "a! b!"},
		"kuttl operator":       {OpenKuttl, suite("commands: [{command: make run, background: true}]"), "", "a b"},
		"kuttl manifests":      {OpenKuttl, nil, "--manifest-dir crds", "a! b!"},
		"testDirs elsewhere":   {OpenKuttl, suite("testDirs: [other]"), "", "a b"},
		"testDirs below":       {OpenKuttl, suite("testDirs: [other, ./e2e/b/]"), "", "c"},
		"testDirs from config": {OpenKuttl, files{"e2e/kuttl-test.yaml": kuttlConfig("testDirs: [b]")}, "", "c"},
		"testDirs from root":   {OpenKuttl, files{"e2e/kuttl-test.yaml": kuttlConfig("testDirs: [e2e/b]")}, "", "c"},
	} {
		t.Run(name, func(t *testing.T) {
			content := files{
				"e2e/a/chainsaw-test.yaml": chainsawFile("name: a, labels: {tier: smoke}", ""), "e2e/a/other.yaml": chainsawFile("name: other", ""),
				"e2e/b/00-step.yaml": "", "e2e/b/c/00-step/x.yaml": "",
			}
			for path, text := range tt.files {
				content[path] = text
			}
			var got []string
			for _, test := range openSuite(t, tt.open, project(t, content), strings.Fields(tt.args)...).Tests {
				got = append(got, test.Name+map[bool]string{false: "!"}[test.Concurrent])
			}
			if strings.Join(got, " ") != tt.want {
				t.Errorf("got %q, want %q, where ! marks a test that runs alone", got, tt.want)
			}
		})
	}
}

func TestErrorsNameTheFileAndTheCause(t *testing.T) {
	const file = "e2e/a/chainsaw-test.yaml"
	for _, tt := range []struct {
		open       opener
		files      files
		args, want string
	}{
		{OpenChainsaw, files{"x": ""}, "", "e2e: cannot be read: no such file"},
		{OpenChainsaw, files{"e2e/x": ""}, "", "e2e: chainsaw finds no test"},
		{OpenChainsaw, files{file: "kind: Test\nspec: [\n"}, "", file + ":2: invalid YAML"},
		{OpenChainsaw, files{file: ""}, "", file + ": has no document with `kind: Test`"},
		{OpenChainsaw, files{file: chainsawFile("", "")}, "", file + ":1: the test has no name"},
		{OpenChainsaw, files{file: chainsawFile("name: a", "skip: 'no'")}, "", file + ":1: the field skip has a value of the wrong type, string"},
		{OpenChainsaw, files{".chainsaw.yaml": chainsawConfig(chainsawV1, "fullName: 1")}, "", ".chainsaw.yaml:1: the field fullName has"},
		{OpenChainsaw, nil, "--config gone.yaml", "gone.yaml: cannot be read"},
		{OpenChainsaw, nil, "--selector =", "e2e: --selector is invalid"},
		{OpenChainsaw, nil, `--include-test-regex a/(\`, "e2e: the filter"},
		{OpenChainsaw, nil, "--kube-context=other", `e2e: remove "--kube-context"`},
		{OpenChainsaw, nil, "--parallel 2 more/tests", `e2e: remove "more/tests"`},
		{OpenKuttl, nil, "--kind-config kind.yaml", `e2e: remove "--kind-config"`},
		{OpenKuttl, nil, "--", `e2e: remove "--"`},
		{OpenKuttl, files{"e2e/00-step.yaml": "", "e2e/data/x": ""}, "", "e2e: kuttl finds no test"},
		{OpenKuttl, files{"e2e/kuttl-test.yaml": kuttlConfig("testDirs: [gone]")}, "", "e2e/gone: cannot be read"},
		{OpenKuttl, files{"kuttl-test.yaml": kuttlConfig("testDirs: e2e")}, "", "kuttl-test.yaml:1: the field testDirs has"},
	} {
		root := project(t, tt.files)
		_, err := tt.open(Options{Root: root, Dir: filepath.Join(root, "e2e"), Args: strings.Fields(tt.args)})
		if err == nil || !strings.HasPrefix(strings.ToLower(err.Error()), strings.ToLower(tt.want)) {
			t.Errorf("got %v, want %s", err, tt.want)
		}
	}
}

func TestFindProgram(t *testing.T) {
	root := project(t, files{"e2e/a/00-step.yaml": "", "path/chainsaw": "", "path/kuttl": "",
		"bin/chainsaw-v0.2.9": "", "bin/chainsaw-0.2.15": "", "bin/chainsaw-lint": "", "bin/chainsaw-": ""})
	onPath := []string{"PATH=" + root + "/path"}
	for want, open := range map[string]opener{"bin/chainsaw-0.2.15": OpenChainsaw, "path/kuttl": OpenKuttl} {
		if got, err := openSuite(t, open, root).FindProgram(onPath); err != nil || got != filepath.Join(root, want) {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
	if _, err := openSuite(t, OpenKuttl, root).FindProgram([]string{"PATH=" + root}); err == nil || !strings.Contains(err.Error(), "go install") {
		t.Errorf("got %v, want to be told how to install kuttl", err)
	}
}

func TestCommandOverridesTheUsersFlagsAndKeepsTheirConfiguration(t *testing.T) {
	root := project(t, files{
		"e2e/a/00-step.yaml": "",
		".chainsaw.yaml":     chainsawConfig(chainsawV1, "catch: [{script: {check: {($error): null}}}], failFast: true"),
		"kuttl-test.yaml": kuttlConfig(`startKIND: true, timeout: 7, crdDir: ../crds, config: {RC: {}}, commands: [
			{command: bin/manager, background: true}, {script: kubectl version; make run, background: true},
			{command: kubectl proxy, background: true}]`),
	})
	prepare := func(s *Suite) (argv, config string) {
		c, err := s.Command(s.Tests[0], Run{Program: "tool", Private: t.TempDir(), OnFailure: []string{"hook", "$1"},
			Expand: strings.NewReplacer("$(DEVLOOP_NAMESPACE)", "ns").Replace})
		must(t, err)
		data, err := os.ReadFile(filepath.Join(filepath.Dir(c.report), configName))
		must(t, err)
		return strings.Join(c.Argv, " "), strings.ReplaceAll(string(data), filepath.Dir(root), "")
	}
	inOrder := func(text string, parts ...string) {
		t.Helper()
		rest := text
		var found bool
		for _, part := range parts {
			_, rest, found = strings.Cut(rest, part)
			if !found {
				t.Fatalf("%s\nlacks %s, or has it too early", text, part)
			}
		}
	}
	argv, config := prepare(openSuite(t, OpenChainsaw, root, "--pause-on-failure", "--namespace=$(DEVLOOP_NAMESPACE)"))
	inOrder(argv, "tool test --pause-on-failure --namespace=ns ", "--pause-on-failure=false", " --include-test-regex=^chainsaw$/^a$ ", " ./e2e/a/ ")
	inOrder(config, `"catch":[{"command":{"args":["$$1"],"entrypoint":"hook"`, `{"script":{"check":{"($error)":null}}}],"failFast":true`)

	s := openSuite(t, OpenKuttl, root, "--start-kind", "--manifest-dir", "../x,/y")
	argv, config = prepare(s)
	inOrder(argv, "tool test --start-kind --report", "--start-kind=false --start-control-plane=false", "--skip-delete")
	inOrder(config, `"commands":[{"background":true,"command":"sh in-project.sh kubectl proxy"}],"config":null,"crdDir":"/crds"`,
		`"manifestDirs":["/x","/y"]`, `"timeout":7`)
	inOrder(strings.Join(s.SkippedSteps, "\n"), "bin/manager", "make run", "starting a cluster")
}

func TestStartsOperator(t *testing.T) {
	for want, scripts := range map[bool][]string{
		true: {"./bin/manager", "make run", "make -C ../.. install run ENABLE_WEBHOOKS=false", "make run-with-webhook", "make start-controller",
			"go run .", "go run ./cmd/main.go --url mock:80", "go run -tags test ./cmd/widgets", "go run example.com/a-operator@v1",
			"bin/widget-operator --leader-elect=false", `"$PWD"/bin/widget_controller`, "${OPERATOR_BIN}", "operator-sdk run local",
			`A="b c" NS=$(cat ns) /usr/bin/env \` + "\n" + ` bin/manager >log 2>&1`, "sh -c 'cd .. && exec bin/manager'", "bash hack/run-local.sh",
			"#!/bin/sh\nkubectl version\n(timeout 5m make run)"},
		false: {"", "make", "go run", "python3 -m http.server 8080", "bin/mock-server --for operator", "bin/fake-cloud-controller", "alertmanager",
			"make run-mock IMG=operator", "make run-registry", "go run ./test/server", "go run ./cmd/mockapi/main.go", "go run example.com/httpbin@v2",
			"/src/widget-operator/bin/registry", "kubectl port-forward \\\n deploy/controller-manager 8080", "# for the operator\nkubectl proxy"},
	} {
		for _, script := range scripts {
			if startsOperator(script, true) != want || startsOperator(script, false) {
				t.Errorf("%q: want %t in the background, and false in the foreground", script, want)
			}
		}
	}
	for script, want := range map[string]bool{
		"nohup bin/manager >log 2>&1 &\nsleep 1": true, "bin/controller-gen crd &&\n true": false, "kubectl proxy &\nbin/controller-gen crd": false,
	} {
		if startsOperator(script, false) != want {
			t.Errorf("%q: want %t in the foreground", script, want)
		}
	}
}

func TestResult(t *testing.T) {
	root := project(t, files{"e2e/a/00-step.yaml": ""})
	chainsawReport := func(fields string) string {
		return `{"tests":[{"basePath":"./e2e/a/","name":"a","startTime":"2025-01-01T00:00:00Z","endTime":"2025-01-01T00:00:02Z"` + fields + `}]}`
	}
	const failedStep = `,"steps":[{"name":"fine","operations":[{}]},{"name":"s","operations":[{"failure":{"error":"why"}},{"failure":{"error":"later"}}]}]`
	const kuttlFailure = `"failure":{"message":"failed in step s","text":"why"}`
	passed := Result{Status: Passed, Duration: 2 * time.Second}
	failed := Result{Status: Failed, Step: "s", Message: "why", Duration: 2 * time.Second}
	unknown := func(message string) Result { return Result{Status: Failed, Message: message} }
	for name, tt := range map[string]struct {
		open     opener
		report   string
		exitCode int
		want     Result
	}{
		"passed":            {OpenChainsaw, chainsawReport(""), 0, passed},
		"passed in 0.2.15":  {OpenChainsaw, chainsawReport(`,"status":"passed"`), 0, passed},
		"skipped in 0.2.13": {OpenChainsaw, chainsawReport(`,"skipped":true`), 0, Result{Status: Skipped}},
		"skipped in 0.2.15": {OpenChainsaw, chainsawReport(`,"status":"skipped"`), 0, Result{Status: Skipped}},
		"failed":            {OpenChainsaw, chainsawReport(failedStep), 1, failed},
		"only the report":   {OpenChainsaw, chainsawReport(failedStep), 0, failed},
		"only the status":   {OpenChainsaw, chainsawReport(`,"status":"failed"`), 0, unknown(`status "failed"`)},
		"only the exit":     {OpenChainsaw, chainsawReport(""), 1, Result{Status: Failed, Message: "exit code 1", Duration: 2 * time.Second}},
		"another folder":    {OpenChainsaw, chainsawReport(`,"basePath":"/other"`), 0, unknown("a in /other")},
		"no report":         {OpenChainsaw, "", 0, unknown("no report")},
		"cut report":        {OpenChainsaw, `{"tests":[`, 0, unknown("unexpected end")},
		"no test":           {OpenChainsaw, `{}`, 0, unknown("0 tests")},
		"kuttl by step":     {OpenKuttl, `{"testsuite":[{"testsuite":[{"name":"a","time":"2.000","testcase":[{},{` + kuttlFailure + `}]}]}]}`, 1, failed},
		"kuttl by test":     {OpenKuttl, `{"testsuite":[{"testcase":[{"name":"a","time":"2.000",` + kuttlFailure + `}]}]}`, 1, failed},
		"kuttl passed":      {OpenKuttl, `{"testsuite":[{"testcase":[{"name":"a","time":"2.000"}]}]}`, 0, passed},
		"kuttl other test":  {OpenKuttl, `{"testsuite":[{"testcase":[{"name":"ab"}]}]}`, 0, unknown("the test ab")},
		"kuttl no test":     {OpenKuttl, `{"testsuite":[{"name":"a"}]}`, 0, unknown("0 tests")},
		"kuttl set-up":      {OpenKuttl, `{"failure":{"message":"why"}}`, 1, Result{Status: Failed, Step: "the suite's set-up", Message: "why"}},
	} {
		s := openSuite(t, tt.open, root)
		c, err := s.Command(s.Tests[0], Run{Program: "tool", Private: t.TempDir()})
		must(t, err)
		if tt.report != "" {
			must(t, os.WriteFile(c.report, []byte(tt.report), 0o600))
		}
		checkResult(t, name, c.Result(tt.exitCode), tt.want)
	}
}

// checkResult wants only a part of the message.
func checkResult(t *testing.T, name string, got, want Result) {
	t.Helper()
	if got.Status != want.Status || got.Step != want.Step || got.Duration != want.Duration || !strings.Contains(got.Message, want.Message) {
		t.Errorf("%s: got %+v, want %+v", name, got, want)
	}
}
