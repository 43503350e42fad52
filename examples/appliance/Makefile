CONTROLLER_GEN_VERSION := v0.22.0
INSTALLED_GEN := bin/controller-gen-$(CONTROLLER_GEN_VERSION)

# Set CONTROLLER_GEN to use a copy that you already have.
CONTROLLER_GEN ?= $(INSTALLED_GEN)
TOOLS := $(filter $(INSTALLED_GEN),$(CONTROLLER_GEN))

.PHONY: all manifests generate test
all: manifests generate

# The CRD, the RBAC roles and the webhook configurations, from the markers.
manifests: $(TOOLS)
	"$(CONTROLLER_GEN)" crd rbac:roleName=manager-role webhook paths=./... output:crd:artifacts:config=config/crd/bases

# The DeepCopy methods.
generate: $(TOOLS)
	"$(CONTROLLER_GEN)" object paths=./api/...

test:
	go test ./...

$(INSTALLED_GEN):
	GOBIN="$(CURDIR)/bin" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)
	mv bin/controller-gen $@
