package kube

// The labels that several packages read. Kept clusters carry them, so they never change.
const (
	// LabelPrefix starts each of devloop's labels and annotations.
	LabelPrefix = "devloop.dev/"
	// LabelCheckout marks what devloop applied, with the checkout's ID.
	LabelCheckout = LabelPrefix + "checkout"
	// LabelRole marks what the operator's own webhooks must never stand in the way of.
	LabelRole = LabelPrefix + "role"
)

// The values of LabelRole.
const (
	RoleOperator   = "operator"
	RoleRecord     = "record"
	RoleDependency = "dependency"
)
