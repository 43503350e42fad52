package evidence

import (
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
)

// Why redacts an object's reconciles in place, and returns them.
func (r *Redactor) Why(w api.Why) api.Why {
	names := func(object *string, changed []string) {
		*object = r.Name(*object)
		for i, path := range changed {
			changed[i] = r.Name(path)
		}
	}
	for i := range w.Reconciles {
		reconcile := &w.Reconciles[i]
		reconcile.Error = r.textOrWithheld(reconcile.Error)
		for j, t := range reconcile.Triggers {
			names(&reconcile.Triggers[j].Object, t.Changed)
		}
		for j, written := range reconcile.Writes {
			names(&reconcile.Writes[j].Object, written.Changed)
			reconcile.Writes[j].Refused = r.textOrWithheld(written.Refused)
		}
	}
	return w
}

// reconcilesText redacts before it joins an error's lines, which would hide a value that has several.
func reconcilesText(all []api.Why, secrets *Redactor) string {
	var texts []string
	for _, w := range all {
		texts = append(texts, secrets.Why(w).String()+"\n")
	}
	return strings.Join(texts, "\n")
}
