package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// FirstOperator is the name of the operator that the key `operator` configures.
const FirstOperator = "operator"

// IsFirst reports whether the key `operator` configures o, and not an entry of `operators`.
func (o Operator) IsFirst() bool { return o.Name == FirstOperator }

// Key names one of the operator's keys in a message, as in "operator.image".
func (o Operator) Key(key string) string {
	if o.IsFirst() {
		return "operator." + key
	}
	return fmt.Sprintf("the key %s of the operator %s", key, o.Name)
}

// About starts a message about a further operator with its name. One about the first operator stays as it is.
func About(operator, message string) string {
	if operator == FirstOperator || message == "" {
		return message
	}
	return operator + ": " + message
}

// ErrorAbout is About for an error, which it wraps. It returns nil for nil.
func ErrorAbout(operator string, err error) error {
	if operator == FirstOperator || err == nil {
		return err
	}
	return fmt.Errorf("%s: %w", operator, err)
}

// OwnName returns the name of an object or a file of which each operator has one. The first operator's is base itself.
func OwnName(base, operator string) string {
	if operator == FirstOperator {
		return base
	}
	return base + "-" + operator
}

// CheckOperator returns an *Error unless name is one of names.
func CheckOperator(name string, names []string) error {
	_, err := parseChoice("operator", name, names...)
	return err
}

// AllOperators returns the first operator, those of the files, and then the detected ones, each with its defaults.
// A further operator reloads as the first does, has the same Delve, and listens on the next port that no other has.
func (p *Project) AllOperators(detected ...Operator) []Operator {
	first := p.Operator
	all := slices.Concat([]Operator{first}, p.Operators, detected)
	// The port after the first operator's is for scenarios.
	port := first.Debug.Port + 1
	for i := range all {
		o := &all[i]
		o.Reload, o.Debug.Dlv = cmp.Or(o.Reload, first.Reload), cmp.Or(o.Debug.Dlv, first.Debug.Dlv)
		o.Debug.SkipGoVersionCheck = o.Debug.SkipGoVersionCheck || first.Debug.SkipGoVersionCheck
		for i > 0 && o.Debug.Port == 0 {
			port++
			if !slices.ContainsFunc(all, func(other Operator) bool { return other.Debug.Port == port }) {
				o.Debug.Port = port
			}
		}
	}
	return all
}

func resolveOperator(o *Operator, v value) error {
	o.NoTap = v.child("tap").isFalse()
	return cmp.Or(v.child("main").resolveTo(&o.Main, packageFolder), v.child("debug").child("dlv").resolveTo(&o.Debug.Dlv, program))
}

// resolveOperators completes the entries of `operators`, and refuses those that share a name or a debugger's port.
func resolveOperators(p *Project, list value) error {
	ports := map[int]string{p.Operator.Debug.Port: "the first operator", p.Operator.Debug.Port + 1: "scenarios"}
	for i, v := range list.items() {
		o, name := &p.Operators[i], v.child("name")
		o.Origin = fmt.Sprintf("%s:%d", v.files[v.node], v.node.Line)
		switch {
		case slices.Contains(reservedNames, o.Name):
			return name.errorf("%s: the names %s are those of the first operator and of a scenario's debugger; choose another",
				name.key, strings.Join(reservedNames, " and "))
		case slices.ContainsFunc(p.Operators[:i], func(earlier Operator) bool { return earlier.Name == o.Name }):
			return name.errorf("%s: an earlier operator is also named %s; rename one", v.key, o.Name)
		case o.Debug.Port != 0 && ports[o.Debug.Port] != "":
			port := v.child("debug").child("port")
			return port.errorf("%s: %d is also the port for %s; choose another, or remove it", port.key, o.Debug.Port, ports[o.Debug.Port])
		}
		ports[o.Debug.Port] = o.Name
		if err := resolveOperator(o, v); err != nil {
			return err
		}
	}
	return nil
}

// reservedNames cannot be those of further operators, since editors already have debug configurations of these names.
var reservedNames = []string{FirstOperator, "scenario"}
