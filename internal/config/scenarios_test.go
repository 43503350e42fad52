package config

import "testing"

func TestExpand(t *testing.T) {
	const others = "$(date) $(HOME) $KUBECONFIG pa$$word $$(KUBECONFIG) $("
	root := project(t, scaffold(tree{
		FileName: "scenarios: [{go: ., env: {NS: $(DEVLOOP_NAMESPACE)}, args: [-credentials=$(KUBECONFIG), '" + others + "']}]",
	}))
	entry := load(t, root).Scenarios[0]
	same(t, entry.Expand("one", "/a$$b"), Scenarios{Go: ".", Env: map[string]string{"NS": "one"}, Args: []string{"-credentials=/a$$b", others}})
	same(t, entry.Expand("", "/c"), Scenarios{Go: ".", Env: map[string]string{"NS": "$(DEVLOOP_NAMESPACE)"}, Args: []string{"-credentials=/c", others}})
}
