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

.PHONY: help setup setup-lab setup-kernel setup-race build build-race build-test-image demo test test-packages-meanwhile test-unit test-packages test-model test-e2e test-e2e-pool test-e2e-deadlines test-e2e-newest test-kernel test-kernel-proxy test-long fuzz soak conformance matrix

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

setup: setup-lab ## Fetch OVN 25.03 and Debian sid's, Open vSwitch, etcd and Kubernetes for the lab
	@hack/setup.sh newest

setup-lab:
	@hack/setup.sh

setup-kernel:
	@hack/setup.sh kernel

setup-race:
	@hack/setup.sh race

build: ## Build the programs into bin/
	$(GO) build -o $(OVNLB_BIN_DIR)/ ./cmd/...

build-race: setup-race
	$(GO) build -race -o $(OVNLB_BIN_DIR)/race/ ./cmd/...

# The install suite runs the programs from the image's files.
build-test-image: build-race
	GO=$(GO) ARCHES=$$($(GO) env GOARCH) PROGRAMS=$(OVNLB_BIN_DIR)/race hack/image.sh test $(OVNLB_BIN_DIR)/race/image

demo: setup-lab build ## Run the examples with real packets; KEEP=1 leaves the lab up
	$(GO) build -o $(OVNLB_BIN_DIR)/demo ./test/demo
	@$(OVNLB_BIN_DIR)/demo $(if $(filter-out 0,$(KEEP)),--keep)

# SEED chooses the order of the specs, the matrix's cases and the soak's faults.
SEED ?= 1
export OVNLB_SEED = $(SEED)

# The suites that hold ovnlb to a deadline mostly wait, so the packages' tests take what they leave of the cores.
# An emulated guest keeps one core busy.
test: export OVNLB_SHORT = 1
test: setup setup-tools setup-kernel ## Run the tests under the race detector, but for those of test-long
	@$(MAKE) $(steps) timed-build-test-image
	@$(MAKE) $(steps) timed-test-e2e-pool
	@$(MAKE) $(steps) -j2 timed-test-e2e-deadlines test-packages-meanwhile
	@$(MAKE) $(steps) -j2 timed-test-kernel timed-test-kernel-proxy timed-test-e2e-newest timed-test-model timed-fuzz

test-long: setup setup-tools setup-kernel build-test-image ## Run what test leaves out to save time
	$(call run-suites,2,./test/e2e/proxy ./test/e2e/cli) -ginkgo.label-filter=long
	@$(MAKE) $(steps) test-kernel KERNEL_E2E=./test/e2e/health
	GOOS=darwin $(GO) build -o /dev/null ./cmd/kubectl-ovnlb
	OVNLB_LAB_DATAPATH=$(DATAPATH) $(call run-suites,1,./test/e2e/proxy) -ginkgo.label-filter=ipvs -timeout=1h

steps = --no-print-directory --keep-going --output-sync=target

test-packages-meanwhile:
	@nice -n 15 $(MAKE) $(steps) -j1 timed-test-packages

timed-%:
	@hack/timed.sh $* $(MAKE) --no-print-directory $(if $(filter build-%,$*),,--assume-old=build-race --assume-old=build-test-image) $*

MODEL_SEED ?= 1

test-unit: test-packages test-model ## Run the tests that send no packets; the model takes MODEL_SEED

test-packages: setup-lab setup-race
	$(GO) test -race -vet=off $$($(GO) list ./... | grep -v '^github.com/ovnlb/ovnlb/test/') ./test/scenario

test-model: setup-lab setup-race
	@echo "The model's seed is $(MODEL_SEED). To repeat this run: make test-model MODEL_SEED=$(MODEL_SEED)"
	$(GO) test -race -vet=off -count=1 -timeout=20m ./test/model -rapid.seed=$(MODEL_SEED)

# These suites hold ovnlb to a deadline.
DEADLINES = /test/(e2e/resilience|e2e/packets|soak)$$
# The longest go first, so that none is left running alone at the end.
longest = $(foreach name,resilience locality install owners health underlay features proxy matrix mainjob,$(filter %/e2e/$(name),$(1)))
in-order = $(call longest,$(1)) $(filter-out $(call longest,$(1)),$(1))
suites = $(strip $(call in-order,$(shell $(GO) list $(E2E) | grep -Ev '/test/(scenario|model)$$' | grep -E $(1) '$(DEADLINES)')))
# Without -v, go test would hide which specs were skipped.
run-suites = $(if $(2),OVNLB_BIN_DIR=$(OVNLB_BIN_DIR)/race $(GO) test -race -vet=off -count=1 -p=$(1) -timeout=20m -v $(2) $(TESTFLAGS))

