# make test          the Go tests, less the slow ones and those on engines; it needs only Go and Python
# make test-slow     the data libraries, the console in browsers, the vm back end, and the soak at its smallest
# make test-clients  the Python and TypeScript clients, the frameworks' adapters, the guides and E2B's SDKs
# make test-engines  Docker, gVisor, Kubernetes and Cloud Run's stand-in, under the rigs
# make lint          gofmt, golangci-lint, ruff and mypy; with Node, tsc and ESLint
# make promises      fails if a program written against the release would break; promises-record is for a release
# make bench         Cellar beside its peers; ONLY=create,warm picks sections, CHART=FILE draws one, SCALE=0.02 shrinks snapshots
# make soak          load and faults at full size; ONLY=crowd,kills picks sections, SCALE=0.1 shrinks them, BACKEND=landlock
# make test-race     the Go tests under the race detector, which needs a C compiler; test-race-core is quick
# make test-user     as root: the native and landlock back ends again, as an ordinary user
# make test-guest    the conformance suite on one interpreter: PYTHON=python3.15; LIBRARIES=1 adds pandas and its like
# make test-extras   the cases for Altair, Bokeh, numba, numexpr, joblib and psutil
# make test-previews  Streamlit and Vite through previews, in Chromium
# make test-slim     the build that -tags slim makes, without the large SDKs
# make test-engines-whole  the same as test-engines, with the cases that it leaves out
# make test-podman   the conformance suite on Podman, under scripts/rig-docker
# make test-vm       as root: the vm back end's conformance suite, under emulation
# make test-cgroup2  the limits on cgroup v2, under QEMU
# make test-old-kernel  the landlock back end's guards on Debian's own Linux, under QEMU
# make test-stock    the wheel and the README's snippet in default containers and a restricted pod, under scripts/rig-docker
# make test-deploy   builds and runs the Dockerfiles in deploy/ on a local base image, under scripts/rig-docker
# make test-upgrade  uses what the last release stored, pods too, with this build
# make test-arm64    the README's job and a pause on arm64, under QEMU
# make cross         builds for the other systems

PYTHON ?= python3
RELEASE ?= 30a62dd
TOOLS := $(CURDIR)/.tools
GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT ?= $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
GO_TEST := go test -timeout 25m
QUICK_BUILD := GOGC=400 go build -gcflags='all=-N -l -dwarf=false'
ENGINES := ./backend/cloudrun ./backend/docker ./backend/kubernetes
SLOW_TESTS := Libraries|InBrowsers
# On an engine each case starts a container. These groups try only the guest, which is the same everywhere.
GUEST_CASES := ^(cells|notebook|magics|output|functions|grading|sessions|watches)$$
SLOW_UNDER_GVISOR := ^(limits|saves|snapshots|features|secrets|terminals)$$
PROMISES := internal/release/promises
CLIENT := $(MAKE) -C clients/python PYTHON=$(PYTHON)

export CGO_ENABLED := 0
# The linter's cache holds absolute paths, so one that two checkouts share reports the other's files.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache
# No test may fall back to an engine or a cluster that is not its own.
test test-slow test-engines test-engines-whole test-client test-typescript test-e2b test-race test-race-core: export DOCKER_HOST := unix:///nonexistent/docker.sock
test test-slow test-engines test-engines-whole test-client test-typescript test-e2b test-race test-race-core: export KUBECONFIG := /nonexistent/kubeconfig

.PHONY: build test test-slow test-clients test-engines test-engines-whole test-client test-typescript test-e2b test-race test-race-core test-user test-guest test-extras test-previews test-podman test-vm test-cgroup2 test-old-kernel test-stock test-deploy test-upgrade test-arm64 lint lint-go lint-python lint-typescript promises promises-record test-slim bench soak cross

build:
	go build -o bin/cellar ./cmd/cellar

test:
	$(GO_TEST) -skip '$(SLOW_TESTS)' $$(go list ./... | grep -Ev '/(backend/(cloudrun|docker|kubernetes|vm)|soak)$$')

test-slow:
	$(GO_TEST) -run '$(SLOW_TESTS)' ./backend/landlock ./backend/native ./server
	$(GO_TEST) ./backend/vm ./soak

test-engines:
	$(GO_TEST) $(ENGINES) -skip 'Conformance/podman|Conformance/$(GUEST_CASES)|Conformance/(runc|gvisor|stateful)/$(GUEST_CASES)|Conformance/gvisor/$(SLOW_UNDER_GVISOR)'

test-engines-whole:
	go test -timeout 1h $(ENGINES) -skip Conformance/podman

test-slim:
	go vet -tags slim ./cmd/cellar ./backend/auto
	$(GO_TEST) -tags slim -run Slim ./cmd/cellar

test-podman:
	$(GO_TEST) -run TestConformance/podman ./backend/docker

# An emulated shell takes more processor time to start than that one case allows.
test-vm:
	CELLAR_TEST_IMAGES=$$(scripts/rig-image) go test -tags slow -timeout 1h -count=1 -skip 'Conformance/limits/a_result_has_its_own_CPU' ./backend/vm

test-clients: test-client test-typescript test-e2b

