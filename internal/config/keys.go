package config

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

var (
	buildTag  = regexp.MustCompile(`^[\pL\pN_.]+$`)
	imageName = regexp.MustCompile(`^\S+$`)
)

// decode lays the merged files over the project. It holds the list of valid keys.
func (d *decoder) decode(doc *yaml.Node) error {
	if doc == nil {
		return nil
	}
	p, top := d.project, value{decoder: d, node: doc}
	// Every other path starts at dir, wherever in the file that is.
	if dir := top.child("dir"); !yamlfile.IsNull(dir.node) {
		if err := realFolder(&p.Dir)(dir); err != nil {
			return err
		}
	}
	return fields{
		"version":      checkVersion,
		"dir":          func(value) error { return nil },
		"cluster":      clusterKeys(&p.Cluster).set,
		"operator":     operatorKeys(&p.Operator).set,
		"build":        buildKeys(&p.Build).set,
		"dependencies": list(&p.Dependencies, "[{files: hack/cert-manager.yaml}]", manifest),
		"forward":      forwards(&p.Forward),
		"profiles":     profiles(&p.Profiles),
		"versions":     versions(&p.Versions),
		"prepare":      list(&p.Prepare, "[[make, certs]]", prepareStep),
		"images":       images(&p.Images),
		"manifests":    manifests(&p.Manifests),
		"generate":     list(&p.Generate, `[{watch: ["api/**/*.go"], run: [make, generate]}], or [] for none`, generator),
		"scenarios":    scenarios(&p.Scenarios),
		"keep":         fields{"max": count(&p.Keep.Max)}.set,
	}.set(top)
}

func checkVersion(v value) error {
	n, err := strconv.Atoi(v.node.Value)
	if err != nil || n < 1 {
		return v.wrongType("a whole number from 1", "version: 1")
	}
	if n > Version {
		return v.errorf("version %d is newer than this devloop, which reads version %d; upgrade devloop", n, Version)
	}
	return nil
}

func clusterKeys(c *Cluster) fields {
	return fields{
		"provider": choice(&c.Provider, ParseProvider),
		"name": textThen(func(v value, s string) error {
			if len(s) > maxClusterName || !clusterName.MatchString(s) {
				return v.errorf("%.80q is not a valid cluster name; use at most %d lower-case letters, digits, hyphens and dots, with a letter or digit at each end", s, maxClusterName)
			}
			c.Name = s
			return nil
		}),
		"image":      matching(&c.Image, imageName, "an image name, like kindest/node:v1.34.0"),
		"kindConfig": existingFile(&c.KindConfig),
		"preload": list(&c.Preload, "[postgres:17]", func(to *string) setter {
			return matching(to, imageName, "an image name, like postgres:17")
		}),
		"kubeconfig": textThen(func(v value, s string) error {
			if c.Kubeconfig = s; !strings.HasPrefix(s, "~/") {
				c.Kubeconfig = v.abs(s)
			}
			return nil
		}),
		"context":  word(&c.Context),
		"registry": matching(&c.Registry, imageName, "a repository prefix, like registry.example.com/me"),
	}
}

func buildKeys(b *Build) fields {
	return fields{
		"tags":      list(&b.Tags, "[netgo]", tag),
		"ldflags":   list(&b.Ldflags, "[-X main.version=dev]", word),
		"env":       environment(&b.Env),
		"base":      matching(&b.Base, imageName, "an image name, like debian:13-slim"),
		"shortcuts": negated(&b.NoShortcuts),
	}
}

func word(to *string) setter {
	return textThen(func(_ value, s string) error { *to = s; return nil })
}

func tag(to *string) setter {
	return matching(to, buildTag, "one build tag an item, like [e2e, slow]")
}

func objectName(to *string) setter {
	return matching(to, clusterName, "lower-case letters, digits, hyphens and dots, with a letter or digit at each end")
}

func forwards(to *[]Forward) setter {
	const example = "{service: postgres, port: 5432, local: 15432}"
	taken := map[int]bool{}
	return list(to, "["+example+"]", func(f *Forward) setter {
		return func(v value) error {
			err := fields{"service": objectName(&f.Service), "namespace": objectName(&f.Namespace), "port": port(&f.Port), "local": port(&f.Local)}.set(v)
			switch f.Local = cmp.Or(f.Local, f.Port); {
			case err != nil:
				return err
			case f.Port == 0:
				return v.errorf("%s has no port; write it like %s", v.key, example)
			case f.Service == "" && f.Namespace != "":
				return v.errorf("%s has a namespace but no service; add the Service's name, or remove it to reach the operator", v.key)
			case taken[f.Local]:
				return v.errorf("%s: an earlier forward also takes the local port %d; set local to another", v.key, f.Local)
			}
			taken[f.Local] = true
			return nil
		}
	})
}

func settingsKeys(s *Settings) fields {
	return fields{"args": arguments(&s.Args), "env": environment(&s.Env)}
}

