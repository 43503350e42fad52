package tap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/objdiff"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// keptFields bounds the fields of all watched objects together. Each takes 16 bytes, and an object costs objectFields more.
	keptFields   = 2 << 20
	objectFields = 20
	// mostChanged bounds Event.Changed.
	mostChanged = 40
)

// Object identifies an object by its kind. In an owner, Namespace is that of the owned object.
type Object struct{ Group, Kind, Namespace, Name string }

// OwnerOf returns the controller among an object's owners, or the zero Object.
func OwnerOf(o metav1.Object) Object {
	ref := metav1.GetControllerOf(o)
	if ref == nil {
		return Object{}
	}
	return Object{Group: schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).Group, Kind: ref.Kind, Namespace: o.GetNamespace(), Name: ref.Name}
}

// Event is a change to an object that a watch has delivered to the operator.
type Event struct {
	// Time is by the supervisor's clock.
	Time time.Time
	// Type is create, update or delete.
	Type string
	wire.Target
	ResourceVersion uint64
	// Owner is the object's controller, or the one that this change took from it.
	Owner Object
	// Changed has the paths of an update's fields, and By is its field manager. Each is empty if it is not known.
	Changed []string
	By      string
}

// watched remembers a hash of each field of the objects in the operator's caches, to tell what an event changes.
type watched struct {
	mu      sync.Mutex
	objects map[watchedKey]digest
	fields  int
}

// watchedKey tells apart the forms in which an operator may watch one object.
type watchedKey struct {
	wire.Target
	metadataOnly bool
}

// digest stands for one version of an object.
type digest struct {
	uid                 string
	version, generation uint64
	owner               Object
	fields              []fieldSum
	// stamps has a hash of each managedFields entry with its time, which changes when that manager writes.
	stamps []uint64
}

type fieldSum struct {
	path unique.Handle[string]
	sum  uint64
}

var seed = maphash.MakeSeed()

// read takes the next delivery, and returns it as an event unless it tells nothing new.
func (w *watched) read(d wire.Delivery) (_ Event, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if d.Type == wire.Lost || w.objects == nil {
		// An old digest would make the next event seem to include the lost changes.
		w.objects, w.fields = map[watchedKey]digest{}, 0
	}
	object := decodeWatched(d.Object)
	if object.GetName() == "" {
		return Event{}, false
	}
	d.Target.Namespace, d.Target.Name = object.GetNamespace(), object.GetName()
	key, managers := watchedKey{d.Target, object.GetKind() == "PartialObjectMetadata"}, object.GetManagedFields()
	before, now := w.objects[key], digestOf(object, managers)
	known := before.uid == now.uid && before.version != 0
	if known && before.version >= now.version && d.Type != "DELETED" {
		return Event{}, false
	}
	w.forget(key)
	e := Event{Time: d.Time, Type: "delete", Target: d.Target, ResourceVersion: now.version, Owner: cmp.Or(now.owner, before.owner)}
	if d.Type == "DELETED" {
		return e, true
	}
	for other := range w.objects {
		if w.fields < keptFields {
			break
		}
		w.forget(other)
	}
	w.objects[key], w.fields = now, w.fields+len(now.fields)+objectFields
	switch {
	case d.Type == "ADDED":
		e.Type, e.By = "create", writer(managers, digest{}, now, nil)
	case known:
		changed, present := before.changesTo(now)
		e.Type, e.Changed, e.By = "update", shortened(changed), writer(managers, before, now, present)
	default:
		e.Type = "update"
	}
	return e, known || d.Type != wire.Listed
}

func (w *watched) forget(key watchedKey) {
	if old, ok := w.objects[key]; ok {
		w.fields -= len(old.fields) + objectFields
		delete(w.objects, key)
	}
}

// decodeWatched is decode, but reads the metadata of any kind in protobuf, where that is always the first field.
func decodeWatched(content []byte) *unstructured.Unstructured {
	object := decode(content)
	var envelope runtime.Unknown
	var partial metav1.PartialObjectMetadata
	content, protobuf := bytes.CutPrefix(content, []byte("k8s\x00"))
	if protobuf && object.GetUID() == "" && envelope.Unmarshal(content) == nil && partial.Unmarshal(envelope.Raw) == nil {
		content, _ = json.Marshal(partial)
		object = decode(content)
		object.SetKind("PartialObjectMetadata")
	}
	return object
}

