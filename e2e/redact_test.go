package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

// knowing returns a redactor that stands in for the loop. It hides long everywhere, and short in texts but not
// in names.
func knowing(long, short string) redactor {
	return func(request redaction) (answer redaction, err error) {
		for _, text := range request.Texts {
			answer.Texts = append(answer.Texts, strings.NewReplacer(long, redacted, short, redacted).Replace(text))
		}
		for _, name := range request.Names {
			answer.Names = append(answer.Names, strings.ReplaceAll(name, long, redacted))
		}
		return answer, nil
	}
}

func TestGoldenFilesPassTheRedactor(t *testing.T) {
	const dsn = "db://u:hunter22@10.1.2.3"
	objects := parse(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: app-x7k2q, generateName: app-, namespace: app-test},
  data: {dsn: "`+dsn+`", "`+dsn+`": as a key, user: app, self: app-x7k2q.app-test, size: small}}`)
	secrets := knowing(dsn, "app")
	written, err := secrets.golden(objects, "app-test")
	check(t, err)
	file, err := encodeDocuments(written)
	check(t, err)
	wantText(t, string(file), "dsn: <redacted>", "<redacted>: as a key", "user: <redacted>", "name: app-<random>", "self: <redacted>-<random>.<namespace>")
	if strings.Contains(string(file), "hunter22") {
		t.Errorf("the password is in:\n%s", file)
	}

	for name, c := range map[string]struct {
		secrets redactor
		file    string
		want    []string
	}{
		"as written":           {secrets: secrets, file: string(file)},
		"with one more Secret": {secrets: knowing(dsn, "app"), file: strings.ReplaceAll(string(file), "user: <redacted>", "user: app")},
		"with another value": {secrets: secrets, file: strings.ReplaceAll(string(file), "small", "large"),
			want: []string{`ConfigMap/app-<random> data.size: want "large", got "small"`}},
		"the redaction marker is no wildcard": {secrets: secrets, file: strings.ReplaceAll(string(file), "small", redacted),
			want: []string{`ConfigMap/app-<random> data.size: want "<redacted>", got "small"`}},
	} {
		got, err := compare(parse(t, c.file), objects, "app-test", nil, c.secrets)
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

// The file is as an earlier library wrote it, which knew no Secrets of other namespaces.
func TestAGoldenFileWithNoSecretValueStillMatches(t *testing.T) {
	const key = "1b4e28ba-2fa1-11d2-883f-0016d3cca427"
	file := parse(t, "# Written by `devloop test --update`.\n---\napiVersion: v1\ndata:\n  key: <uid>\nkind: ConfigMap\nmetadata:\n  name: c\n  namespace: <namespace>\n")
	objects := parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: test-x7k2}, data: {key: "+key+"}}")
	if lines, err := compare(file, objects, "test-x7k2", nil, knowing(key, "unused")); err != nil || len(lines) > 0 {
		t.Errorf("got %q, %v; want a match", lines, err)
	}
}

func TestNoGoldenFileWithoutTheSecrets(t *testing.T) {
	unread := errors.New("forbidden")
	broken := redactor(func(redaction) (redaction, error) { return redaction{}, unread })
	if objects, err := broken.golden(parse(t, "{apiVersion: v1, kind: ConfigMap}"), "ns"); !errors.Is(err, unread) || objects != nil {
		t.Errorf("got %v, %v; want only the error", objects, err)
	}
}
