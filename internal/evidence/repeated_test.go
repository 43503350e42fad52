package evidence

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
)

func TestRepeatedError(t *testing.T) {
	failed := func(times int, namespace, text string) []string {
		return slices.Repeat([]string{fmt.Sprintf(`msg="Reconciler error" controller=c namespace=%q name=w error=%q`, namespace, text)}, times)
	}
	succeeded := []string{`msg="Reconcile successful" controller=c namespace=ns name=w`}
	for want, lines := range map[string][][]string{
		"<nil>":                                         {failed(2, "ns", "twice"), failed(9, "other", "not ours"), failed(9, "ns", conflict)},
		"often (5 times, controller c, ns/w)":           {failed(3, "ns", "seldom"), failed(5, "ns", "often")},
		"dial :3 (3 times, controller c, ns/w)":         {failed(1, "ns", "dial :1"), failed(1, "ns", "dial :2"), failed(1, "ns", "dial :3")},
		"since (3 times, controller c, ns/w)":           {failed(9, "ns", "mended"), succeeded, failed(3, "ns", "since")},
		"ours (3 times, controller c, ns/w)":            {failed(9, "", "anyone's"), failed(3, "ns", "ours")},
		"anyone's (9 times, controller c, w)":           {failed(9, "", "anyone's")},
		"with [redacted] (3 times, controller c, ns/w)": {failed(3, "ns", "with correct-horse")},
	} {
		same(t, fmt.Sprint(RepeatedError(slices.Concat(lines...), []string{"ns"}, hiding("correct-horse"))), want)
	}
	usual := ErrorKinds(failed(1, "first-run", "no first-run/db at :1"), []string{"first-run"}, hiding())
	lines := slices.Concat(failed(9, "second-run", "no second-run/db at :2"), failed(3, "second-run", "new"))
	same(t, RepeatedError(lines, []string{"second-run"}, hiding(), usual...).Message, "new")
	blind := hiding()
	blind.unread = errors.New("forbidden")
	same(t, RepeatedError(failed(3, "ns", "unsafe"), []string{"ns"}, blind), nil)
}

func TestPodLogsOfSeveralNamespacesAreShown(t *testing.T) {
	snapshot := &Snapshot{logs: map[string]string{"a/web_main.log": "first", "b/web_main.log": "second"}}
	dir, err := Save(t.TempDir(), Failure{Snapshot: snapshot}, hiding())
	must(t, err)
	_, err = os.Stat(filepath.Join(dir, "pods", "b", "web_main.log"))
	must(t, err)
	sections, err := Sections(api.Record{Evidence: dir})
	must(t, err)
	same(t, sections, []Section{{"Pod a/web, container main", "first"}, {"Pod b/web, container main", "second"}})
}
