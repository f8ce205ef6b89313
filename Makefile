VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
STAMP := -X github.com/thole-dev/thole/internal/cli.version=$(VERSION)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
GOTEST ?= go test
TESTFLAGS ?=
BENCHFLAGS ?=

.PHONY: build install sandbox demo short test lint bench bench-view bench-sync bench-pods dist api check-api check-install clean

build: ## bin/thole
	go build -ldflags '$(STAMP)' -o bin/thole ./cmd/thole

install: ## thole, in Go's folder for programs
	go install -ldflags '$(STAMP)' ./cmd/thole

sandbox: ## Build the sandbox's control plane, once.
	go run ./sandbox/install

demo: build ## Apply examples/shop to the sandbox and wait until it is ready.
	bin/thole apply --sandbox -f examples/shop --wait

short: ## The tests that need no cluster.
	$(GOTEST) -short ./...

# These start thousands of processes or parse huge inputs, which takes the race detector several times as long.
HEAVY := $(addprefix github.com/thole-dev/thole/,internal/cli manifest manifest/kustomize internal/wire/delta live/internal/quickproto)

test: sandbox ## Both modules' tests. TESTFLAGS=-race adds the race detector to the library's, but for the heavy ones.
	@$(GOTEST) -timeout 20m $(TESTFLAGS) $(filter-out $(HEAVY),$(shell go list ./...))
	$(GOTEST) -timeout 20m $(HEAVY)
	cd bench && $(GOTEST) -timeout 20m ./...

# In one workspace, the libraries that both modules use are analysed once.
lint: export GOWORK := $(CURDIR)/bin/go.work
# Cached findings hold absolute paths, so a cache that checkouts share reports one's files in another.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: ## Both modules. Needs golangci-lint 2.
	mkdir -p bin && rm -f '$(GOWORK)' && go work init '$(CURDIR)' '$(CURDIR)/bench'
	go vet ./... ./bench/...
	golangci-lint run ./... ./bench/...

bench: build sandbox ## The apply benchmark. BENCHFLAGS=-help lists its options.
	cd bench && go build -o ../bin/ ./applybench/...
	bin/applybench $(BENCHFLAGS)

bench-view: sandbox ## The live view beside controller-runtime's cache.
	cd bench && go build -o ../bin/ ./view
	bin/view $(BENCHFLAGS)

bench-sync: build sandbox ## A thousand applications in one sync. Needs Linux and git.
	cd bench && go build -o ../bin/ ./applybench/floor && go build -o ../bin/syncbench ./sync
	bin/syncbench $(BENCHFLAGS)

bench-pods: build sandbox ## Logs, exec and port-forward beside kubectl. Needs root and a real node's programs.
	cd bench && go build -o ../bin/ ./pods
	bin/pods -thole bin/thole $(BENCHFLAGS)

dist: ## Static archives and their checksums, in dist/.
	scripts/dist '$(VERSION)' '$(STAMP)' $(PLATFORMS)

api: ## Record the exported API.
	scripts/api record

check-api: ## Fail if the exported API has changed incompatibly since it was recorded.
	scripts/api check

check-install: sandbox ## Install and use the last commit from outside the checkout.
	scripts/check-install

clean:
	rm -rf bin dist
