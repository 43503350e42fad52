package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Init writes what detection finds to a new .devloop.yaml, and returns its path. The file holds
// nothing of this machine or checkout, and changes nothing in what Load returns.
func Init(root Root) (path string, err error) {
	path = filepath.Join(root.Path, FileName)
	if exists(path) {
		return "", &Error{File: path, Reason: "already exists; edit it, or remove it and run devloop init again"}
	}
	p, err := Load(root, Overrides{})
	if err != nil {
		return "", err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return "", fmt.Errorf("write the configuration: %w", err)
	}
	_, err = file.WriteString(describe(p.Root, p.Dir))
	if err = errors.Join(err, file.Close()); err != nil {
		return "", fmt.Errorf("write the configuration: %w", errors.Join(err, os.Remove(path)))
	}
	return path, nil
}

// describe detects afresh, so that one person's .devloop.local.yaml stays out of the shared file.
// What cannot be detected is left as a commented example.
func describe(root, dir string) string {
	var b strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }

	add("# yaml-language-server: $schema=%s", SchemaURL)
	add("# Every key is optional. %s overrides this file for one person.", LocalFileName)
	add("version: %d", Version)
	if dir != root {
		add("dir: %s", quote(relative(root, dir)))
	}

	add("\noperator:")
	if main, err := detectMain(dir); err == nil {
		add("  main: %s", quote(dotted(dir, main)))
	}
	add("  # args: [--zap-log-level=debug]\n  # env: {LOG_LEVEL: debug}")

	add("\n# Applied in this order.")
	switch sources, err := detectManifests(dir); {
	case err != nil:
		add("# manifests:\n#   - kustomize: config/default")
	case sources[0].Kustomize != "":
		add("manifests:\n  - kustomize: %s", quote(relative(dir, sources[0].Kustomize)))
	case sources[0].Helm != nil:
		add("manifests:\n  - helm:\n      chart: %s", quote(relative(dir, sources[0].Helm.Chart)))
		add("      # namespace: default\n      # values: [dev-values.yaml, {replicas: 1}]")
	default:
		add("manifests:\n  - files: %s", quote(relative(dir, sources[0].Files)))
	}

	add("\n# Run when a watched file or a \"// +marker\" comment changes. [] turns it off.")
	if found := detectGenerator(dir); found != nil {
		add("generate:\n  - watch: %s\n    run: %s", quoteAll(found[0].Watch), quoteAll(found[0].Run))
	} else {
		add("# generate:\n#   - {watch: [\"api/**/*.go\"], run: [make, generate]}")
	}

	add("\n# What `devloop test` runs.")
	found := detectScenarios(dir)
	if found == nil {
		add("# scenarios:\n#   - go: ./test/e2e/...")
		return b.String()
	}
	add("scenarios:")
	for _, s := range found {
		add("  - go: %s", quote(s.Go))
		if len(s.Tags) > 0 {
			add("    tags: %s", quoteAll(s.Tags))
		}
	}
	return b.String()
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
