# Builds, lints and tests the library, the Django shop and its benchmark variants.
# `make test` needs CACHEGUARD_MODULE and CACHEGUARD_BIN, redis-server (or REDIS_SERVER) and PostgreSQL.

BIN := .venv/bin
SHOP := ../../examples/shop/django
BENCH := ../../benches/shop/django
RUFF := --config pyproject.toml . $(SHOP) $(BENCH)

.PHONY: build lint test

build: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	@../../scripts/need.sh python
	python3 -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e .
	touch $@

lint: build
	$(BIN)/ruff format --check $(RUFF)
	$(BIN)/ruff check $(RUFF)
	$(BIN)/mypy --strict src conformance $(SHOP)/shop $(BENCH)

test: build
	@../../scripts/need.sh redis-server postgresql git
	$(BIN)/pytest -q
	TEST_DATABASE=sqlite $(BIN)/pytest -q tests/test_django.py
