package config

import (
	"go.yaml.in/yaml/v3"
)

func manifests(to *[]Manifest) setter {
	return func(v value) error {
		if err := list(to, "[{kustomize: config/default}]", manifest)(v); err != nil {
			return err
		}
		if len(*to) == 0 {
			return v.errorf("manifests is empty, so nothing would deploy the operator; list a source, or remove the key to have it detected")
		}
		return nil
	}
}

func manifest(m *Manifest) setter {
	return func(v value) error {
		err := fields{
			"kustomize": futurePath(&m.Kustomize),
			"files":     futurePath(&m.Files),
			"helm":      helm(&m.Helm),
			"command":   command(&m.Command),
			"watch":     list(&m.Watch, `["config/**"]`, glob),
		}.set(v)
		sources := 0
		for _, given := range []bool{m.Kustomize != "", m.Files != "", m.Helm != nil, m.Command != nil} {
			if given {
				sources++
			}
		}
		switch {
		case err != nil:
			return err
		case sources != 1:
			return v.errorf("%s needs exactly one of kustomize, files, helm and command; give each source a list item of its own", v.key)
		case m.Watch != nil && m.Command == nil:
			return v.errorf("%s has watch, which is for a command; remove it, as devloop knows this source's files", v.key)
		}
		return nil
	}
}

// helm takes a chart's path alone, too.
func helm(to **Helm) setter {
	return func(v value) error {
		h := &Helm{}
		if *to = h; v.node.Kind == yaml.ScalarNode {
			return futurePath(&h.Chart)(v)
		}
		err := fields{"chart": futurePath(&h.Chart), "release": objectName(&h.Release), "namespace": objectName(&h.Namespace), "values": helmValues(&h.Values)}.set(v)
		if err == nil && h.Chart == "" {
			return v.errorf("%s names no chart; write it like {chart: charts/operator, values: [dev.yaml]}", v.key)
		}
		return err
	}
}

// helmValues takes a file, a map, or a list of those.
func helmValues(to *[]Values) setter {
	one := func(values *Values) setter {
		return func(v value) error {
			if v.node.Kind != yaml.MappingNode {
				return futurePath(&values.File)(v)
			}
			inline, err := yaml.Marshal(v.node)
			if err != nil {
				return v.errorf("%s: %v", v.key, err)
			}
			values.Inline = string(inline)
			return nil
		}
	}
	return func(v value) error {
		if v.node.Kind == yaml.SequenceNode {
			return list(to, "[dev.yaml, {replicas: 1}]", one)(v)
		}
		*to = make([]Values, 1)
		return one(&(*to)[0])(v)
	}
}
