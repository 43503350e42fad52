// Package e2e helps to write end-to-end tests of a Kubernetes operator that devloop runs.
//
// A scenario is a plain Go test. [New] gives it a namespace of its own, which is removed if the
// test passes. If the test fails, the namespace stays, and evidence is saved for `devloop inspect`:
//
//	func TestReady(t *testing.T) {
//		s := e2e.New(t, e2e.Scheme(v1.AddToScheme))
//		db := &v1.Database{ObjectMeta: metav1.ObjectMeta{Name: "db"}}
//		s.Apply(db)
//		s.WaitCondition(db, "Ready", metav1.ConditionTrue)
//		s.Golden("testdata/ready.yaml")
//	}
//
// Run it with `devloop test`. While `devloop up` runs, `go test` and an editor's buttons work too:
// the test looks for that process, called the loop, in its own folder and those above.
// [Join] gives the same helpers to a Ginkgo spec, and [Connect] offers most of them on any other cluster, such
// as envtest's.
//
// The library needs Go 1.21 and controller-runtime 0.17, or later. It asks for no newer version of any module
// than controller-runtime 0.17.0 does, so adding it to an operator upgrades nothing.
//
// Under a debugger, pass -timeout 0 to `go test`, since its own limit cannot be paused. The scenario's timeouts
// stand still while the operator or the test is paused.
//
// A comment on the test function gives it labels for `devloop test --label`:
//
//	//devloop:labels slow,tls
//
// # Options
//
//   - [Scheme] adds your types to the client.
//   - [Alone] lets no other scenario run meanwhile.
//   - [InNamespace] uses a namespace that the test has made itself.
//   - [Profile] runs the operator with a profile from .devloop.yaml.
//   - [StartOn] starts on another version of the operator.
//   - [NeedsPods] and [NeedsEnv] skip the scenario where it cannot run.
//   - [Timeout] limits the scenario, and [WaitTimeout] each wait.
//   - [QuietPeriod] makes settling also wait for a time without changes.
//
// # Objects and waits
//
// An object that names no namespace gets the scenario's. Applying, updating and waiting fill in the
// object that you pass. A wait that times out says what it awaited, and prints the object as last seen.
//
//   - [Scenario.Apply], [Scenario.ApplyYAML] and [Scenario.ApplyFile] create or change objects by server-side apply.
//   - [Scenario.Update] reads, changes and writes an object, and starts over on a conflict.
//   - [Scenario.Delete] asks for deletion.
//   - [Scenario.WaitCondition], [Scenario.WaitExists], [Scenario.WaitDeleted] and [WaitFor] watch one object.
//   - [Scenario.Eventually] polls for state that a watch cannot see.
//   - [Scenario.Settle] waits until the operator has reconciled every write.
//   - [Scenario.Golden] compares all of the scenario's objects with a file.
//   - [Scenario.Time] records a duration, and [Scenario.Metric] reads the operator's metrics.
//
// Evidence is saved before the test's t.Cleanup functions can undo anything through the scenario's
// Client or Config. Use [Scenario.Context] in those functions, because t.Context has ended by then.
//
// # Pods
//
// These helpers need a cluster that runs pods; see [NeedsPods].
//
//	address := s.PortForward("db-0", 2379)         // 127.0.0.1 and a free port
//	out, err := s.Exec("db-0/etcd", "ls", "/data") // "pod", or "pod/container"
//	logs := s.Logs("db-0")
//	image := s.Image("S3_IMAGE")                   // what devloop built for that entry of `images`
//
// A forward ends when its pod goes or refuses a connection, so first wait until the pod is ready. Give
// [Scenario.Dial] to a client that must outlast a restart, or that checks a certificate's names.
// Package [github.com/devloop-k8s/devloop/e2e/pki] makes certificates.
//
// # Crashes and upgrades
//
// A scenario that runs [Alone] may disturb the operator:
//
//   - [Scenario.RestartOperator] replaces its process.
//   - [Scenario.CrashBefore] and [Scenario.CrashAfter] kill it at one of its writes, and need no change to its code.
//   - [Scenario.Failpoint] and [Scenario.CrashAt] act at a gofail marker in its code.
//   - [Scenario.SwitchTo] upgrades or downgrades it. [Scenario.WithoutRestarts] checks that this restarts no pod.
//
// # Existing suites
//
// `devloop test` runs a Ginkgo suite without this library. Import it for what only devloop can do. Where no loop
// is running, as for a colleague without devloop, [Join] skips the spec:
//
//	It("survives a crash", func() {
//		s := e2e.Join(GinkgoT(), e2e.Alone(), e2e.InNamespace(ns.Name))
//		crash := s.CrashAfter(e2e.Write{Verb: "create", Resource: "secrets"})
//		Expect(k8sClient.Create(ctx, db)).To(Succeed())
//		crash.Wait()
//		s.Settle()
//	})
//
// In an envtest suite, `e2e.Connect(GinkgoT(), cfg, namespace).Settle()` works with or without devloop.
//
// # A matrix
//
// A [Matrix] runs one body for each combination of some settings, each in a namespace of its own:
//
//	e2e.NewMatrix(e2e.Scheme(v1.AddToScheme)).
//		Axis("members", "1", "3").
//		Axis("store", "local", "gcs").
//		Exclude("members=1,store=gcs").
//		With("store=gcs", e2e.NeedsEnv("GCS_KEY")).
//		Run(t, func(t *testing.T, s *e2e.Scenario, c e2e.Combination) {
//			// c["store"] is "local" or "gcs".
//		})
package e2e
