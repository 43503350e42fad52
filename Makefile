# devloop builds operators without cgo. Doing the same here lets everything share one build cache.
export CGO_ENABLED := 0

MODULES := . e2e examples/appliance examples/etcd
GOTESTSUM_VERSION := v1.13.0
GOTESTSUM := $(CURDIR)/bin/tools/gotestsum@$(GOTESTSUM_VERSION)/gotestsum
GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT := $(CURDIR)/bin/tools/golangci-lint@$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
ACTIONLINT_VERSION := 1.7.12
ACTIONLINT := $(CURDIR)/bin/tools/actionlint@$(ACTIONLINT_VERSION)/bin/actionlint

.PHONY: dist docs test-install lint-workflow
.PHONY: build demo test test-slow race bench fuzz flake soak walk screenshot check lint

build:
	go build -o bin/devloop ./cmd/devloop

# Each platform is a cold build. DIST_FLAGS= shares the usual build cache, but leaves this machine's paths in the binary.
VERSION ?= $(shell git describe --tags --match 'v*' --always --dirty)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST_FLAGS ?= -trimpath
DIST_DIR ?= dist
dist:
	@test -n "$(VERSION)" || { echo "git names no version here; run make dist VERSION=v1.2.3" >&2; exit 1; }
	mkdir -p "$(DIST_DIR)" && rm -rf "$(DIST_DIR)"/devloop-*-*-* "$(DIST_DIR)/checksums.txt"
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name="devloop-$(VERSION)-$$os-$$arch"; \
		GOOS=$$os GOARCH=$$arch go build $(DIST_FLAGS) -ldflags '-s -w -X github.com/devloop-k8s/devloop/internal/version.stamp=$(VERSION)' \
			-o "$(DIST_DIR)/$$name/devloop" ./cmd/devloop; \
		cp LICENSE README.md "$(DIST_DIR)/$$name"; \
		(cd "$(DIST_DIR)" && COPYFILE_DISABLE=1 tar -czf "$$name.tar.gz" "$$name" && rm -r "$$name"); \
	done
	cd "$(DIST_DIR)" && $$(command -v sha256sum || echo shasum -a 256) devloop-*.tar.gz > checksums.txt

# Rewrites the tables of docs/reference.md from the commands' help, the configuration's schema and the types of the JSON.
docs:
	go test -count=1 -run '^TestReferenceIsCurrent$$' ./internal/cli -update

# Runs the example operator, with one Appliance, until you quit. `bin/devloop down` removes its cluster.
demo: build
	bin/devloop up $$(for engine in docker podman nerdctl; do $$engine info >/dev/null 2>&1 && exit; done; echo --cluster embedded)

# The tests in e2e that need a cluster, and the example's scenarios, are run by those in test/.
# e2e is tested twice: with its own, oldest dependencies, and with the example's, which are the newest.
# `make check` vets; the subset in `go test` would analyse every dependency once more.
test: $(GOTESTSUM)
	cd e2e && "$(GOTESTSUM)" -- -vet=off -count=1 ./...
	cd examples/appliance && "$(GOTESTSUM)" -- -vet=off -count=1 ./api/... ./internal/... github.com/devloop-k8s/devloop/e2e/...
	cd examples/etcd && "$(GOTESTSUM)" -- -vet=off -count=1 ./cmd/... ./internal/...
	"$(GOTESTSUM)" -- -vet=off -count=1 -timeout 60m -skip '^Test($(SLOW))$$' $(TEST_FLAGS) ./...

# Runs the longest end-to-end tests, for which CI has no time. Run it before a release, and after a change to the loop or to deploy.
SLOW := Kind|ChartOnKind|ExistingKind|RecoveryOnKind|Recovery|Etcd|Tap|ExamplesSurviveSweeps|Upgrade|RacesAndCoverage
test-slow: $(GOTESTSUM)
	"$(GOTESTSUM)" -- -vet=off -count=1 -timeout 60m -run '^Test($(SLOW))$$' $(TEST_FLAGS) ./test

