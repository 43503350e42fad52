package v1alpha1

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// ReconcileAnnotation asks for the spec to be applied. The operator removes it when that is done.
	ReconcileAnnotation = "etcd.devloop.dev/reconcile"

	// Reconciled is the condition that the spec has been applied in full.
	Reconciled = "Reconciled"
	// Ready is the condition that every member serves.
	Ready = "Ready"

	// ReasonNotAsked is why Reconciled is false while a change waits for the annotation.
	ReasonNotAsked = "NotAsked"
	// ReasonStuck is why Reconciled is false where waiting will not help.
	ReasonStuck = "Stuck"
)

// The ports of a member.
const (
	ClientPort = 2379
	PeerPort   = 2380
	ProbePort  = 2381
	BackupPort = 2382
)

// EtcdSpec is the cluster that is wanted.
type EtcdSpec struct {
	// Replicas is the number of members. 0 hibernates the cluster, which keeps its volumes.
	// +kubebuilder:validation:Enum=0;1;3
	Replicas int32 `json:"replicas"`
	// Quota limits the size of the database. The default is etcd's.
	Quota *resource.Quantity `json:"quota,omitempty"`
	// +optional
	TLS    TLS     `json:"tls,omitzero"`
	Backup *Backup `json:"backup,omitempty"`
	// RestoreFrom gives a new cluster the data of the latest snapshot there.
	RestoreFrom *Store `json:"restoreFrom,omitempty"`
	// CompactAfter is the number of revisions after which a Job compacts the history. 0 is never.
	// +kubebuilder:validation:Minimum=0
	CompactAfter int64 `json:"compactAfter,omitempty"`
}

// TLS names Secrets with tls.crt, tls.key and ca.crt, for both serving and dialling. A port with
// none is plain.
type TLS struct {
	Client string `json:"client,omitempty"`
	// Peer can be switched on or off only while there is one member.
	Peer   string `json:"peer,omitempty"`
	Backup string `json:"backup,omitempty"`
}

// Backup says where snapshots go, and how often.
type Backup struct {
	Store Store `json:"store"`
	// PeriodSeconds is the time between the leader's snapshots.
	// +kubebuilder:default=3600
	// +kubebuilder:validation:Minimum=1
	PeriodSeconds int32 `json:"periodSeconds,omitempty"`
}

// EtcdStatus is the cluster as last seen.
type EtcdStatus struct {
	// AppliedGeneration is the latest one that was applied in full.
	AppliedGeneration int64 `json:"appliedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Members and Revision are etcd's own answers.
	Members           int32 `json:"members,omitempty"`
	Revision          int64 `json:"revision,omitempty"`
	CompactedRevision int64 `json:"compactedRevision,omitempty"`
	// Image is the members' image, and AvailableImage the one that the next reconcile gives them.
	Image          string `json:"image,omitempty"`
	AvailableImage string `json:"availableImage,omitempty"`
	// Startup is how long the cluster took to be ready for the first time.
	Startup *metav1.Duration `json:"startup,omitempty"`
}

// Etcd is an etcd cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Members,type=integer,JSONPath=`.status.members`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Spec,type=string,JSONPath=`.status.conditions[?(@.type=="Reconciled")].message`
type Etcd struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec EtcdSpec `json:"spec"`
	// +optional
	Status EtcdStatus `json:"status,omitzero"`
}

// Member is the name of a member, and of its pod.
func (e *Etcd) Member(ordinal int32) string { return fmt.Sprintf("%s-%d", e.Name, ordinal) }

// Domain is the DNS name of the cluster's headless Service.
func (e *Etcd) Domain() string { return e.Name + "." + e.Namespace + ".svc.cluster.local" }

// Host is the DNS name of a member.
func (e *Etcd) Host(ordinal int32) string { return e.Member(ordinal) + "." + e.Domain() }

// URL is the address of a member's port, which is served with the TLS Secret of that name, if any.
func (e *Etcd) URL(ordinal int32, port int, secret string) string {
	scheme := "https"
	if secret == "" {
		scheme = "http"
	}
	return fmt.Sprintf("%s://%s:%d", scheme, e.Host(ordinal), port)
}

// EtcdList is a list of Etcds.
//
// +kubebuilder:object:root=true
type EtcdList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Etcd `json:"items"`
}
