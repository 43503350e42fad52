package deploy

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// editable are manifests in which each «a|b» is a choice.
var editable = []string{
	`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: $ID, «|labels: {a: b},|labels: {a: c, d: e},|annotations: {a: b},»},
  spec: {paused: true, «|replicas: 2,|replicas: null,» selector: {matchLabels: {app: web}},
    «|strategy: {type: Recreate},|strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2}},»
    template: {metadata: {labels: {app: web}}, spec: {«|nodeSelector: {a: b},|nodeSelector: {c: d},|nodeSelector: null,»
      «|tolerations: [{key: a, operator: Exists}],|tolerations: [],»
      volumes: [{name: v, «emptyDir: {}|configMap: {name: a}|secret: {secretName: a}|hostPath: {path: /a}»}«|, {name: w, emptyDir: {}}»],
      containers: [«|{name: sidecar, image: sidecar},» {name: web, image: "web:«1|2»", «|args: [a, b],|args: [b],|args: null,»
        «|env: [{name: A, value: a}, {name: B, value: b}],|env: [{name: B, value: b}, {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}],|env: [{name: B}],»
        «|ports: [{containerPort: 80}],|ports: [{containerPort: 81}, {containerPort: 80, name: http}],»
        «|resources: {},|resources: {limits: {cpu: 0.5}},|resources: {limits: {memory: 1024Mi}},»
        «|readinessProbe: {httpGet: {port: 80}},|readinessProbe: {tcpSocket: {port: 80}},»}]}}}}`,
	`{apiVersion: v1, kind: Service, metadata: {name: web, namespace: $ID}, spec: {ports: [{name: a, port: «80|81», «|targetPort: http»}«|, {name: b, port: 90}»],
  «|type: NodePort,|type: LoadBalancer,|type: ExternalName, externalName: example.test,» «|selector: {a: b},|selector: {c: d},» «|sessionAffinity: ClientIP»}}`,
	`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: $ID, «|finalizers: [a.test/a],|finalizers: [a.test/b, a.test/a],»},
  «|data: {a: b}|data: {a: c, d: e}|data: {a: null, d: e}|data: null|data: {}»}`,
	`{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: $ID}, stringData: {a: «b|c»}, «data: {d: ZQ==}|data: {f: Zw==}»}`,
	`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader, namespace: $ID, «|creationTimestamp: null»},
  «|rules: []|rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]»}`,
	thing("sample", `{«|size: 1,|size: big,|size: null,» «|db: {a: 1},|db: {b: {c: 2}},|db: {},» «|list: [{name: a}, {name: a}]|list: [{name: b}]|list: []»}`),
}

var choice = regexp.MustCompile(`«[^«»]*»`)

// draw makes each choice in the manifests.
func draw(random *rand.Rand, manifests []string) (documents []string) {
	for _, document := range manifests {
		documents = append(documents, choice.ReplaceAllStringFunc(document, func(match string) string {
			options := strings.Split(strings.Trim(match, "«»"), "|")
			return options[random.IntN(len(options))]
		}))
	}
	return documents
}

// comparablePart removes what differs between any two objects, and the records of kubectl and devloop.
func comparablePart(live *unstructured.Unstructured) map[string]any {
	labels, annotations := live.GetLabels(), live.GetAnnotations()
	delete(labels, kube.LabelCheckout)
	for _, key := range []string{kube.AnnotationApplied, "kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision"} {
		delete(annotations, key)
	}
	live.Object["metadata"] = fmt.Sprint(labels, annotations, live.GetFinalizers())
	delete(live.Object, "status")
	allocated := func(fields map[string]any, name string) {
		if fields[name] != nil {
			fields[name] = "allocated"
		}
	}
	spec := apply.Nested[map[string]any](live.Object, "spec")
	allocated(spec, "clusterIP")
	allocated(spec, "clusterIPs")
	for _, port := range apply.Nested[[]any](spec, "ports") {
		allocated(port.(map[string]any), "nodePort")
	}
	return live.Object
}

// applyServerSide applies a document as earlier versions of devloop did.
func (c *checkout) applyServerSide(document string) error {
	resource, object := c.locate(document)
	apply.Annotate(object.Unstructured, kube.AnnotationApplied, "")
	_, err := resource.Apply(c.t.Context(), object.GetName(), object.Unstructured, metav1.ApplyOptions{FieldManager: kube.FieldManager})
	return err
}

