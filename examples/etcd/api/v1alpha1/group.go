// Package v1alpha1 is the API of the etcd operator.
//
// +kubebuilder:object:generate=true
// +groupName=etcd.devloop.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AddToScheme registers the operator's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: "etcd.devloop.dev", Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &Etcd{}, &EtcdList{}, &CopyBackupsTask{}, &CopyBackupsTaskList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}
