package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Init writes the detected settings to a new .devloop.yaml, and returns its path. The file has nothing specific to
// this machine or checkout. Where the project leaves a choice, Init calls choose, or fails if that is nil. Otherwise
// Load returns the same project with the file as without it. further detects the further operators of a project,
// which takes its rendered manifests.
func Init(root Root, choose Chooser, further func(*Project) []Operator) (path string, err error) {
	path = filepath.Join(root.Path, FileName)
	if exists(path) {
		return "", &Error{File: path, Reason: "already exists; edit it, or remove it and run devloop init again"}
	}
	p, err := readFiles(root)
	if err != nil {
		return "", err
	}
	main, sources, err := detectShared(p, choose)
	if err != nil {
		return "", err
	}
	var operators []Operator
	if main != "" && sources != nil {
		operators = further(&Project{Root: p.Root, Dir: p.Dir, Build: p.Build, Operator: Operator{Name: FirstOperator, Main: main}, Manifests: sources})
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return "", fmt.Errorf("write the configuration: %w", err)
	}
	_, err = file.WriteString(initialFile(p.Root, p.Dir, main, operators, sources))
	if err := errors.Join(err, file.Close()); err != nil {
		return "", fmt.Errorf("write the configuration: %w", errors.Join(err, os.Remove(path)))
	}
	return path, nil
}

// detectShared detects the main package and the manifests even if .devloop.local.yaml sets them, so that one person's
// settings stay out of the shared file. Such a setting is not asked for, and is empty if it cannot be detected.
func detectShared(local *Project, choose Chooser) (main string, sources []Manifest, err error) {
	silent := detector{dir: local.Dir, tags: local.Build.Tags}
	asking := detector{dir: local.Dir, tags: local.Build.Tags, choose: choose}
	if local.Operator.Main != "" {
		main, _ = silent.main()
	} else {
		main, err = asking.main()
	}
	switch {
	case err != nil:
	case local.Manifests != nil:
		sources, _ = silent.manifests(main)
	default:
		sources, err = asking.manifests(cmp.Or(main, local.Operator.Main))
	}
	return main, sources, err
}

// initialFile returns the text that Init writes. A setting that was not detected becomes a commented example.
func initialFile(root, dir, main string, operators []Operator, sources []Manifest) string {
	var b strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }

	add("# yaml-language-server: $schema=%s", SchemaURL)
	add("# Every key is optional. %s overrides this file for one person.", LocalFileName)
	add("version: %d", Version)
	if dir != root {
		add("dir: %s", quote(relative(root, dir)))
	}

	add("\noperator:")
	if main != "" {
		add("  main: %s", quote(dotRelative(dir, main)))
	}
	add("  # args: [--zap-log-level=debug]\n  # env: {LOG_LEVEL: debug}")

	if len(operators) > 0 {
		add("\n# Further programs, each with the keys of `operator`. [] leaves their Deployments as the manifests have them.\noperators:")
	}
	for _, o := range operators {
		image := ""
		if o.Image != "" {
			image = ", image: " + quote(o.Image)
		}
		add("  - {name: %s, main: %s, deployment: %s%s}", o.Name, quote(dotRelative(dir, o.Main)), o.Deployment, image)
	}

	add("\n# Applied in this order.")
	if sources == nil {
		add("# manifests:\n#   - kustomize: config/default")
	} else {
		add("manifests:")
	}
	for _, source := range sources {
		if source.Helm != nil {
			b.WriteString(helmEntry(dir, *source.Helm))
			continue
		}
		key, location := source.keyAndPath()
		add("  - %s: %s", key, quote(relative(dir, location)))
	}

	add("\n# Run when a watched file or a \"// +marker\" comment changes. [] turns it off.")
	if found := detectGenerator(dir); found != nil {
		add("generate:\n  - watch: %s\n    run: %s", quoteAll(found[0].Watch), quoteAll(found[0].Run))
		add("    committed: true # Remove this if you do not commit the output: it then also runs in a fresh clone.")
	} else {
		add("# generate:\n#   - {watch: [\"api/**/*.go\"], run: [make, generate]}")
	}

	add("\n# What `devloop test` runs.")
	found := detectScenarios(dir)
	if found == nil {
		add("# scenarios:\n#   - go: ./test/e2e/...")
	} else {
		add("scenarios:")
	}
	for _, s := range found {
		b.WriteString(scenariosEntry("  ", dir, s))
	}
	for i, s := range DetectEnvtest(dir) {
		if i == 0 {
			add("# Without an entry, the tests of an envtest suite run only when they are named.")
		}
		b.WriteString(scenariosEntry("#   ", dir, s))
	}
	return b.String()
}

// scenariosEntry returns a suite's entry in the list of scenarios, with indent before each line.
func scenariosEntry(indent, dir string, s Scenarios) string {
	kind, target := s.Suite()
	if !kind.IsGo() {
		target = relative(dir, target)
	}
	text := fmt.Sprintf("%s- %s: %s\n", indent, kind, quote(target))
	if len(s.Tags) > 0 {
		text += indent + "  tags: " + quoteAll(s.Tags) + "\n"
	}
	return text
}

// helmEntry returns a chart's entry in the list of manifests.
func helmEntry(dir string, h Helm) string {
	text := "  - helm:\n      chart: " + quote(relative(dir, h.Chart)) + "\n"
	if h.Release != "" {
		text += "      release: " + quote(h.Release) + "\n"
	}
	if h.Namespace == "" {
		text += "      # namespace: default\n"
	} else {
		text += "      namespace: " + quote(h.Namespace) + "\n"
	}
	if h.Values == nil {
		return text + "      # values: [dev-values.yaml, {replicas: 1}]\n"
	}
	text += "      values:\n"
	for _, layer := range h.Values {
		if layer.File != "" {
			text += "        - " + quote(relative(dir, layer.File)) + "\n"
		} else {
			text += "        - " + strings.ReplaceAll(strings.TrimSpace(layer.Inline), "\n", "\n          ") + "\n"
		}
	}
	return text
}

var plainScalar = regexp.MustCompile(`^[\w./][\w./-]*$`)

func quote(s string) string {
	if plainScalar.MatchString(s) && !strings.EqualFold(s, "null") {
		return s
	}
	return strconv.Quote(s)
}

func quoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
