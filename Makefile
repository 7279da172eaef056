PREFIX ?= /usr/local
SERVERS ?= system redis-8 valkey-9
SEED ?= 1
LANGUAGES ?= $(notdir $(wildcard sdk/*)) rust php
CARGO_TARGET_DIR ?= target

NEED := scripts/need.sh
DEBUG_BUILD := $(CARGO_TARGET_DIR)/debug
RELEASE := $(CARGO_TARGET_DIR)/release
MODULE := $(RELEASE)/libcacheguard.$(if $(filter Darwin,$(shell uname -s)),dylib,so)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PACKAGE := cacheguard-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)
STAGE := $(CARGO_TARGET_DIR)/package
RELEASED_COMMIT := 8d7fa99
RELEASED := $(CARGO_TARGET_DIR)/released
SPEED := cargo run --locked --release --package speed --
CONFORMANCE := cargo test --locked --workspace --test languages -- --ignored
LINTED := $(wildcard sdk/*/Makefile benches/shop/*/Makefile)

.PHONY: module reference command run demo help
.PHONY: fuzz chaos memcheck
.PHONY: lint test-languages test-language-rust test-language-php lint-languages lint-php
.PHONY: test test-tools test-servers test-databases test-large test-rates test-upgrade test-package test-monitoring
.PHONY: bench bench-quick bench-report package install

module: ## Build the module (the default)
	@$(NEED) compiler libclang
	cargo build --locked --release --package cacheguard --lib

command: ## Build the cacheguard command
	@$(NEED) compiler
	cargo build --locked --release --package cacheguard-client --features cli --bin cacheguard

run: PORT ?= 6379
run: module ## Start a server with the module on loopback [PORT=6379]
	@$(NEED) redis-server
	"$${REDIS_SERVER:-redis-server}" --bind 127.0.0.1 --port $(PORT) --save '' \
		--dir $(CARGO_TARGET_DIR) --loadmodule "$(abspath $(MODULE))"

demo: module ## Show plain cache-aside beside cacheguard [KEYS=file] [IO_THREADS=1] [REPLICAS=0]
	@$(NEED) redis-server
	cargo run --locked --release --package demo -- $${KEYS:+"$$KEYS"}

test-tools:
	@$(NEED) compiler libclang redis-server postgresql pgbouncer mariadb words openssl setsid script

test: test-tools ## Run the tests on REDIS_SERVER (default: redis-server)
	cargo test --locked --workspace --no-fail-fast

test-servers: IO_THREADS ?= 2
test-servers: ## Run the server tests on each of SERVERS; needs micromamba [IO_THREADS=2]
	@$(NEED) compiler libclang words openssl setsid script
	IO_THREADS=$(IO_THREADS) scripts/test-servers.sh $(SERVERS)

test-databases: test-tools ## Run the tests of load and follow on MySQL 9 and PostgreSQL 18; needs micromamba [TESTS="filters"]
	mysqld=$$(scripts/server.sh mysql-9) && postgres=$$(scripts/server.sh postgresql-18) && \
		MYSQL_SERVER=$$mysqld POSTGRES_BIN=$$(dirname "$$postgres") \
		cargo test --locked --workspace --no-fail-fast --test load --test follow -- $(TESTS)

test-large: module ## Run the tests with millions of guard items or purges, on a release build
	@$(NEED) redis-server
	CACHEGUARD_MODULE=$(MODULE) cargo test --locked --workspace --test guard --test cache -- --ignored

test-rates: ## Measure the filters' error rates on large samples; takes minutes
	@$(NEED) compiler libclang words
	cargo test --locked --release --package cacheguard --lib -- --ignored

test-upgrade: ## Upgrade a primary and its replica from the last release, under load
	@$(NEED) compiler libclang redis-server git
	mkdir -p "$(RELEASED)"
	git archive --output "$(RELEASED).tar" $(RELEASED_COMMIT)
	tar -xf "$(RELEASED).tar" -C "$(RELEASED)"
	cd "$(RELEASED)" && cargo build --locked --package cacheguard --lib --target-dir target
	RELEASED_MODULE="$(abspath $(RELEASED))/target/debug/$(notdir $(MODULE))" \
		cargo test --locked --workspace --test chaos upgrade -- --ignored

test-package: module command ## Try the tarball, make install, and builds from a git URL
	@$(NEED) redis-server git
	cargo test --locked --workspace --test package -- --ignored

test-monitoring: ## Try the alert rules and the dashboard's queries on a real Prometheus
	@$(NEED) compiler libclang redis-server
	tools=$$(scripts/prometheus.sh) && PATH="$$tools:$$PATH" \
		cargo test --locked --workspace --test client monitoring:: -- --ignored

fuzz: CASES ?= 1000000
fuzz: module ## Try damaged payloads and commands on a release build [CASES=1000000] [SEED=1]
	@$(NEED) redis-server
	CACHEGUARD_MODULE=$(MODULE) FUZZ_CASES=$(CASES) FUZZ_SEED=$(SEED) \
		cargo test --locked --test damage -- --nocapture

chaos: FAULTS ?= 30
chaos: ROUNDS ?= 64
chaos: ## Check what clients are told through faults, and on busy, full servers [FAULTS=30] [ROUNDS=64] [SEED=1]
	@$(NEED) compiler libclang redis-server
	CHAOS_FAULTS=$(FAULTS) SOAK_ROUNDS=$(ROUNDS) CHAOS_SEED=$(SEED) \
		cargo test --locked --test chaos -- --nocapture

memcheck: SUITES ?= access damage disruption formats recovery
memcheck: ## Run server tests under valgrind [SUITES="directories of tests/"]
	@$(NEED) compiler libclang redis-server valgrind
	FUZZ_CASES=4000 scripts/memcheck.sh $(addprefix --test ,$(SUITES))

test-languages: ## Run the conformance suite and each library's tests [LANGUAGES="go php"] [SCENARIO=names]
	@$(NEED) compiler libclang redis-server
	cargo build --locked --package cacheguard --lib
	cargo build --locked --package cacheguard-client --bins --examples
	$(MAKE) --keep-going $(LANGUAGES:%=test-language-%) \
		CACHEGUARD_MODULE="$(abspath $(DEBUG_BUILD))/$(notdir $(MODULE))" CACHEGUARD_BIN="$(abspath $(DEBUG_BUILD))/cacheguard"

test-language-%:
	$(MAKE) -C sdk/$* build
	$(CONFORMANCE) $*
	$(if $(SCENARIO),,$(MAKE) -C sdk/$* test)

test-language-rust:
	$(CONFORMANCE) rust

test-language-php:
	@$(NEED) php
	$(CONFORMANCE) php

lint-languages: ## Run the linters and type checkers of the libraries, the shops and the PHP example
	$(MAKE) --keep-going $(LINTED:%/Makefile=%/lint) lint-php

%/lint:
	$(MAKE) -C $* lint

lint-php:
	@$(NEED) php phpcs
	phpcs --standard=PSR12 examples/clients/php

lint: ## Run rustfmt, clippy and shellcheck
	@$(NEED) compiler libclang shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	shellcheck .ci/run scripts/*.sh

reference: ## Rewrite docs/commands.md from the commands' declarations
	WRITE_REFERENCE=1 cargo test --locked --package cacheguard --lib reference

bench bench-quick bench-report: module
bench bench-report: command

bench: ## Run the benchmark [ROWS="names or prefixes"] [REDISBLOOM=library]
	@$(NEED) redis-server mariadb postgresql
	$(SPEED) $(ROWS)

bench-quick: ## Run the main rows at small sizes, in about a minute
	@$(NEED) redis-server
	$(SPEED) --quick $(ROWS)

bench-report: ## Run every row, and rewrite docs/benchmarks.md and docs/speed.svg [ROWS=only these]
	@$(NEED) redis-server mariadb postgresql
	$(SPEED) --report $(ROWS)

package: module command ## Build the release tarball
	rm -rf "$(STAGE)/$(PACKAGE)"
	mkdir -p "$(STAGE)/$(PACKAGE)"
	cp -R "$(MODULE)" "$(RELEASE)/cacheguard" LICENSE packaging/cacheguard.conf packaging/monitoring "$(STAGE)/$(PACKAGE)"
	tar -czf "$(STAGE)/$(PACKAGE).tar.gz" -C "$(STAGE)" "$(PACKAGE)"
	@echo "$(STAGE)/$(PACKAGE).tar.gz"

# Under sudo there is often no Cargo: then it installs what `make module command` built.
install: ## Install the module, the command, a sample config and the monitoring files [PREFIX=/usr/local] [DESTDIR=]
	@if command -v cargo >/dev/null; then $(MAKE) --no-print-directory module command; fi
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/lib" "$(DESTDIR)$(PREFIX)/share/cacheguard/monitoring"
	install -m 755 "$(MODULE)" "$(DESTDIR)$(PREFIX)/lib"
	install -m 755 "$(RELEASE)/cacheguard" "$(DESTDIR)$(PREFIX)/bin"
	install -m 644 LICENSE "$(DESTDIR)$(PREFIX)/share/cacheguard"
	install -m 644 packaging/monitoring/* "$(DESTDIR)$(PREFIX)/share/cacheguard/monitoring"
	sed 's|^loadmodule .*|loadmodule "$(PREFIX)/lib/$(notdir $(MODULE))"|' packaging/cacheguard.conf \
		>"$(DESTDIR)$(PREFIX)/share/cacheguard/cacheguard.conf"

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16