# Runs the unit and component tests under the race detector, which needs cgo and so compiles every dependency again.
# The tests themselves run with CGO_ENABLED=0, so that the programs that they build share the usual build cache.
# -short leaves out the tests that need kind, and RACE_SKIP those that spend their time in the go command or another tool.
RACE_SKIP := Layouts|Package|AnUncompressedImage.*|Recipe|FailpointsArePatchedIn|BaseFrom.*|SavesRunWhatGoBuildMakes|LdflagsReachTheBinary|DependencyThatNeedsCgo
RACE_SKIP := $(RACE_SKIP)|DebugLeavesOnlyOwnPackagesUnoptimised|ProgressCountsPackagesOfLongBuildsOnly|WhatGoEnvWroteCounts|EmbeddedFromModules
RACE_SKIP := $(RACE_SKIP)|EditsLeaveWhatKubectlLeaves|EditsLeaveWhatHelmLeaves|RealTools|TheOverlayFitsAnyProject
RACE_SKIP := $(RACE_SKIP)|SequencesOfEdits|PatchedProgramPrintsWhatTheStockOneDoes|DamagedObjectsNeverPanic|DoubtsEndInTheStockLinker|FiftySavesLeakNothing
RACE_FLAGS := -race -exec 'env CGO_ENABLED=0' -short -skip '^Test($(RACE_SKIP))$$' -vet=off -count=1 -timeout 30m
race: $(GOTESTSUM)
	cd e2e && CGO_ENABLED=1 "$(GOTESTSUM)" -- $(RACE_FLAGS) ./...
	CGO_ENABLED=1 "$(GOTESTSUM)" -- $(RACE_FLAGS) ./internal/...

# Runs all of the etcd example's scenarios on kind. ARGS=--down deletes the cluster afterwards.
.PHONY: e2e
e2e: build
	$(MAKE) -C examples/etcd e2e DEVLOOP="$(CURDIR)/bin/devloop"

# Run it on a machine that is doing nothing else. BENCH=Save picks one, and
# BENCH_FLAGS='-ways swap,host -rounds 3' shortens it. Without micromamba, tilt and ko come from PATH.
# BENCH=Project BENCH_FLAGS='-project DIR -project.file FILE' measures saves of FILE in a copy of any operator.
BENCH ?= .
TILT_VERSION := 0.36.3
KO_VERSION := 0.18.1
PEERS := $(CURDIR)/bin/tools/tilt@$(TILT_VERSION)-ko@$(KO_VERSION)
bench:
	-test -d "$(PEERS)/bin" || ! command -v micromamba >/dev/null || micromamba create -y -q -p "$(PEERS)" -c conda-forge tilt=$(TILT_VERSION) ko=$(KO_VERSION)
	go test -vet=off -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x ./internal/ui/...; screen=$$?; \
		PATH="$(PEERS)/bin:$$PATH" go test -vet=off -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./test $(BENCH_FLAGS) && exit $$screen

# Times a crash sweep of the etcd example against that of an earlier commit. It takes about an hour.
SWEEP_BASELINE := 3e08536
.PHONY: bench-sweep
bench-sweep:
	set -e; old="$(CURDIR)/bin/tools/devloop@$(SWEEP_BASELINE)"; source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; \
		test -x "$$old" || { git archive $(SWEEP_BASELINE) | tar -x -C "$$source"; go build -C "$$source" -o "$$old" ./cmd/devloop; }; \
		go test -vet=off -run '^$$' -bench '^BenchmarkSweep$$' -benchtime 1x -timeout 150m ./test -sweep.baseline "$$old"

# Draws docs/tui.svg from the real screen, on the example.
screenshot:
	go test -count=1 -timeout 20m -run '^TestScreenshot$$' ./test -screenshot "$(CURDIR)/docs/tui.svg"

# Measures how much sooner --stress finds a planted race than plain runs do. It takes some minutes.
flake:
	DEVLOOP_FLAKE=1 go test -count=1 -v -run '^TestFlake$$' -timeout 60m ./test

# Checks that 200 saves leave memory, descriptors, goroutines, images and disk flat. It takes some minutes.
soak:
	go test -vet=off -count=1 -v -run '^TestSoak$$' -timeout 60m ./test -soak 200

