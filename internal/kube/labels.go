package kube

// The labels and annotations that several packages read. Users' clusters already have them, so never change them.
const (
	// LabelPrefix starts each of devloop's labels and annotations.
	LabelPrefix = "devloop.dev/"
	// LabelCheckout marks what devloop applied, with the checkout's ID.
	LabelCheckout = LabelPrefix + "checkout"
	// LabelRole marks devloop's own objects, which the operator's webhooks must never block.
	LabelRole = LabelPrefix + "role"
	// LabelOperator marks the Deployment and the pod of a further operator, with its name. The first operator's lack it.
	LabelOperator = LabelPrefix + "operator"
	// LabelNamespaceOf marks a namespace in which a checkout works, with the checkout's ID. On an existing cluster, the
	// operator's admission webhooks apply only to such namespaces.
	LabelNamespaceOf = LabelPrefix + "namespace-of"
	// LabelScenarioOf marks the namespace of a scenario, with the checkout's ID.
	LabelScenarioOf = LabelPrefix + "scenario-of"
	// AnnotationApplied holds the names, and short hashes, of the fields that devloop last applied to an object.
	AnnotationApplied = LabelPrefix + "applied"
)

// The values of LabelRole.
const (
	RoleOperator   = "operator"
	RoleRecord     = "record"
	RoleDependency = "dependency"
)
