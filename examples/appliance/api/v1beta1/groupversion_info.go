// Package v1beta1 is the version of the Appliance API that lists components by name.
//
// +kubebuilder:object:generate=true
// +groupName=demo.devloop.dev
package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this version of the API.
var GroupVersion = schema.GroupVersion{Group: "demo.devloop.dev", Version: "v1beta1"}

// AddToScheme registers the kinds of this version.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Appliance{}, &ApplianceList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
