package e2e

// This file reaches by reflection what only some of the supported versions of controller-runtime have.

import (
	"encoding/json"
	"reflect"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// avoidGlobalLogger keeps a client from using controller-runtime's global logger, which prints a stack trace if
// nobody has set it after 30 seconds. Setting that logger is up to the user.
func avoidGlobalLogger(options *client.Options) {
	fields, silent := reflect.ValueOf(options).Elem(), reflect.ValueOf(logr.New(log.NullLogSink{}))
	if field := fields.FieldByName("Log"); field.IsValid() && field.Type() == silent.Type() {
		field.Set(silent)
	}
	// Until 0.19, the client replaces the WarningHandler of its rest.Config unless this is set.
	if field := fields.FieldByName("WarningHandler"); field.Kind() == reflect.Struct {
		field.FieldByName("SuppressWarnings").SetBool(true)
	}
}

// interceptApplies gives a default namespace to the Apply methods of a client and of its subresources.
func interceptApplies(funcs *interceptor.Funcs, namespace string) {
	// The arguments are a context, the client, a subresource's name if there is one, the object and the options.
	apply := func(args []reflect.Value) []reflect.Value {
		c, receiver := args[1].Interface().(client.Client), args[1]
		if args[2].Kind() == reflect.String {
			receiver = reflect.ValueOf(c.SubResource(args[2].String()))
		}
		object, options := args[len(args)-2], args[len(args)-1]
		setAppliedNamespace(c, object.Interface(), namespace)
		return receiver.MethodByName("Apply").CallSlice([]reflect.Value{args[0], object, options})
	}
	for _, name := range []string{"Apply", "SubResourceApply"} {
		if field := reflect.ValueOf(funcs).Elem().FieldByName(name); field.IsValid() {
			field.Set(reflect.MakeFunc(field.Type(), apply))
		}
	}
}

// setAppliedNamespace is Scenario.defaultNamespace for an apply configuration. The request that follows reports any error.
func setAppliedNamespace(c client.Client, configuration any, namespace string) {
	var head metav1.PartialObjectMetadata
	if data, err := json.Marshal(configuration); err != nil || json.Unmarshal(data, &head) != nil || head.Namespace != "" {
		return
	}
	if namespaced, err := c.IsObjectNamespaced(&head); err != nil || !namespaced {
		return
	}
	if object, ok := configuration.(metav1.Object); ok {
		object.SetNamespace(namespace)
	} else {
		_ = json.Unmarshal([]byte(`{"metadata": {"namespace": "`+namespace+`"}}`), configuration)
	}
}
