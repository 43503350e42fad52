package testproxy

import (
	"slices"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/remove"
)

type verb int

const (
	verbCreate verb = iota
	// verbApply is a server-side apply, which may create or change.
	verbApply
	// verbChange is an update, any other patch, or a write to a subresource.
	verbChange
	verbDelete
)

// facts describe a write to an object that exists.
type facts struct {
	verb   verb
	object remove.Object
	// deployed is set if devloop deployed the object.
	deployed bool
	// hidden is set if the process cannot see the object.
	hidden bool
	// knownGone is set if it was also hidden when the process began, or the process has deleted it. An object that is
	// hidden only because its namespace or owner was deleted could still exist, so deleting it must not give NotFound.
	knownGone bool
	// kept is set if deleting the object would lose a part of a failure.
	kept bool
	// setUp is set if the write repeats another process's set-up: both it and the object's creation are outside any test.
	setUp bool
}

type action int

const (
	forward action = iota
	// notFound answers as if the object did not exist.
	notFound
	// skip pretends that a write to what devloop deployed has succeeded.
	skip
	// overwrite gives an object that must not be removed the content of a create or an apply.
	overwrite
	// withhold pretends that a delete has succeeded, and hides the object from the whole suite.
	withhold
	// adopt answers a create with the object that exists.
	adopt
	// replace removes the object, and forwards the write once it has gone.
	replace
)

// decide says what becomes of a write.
func decide(f facts) action {
	creates := f.verb == verbCreate || f.verb == verbApply
	removable, changeable := permitted(f)
	terminating := f.object.DeletionTimestamp != nil
	switch {
	case f.hidden && (f.verb == verbChange || f.verb == verbDelete && f.knownGone):
		return notFound
	case !changeable:
		return skip
	case !removable && f.verb == verbChange:
		return forward
	case !removable && f.verb == verbApply, !removable && f.verb == verbCreate && f.hidden && isData(f.object):
		// A test may edit the operator's configuration by deleting it and creating it again.
		return overwrite
	case !removable:
		return skip
	case f.verb == verbDelete && (f.kept || f.hidden):
		return withhold
	case !creates:
		return forward
	case terminating && (f.setUp || f.object.Labels[kube.LabelScenarioOf] != ""):
		return replace
	case f.setUp && (f.hidden || f.verb == verbCreate):
		return adopt
	case f.hidden && leftover.IsCRD(f.object) && !terminating:
		// Removing the CRD would remove the custom resources of every kept failure.
		return overwrite
	case f.hidden:
		return replace
	}
	return forward
}

// operatorGroups are the API groups whose objects decide which code runs, what it may do, and how it is called.
var operatorGroups = []string{"apps", "rbac.authorization.k8s.io", "apiextensions.k8s.io", "admissionregistration.k8s.io",
	"apiregistration.k8s.io", "cert-manager.io"}

// permitted says what a test may do to an object.
func permitted(f facts) (removable, changeable bool) {
	o, role := f.object, f.object.Labels[kube.LabelRole]
	switch {
	case !f.deployed:
		return true, true
	case role == kube.RoleRecord, o.Labels["owner"] == "helm", slices.Contains(operatorGroups, o.Group), o.Group == "" && o.Resource == "services":
		return false, false
	}
	// A custom resource in the operator's manifests is a sample, whose deletion may be what is tested. Other objects,
	// such as a ConfigMap or the namespace, may be edited, but the operator's next pod needs them.
	return leftover.IsCustom(o.Listable) && role != kube.RoleDependency, true
}

func isData(o remove.Object) bool {
	return o.Group == "" && (o.Resource == "configmaps" || o.Resource == "secrets")
}