func operatorKeys(o *Operator) fields {
	keys := settingsKeys(&o.Settings)
	keys["main"] = packageFolder(&o.Main)
	keys["image"] = matching(&o.Image, imageName, "the image name in the manifests, like controller")
	keys["deployment"] = objectName(&o.Deployment)
	keys["mode"] = choice(&o.Mode, ParseMode)
	keys["reload"] = choice(&o.Reload, ParseReload)
	keys["host"] = settingsKeys(&o.Host).set
	keys["tap"] = negated(&o.NoTap)
	keys["debug"] = fields{
		"port":               port(&o.Debug.Port),
		"dlv":                program(&o.Debug.Dlv),
		"skipGoVersionCheck": boolean(&o.Debug.SkipGoVersionCheck),
	}.set
	return keys
}

func profiles(to *map[string]Profile) setter {
	return func(v value) error {
		*to = map[string]Profile{}
		return v.entries(func(key, item value) error {
			if key.node.Value == "" {
				return key.errorf("a profile has no name; give it one")
			}
			var profile Profile
			keys := settingsKeys(&profile.Settings)
			keys["values"] = helmValues(&profile.Values)
			if !yamlfile.IsNull(item.node) {
				if err := keys.set(item); err != nil {
					return err
				}
			}
			(*to)[key.node.Value] = profile
			return nil
		})
	}
}

func versions(to *map[string]Published) setter {
	return func(v value) error {
		*to = map[string]Published{}
		return v.entries(func(key, item value) error {
			var p Published
			err := fields{"image": matching(&p.Image, imageName, "an image name, like example.com/operator:v1.2.0"), "manifests": manifests(&p.Manifests)}.set(item)
			if err == nil && (p.Image == "" || p.Manifests == nil) {
				return key.errorf("%s needs both image and manifests", item.key)
			}
			(*to)[key.node.Value] = p
			return err
		})
	}
}

func prepareStep(to *[]string) setter {
	return func(v value) error {
		if v.node.Kind != yaml.SequenceNode {
			return v.wrongType("a command's list of words", "prepare: [[make, certs]]")
		}
		return command(to)(v)
	}
}

func images(to *[]Image) setter {
	const example = "{main: ./cmd/member, env: MEMBER_IMAGE}"
	taken := map[string]bool{}
	return list(to, "["+example+"]", func(image *Image) setter {
		return func(v value) error {
			if err := (fields{"main": packageFolder(&image.Main), "env": variableName(&image.Env),
				"image": matching(&image.Replaces, imageName, "the image name in the manifests, like webhook")}).set(v); err != nil {
				return err
			}
			if image.Main == "" || image.Env == "" && image.Replaces == "" {
				return v.errorf("%s needs main, and env or image; write it like %s", v.key, example)
			}
			if image.Env != "" && taken[image.Env] {
				return v.errorf("%s: an earlier image also has env %s; give each its own variable", v.key, image.Env)
			}
			taken[image.Env] = true
			return nil
		}
	})
}

func generator(g *Generator) setter {
	return func(v value) error {
		g.Markers = true
		err := fields{
			"watch":   list(&g.Watch, `["api/**/*.go"]`, glob),
			"markers": boolean(&g.Markers),
			"run":     command(&g.Run),
		}.set(v)
		switch {
		case err != nil:
			return err
		case g.Run == nil:
			return v.errorf("%s has no command; add one, like run: [make, generate]", v.key)
		case len(g.Watch) == 0 && !g.Markers:
			return v.errorf("no change would run %s; give it watch globs, or leave markers on", v.key)
		}
		return nil
	}
}

func scenarios(to *[]Scenarios) setter {
	taken := map[string]bool{}
	return list(to, "[{go: ./test/e2e/...}]", func(s *Scenarios) setter {
		return func(v value) error {
			err := scenarioKeys(s).set(v)
			switch {
			case err != nil:
				return err
			case (s.Go == "") == (s.Command == nil):
				return v.errorf("%s needs exactly one of go and command; write it like {go: ./test/e2e/...} or {name: smoke, command: [bash, smoke.sh]}", v.key)
			case s.Go != "" && s.Name != "":
				return v.errorf("%s has a name, but Go scenarios are named after their tests; remove it", v.key)
			case s.Go != "":
				return nil
			case s.Name == "":
				return v.errorf("%s has a command but no name; add one, like name: smoke", v.key)
			case len(s.Tags) > 0:
				return v.errorf("%s has tags, which are Go build tags; use labels to group scenarios", v.key)
			case taken[s.Name]:
				return v.errorf("%s: an earlier scenario is also named %.80q; rename one", v.key, s.Name)
			}
			taken[s.Name] = true
			return nil
		}
	})
}

func scenarioKeys(s *Scenarios) fields {
	return fields{
		"go":      packagePattern(&s.Go),
		"tags":    list(&s.Tags, "[e2e]", tag),
		"name":    word(&s.Name),
		"command": command(&s.Command),
		"labels":  list(&s.Labels, "[slow]", word),
		"timeout": duration(&s.Timeout),
		"env":     environment(&s.Env),
		"args":    arguments(&s.Args),
	}
}
