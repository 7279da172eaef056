#!/usr/bin/env bash
# Runs the tests that use a server on each one named (see server.sh).
set -euo pipefail
cd "$(dirname "$0")/.."

failed=()
for name in "$@"; do
    REDIS_SERVER=$(scripts/server.sh "$name")
    export REDIS_SERVER
    "$REDIS_SERVER" --version
    cargo test --locked --workspace --no-fail-fast --test '*' || failed+=("$name")
done

if ((${#failed[@]})); then
    echo "Tests failed on: ${failed[*]}" >&2
    exit 1
fi
