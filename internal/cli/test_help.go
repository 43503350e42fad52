package cli

// testHelp is the help of `devloop test`. Only its first paragraph goes into the manual.
const testHelp = "Bring the operator up to date with the source, and run scenarios against it. If no loop is running, start one for this\n" +
	"run, and keep the cluster afterwards.\n\n" +
	"Each top-level Go test, Ginkgo spec, chainsaw test, kuttl test and configured command is a scenario. `devloop schema`\n" +
	"says how each kind is found and run.\n\n" +
	"Choosing scenarios:\n" +
	"  - A SCENARIO is a name (scale-up or TestScaleUp), a glob ('scale-*'), a subtest (scale-up/size=3), a package's test\n" +
	"    (test/e2e:scale-up), or a folder (./test/e2e, ./test/...).\n" +
	"  - A spec's name is its full text in lower case with hyphens, with -2 or -3 if it repeats. The text itself works too,\n" +
	"    and the Go test that runs a suite (TestE2E) means all its specs.\n" +
	"  - A spec of an Ordered container also runs those before it, unless --label '!LABEL' excludes them.\n" +
	"  - An envtest suite runs only if it is configured, named, or failed under --failed. Name it by its folder, since any\n" +
	"    other name compiles every such Ginkgo suite to look for it.\n" +
	"  - --list compiles Ginkgo suites. If one does not compile, it prints the rest and exits with 1.\n" +
	"  - --failed reruns all of a scenario's subtests.\n" +
	"  - --debug takes one scenario, or the specs of one suite. It starts when an editor has continued the operator or, on\n" +
	"    the next port, a Go test; to debug both, attach to the test first. --mode pod or host debugs only the test. A loop\n" +
	"    in debug mode stays as it is. Another goes back to its mode afterwards, unless an editor is still attached.\n" +
	"    The timeouts of Gomega, chainsaw and kuttl run on during a pause. For their tests, which make their own namespaces,\n" +
	"    a breakpoint's condition is printed only at the first write; beforehand, compare the start of the name.\n" +
	"  - --watch sees the configuration, the tests' code and testdata, files that a command names as arguments, and the\n" +
	"    folders and settings of chainsaw and kuttl.\n\n" +
	"Packages and commands run side by side, but Ginkgo suites take turns. Within a suite, tests run side by side only\n" +
	"where their own runner would. --parallel N also runs plain Go tests without t.Parallel at once, and a Ginkgo suite in\n" +
	"N processes, so leave it out for a suite that cannot run in parallel.\n\n" +
	"Every test process, except an envtest suite, finds stand-ins first on its PATH:\n" +
	"  - kind, k3d, kwokctl and minikube create and delete nothing. Every name and context leads to devloop's cluster, and\n" +
	"    a write to your own kubeconfig is refused. Other images than the operator's are loaded into devloop's kind cluster\n" +
	"    if the engine has them; on an existing cluster that is an error. A kind that is run by its own path or as a\n" +
	"    library fails, unless a Makefile's KIND names it. A k3d that is run by its own path is not noticed.\n" +
	"  - docker, podman and nerdctl skip building, tagging, pushing and saving the operator's image, and refuse to run it.\n" +
	"    rm spares devloop's nodes. They are there only if installed. ko runs, and loads kind.local images into the\n" +
	"    cluster.\n" +
	"  - make skips docker-build, docker-push, deploy, undeploy, install, uninstall, kind-down and goals that only apply\n" +
	"    the operator's manifests, with their prerequisites, unless they run tests or build another image.\n" +
	"  - Other make goals, and sed -i or yq -i on a tracked file, run in a private copy of the work tree, or with --update\n" +
	"    in place. Changes to tracked files are dropped and reported, so the test does not see them. New files reach the\n" +
	"    work tree when make ends, and a background process then loses its folder. Outside the repository, only ../NAME\n" +
	"    works.\n" +
	"  - kubectl, helm and kustomize skip installing and removing the operator's kustomization, chart or release, and\n" +
	"    kustomize edit of a tracked file. Outside make, bin/kustomize is no stand-in.\n" +
	"  - They also skip cert-manager, if the cluster has it or devloop replaces it. If devloop replaces it, kubectl leaves\n" +
	"    out cert-manager's objects from one file, - or -k folder that also has a Deployment; other Certificates fail.\n" +
	"    CERT_MANAGER_INSTALL_SKIP=true is set, unless go.mod requires cert-manager and nothing provides it. Set it to\n" +
	"    \"false\" in the entry's env to let the suite install cert-manager.\n" +
	"  - devloop itself is there, for devloop settle.\n\n" +
	"Unless its package calls e2e.New, its KUBECONFIG leads to a proxy, which ends with it:\n" +
	"  - The workloads, Services, CRDs, RBAC, webhooks, APIServices and cert-manager objects that devloop deployed cannot\n" +
	"    be changed or deleted, nor can its records and Helm releases. Its other objects can be edited but not deleted.\n" +
	"    Samples of custom resources and the operator's pod are not protected, nor is an object that a dependency only\n" +
	"    shares on an existing cluster.\n" +
	"  - After a failure, deletes in the test's namespaces are withheld, as are those of the objects' owners and CRDs.\n" +
	"    Edits and evictions go through. In a namespace that was there before, only what the process created is kept, with\n" +
	"    its dependents. The operator still sees what is kept.\n" +
	"  - A failed spec also keeps the namespaces of the earlier specs of its Ordered container or, if it wrote nothing,\n" +
	"    those that BeforeSuite made. A plain test keeps those that it had at its first failure.\n" +
	"  - A test that creates the name of something kept first removes that, also within one run. A CRD is updated instead.\n" +
	"  - What a suite created is removed before its next run, except an object that it only deleted and put back. What has\n" +
	"    not gone after a minute is hidden from the suite, with a warning. On kind, devloop also removes the new volume\n" +
	"    claims of a StatefulSet that is named after one of its objects.\n" +
	"  - On a cluster that is not kind's, the proxy answers e2e-framework's wait for kind's control-plane pods.\n" +
	"  - Watches over a WebSocket still show what is hidden. A client that sends CBOR cannot delete, and its creates are\n" +
	"    not recorded.\n\n" +
	"--race and --cover build every operator anew, and an envtest suite's own binary:\n" +
	"  - The run gets new processes, and other runs wait for it. A running loop then goes back to the plain build.\n" +
	"  - Another version that a scenario switches to, and the programs under images, stay plain.\n" +
	"  - On Linux --race needs a C compiler, and for a pod one for the nodes' platform, with a static C library. The pod\n" +
	"    loses its probes and limits, unless a ResourceQuota or a LimitRange applies. GORACE's log_path is ignored.\n" +
	"  - A process reports each race once, so of several scenarios that cause it only the first fails.\n" +
	"  - --cover counts your own modules' packages. It loses the counters of a process that crashes by itself.\n\n" +
	"--stress also delays an envtest test's own requests, by up to 0.4 s each, so it fails an Eventually with a very short\n" +
	"timeout. Each of its runs starts a new control plane. The specs that run only because a later one needs them get no\n" +
	"faults.\n\n" +
	"A sweep's points are FAULT:VERB:RESOURCE:NAME:NTH. Each run meets one fault, which a real API server could cause:\n" +
	"  - before and after kill the operator. If it wrote no byte to any file, socket or pipe but its log between two\n" +
	"    writes, the crash after the first is left out, and the one before the second stands for both. That needs Linux,\n" +
	"    and does not see a folder or an empty file that is made or removed; --points can name the point that is left out.\n" +
	"  - refused answers 500 without the write, and lost makes the write and answers 504.\n" +
	"  - conflict is for writes with a resource version. devloop first changes the object's managedFields, so that the\n" +
	"    API server itself refuses, and the operator gets the event that comes with a conflict.\n" +
	"  - stale is for resources that the operator watches. Their events wait, in order, until the next reconcile has run,\n" +
	"    or for 3 seconds. If none comes, devloop changes the managedFields of the scenario's other objects to bring one on.\n" +
	"  - A point is skipped if a webhook refuses that change, or if it is the Nth of some writes and passing runs make fewer.\n\n" +
	"A sweep runs 4 points of a library scenario at once, and with --parallel those of other kinds, if each run has its own\n" +
	"namespaces and need not be alone. Stale points run alone. Crashes wait for each other and share one restart, which needs\n" +
	"a worker for each in the operator, and a test that does not wait for it to settle. A point that fails beside others is\n" +
	"tried again alone, up to three times. Fewer run at once if they slow each other down.\n\n" +
	"Clean runs and verdicts are stored in .devloop/sweeps. They hold until the operator, the cluster, the environment, or a\n" +
	"file that the test may read changes. Remove that folder if a test depends on anything else.\n\n" +
	"A sweep compares end states: the objects in the scenario's namespaces, and the cluster-scoped ones that name\n" +
	"them, once the operator has settled.\n" +
	"  - For a test that has the proxy, it also compares them before the first delete that follows a write of the operator,\n" +
	"    if the operator settles there within 5 seconds. So a test may clean up after itself.\n" +
	"  - Left out are timestamps, versions, generations, the random part of generated names, events, the status of built-in\n" +
	"    kinds, what Kubernetes derives, such as a Deployment's pods, and a namespace that the test has deleted.\n" +
	"  - A field that differs between the two clean runs only has to be present and not empty.\n" +
	"  - A field of a status that one more reconcile changes after a clean run, such as a polled figure, is left out.\n" +
	"  - An empty value (\"\", 0, false, null, [] or {}) differs from a missing one.\n" +
	"  - Finalizers, and list items with a name or a type, may come in any order. The order of init containers counts, and\n" +
	"    so does that of variables that refer to each other.\n" +
	"  - Objects whose generated names share a prefix are compared as a group.\n" +
	"  - A Secret's values are compared and shown only as keyed hashes.\n" +
	"  - Points call the namespaces NAMESPACE, NAMESPACE2 and so on, in the order of the test's first writes, so that\n" +
	"    order must be the same in every run.\n" +
	"  - Without metrics, the end state is taken after one quiet second.\n" +
	"  - Two clean runs can agree by chance on a field that varies, such as a leader's name; use --ignore.\n" +
	"  - --ignore can be repeated. It takes paths as findings show them: status.restarts, 'ConfigMap/lock-*', or\n" +
	"    'Widget/* status.conditions[Ready].message'."
