package tap

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestEventsNameTheChangedFieldsAndTheirManager(t *testing.T) {
	entry := func(manager string, second int, fields string) string {
		return fmt.Sprintf(`{"manager":%q,"operation":"Update","time":"2026-01-01T00:00:0%dZ","fieldsType":"FieldsV1","fieldsV1":%s}`, manager, second, fields)
	}
	const size, ready = `{"f:spec":{"f:size":{}}}`, `{"f:status":{"f:conditions":{"k:{\"type\":\"Ready\"}":{".":{},"f:status":{}}}}}`
	editor, operator := entry("editor", 1, size), entry("operator", 1, ready)
	const isReady, notReady = `"status":{"conditions":[{"type":"Ready","status":"True"}]}`, `"status":{"conditions":[{"type":"Ready","status":"False"}]}`
	var w watched
	for i, step := range []struct{ kind, managers, body, want string }{
		{wire.Listed, entry("creator", 0, size), `"spec":{"size":1,"sizes":[1]}`, "none"},
		{"MODIFIED", editor, `"spec":{"size":2,"sizes":[1]}`, "update [spec.size] editor"},
		{"MODIFIED", editor + "," + operator, `"spec":{"size":2,"sizes":[1]},` + isReady, "update [status.conditions[Ready]] operator"},
		// Within one second, no entry changes.
		{"MODIFIED", editor + "," + operator, `"spec":{"size":2,"sizes":[1]},` + notReady, "update [status.conditions[Ready].status] operator"},
		{"MODIFIED", editor + "," + operator, `"spec":{"size":3,"sizes":[1]},` + notReady, "update [spec.size] editor"},
		{"MODIFIED", editor + "," + operator, `"spec":{"size":3,"sizes":[1,2]},` + notReady, "update [spec.sizes] "},
		// managedFields does not say who removed a field.
		{"MODIFIED", operator, `"spec":{"sizes":[1,2]},` + notReady, "update [spec.size] "},
		{wire.Listed, operator, `"spec":{},` + notReady, "update [spec.sizes] "},
		{wire.Lost, "", "", "none"},
		{"MODIFIED", editor, `"spec":{"size":4}`, "update [] "},
		{"DELETED", editor, `"spec":{"size":4}`, "delete [] "},
		{"ADDED", editor, `"spec":{"size":4}`, "create [] editor"},
	} {
		d := wire.Delivery{Type: step.kind}
		if step.body != "" {
			d.Object = fmt.Appendf(nil, `{"metadata":{"name":"one","uid":"u","resourceVersion":"%d","managedFields":[%s]},%s}`, i+1, step.managers, step.body)
		}
		got := "none"
		if e, ok := w.read(d); ok {
			got = fmt.Sprint(e.Type, " ", e.Changed, " ", e.By)
		}
		if got != step.want {
			t.Errorf("step %d: got %q, want %q", i, got, step.want)
		}
	}
}

func TestEventsAreComparedWithListsInProtobuf(t *testing.T) {
	encode := func(version, kind string, object runtime.Object) []byte {
		object.GetObjectKind().SetGroupVersionKind((&metav1.TypeMeta{APIVersion: version, Kind: kind}).GroupVersionKind())
		var out bytes.Buffer
		if err := protobuf.NewSerializer(nil, nil).Encode(object, &out); err != nil {
			t.Fatal(err)
		}
		return out.Bytes()
	}
	meta := func(name, version, label string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, UID: "u", ResourceVersion: version, Labels: map[string]string{"l": label}}
	}
	secret := func(m metav1.ObjectMeta, value string) corev1.Secret {
		return corev1.Secret{ObjectMeta: m, Data: map[string][]byte{"token": []byte(value)}}
	}
	const partial = "meta.k8s.io/v1"
	var w watched
	for _, list := range [][]byte{
		encode("v1", "SecretList", &corev1.SecretList{Items: []corev1.Secret{secret(meta("a", "1", "x"), "old"), secret(meta("b", "2", "x"), "old")}}),
		encode(partial, "PartialObjectMetadataList", &metav1.PartialObjectMetadataList{Items: []metav1.PartialObjectMetadata{{ObjectMeta: meta("b", "2", "x")}}}),
	} {
		wire.EachItem(list, func(object []byte) { w.read(wire.Delivery{Type: wire.Listed, Object: object}) })
	}
	for want, object := range map[string][]byte{
		"data.token metadata.labels.l": encode("v1", "Secret", new(secret(meta("b", "3", "y"), "new"))),
		"metadata.labels.l":            encode(partial, "PartialObjectMetadata", &metav1.PartialObjectMetadata{ObjectMeta: meta("b", "3", "y")}),
	} {
		if e, _ := w.read(wire.Delivery{Type: "MODIFIED", Object: object}); strings.Join(e.Changed, " ") != want || e.Name != "b" {
			t.Errorf("got %+v, want the fields %s", e, want)
		}
	}
}

