GO ?= go

# The lab finds the programs under test through this variable.
OVNLB_BIN_DIR ?= bin
export OVNLB_BIN_DIR

# E2E narrows the suites, and TESTFLAGS the specs:
#   make test-e2e E2E=./test/e2e/mainjob TESTFLAGS='-ginkgo.v -ginkgo.focus=MetalLB'
E2E ?= ./test/...
TESTFLAGS ?=

# A program built with -race otherwise waits a second before it exits.
export GORACE ?= atexit_sleep_ms=0

.PHONY: help setup setup-race build build-race demo test test-unit test-e2e fuzz soak

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

setup: ## Fetch OVN, Open vSwitch, etcd and Kubernetes for the lab
	@hack/setup.sh

setup-race:
	@hack/setup.sh race

build: ## Build the programs into bin/
	$(GO) build -o $(OVNLB_BIN_DIR)/ ./cmd/...

build-race: setup-race
	$(GO) build -race -o $(OVNLB_BIN_DIR)/race/ ./cmd/...

demo: setup build ## Run the examples with real packets; KEEP=1 leaves the lab up
	$(GO) build -o $(OVNLB_BIN_DIR)/demo ./test/demo
	@$(OVNLB_BIN_DIR)/demo $(if $(filter-out 0,$(KEEP)),--keep)

test: test-unit fuzz test-e2e ## Run every test, under the race detector

test-unit: setup setup-race ## Run the tests that need no lab
	$(GO) test -race -vet=off $$($(GO) list ./... | grep -v '^github.com/ovnlb/ovnlb/test/')

# The suites mostly wait, so several run at once. Those that hold ovnlb to a deadline get the machine to themselves.
ALONE = /test/(e2e/resilience|soak)$$
suites = $(shell $(GO) list $(E2E) | grep -E $(1) '$(ALONE)')
# Without -v, go test would hide which specs were skipped.
run-suites = $(if $(2),OVNLB_BIN_DIR=$(OVNLB_BIN_DIR)/race $(GO) test -race -vet=off -count=1 -p=$(1) -timeout=20m -v $(2) $(TESTFLAGS))

test-e2e: setup setup-tools build-race ## Run the suites in the lab (needs root)
	$(call run-suites,3,$(call suites,-v))
	$(call run-suites,1,$(call suites))

# A count, since Go can report the end of a duration as a failure: "context deadline exceeded".
FUZZTIME ?= 3000x

fuzz: setup-race ## Fuzz each parser for FUZZTIME, a count or a duration
	@GO=$(GO) hack/fuzz.sh $(FUZZTIME)

FAULTS ?= 1000
SEED ?= 1

soak: setup build ## Inject FAULTS faults, chosen by SEED, under churn and traffic (needs root)
	$(GO) test -count=1 -timeout=0 -v ./test/soak -faults=$(FAULTS) -seed=$(SEED)

# A release takes its version from the tag. Between tags it is a pre-release that names the commit.
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo "v0.0.0-g$$(git rev-parse --short HEAD)")
DIST_DIR ?= bin/dist

.PHONY: setup-tools manifests check-manifests dist

setup-tools:
	@hack/setup.sh tools

manifests: setup-tools ## Generate yamls/ from the chart
	@hack/manifests.sh

check-manifests: setup-tools ## Lint the chart, and fail if yamls/ differs from it
	@hack/manifests.sh check

dist: setup-tools ## Build the release archives, the chart and their checksums into bin/dist/
	@GO=$(GO) hack/dist.sh $(VERSION) $(DIST_DIR)

# For example BENCHFLAGS='-shapes=services -services=1000'; -h lists them.
BENCHFLAGS ?=

.PHONY: bench lint

bench: setup build ## Measure the programs against the floor (needs root, and a quiet machine)
	$(GO) build -o $(OVNLB_BIN_DIR)/bench ./test/bench
	$(OVNLB_BIN_DIR)/bench $(BENCHFLAGS)

lint: setup-tools ## Run go vet and golangci-lint on all code
	$(GO) vet ./...
	"$$(hack/setup.sh path)/golangci-lint" run ./...