func digestOf(object *unstructured.Unstructured, managers []metav1.ManagedFieldsEntry) digest {
	d := digest{uid: string(object.GetUID()), generation: uint64(object.GetGeneration()), owner: OwnerOf(object)}
	d.version, _ = strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	// Two items of a list may have one name, and so one path.
	sums := map[string]uint64{}
	objdiff.Leaves("", object.Object, serverFields, func(path string, value any) {
		sums[path] = 31*sums[path] + maphash.String(seed, fmt.Sprintf("%#v", value))
	})
	d.fields = make([]fieldSum, 0, len(sums))
	for path, sum := range sums {
		d.fields = append(d.fields, fieldSum{unique.Make(path), sum})
	}
	for _, m := range managers {
		d.stamps = append(d.stamps, maphash.String(seed, fmt.Sprint(m.Manager, m.Operation, m.Subresource, m.Time)))
	}
	return d
}

// changesTo returns the paths that differ in a later digest, sorted, and those of them that it still has.
func (d digest) changesTo(later digest) (changed, present []string) {
	removed := map[string]uint64{}
	for _, f := range d.fields {
		removed[f.path.Value()] = f.sum
	}
	for _, f := range later.fields {
		if sum, had := removed[f.path.Value()]; !had || sum != f.sum {
			present = append(present, f.path.Value())
		}
		delete(removed, f.path.Value())
	}
	for _, path := range present {
		changed = append(changed, d.wholeItem(path))
	}
	for path := range removed {
		changed = append(changed, later.wholeItem(path))
	}
	if len(changed) == 0 && d.generation != later.generation {
		// That is all that a watch of metadata shows of a change to the spec.
		changed = []string{"metadata.generation"}
	}
	slices.Sort(changed)
	return slices.Compact(changed), present
}

// wholeItem returns the path of a list's item, if the field at path is in one that d lacks, or else path itself.
func (d digest) wholeItem(path string) string {
	end := strings.Index(path, "]") + 1
	if end > 0 && !slices.ContainsFunc(d.fields, func(f fieldSum) bool { return strings.HasPrefix(f.path.Value(), path[:end]) }) {
		return path[:end]
	}
	return path
}

// shortened replaces too many sorted paths with the fields above them.
func shortened(paths []string) []string {
	for depth := 4; len(paths) > mostChanged && depth > 0; depth-- {
		for i, path := range paths {
			parts := strings.Split(path, ".")
			paths[i] = strings.Join(parts[:min(depth, len(parts))], ".")
		}
		paths = slices.Clone(slices.Compact(paths))
	}
	return paths
}

// writer returns the field manager that made a change, or "" if managedFields does not tell. That is the one whose
// entry has a new time. Times are in seconds, so failing that it is the one that owns the changed fields.
func writer(managers []metav1.ManagedFieldsEntry, before, now digest, changed []string) string {
	var stamped, owning []string
	for i, m := range managers {
		if !slices.Contains(before.stamps, now.stamps[i]) {
			stamped = append(stamped, m.Manager)
		}
	}
	for _, m := range managers {
		var set fieldSet
		if len(stamped) == 0 && m.FieldsV1 != nil && json.Unmarshal(m.FieldsV1.GetRawBytes(), &set) == nil &&
			slices.ContainsFunc(changed, func(path string) bool { return set.owns("." + path) }) {
			owning = append(owning, m.Manager)
		}
	}
	if names := slices.Compact(append(stamped, owning...)); len(names) == 1 {
		return names[0]
	}
	return ""
}

// fieldSet is the fields that one manager owns, in the format FieldsV1.
type fieldSet map[string]fieldSet

// owns reports whether the set has the field at a path, or has a list or a map above it as a whole.
func (s fieldSet) owns(path string) bool {
	if len(s) == 0 || path != "" && path[0] != '.' && path[0] != '[' {
		return len(s) == 0 && (path == "" || path[0] == '.' || path[0] == '[')
	}
	item, afterItem, _ := strings.Cut(path, "]")
	for key, below := range s {
		if rest, ok := strings.CutPrefix(path, "."+strings.TrimPrefix(key, "f:")); ok && below.owns(rest) {
			return true
		} else if strings.HasPrefix(item, "[") && strings.HasPrefix(key, "k:") && strings.Contains(key, `:"`+item[1:]+`"`) && below.owns(afterItem) {
			return true
		}
	}
	return false
}
