# devloop builds operators without cgo. Doing the same here lets everything share one build cache.
export CGO_ENABLED := 0

MODULES := . e2e examples/appliance
GOTESTSUM_VERSION := v1.13.0
GOTESTSUM := $(CURDIR)/bin/tools/gotestsum@$(GOTESTSUM_VERSION)/gotestsum
GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT := $(CURDIR)/bin/tools/golangci-lint@$(GOLANGCI_LINT_VERSION)/bin/golangci-lint

.PHONY: build demo test bench flake screenshot check lint

build:
	go build -o bin/devloop ./cmd/devloop

# Runs the example operator, with one Appliance, until you quit. `bin/devloop down` removes its cluster.
demo: build
	bin/devloop up

# The tests in e2e that need a cluster, and the example's scenarios, are run by those in test/.
test: $(GOTESTSUM)
	cd e2e && "$(GOTESTSUM)" -- -count=1 ./...
	cd examples/appliance && "$(GOTESTSUM)" -- -count=1 ./api/... ./internal/...
	"$(GOTESTSUM)" -- -count=1 -timeout 60m ./...

# Run it on a machine that is doing nothing else. BENCH=Save picks one.
BENCH ?= .
bench:
	go test -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./test ./internal/ui/...

# Draws docs/tui.svg from the real screen, on the example.
screenshot:
	go test -count=1 -timeout 20m -run '^TestScreenshot$$' ./test -screenshot "$(CURDIR)/docs/tui.svg"

# Measures how much sooner --stress finds a planted race than plain runs do. It takes some minutes.
flake:
	DEVLOOP_FLAKE=1 go test -count=1 -v -run '^TestFlake$$' -timeout 60m ./test

check:
	for module in $(MODULES); do (cd $$module && go build ./... && go vet ./... && go mod tidy -diff) || exit; done

lint: $(GOLANGCI_LINT)
	for module in $(MODULES); do (cd $$module && "$(GOLANGCI_LINT)" run --config "$(CURDIR)/.golangci.yaml" ./...) || exit; done

$(GOTESTSUM):
	GOBIN="$(@D)" go install gotest.tools/gotestsum@$(GOTESTSUM_VERSION)

# conda-forge's build spares minutes of compiling.
$(GOLANGCI_LINT):
	{ command -v micromamba >/dev/null && micromamba create -y -q -p "$(dir $(@D))" -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION); } || \
		GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
