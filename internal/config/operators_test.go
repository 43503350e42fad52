package config

import (
	"fmt"
	"testing"
)

func loadOperators(t *testing.T, text string, o Overrides) (*Project, error) {
	t.Helper()
	return Load(project(t, scaffold(tree{FileName: text, "cmd/webhook/main.go": mainFile})), o)
}

func TestFurtherOperatorsGetDefaults(t *testing.T) {
	const text = `operator: {mode: host, reload: image, debug: {port: 4000, dlv: dlv}}
operators:
  - {name: a, main: cmd/webhook/main.go, tap: false, args: [--a], host: {env: {A: 1}}}
  - {name: b, main: ./cmd/webhook, mode: debug, reload: swap, debug: {port: 4002}}
`
	for want, overrides := range map[string]Overrides{
		"operator host image 4000 dlv false|a  image 4003 dlv true|b debug swap 4002 dlv false|c  image 4004 dlv false|": {},
		"operator pod image 4000 dlv false|a  image 4003 dlv true|b debug image 4002 dlv false|c  image 4004 dlv false|": {Mode: ModePod, Reload: ReloadImage},
	} {
		p, err := loadOperators(t, text, overrides)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		for _, o := range p.AllOperators(Operator{Name: "c"}) {
			got += fmt.Sprintf("%s %s %s %d %s %t|", o.Name, o.Mode, o.Reload, o.Debug.Port, o.Debug.Dlv, o.NoTap)
		}
		same(t, got, want)
		same(t, p.Operators[0], Operator{Name: "a", Origin: p.Root + "/" + FileName + ":3", Main: p.Dir + "/cmd/webhook", NoTap: true, Reload: overrides.Reload,
			Settings: Settings{Args: []string{"--a"}}, Host: Settings{Env: map[string]string{"A": "1"}}})
	}
}

func TestBadFurtherOperators(t *testing.T) {
	for entry, want := range map[string]string{
		"{name: a, main: ./cmd/webhook}":                      "an earlier operator is also named a",
		"{name: operator, main: ./cmd/webhook}":               "those of the first operator",
		"{name: Big, main: ./cmd/webhook}":                    "lower-case letters",
		"{main: ./cmd/webhook}":                               "operators[1] has no name",
		"{name: b}":                                           "operators[1] has no main",
		"{name: b, main: ./cmd/absent}":                       "does not exist",
		"{name: b, main: ./cmd/webhook, mode: vm}":            "use one of pod, host, debug",
		"{name: b, main: ./cmd/webhook, host: {arg: []}}":     `did you mean "args"`,
		"{name: b, main: ./cmd/webhook, debug: {port: 2346}}": "also the port for scenarios",
	} {
		_, err := loadOperators(t, "operators:\n  - {name: a, main: ./cmd/webhook}\n  - "+entry+"\n", Overrides{})
		wantError(t, err, FileName+":3: ", want)
	}
}

func TestAFurtherOperatorIsNotTakenForTheFirst(t *testing.T) {
	root := project(t, tree{"cmd/a/main.go": mainFile, "cmd/b/main.go": mainFile, "config/default/kustomization.yaml": "", FileName: "operators: [{name: a, main: ./cmd/a}]"})
	same(t, load(t, root).Operator.Main, root.Path+"/cmd/b")
}

func TestInitWritesFurtherOperators(t *testing.T) {
	root := project(t, scaffold(tree{"cmd/webhook/main.go": mainFile}))
	detected := Operator{Name: "webhook", Main: root.Path + "/cmd/webhook", Deployment: "hooks", Image: "reg.test:5000/hooks"}
	if _, err := Init(root, nil, func(*Project) []Operator { return []Operator{detected} }); err != nil {
		t.Fatal(err)
	}
	got := load(t, root).Operators
	detected.Origin = got[0].Origin
	same(t, got, []Operator{detected})
}
