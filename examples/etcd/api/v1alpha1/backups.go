package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Succeeded is the condition of a task that has ended.
const Succeeded = "Succeeded"

// Store is a place for one cluster's snapshots.
//
// +kubebuilder:validation:ExactlyOneOf=local;s3
type Store struct {
	Local *LocalStore `json:"local,omitempty"`
	S3    *S3Store    `json:"s3,omitempty"`
}

// LocalStore is a volume, which every member must be able to mount.
type LocalStore struct {
	ClaimName string `json:"claimName"`
}

// S3Store is a bucket that exists.
type S3Store struct {
	// URL is the server and the bucket, as in https://s3.example.com/backups.
	// +kubebuilder:validation:Pattern=`^https?://[^/]+/[^/]+$`
	URL string `json:"url"`
	// SecretName names a Secret with the keys accessKey and secretKey.
	SecretName string `json:"secretName"`
}

// CopyBackupsSpec says what to copy.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a task runs once; create another"
type CopyBackupsSpec struct {
	Source Store `json:"source"`
	Target Store `json:"target"`
}

// CopyBackupsStatus is how the task ended.
type CopyBackupsStatus struct {
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// CopyBackupsTask copies every snapshot of one store to another.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type CopyBackupsTask struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CopyBackupsSpec `json:"spec"`
	// +optional
	Status CopyBackupsStatus `json:"status,omitzero"`
}

// CopyBackupsTaskList is a list of CopyBackupsTasks.
//
// +kubebuilder:object:root=true
type CopyBackupsTaskList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []CopyBackupsTask `json:"items"`
}
