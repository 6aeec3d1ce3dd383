# make test   E2B's own SDKs, from PyPI and npm, against a real server
# make pin    resolves requirements.in and package.json again; needs uv and npm
#
# PYTHON is the interpreter to test on. CELLAR_BIN is the binary to test against; without it, one is built.
# Without Node, the JavaScript test is skipped, or fails if CELLAR_TEST_STRICT is set.

PYTHON ?= python3
UV ?= $(shell command -v uv 2>/dev/null)
NPM ?= $(shell command -v npm 2>/dev/null)
ROOT := $(abspath ../../..)
TOOLS ?= $(ROOT)/.tools
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
SDKS := $(TOOLS)/e2b-$(VERSION)
# The sandboxes get the environment that the Python client's tests give theirs.
GUEST := $(TOOLS)/python-client-$(VERSION)/guest

.PHONY: test pin binary guest

test: binary guest $(SDKS)/python/ready $(if $(NPM),$(SDKS)/node/ready)
	CELLAR_BIN="$(abspath $(or $(CELLAR_BIN),$(SDKS)/cellar))" CELLAR_PYTHON="$(GUEST)/bin/python" NODE_SDK="$(SDKS)/node" \
		"$(SDKS)/python/bin/python" -m pytest -q -rs -p no:cacheprovider $(PYTEST_FLAGS)

binary:
ifeq ($(CELLAR_BIN),)
	cd "$(ROOT)" && CGO_ENABLED=0 go build -o "$(SDKS)/cellar" ./cmd/cellar
endif

guest:
	$(MAKE) -C "$(ROOT)/clients/python" PYTHON="$(PYTHON)" TOOLS="$(TOOLS)" "$(GUEST)/ready"

$(SDKS)/python/ready: requirements.txt
	rm -rf "$(@D)"
ifneq ($(UV),)
	"$(UV)" venv -q --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" "$(@D)"
	"$(UV)" pip install -q --no-deps --python "$(@D)/bin/python" -r $<
else
	$(PYTHON) -m venv "$(@D)"
	"$(@D)/bin/python" -m pip install -q --no-deps --no-compile --disable-pip-version-check -r $<
endif
	touch "$@"

$(SDKS)/node/ready: package.json package-lock.json
	rm -rf "$(@D)" && mkdir -p "$(@D)" && cp $^ "$(@D)"
	cd "$(@D)" && "$(NPM)" ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error
	touch "$@"

pin:
	uv pip compile -q --upgrade --universal --python-version 3.10 --no-header --no-annotate requirements.in -o requirements.txt
	rm -f package-lock.json
	npm install --package-lock-only --omit-lockfile-registry-resolved --save-exact --no-audit --no-fund @e2b/code-interpreter@latest
