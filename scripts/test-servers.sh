#!/usr/bin/env bash
# Runs the tests that use a server on each one named (see server.sh).
# Those that also start a database are about that database, and run once, in `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."

database_suites=" follow "
database_modules=(database databases orders stock)

selection=()
for path in {.,client,testkit}/tests/{*.rs,*/main.rs}; do
    suite=$(basename "${path%/main.rs}" .rs)
    [[ ! -e $path || $database_suites == *" $suite "* ]] || selection+=(--test "$suite")
done
selection+=(--)
for module in "${database_modules[@]}"; do
    selection+=(--skip "$module::")
done

failed=()
for name in "$@"; do
    REDIS_SERVER=$(scripts/server.sh "$name")
    export REDIS_SERVER
    "$REDIS_SERVER" --version
    cargo test --locked --workspace --no-fail-fast "${selection[@]}" || failed+=("$name")
done

if ((${#failed[@]})); then
    echo "Tests failed on: ${failed[*]}" >&2
    exit 1
fi