func TestHotLoopLeavesOtherObjectsTheirHistory(t *testing.T) {
	h, now := newRecorder(), time.Now()
	var writes []Write
	add := func(name string) {
		now = now.Add(time.Millisecond)
		target, r := wire.Target{Name: name}, Reconcile{Seq: h.reports + 1, Name: name, Began: now}
		h.addEvent(Event{Time: now, Target: target})
		h.addReport(r)
		writes = h.addWrite(writes, Write{Began: now, Target: target})
		r.Seq, r.Ended, r.Result = r.Seq+1, now, wire.Succeeded
		h.addReport(r)
	}
	add("quiet")
	for range 2 * keptItems {
		add("hot")
	}
	ofAll := func(g Gap) bool { return g.Target.Name != "hot" }
	if h.Events[0].Name != "quiet" || h.Reconciles[0].Name != "quiet" || writes[0].Name != "quiet" || slices.ContainsFunc(h.Gaps, ofAll) {
		t.Errorf("the oldest items are %v, %v and %v, and the gaps %v", h.Events[0], h.Reconciles[0], writes[0], h.Gaps)
	}
	for i := range keptItems {
		add(fmt.Sprint(i))
	}
	if most := max(len(h.Events), len(h.Reconciles), len(writes)); most > keptItems || !slices.ContainsFunc(h.Gaps, ofAll) {
		t.Errorf("a list has %d items, and the gaps are %v", most, h.Gaps)
	}
}

func TestRecorderNoticesPausesLostReportsAndCrashes(t *testing.T) {
	h, epoch := newRecorder(), time.Now()
	at := func(ms int) time.Time { return epoch.Add(time.Duration(ms) * time.Millisecond) }
	for _, r := range []Reconcile{
		{Seq: 1, Began: at(0)}, {Seq: 2, Began: at(0), Ended: at(500), Result: wire.Succeeded},
		{Seq: 3, Began: at(501)}, {Seq: 4, Began: at(501), Ended: at(502), Result: wire.Succeeded},
		{Seq: 5, Began: at(900)}, {Seq: 9, Began: at(910)},
	} {
		h.addReport(r)
	}
	h.addStatus(wire.Event{Time: at(920), Status: &wire.Status{State: wire.Exited}})
	var got []string
	for _, r := range h.Reconciles {
		got = append(got, fmt.Sprint(r.BusySince.IsZero(), " ", r.Ended.Sub(epoch), " ", r.Result))
	}
	if want := []string{"true 500ms success", "true 502ms success", "false 910ms ", "false 920ms "}; !slices.Equal(got, want) || len(h.running) > 0 {
		t.Errorf("the reconciles are %q, want %q", got, want)
	}
	if want := []Gap{{From: at(900), To: at(910)}}; !slices.Equal(h.Gaps, want) {
		t.Errorf("the gaps are %v, want %v", h.Gaps, want)
	}

	// The log's errors count only once a process has started that reports nothing.
	for _, start := range []int{-1, 930} {
		h.addStatus(wire.Event{Time: at(start), Status: &wire.Status{State: wire.Running}})
		h.addLogged(logline.Reconcile{Failed: true, Error: fmt.Sprint("since ", start)}, wire.Event{})
	}
	if len(h.Errors) != 1 || h.Errors[0].Error != "since 930" {
		t.Errorf("the logged errors are %+v", h.Errors)
	}
}
