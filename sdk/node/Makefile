# Builds, lints and tests the package. The tests need CACHEGUARD_MODULE, the module's absolute path.

export PATH := $(CURDIR)/node_modules/.bin:$(PATH)
NEED := ../../scripts/need.sh
TOOLS := node_modules/.package-lock.json

.PHONY: build lint test

build: $(TOOLS)
	rm -rf dist build
	tsc && tsc --project tsconfig.test.json

lint: build
	prettier --check . && eslint

test: build
	@$(NEED) redis-server
	node --test --test-concurrency=1 build/test/*.test.js

$(TOOLS): package-lock.json
	@$(NEED) node
	npm ci --no-audit --no-fund