test-client: build
	$(CLIENT) test CELLAR_BIN=$(CURDIR)/bin/cellar

test-typescript: build
	$(MAKE) -C clients/typescript test PYTHON=$(PYTHON) CELLAR_BIN=$(CURDIR)/bin/cellar

test-e2b: build
	$(MAKE) -C server/testdata/e2b test PYTHON=$(PYTHON) CELLAR_BIN=$(CURDIR)/bin/cellar

test-race:
	CGO_ENABLED=1 $(GO_TEST) -race -skip 'TestConformance/podman' ./...

test-race-core:
	CGO_ENABLED=1 $(GO_TEST) -race . ./internal/guest/... ./internal/egress ./internal/spares
	CGO_ENABLED=1 $(GO_TEST) -race ./backend/native ./internal/forked -run 'Template|Closing|Conformance/^(lifecycle|execution|files|background|snapshots)$$'

test-user:
	@folder=$$(mktemp -d) && trap 'rm -rf $$folder' EXIT && chmod 755 $$folder && \
	go test -c -o $$folder ./backend/native ./backend/landlock ./internal/forked && install -d -o 65534 $$folder/home && cd $$folder && \
	for test in *.test; do setpriv --reuid=65534 --regid=65534 --clear-groups env -i PATH=/usr/bin:/bin HOME=$$folder/home \
		CELLAR_TEST_STRICT=$(CELLAR_TEST_STRICT) $$folder/$$test -test.skip 'Libraries|Siblings|Conformance/^(cells|notebook|magics|output|functions)$$' || exit; done

test-guest:
	CELLAR_TEST_PYTHON=$(PYTHON) $(GO_TEST) -count=1 ./backend/native -run 'Conformance|Immortal|Preloaded|First|LateImports$(if $(LIBRARIES),|Libraries)'

test-extras:
	CELLAR_TEST_PYTHON=$(PYTHON) $(GO_TEST) -count=1 -tags extras ./backend/native -run ExtraLibraries

test-previews:
	CELLAR_TEST_PYTHON=$(PYTHON) $(GO_TEST) -count=1 -tags extras ./server -run PreviewsInChromium

test-cgroup2:
	scripts/test-cgroup2 ./internal/linux/cgroup
	CELLAR_TEST_PYTHON=/usr/bin/python3 scripts/test-cgroup2 -run LimitOn ./backend/native

test-old-kernel:
	CELLAR_TEST_PYTHON=/usr/bin/python3 scripts/test-cgroup2 -run 'Guard|Broker' ./backend/landlock

test-stock:
	scripts/rig-kubernetes run scripts/test-stock

test-deploy: build
	scripts/test-deploy bin/cellar

test-upgrade: build
	scripts/rig-kubernetes run $(PYTHON) scripts/upgrade.py $(RELEASE) bin/cellar

test-arm64:
	scripts/test-arm64

lint: lint-go lint-python lint-typescript

lint-typescript:
	$(MAKE) -C clients/typescript lint
	$(MAKE) -C server/internal/console lint

lint-go: $(GOLANGCI_LINT)
	@unformatted=$$(git ls-files '*.go' | xargs gofmt -l) && test -z "$$unformatted" || { echo "gofmt: $$unformatted"; exit 1; }
	go mod tidy -diff
	$(GOLANGCI_LINT) run
	cd $(PROMISES) && go mod tidy -diff && $(GOLANGCI_LINT) run

PYTHON_FILES = $(shell git ls-files '*.py' ':!clients')
lint-python: $(TOOLS)/lint/ready
	$(TOOLS)/lint/bin/ruff check $(PYTHON_FILES)
	$(TOOLS)/lint/bin/ruff format --check $(PYTHON_FILES)
	$(TOOLS)/lint/bin/mypy --strict $(shell git ls-files '*.py' ':!clients' ':!*/testdata/*')
	$(CLIENT) lint

promises:
	go -C $(PROMISES) test .
	go -C $(PROMISES) run . -python $(PYTHON) $(CURDIR)

promises-record: promises
	go -C $(PROMISES) run . -python $(PYTHON) -write $(CURDIR)

bench: build $(TOOLS)/bench/ready
	go run ./bench -python $(TOOLS)/bench/bin/python -cellar bin/cellar -only '$(ONLY)' -chart '$(CHART)' -scale $(or $(SCALE),1)

soak: build $(TOOLS)/bench/ready
	go run ./soak -python $(TOOLS)/bench/bin/python -cellar bin/cellar -backend $(or $(BACKEND),native) -only '$(ONLY)' -scale $(or $(SCALE),1)

cross:
	GOOS=linux GOARCH=arm64 $(QUICK_BUILD) ./backend/native ./backend/landlock
	GOOS=darwin GOARCH=arm64 $(QUICK_BUILD) ./...
	GOOS=windows GOARCH=amd64 $(QUICK_BUILD) ./...

$(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)

$(TOOLS)/lint/ready: clients/python/requirements/lint.txt
$(TOOLS)/bench/ready: bench/requirements.txt
$(TOOLS)/lint/ready $(TOOLS)/bench/ready:
	rm -rf $(@D)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q --disable-pip-version-check -r $^
	touch $@
