package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Size is how much an Appliance can hold.
//
// +kubebuilder:validation:Enum=small;medium;large
type Size string

// The sizes, from the smallest.
const (
	SizeSmall  Size = "small"
	SizeMedium Size = "medium"
	SizeLarge  Size = "large"
)

// The types of an Appliance's conditions. That of a component which is switched
// off is False with the reason Disabled, and does not count against Ready.
const (
	ConditionReady     = "Ready"
	ConditionDashboard = "DashboardReady"
	ConditionMetrics   = "MetricsReady"
	ConditionBackup    = "BackupReady"
)

// ApplianceSpec is the wanted state of an Appliance.
type ApplianceSpec struct {
	// Size is small unless set. It can grow, but not shrink.
	// +optional
	Size Size `json:"size,omitempty"`

	// Components are off unless enabled.
	// +optional
	Components Components `json:"components,omitzero"`
}

// Components holds the settings of each part of an Appliance.
type Components struct {
	// Dashboard is a ConfigMap and a Service.
	// +optional
	Dashboard Switch `json:"dashboard,omitzero"`

	// Metrics is a ConfigMap.
	// +optional
	Metrics Switch `json:"metrics,omitzero"`

	// Backup is a ConfigMap and a Secret. It needs the size medium or large.
	// +optional
	Backup Backup `json:"backup,omitzero"`
}

// Switch is the settings of a component that has no others.
type Switch struct {
	// Enabled switches the component on.
	// +optional
	Enabled bool `json:"enabled,omitempty"`
}

// Backup is the settings of the backup component.
type Backup struct {
	// Enabled switches the component on.
	// +optional
	Enabled bool `json:"enabled,omitempty"`

	// Schedule is in cron format, and is daily at 03:00 unless set.
	// +optional
	Schedule string `json:"schedule,omitempty"`
}

// ApplianceStatus is what the operator last observed.
type ApplianceStatus struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Message is the greeting of the operator build that reconciled last.
	// +optional
	Message string `json:"message,omitempty"`

	// Conditions holds Ready, and one condition for each component.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Appliance is a set of components that can be switched on and off.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Size",type=string,JSONPath=".spec.size"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=".status.conditions[?(@.type=='Ready')].status"
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=".status.message"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][-a-z0-9]{0,52}$')",message="the name becomes part of a Service name: start it with a letter, and use at most 53 letters, digits and dashes"
type Appliance struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec ApplianceSpec `json:"spec,omitzero"`
	// +optional
	Status ApplianceStatus `json:"status,omitzero"`
}

// ApplianceList is a list of Appliances.
//
// +kubebuilder:object:root=true
type ApplianceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Appliance `json:"items"`
}

// Hub marks this version as the one that all others convert through.
func (*Appliance) Hub() {}
