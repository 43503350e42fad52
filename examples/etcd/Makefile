CONTROLLER_GEN_VERSION := v0.22.0
INSTALLED_GEN := bin/controller-gen-$(CONTROLLER_GEN_VERSION)

# Set CONTROLLER_GEN to use a copy that you already have.
CONTROLLER_GEN ?= $(INSTALLED_GEN)
TOOLS := $(filter $(INSTALLED_GEN),$(CONTROLLER_GEN))

DEVLOOP ?= devloop
# The revision on which the upgrade scenario starts. For a pull request, name its base.
UPGRADE_FROM ?= HEAD
# Two cores are busy with six. More would only make each wait longer.
PARALLEL ?= 6

.PHONY: all manifests generate test e2e
all: manifests generate

# The CRDs and the RBAC role, from the markers.
manifests: $(TOOLS)
	"$(CONTROLLER_GEN)" crd rbac:roleName=manager-role paths=./api/... paths=./internal/... output:crd:artifacts:config=config/crd/bases

# The DeepCopy methods.
generate: $(TOOLS)
	"$(CONTROLLER_GEN)" object paths=./api/...

test:
	go test ./cmd/... ./internal/...

# The other revision's checkout borrows this controller-gen. ARGS go to `devloop test`.
e2e: $(TOOLS)
	CONTROLLER_GEN="$(if $(TOOLS),$(CURDIR)/)$(CONTROLLER_GEN)" "$(DEVLOOP)" test --upgrade-from "$(UPGRADE_FROM)" --parallel $(PARALLEL) $(ARGS)

$(INSTALLED_GEN):
	GOBIN="$(CURDIR)/bin" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)
	mv bin/controller-gen $@
