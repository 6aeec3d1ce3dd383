# make lib    copies the libraries that package.json pins into page/lib. They are committed, so that Go alone builds the binary.
# make lint   checks that those copies are the packages' own, and runs tsc and ESLint on the page.
#
# Without Node, lint is skipped, or fails if CELLAR_TEST_STRICT is set.

NPM ?= $(shell command -v npm 2>/dev/null)
# Each is NAME=SOURCE. ESLint, tsc and the media types go by the ending .js.
COPIES := xterm.js=@xterm/xterm/lib/xterm.mjs xterm.css=@xterm/xterm/css/xterm.css xterm.txt=@xterm/xterm/LICENSE \
	xterm-fit.js=@xterm/addon-fit/lib/addon-fit.mjs xterm-fit.txt=@xterm/addon-fit/LICENSE \
	marked.js=marked/lib/marked.esm.js marked.txt=marked/LICENSE
each = for copy in $(COPIES); do $(1) node_modules/$${copy\#*=} page/lib/$${copy%=*} || exit; done

.PHONY: lib lint

ifeq ($(NPM),)
lint:
	@echo "the console's page is skipped: it needs Node and npm" && test -z "$(CELLAR_TEST_STRICT)"
else
lint: node_modules/.package-lock.json
	@$(call each,cmp)
	node_modules/.bin/tsc
	node_modules/.bin/eslint --max-warnings 0 .
endif

lib: node_modules/.package-lock.json
	@$(call each,cp)

node_modules/.package-lock.json: package.json package-lock.json
	"$(NPM)" ci --ignore-scripts --loglevel error
	touch "$@"
