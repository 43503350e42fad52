package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/examples/appliance/api/v1alpha1"
)

// Component names a part of an Appliance.
//
// +kubebuilder:validation:Enum=dashboard;metrics;backup
type Component string

// The components.
const (
	Dashboard Component = "dashboard"
	Metrics   Component = "metrics"
	Backup    Component = "backup"
)

// ApplianceSpec is the wanted state of an Appliance.
type ApplianceSpec struct {
	// Size is small unless set. It can grow, but not shrink.
	// +optional
	Size v1alpha1.Size `json:"size,omitempty"`

	// Components lists what is switched on. The order is not kept.
	// +listType=set
	// +optional
	Components []Component `json:"components,omitempty"`

	// BackupSchedule is in cron format, and is daily at 03:00 unless set.
	// +optional
	BackupSchedule string `json:"backupSchedule,omitempty"`
}

// config/webhook serves this version, together with its conversion. Served
// without, it would be the one kubectl prefers, and a write through it would
// store a list where the operator expects an object.

// Appliance is a set of components that can be switched on and off.
//
// +kubebuilder:object:root=true
// +kubebuilder:unservedversion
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
	Status v1alpha1.ApplianceStatus `json:"status,omitzero"`
}

// ApplianceList is a list of Appliances.
//
// +kubebuilder:object:root=true
type ApplianceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Appliance `json:"items"`
}
