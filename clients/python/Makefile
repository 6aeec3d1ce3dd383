# make test   the client, the adapters, the examples and MCP, against a real server
# make lint   ruff and mypy
# make wheels a wheel for each of PLATFORMS, and an sdist, in dist/
# make pin    resolves requirements/*.in again; needs uv
#
# PYTHON is the interpreter to test on. CELLAR_BIN is the binary to test against; without it, one is built.

PYTHON ?= python3
UV ?= $(shell command -v uv 2>/dev/null)
ROOT := $(abspath ../..)
TOOLS ?= $(ROOT)/.tools
ENVS := $(TOOLS)/python-client-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')

# The frameworks take several times as long to import without bytecode.
unexport PYTHONDONTWRITEBYTECODE

PYTEST = CELLAR_BIN="$(abspath $(or $(CELLAR_BIN),$(ENVS)/cellar))" CELLAR_PYTHON="$(ENVS)/guest/bin/python" \
	"$(ENVS)/$(1)/bin/python" -m pytest -q $(PYTEST_FLAGS)
MYPY = "$(ENVS)/lint/bin/mypy" --strict --cache-dir "$(ENVS)/mypy-$(1)" --python-executable "$(ENVS)/$(1)/bin/python"

# Their frameworks need Python 3.11.
SANDBOX_TESTS := tests/test_deepagents.py tests/test_inspect_ai.py
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

.PHONY: test test-packaging lint wheels pin binary

test: binary $(ENVS)/guest/ready $(ENVS)/frameworks/ready $(ENVS)/crewai/ready $(ENVS)/sandboxes/ready test-packaging
	$(call PYTEST,frameworks) $(addprefix --ignore ,tests/test_crewai.py tests/test_packaging.py $(SANDBOX_TESTS))
ifeq ($(filter %-3.10,$(ENVS)),)
	$(call PYTEST,sandboxes) -o asyncio_mode=auto $(SANDBOX_TESTS)
endif
	$(call PYTEST,crewai) tests/test_crewai.py

test-packaging: $(ENVS)/packaging/ready
	$(call PYTEST,packaging) tests/test_packaging.py

lint: $(ENVS)/lint/ready $(ENVS)/frameworks/ready $(ENVS)/crewai/ready $(ENVS)/sandboxes/ready $(ENVS)/packaging/ready
	"$(ENVS)/lint/bin/ruff" check .
	"$(ENVS)/lint/bin/ruff" format --check .
	$(call MYPY,frameworks) --exclude 'crewai|deepagents|inspect_ai' src examples
ifeq ($(filter %-3.10,$(ENVS)),)
	$(call MYPY,sandboxes) src/cellar/deepagents.py src/cellar/inspect_ai.py
endif
	$(call MYPY,crewai) src/cellar/crewai.py examples/with_crewai.py examples/scripted/for_crewai.py
	$(call MYPY,packaging) hatch_build.py

wheels: $(ENVS)/packaging/ready
	"$(ENVS)/packaging/bin/hatchling" build -t sdist
	for platform in $(PLATFORMS); do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} GOFLAGS="$$(go env GOFLAGS) -trimpath" \
			"$(ENVS)/packaging/bin/hatchling" build -t wheel || exit; \
	done

binary:
ifeq ($(CELLAR_BIN),)
	cd "$(ROOT)" && CGO_ENABLED=0 go build -o "$(ENVS)/cellar" ./cmd/cellar
endif

# A sandbox cannot write bytecode, so each would compile these anew.
WARM_guest = "$(@D)/bin/python" -c 'import pandas, matplotlib.pyplot, matplotlib.backends.backend_agg'
# What pip needs to build and install the client with no index.
WARM_packaging = "$(@D)/bin/python" -m pip download -q --no-deps --disable-pip-version-check -d "$(@D)/wheels" -r $<

$(ENVS)/%/ready: requirements/%.txt
	rm -rf "$(@D)"
ifneq ($(UV),)
	"$(UV)" venv -q --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" "$(@D)"
	"$(UV)" pip install -q --no-deps --python "$(@D)/bin/python" -r $<
else
	$(PYTHON) -m venv "$(@D)"
	"$(@D)/bin/python" -m pip install -q --no-deps --no-compile --disable-pip-version-check -r $<
endif
	$(WARM_$*)
	touch "$@"

pin:
	for name in frameworks crewai sandboxes guest lint packaging; do \
		uv pip compile -q --upgrade --universal --python-version 3.10 --no-header --no-annotate \
			requirements/$$name.in -o requirements/$$name.txt || exit; \
	done
