package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
)

// FindOperators returns the workload of each operator, in the order of settings, and the other objects. Where an
// operator's settings leave a choice, the workloads of the others are not among the options.
func FindOperators(objects []Object, settings []config.Operator) ([]Operator, []Object, error) {
	found, errs := make([]Operator, len(settings)), make([]error, len(settings))
	for i, s := range settings {
		found[i], errs[i] = findOne(objects, s)
	}
	unclaimed := func() []Object {
		return slices.DeleteFunc(slices.Clone(objects), func(object Object) bool {
			return slices.ContainsFunc(found, func(o Operator) bool { return o.object == object.Unstructured })
		})
	}
	// Each operator that is found may leave only one option for another.
	for range len(settings) - 1 {
		for i, s := range settings {
			if errs[i] == nil {
				continue
			} else if o, err := findOne(unclaimed(), s); err == nil {
				found[i], errs[i] = o, nil
			}
		}
	}
	if err := cmp.Or(errs...); err != nil {
		return nil, nil, err
	}
	for i, o := range found {
		if earlier := slices.IndexFunc(found[:i], func(other Operator) bool { return other.object == o.object }); earlier >= 0 {
			return nil, nil, sharedPod(settings[earlier], settings[i], found[earlier], o)
		}
	}
	return found, unclaimed(), nil
}

func findOne(objects []Object, settings config.Operator) (Operator, error) {
	if settings.IsFirst() {
		o, _, err := FindOperator(objects, settings)
		return o, err
	}
	all, err := allCandidates(objects)
	if err != nil {
		return Operator{}, err
	}
	matching := furtherCandidates(all, settings)
	if len(matching) == 1 {
		return matching[0], matching[0].check()
	}
	if len(all) == 1 && settings.Deployment == "" && settings.Image == "" {
		// The only container is the first operator's, so there is none to choose.
		return Operator{}, located(settings, fmt.Sprintf("found no container for the operator %s; add its Deployment to the manifests", settings.Name))
	}
	problem := "cannot tell which container runs"
	if len(matching) == 0 {
		problem, matching = "found no container for", all
	}
	var choices strings.Builder
	for _, o := range matching {
		fmt.Fprintf(&choices, "\n  {deployment: %s, image: %s}", o.Deployment.Name, Repository(o.Container().Image))
	}
	return Operator{}, located(settings, fmt.Sprintf("%s the operator %s; give its entry the deployment or the image of one of these:%s",
		problem, settings.Name, &choices))
}

// HasWorkloadFor reports whether any container of the objects may be that of a further operator.
func HasWorkloadFor(objects []Object, settings config.Operator) bool {
	all, err := allCandidates(objects)
	return err != nil || len(furtherCandidates(all, settings)) > 0
}

// allCandidates returns an Operator for each container of each workload.
func allCandidates(objects []Object) (all []Operator, _ error) {
	for _, object := range objects {
		if !isWorkload(object) {
			continue
		}
		deployment, err := asDeployment(object)
		if err != nil {
			return nil, err
		}
		for c := range deployment.Spec.Template.Spec.Containers {
			all = append(all, Operator{deployment, object.Source, c, object.Unstructured})
		}
	}
	return all, nil
}

// furtherCandidates returns the containers that fit a further operator best. They have its Deployment and its image,
// where those are set. Among those, or if neither is set, the names of the operator and of its main package decide.
func furtherCandidates(all []Operator, settings config.Operator) []Operator {
	keep := func(among []Operator, fits func(Operator) bool) []Operator {
		return slices.DeleteFunc(slices.Clone(among), func(o Operator) bool { return !fits(o) })
	}
	matching := keep(all, func(o Operator) bool {
		return (settings.Deployment == "" || o.Deployment.Name == settings.Deployment) &&
			(settings.Image == "" || sameImage(o.Container().Image, settings.Image))
	})
	hasName := func(accepts func(string) bool) func(Operator) bool {
		return func(o Operator) bool { return slices.ContainsFunc(namesOf(o.Container()), accepts) }
	}
	isOwn := func(name string) bool { return name == settings.Name || strings.HasSuffix(name, "-"+settings.Name) }
	tests := []func(Operator) bool{
		hasName(func(name string) bool { return name == settings.Name }),
		hasName(isOwn),
		func(o Operator) bool { return isOwn(o.Deployment.Name) },
		func(o Operator) bool { return o.Container().Image == "ko://"+config.ImportPath(settings.Main) },
	}
	for _, accepts := range config.NameTests(settings.Main) {
		tests = append(tests, hasName(accepts))
	}
	evident := settings.Deployment != "" || settings.Image != ""
	if evident {
		tests = append(tests, hasName(func(name string) bool { return name == "manager" }))
	}
	for _, fits := range tests {
		if fewer := keep(matching, fits); len(fewer) > 0 {
			matching, evident = fewer, true
		}
	}
	if !evident {
		return nil
	}
	return matching
}

// sharedPod returns the error for two operators that were found in one workload. The second is a further one.
func sharedPod(first, second config.Operator, a, b Operator) error {
	if a.container == b.container {
		return located(second, fmt.Sprintf("the operators %s and %s both match container %s of %s; "+
			"set %s or %s, or remove the entry if they are the same program",
			first.Name, second.Name, a.Container().Name, a.Deployment.Name, first.Key("deployment"), second.Key("deployment")))
	}
	return located(second, fmt.Sprintf("the operators %s and %s are containers of one pod, in %s, but devloop swaps only one program in each pod; "+
		"list the other under `images`, which replaces the pod at each of its builds", first.Name, second.Name, a.Deployment.Name))
}

// located returns an error that starts with the place of an operator's entry, if it has one.
func located(settings config.Operator, reason string) error {
	return errors.New(strings.TrimPrefix(settings.Origin+": "+reason, ": "))
}
