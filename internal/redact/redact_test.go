package redact

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"encoding/xml"
	"fmt"
	"html"
	htmltemplate "html/template"
	"maps"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func secretOf(values ...string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "operator"}, Data: map[string][]byte{}}
	for i, value := range values {
		secret.Data[strconv.Itoa(i)] = []byte(value)
	}
	return secret
}

func redactorOf(selection Selection, secret *corev1.Secret) *Redactor {
	var m Memory
	m.Learn(secret)
	return New(m.Values(func(string, time.Time) Selection { return selection }), "root-x7k2")
}

func ofBytes(encode func([]byte) string) func(string) string {
	return func(v string) string { return encode([]byte(v)) }
}

func printed(format string) func(string) string {
	return func(v string) string { return fmt.Sprintf(format, []byte(v)) }
}

// encoders call the real libraries, rather than imitating their output.
var encoders = map[string]func(string) string{
	"plain":    func(v string) string { return v },
	"userinfo": func(v string) string { return url.UserPassword("app", v).String() },
	"path":     func(v string) string { return (&url.URL{Path: "/" + v}).String() },
	"segment":  url.PathEscape,
	"query":    url.QueryEscape,
	"fragment": func(v string) string { return (&url.URL{Fragment: v}).String() },
	"JSON":     func(v string) string { return string(must(json.Marshal(v))) },
	"JSON without HTML escapes": func(v string) string {
		var out strings.Builder
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		must(0, encoder.Encode(v))
		return out.String()
	},
	"XML": func(v string) string {
		var out strings.Builder
		must(0, xml.EscapeText(&out, []byte(v)))
		return out.String()
	},
	"HTML":       html.EscapeString,
	"JavaScript": htmltemplate.JSEscapeString,
	"YAML": func(v string) string {
		return string(must(yaml.Marshal(map[string]string{"message": "- " + strings.Repeat("word ", 13) + v})))
	},
	"%q": printed("%q"), "%+q": printed("%+q"), "%x": printed("%x"), "%X": printed("%X"), "% x": printed("% x"), "%v": printed("%v"), "%#v": printed("%#v"),
	"hex.Dump":   ofBytes(hex.Dump),
	"base32":     ofBytes(base32.StdEncoding.EncodeToString),
	"base64":     ofBytes(base64.StdEncoding.EncodeToString),
	"base64 + 1": func(v string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte("app:"+v)) },
	"base64 + 2": func(v string) string { return "x" + base64.RawURLEncoding.EncodeToString([]byte("user:"+v+"!")) },
	"PEM":        func(v string) string { return string(pem.EncodeToMemory(&pem.Block{Type: "KEY", Bytes: []byte(v)})) },
}

// password returns awkward characters around a core of letters. Only the core depends on n.
func password(seed uint64, n int) string {
	r := rand.New(rand.NewPCG(seed, 0))
	pieces := []string{" ", "+", "/", "=", "@", ":", "?", "#", "&", "<", ">", `"`, "'", `\`, "%", "%41", `\n`, "&lt;", "é", "😀", "\t", "$", "k", "7"}
	value := "Q"
	for range 8 {
		value += pieces[r.IntN(len(pieces))]
	}
	value += strings.Repeat(string("gz"[n]), 12)
	for range 8 {
		value += pieces[r.IntN(len(pieces))]
	}
	return value + "W"
}

// hides reports whether the redacted text reveals nothing about the core: two passwords that differ
// only there must give the same result.
func hides(t *testing.T, name string, seed uint64, encode func(string) string) {
	t.Helper()
	var got [2]string
	for n := range got {
		value := password(seed, n)
		got[n] = redactorOf(All, secretOf(value)).Text("before " + encode(value) + " after")
	}
	if got[0] != got[1] || !strings.HasPrefix(got[0], "before ") || !strings.HasSuffix(got[0], " after") {
		t.Errorf("%s of %q is redacted as\n%s\nand with another core as\n%s", name, password(seed, 0), got[0], got[1])
	}
}

func TestEncodings(t *testing.T) {
	for name, encode := range encoders {
		for seed := range uint64(30) {
			hides(t, name, seed, encode)
		}
	}
}

func TestNestedEncodings(t *testing.T) {
	names := slices.Sorted(maps.Keys(encoders))
	for i, inner := range names {
		for j, outer := range names {
			value := password(uint64(i*len(names)+j), 0)
			text := encoders[outer](encoders[inner](value))
			// The core's own encoding may differ in length, so only check that the value is found.
			if got := redactorOf(All, secretOf(value)).Text(text); !strings.Contains(got, Marker) || strings.Contains(got, "gggg") {
				t.Errorf("%s of %s of %q is redacted as\n%s", outer, inner, value, got)
			}
		}
	}
	hides(t, "a DSN in JSON in a log line", 1, func(v string) string { return encoders["%q"](encoders["JSON"](encoders["userinfo"](v))) })
}

func TestText(t *testing.T) {
	secret := secretOf("hunter22\n", "root", "1", "true", "22-and-on", "operator", "k3y\xff\xfe-binary",
		"-----BEGIN KEY-----\nfirst-line-of-it\nsecond-line-of-it\n-----END KEY-----\n",
		"db://app:in%2Fa-url@db", `{"auths":{"r":{"username":"robot","password":"in-a-file"}}}`)
	secret.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: `{"stringData":{"p":"earlier-one"}}`}
	r := redactorOf(All, secret)
	for text, want := range map[string]string{
		"is \x1b[1mhun\x1b[31mter22\x1b[0m.":          "is \x1b[1m[redacted]\x1b[0m.",
		"\x1b[32mroot\x1b[0m":                         "\x1b[32m[redacted]\x1b[0m",
		encoders["JSON"]("hun\x1b[01;31m\x1b[Kter22"): `"[redacted]"`,
		"is hunter22.":                                "is [redacted].",
		encoders["base64"]("hunter22\n"):              Marker,
		encoders["base64"]("root"):                    Marker,
		encoders["JSON"]("k3y\xff\xfe-binary"):        `"[redacted]"`,
		"hunter22-and-on":                             Marker,
		"root chroot root-x7k2":                       "[redacted] chroot root-x7k2",
		"12:00 second-line-of-it":                     "12:00 [redacted]",
		"earlier-one, in/a-url, in-a-file":            "[redacted], [redacted], [redacted]",
		"1 true operator robot":                       "1 true operator robot",
		`100% & \ &#; %4 \u12 -----END KEY-----`:      `100% & \ &#; %4 \u12 -----END KEY-----`,
	} {
		if got := r.Text(text); got != want {
			t.Errorf("%q is redacted as %q; want %q", text, got, want)
		}
	}
}