func TestEditsLeaveWhatKubectlLeaves(t *testing.T) {
	t.Parallel()
	kubectl, cache := testenv.Kubectl(t), t.TempDir()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := newCheckout(t)
			c.mustReload(openThings)
			c.create(namespaceWith("$ID-kubectl", ""))
			random := rand.New(rand.NewPCG(seed, 0))
			for step := range 12 {
				documents := draw(random, editable)
				var theirs []string
				for _, document := range documents {
					theirs = append(theirs, inNamespace("$ID-kubectl", document))
				}
				command := exec.CommandContext(t.Context(), kubectl, "--kubeconfig", c.options.Cluster.Info().Kubeconfig, "--cache-dir", cache, "apply", "-f", "-")
				command.Stdin = strings.NewReader(c.expand("---\n" + strings.Join(theirs, "\n---\n")))
				// If kubectl refuses an edit, its object stays as it was, and so must devloop's.
				output, _ := command.CombinedOutput()
				// A new Applier has only the cluster's records.
				applier := apply.NewApplier(c.kube, c.id, false, c.notices)
				for i, document := range documents {
					var err error
					if _, object := c.locate(document); step == 0 && seed == 0 && object.GetKind() != "Secret" {
						err = c.applyServerSide(document)
					} else {
						err = applier.Apply(t.Context(), object)
					}
					want, got := c.get(theirs[i]), c.get(document)
					if want == nil || got == nil {
						t.Fatalf("step %d: an object is missing: %s\ndevloop: %v\nkubectl: %s", step, document, err, output)
					} else if diff := cmp.Diff(comparablePart(want), comparablePart(got)); diff != "" {
						t.Fatalf("step %d: %s\n(-kubectl +devloop):\n%s\ndevloop: %v\nkubectl: %s", step, document, diff, err, output)
					}
				}
				if step%4 == 3 {
					for _, deployment := range []string{documents[0], theirs[0]} {
						c.patch("kubectl-edit", deployment, `{"spec": {"replicas": 5, "template": {"spec": {"nodeSelector": {"by": "hand"}}}}}`)
					}
				}
			}
		})
	}
}

// kubectl creates these lists as they are written. Its merge can lose their items, which devloop does not copy.
func TestListsWithARepeatedKeyAreAppliedAsWritten(t *testing.T) {
	c := newCheckout(t)
	for _, step := range []struct{ env, ports, want string }{
		{"{name: A, value: a}, {name: A, value: b}", "{containerPort: 53}", "[map[name:A value:a] map[name:A value:b]] [map[containerPort:53 protocol:TCP]]"},
		{"{name: A, value: a}, {name: A, value: c}", "{containerPort: 53}, {containerPort: 53, protocol: UDP}",
			"[map[name:A value:a] map[name:A value:c]] [map[containerPort:53 protocol:TCP] map[containerPort:53 protocol:UDP]]"},
		{"{name: A, value: a}", "{containerPort: 53, protocol: UDP}", "[map[name:A value:a]] [map[containerPort:53 protocol:UDP]]"},
	} {
		web := `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: $ID}, spec: {replicas: 0, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web, env: [` + step.env + `], ports: [` + step.ports + `]}]}}}}`
		c.mustReload(web)
		container := apply.Nested[[]any](c.get(web).Object, "spec", "template", "spec", "containers")[0].(map[string]any)
		wantEqual(t, "the variables and ports", fmt.Sprint(container["env"], container["ports"]), step.want)
	}
}

func TestObjectTooLargeForKubectlsAnnotation(t *testing.T) {
	c := newCheckout(t)
	large := func(more string) string {
		return coreObject("ConfigMap", "large", "", "data: {large: "+strings.Repeat("x", 300<<10)+more+"}")
	}
	c.mustReload(large(", small: a"))
	c.endLoop()
	c.mustReload(large(""))
	wantEqual(t, "the number of keys", len(apply.Nested[map[string]any](c.get(large("")).Object, "data")), 1)
}

func TestRemovingAMapLeavesWhatTheOperatorPutThere(t *testing.T) {
	c := newCheckout(t)
	c.mustReload(openThings)
	secret, sample := coreObject("Secret", "pki", "", "data: null"), thing("sample, finalizers: [a.test/ours]", "{}")
	noError(t, c.applyServerSide(coreObject("Secret", "pki", "", "data: {old: YQ==}")))
	noError(t, c.applyServerSide(sample))
	c.patch("manager", secret, `{"stringData": {"key": "made once"}}`)
	c.patch("manager", sample, `{"metadata": {"finalizers": ["a.test/ours", "a.test/theirs"]}, "spec": {"bucket": "b-17"}}`)
	for range 2 {
		c.mustReload(openThings, secret, sample)
		wantEqual(t, "the data", fmt.Sprint(c.get(secret).Object["data"]), "map[key:"+inBase64("made once")+"]")
		c.wantText(c.get(sample), "bucket:b-17", "finalizers:[a.test/ours a.test/theirs]")
	}
}