test-e2e: test-e2e-pool test-e2e-deadlines ## Run the suites in the lab (needs root)

test-e2e-pool: setup setup-tools build-test-image
	$(call run-suites,3,$(call suites,-v))

test-e2e-deadlines: setup build-race
	$(call run-suites,2,$(call suites))

test-e2e-newest: setup build-race ## Run the suites that depend on OVN's version on Debian sid's (needs root)
	OVN_SUITE=sid OVN_BIN_DIR= $(call run-suites,1,./test/e2e/locality ./test/e2e/underlay ./test/e2e/affinity)
	OVN_SUITE=sid OVN_BIN_DIR= $(call run-suites,1,./test/e2e/features) -ginkgo.focus='follows its gateway|outside UDP client'

# KERNEL_E2E chooses the suites, each of which boots one guest. DATAPATH=kernel-emulated does without KVM.
KERNEL_E2E ?= ./test/e2e/packets
DATAPATH ?= kernel

test-kernel: setup-lab setup-kernel build-race ## Run the examples and the packet tests on the kernel datapath, in a guest (needs root)
	OVNLB_LAB_DATAPATH=$(DATAPATH) $(call run-suites,1,$(KERNEL_E2E)) -timeout=1h

# These are the main specs of the suite proxy.
test-kernel-proxy: setup-lab setup-kernel build-race
	OVNLB_LAB_DATAPATH=$(DATAPATH) $(call run-suites,1,./test/e2e/proxy) -ginkgo.label-filter=kernel

# A count, since Go can report the end of a duration as a failure: "context deadline exceeded".
FUZZTIME ?= 3000x

fuzz: setup-race ## Fuzz each parser for FUZZTIME, a count or a duration
	@GO=$(GO) hack/fuzz.sh $(FUZZTIME)

FAULTS ?= 1000

soak: setup-lab build ## Inject FAULTS faults, chosen by SEED, under churn and traffic (needs root)
	$(GO) test -count=1 -timeout=0 -v ./test/soak -faults=$(FAULTS) -seed=$(SEED)

conformance: setup-lab build ## Run Kubernetes' own Service specs, with no kube-proxy (needs root, and see docs/testing.md)
	$(GO) build -o $(OVNLB_BIN_DIR)/conformance ./test/conformance
	$(OVNLB_BIN_DIR)/conformance $(TESTFLAGS)

matrix: setup-lab build ## Test every pair of situations, in cases chosen by SEED (needs root)
	$(GO) test -count=1 -timeout=30m -v ./test/e2e/matrix -whole $(TESTFLAGS)

# A release takes its version from the tag. Between tags it is a pre-release that names the commit.
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo "v0.0.0-g$$(git rev-parse --short HEAD)")
DIST_DIR ?= bin/dist

.PHONY: setup-tools manifests check-manifests dist image

setup-tools:
	@hack/setup.sh tools

manifests: setup-tools ## Generate yamls/ from the chart
	@hack/manifests.sh

check-manifests: setup-tools ## Lint the chart, fail if yamls/ differs from it, and test the alerts
	@hack/manifests.sh check
	@hack/setup.sh promtool
	"$$(hack/setup.sh path)/promtool" test rules test/alerts.yaml

dist: setup-tools ## Build the release archives, the chart and their checksums into bin/dist/
	@GO=$(GO) hack/dist.sh $(VERSION) $(DIST_DIR)

image: ## Build the image for amd64 and arm64 into bin/image/; PUSH=REPOSITORY:TAG pushes it too
	@GO=$(GO) hack/image.sh $(VERSION) bin/image $(PUSH)

# For example BENCHFLAGS='-shapes=services -services=1000'; -h lists them.
BENCHFLAGS ?=

.PHONY: bench lint

bench: setup build ## Measure the programs against the floor (needs root, and a quiet machine)
	$(GO) test -count=1 -v ./pkg/cli -run TenThousand
	$(GO) build -o $(OVNLB_BIN_DIR)/bench ./test/bench
	$(OVNLB_BIN_DIR)/bench $(BENCHFLAGS)

lint: setup-tools ## Run go vet and golangci-lint on all code, and actionlint on the workflow
	$(GO) vet ./...
	"$$(hack/setup.sh path)/golangci-lint" run ./...
	"$$(hack/setup.sh path)/actionlint" .github/workflows/*.yaml