// A program parses a file from a Secret, and then prints one of its fields.
func TestCredentialsInsideAValue(t *testing.T) {
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte(strings.Repeat("0123456789", 10))}))
	account := string(must(json.MarshalIndent(map[string]string{"private_key": key, "password": `a&b, "c"; d`}, "", " ")))
	for _, c := range []struct{ value, printed string }{
		{account, key},
		{account, strings.Split(key, "\n")[2]},
		{account, `a&b, "c"; d`},
		{"config:\n  access_key: minio\n  secret_key: Hx9mTa4Lc0\n", "Hx9mTa4Lc0"},
		{"users:\n- user:\n    client-key-data: SHg5bVRhNExj\n", "SHg5bVRhNExj"},
		{"host=db password='two words' user=app", "two words"},
		{`passphrase = "C:\keys;7"`, `C:\keys;7`},
		{"Server=db;Uid=app;Pwd=Hx9mTa4Lc0;", "Hx9mTa4Lc0"},
		{"db://app:100%sure@db", "100%sure"},
	} {
		if got := redactorOf(Distinct, secretOf(c.value)).Text(c.printed); got != Marker {
			t.Errorf("from the value %q, %q is redacted as %q", c.value, c.printed, got)
		}
	}
	const setting = "the field username: is required"
	if got := redactorOf(All, secretOf("auth:\n  username: app\n")).Text(setting); got != setting {
		t.Errorf("the key below a heading is taken for its value: %q", got)
	}
}

func TestNamesKeepOnlyPlainWords(t *testing.T) {
	got := redactorOf(All, secretOf("elasticsearch", "correcthorsebattery")).Name("elasticsearch-correcthorsebattery")
	if want := "elasticsearch-" + Marker; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDistinctValues(t *testing.T) {
	const text = "admin 543210 s3cr3t postgres"
	got := redactorOf(Distinct, secretOf(strings.Fields(text)...)).Text(text)
	if want := "admin 543210 [redacted] [redacted]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestObject(t *testing.T) {
	parse := func(text string) *unstructured.Unstructured {
		o := &unstructured.Unstructured{}
		must(0, yaml.Unmarshal([]byte(text), o))
		return o
	}
	got := parse(`{apiVersion: v1, kind: Secret, data: {password: MQ==}, pin: 31415926, port: 5432, metadata: {name: root-hunter22,
  labels: {copy: root, hunter22: x}, annotations: {devloop.dev/applied: abc, other: '{"stringData":{"d":"1"}}'}}}`)
	redactorOf(All, secretOf("root", "hunter22", "password", "Secret", "31415926", "5432")).Object(got)
	want := parse(`{apiVersion: v1, kind: Secret, data: {password: "[redacted]"}, pin: "[redacted]", port: 5432, metadata: {name: "root-[redacted]",
  labels: {copy: "[redacted]", "[redacted]": x}, annotations: {other: "[redacted]"}}}`)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func FuzzText(f *testing.F) {
	f.Add(`a%41\u00e9&#34; aGk= [1 2 3]`, "pass word's")
	f.Add("\\", "\xff\\\n")
	f.Fuzz(func(t *testing.T, text, value string) {
		got := New([]string{value}).Replace(text+" "+value+" "+text, "\x00")
		if len(value) >= minInWord && !strings.Contains(value, "\x00") && strings.Contains(got, value) {
			t.Errorf("%q is left in %q", value, got)
		}
	})
}

func BenchmarkText(b *testing.B) {
	const line = `2026-01-02T15:04:05Z	INFO	Reconciling	{"controller": "appliance", "namespace": "scale-up-x7k2", "reconcileID": "1b4e28ba-2fa1-11d2-883f-0016d3cca427", "error": "get \"a\": not found"}` + "\n"
	text, r := strings.Repeat(line, 5000), redactorOf(All, secretOf("root", "correct horse battery"))
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r.Text(text)
	}
}
