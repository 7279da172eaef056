# Builds and lints the examples. Libraries and linters from pip and npm go into their directories.

# Where Debian keeps its Go libraries.
export GO111MODULE := off
export GOPATH := /usr/share/gocode

PYTHON_TOOLS := python/.venv/installed
NODE_TOOLS := node/node_modules/.package-lock.json
STATICCHECK := go/bin/staticcheck

.PHONY: build lint

build: $(PYTHON_TOOLS) $(NODE_TOOLS) go/users

lint: build $(STATICCHECK)
	cd python && .venv/bin/ruff format --check . && .venv/bin/ruff check . && .venv/bin/mypy .
	cd node && npm run --silent lint
	cd go && ! gofmt -d . | grep . && go vet . && bin/staticcheck .
	phpcs --standard=PSR12 php

$(PYTHON_TOOLS): python/requirements.txt python/requirements-dev.txt
	python3 -m venv python/.venv
	python/.venv/bin/pip install --quiet -r python/requirements-dev.txt
	touch $@

$(NODE_TOOLS): node/package-lock.json
	cd node && npm ci --no-audit --no-fund

# Debian's build can't read what a newer Go compiles.
$(STATICCHECK):
	GO111MODULE=on GOPATH= GOBIN="$(abspath $(@D))" go install honnef.co/go/tools/cmd/staticcheck@v0.8.2

go/users: $(wildcard go/*.go)
	cd go && go build -o users .
