# make test   the client, the adapters and the packed tarball, against a real server
# make lint   tsc --strict, ESLint and Prettier
#
# CELLAR_BIN is the binary to test against; without it, one is built.
# Without Node, both are skipped, or fail if CELLAR_TEST_STRICT is set.

PYTHON ?= python3
NPM ?= $(shell command -v npm 2>/dev/null)
ROOT := $(abspath ../..)
TOOLS ?= $(ROOT)/.tools
# The sandboxes get the environment that the Python client's tests give theirs.
GUEST := $(TOOLS)/python-client-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')/guest

.PHONY: test lint build

ifeq ($(NPM),)
test lint:
	@echo "the TypeScript client is skipped: it needs Node and npm" && test -z "$(CELLAR_TEST_STRICT)"
else
test: build
ifeq ($(CELLAR_BIN),)
	cd "$(ROOT)" && CGO_ENABLED=0 go build -o "$(TOOLS)/cellar" ./cmd/cellar
endif
	$(MAKE) -C ../python PYTHON="$(PYTHON)" TOOLS="$(TOOLS)" "$(GUEST)/ready"
	CELLAR_BIN="$(abspath $(or $(CELLAR_BIN),$(TOOLS)/cellar))" CELLAR_PYTHON="$(GUEST)/bin/python" "$(NPM)" test

lint: build
	"$(NPM)" run lint
endif

build: node_modules/.package-lock.json
	"$(NPM)" run build

node_modules/.package-lock.json: package.json package-lock.json
	"$(NPM)" ci --ignore-scripts --loglevel error
	touch "$@"