# Walks through saves, modes, holds and deleted pods on kind, beside busy processes, and checks which code answers.
SEED ?= 1
walk:
	go test -count=1 -v -run '^TestCodeThatRunsOnKind$$/^walk$$' -timeout 60m ./test -walk.seed $(SEED) -walk.passes 2 -walk.load 4

# Compares patched programs with the stock linker's, for each supported Go release on amd64 and arm64, and runs tests of
# the standard library as patches. It needs qemu-user. Without micromamba, the go command downloads Go 1.25.
RELINK_GO125 ?= $(CURDIR)/bin/tools/go@1.25.10
RELINK_SEEDS ?= 2
.PHONY: relink
relink:
	test -d "$(RELINK_GO125)/go" || ! command -v micromamba >/dev/null || micromamba create -y -q -p "$(RELINK_GO125)" -c conda-forge go-nocgo=1.25.10
	set -e; goroot() { (cd / && GOTOOLCHAIN=$$1 go env GOROOT); }; \
		old="$(RELINK_GO125)/go"; test -d "$$old" || old=$$(goroot go1.25.10); new=$$(goroot go1.27.3); \
		go test -vet=off -count=1 -v -timeout 60m ./internal/relink -relink.full -relink.seeds $(RELINK_SEEDS) \
			-relink.go "$$old/bin/go,go,$$new/bin/go" -relink.std encoding/json,text/template,reflect,net/http

# Installs devloop from an archive, and the last commit with `go install`, and runs the loop with each.
test-install:
	DEVLOOP_TEST_INSTALL=1 go test -count=1 -v -run '^TestInstall$$' -timeout 60m ./test

# Runs each fuzz target for FUZZTIME, a count or a duration. Only the package under test is instrumented,
# where `go test -fuzz` would compile all its dependencies again. A failing input lands in its testdata/fuzz.
FUZZTIME ?= 20000x
FUZZ_DIRS ?= $(sort $(dir $(shell grep -rl --include='*_test.go' '^func Fuzz' e2e internal)))
fuzz:
	set -e; for dir in $(FUZZ_DIRS); do ( \
		cd $$dir; go test -c -gcflags=-d=libfuzzer -o "$(CURDIR)/bin/fuzz/test"; \
		for target in $$("$(CURDIR)/bin/fuzz/test" -test.list '^Fuzz'); do \
			echo "$$dir $$target"; \
			"$(CURDIR)/bin/fuzz/test" -test.run '^$$' -test.fuzz "^$$target$$" -test.fuzztime $(FUZZTIME) -test.fuzzcachedir "$(CURDIR)/bin/fuzz/$$dir"; \
		done ); done

check:
	for module in $(MODULES); do (cd $$module && go build ./... && go vet ./... && go mod tidy -diff) || exit; done

# The workflow is the YAML in docs/ci.md. actionlint also checks its scripts, where it finds shellcheck.
lint-workflow: $(ACTIONLINT)
	sed -n '/^```yaml$$/,/^```$$/{/^```/!p;}' docs/ci.md | PATH="$(dir $(ACTIONLINT)):$$PATH" "$(ACTIONLINT)" -stdin-filename docs/ci.md -

lint: $(GOLANGCI_LINT) lint-workflow
	for module in $(MODULES); do (cd $$module && "$(GOLANGCI_LINT)" run --config "$(CURDIR)/.golangci.yaml" ./...) || exit; done

$(GOTESTSUM):
	GOBIN="$(@D)" go install gotest.tools/gotestsum@$(GOTESTSUM_VERSION)

$(ACTIONLINT):
	{ command -v micromamba >/dev/null && micromamba create -y -q -p "$(dir $(@D))" -c conda-forge actionlint=$(ACTIONLINT_VERSION) shellcheck; } || \
		GOBIN="$(@D)" go install github.com/rhysd/actionlint/cmd/actionlint@v$(ACTIONLINT_VERSION)

# conda-forge's build spares minutes of compiling.
$(GOLANGCI_LINT):
	{ command -v micromamba >/dev/null && micromamba create -y -q -p "$(dir $(@D))" -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION); } || \
		GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
