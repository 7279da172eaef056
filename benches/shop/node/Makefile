# Builds and lints the Node benchmarks, with the library's tools.

SDK := $(abspath ../../../sdk/node)
export PATH := $(SDK)/node_modules/.bin:$(PATH)
PACKAGES := node_modules/.package-lock.json

.PHONY: build lint

build: $(PACKAGES)
	$(MAKE) -C "$(SDK)" build
	"$(SDK)/node_modules/.bin/tsc"

lint: build
	prettier --check . && eslint --config "$(SDK)/eslint.config.mjs"

$(PACKAGES): package-lock.json
	@../../../scripts/need.sh node
	npm ci --no-audit --no-fund
