#!/usr/bin/env bash
# Runs a command beside a new Redis with the module and a new PostgreSQL, both on
# loopback. It gets their ports as TEST_REDIS_PORT and TEST_POSTGRES_PORT.
set -euo pipefail
: "${CACHEGUARD_MODULE:?must be the path of the module}"

dir=$(mktemp -d /tmp/cacheguard-java.XXXXXX)
pids=()
trap 'kill -INT "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$dir"' EXIT

# Starts a server whose last argument is its port, and sets `port`. A port that is taken ends it.
start() {
    local ready=$1
    shift
    for _ in {1..10}; do
        port=$((12000 + RANDOM % 8000))
        "$@" "$port" >"$dir/$port.log" 2>&1 &
        pids+=($!)
        for _ in {1..600}; do
            sleep 0.1
            grep -qs "$ready" "$dir/$port.log" && return
            kill -0 $! 2>/dev/null || break
        done
    done
    cat "$dir/$port.log" >&2
    exit 1
}

start 'Ready to accept' "${REDIS_SERVER:-redis-server}" --bind 127.0.0.1 --save '' --dir "$dir" \
    --loadmodule "$CACHEGUARD_MODULE" --port
export TEST_REDIS_PORT=$port

installed=(/usr/lib/postgresql/*/bin)
PATH=${POSTGRES_BIN:-${installed[-1]}}:$PATH
owner=(env --chdir "$dir")
if [[ $EUID == 0 ]]; then # PostgreSQL refuses to run as root.
    chown nobody "$dir"
    owner+=(setpriv --reuid 65534 --regid 65534 --clear-groups)
fi
"${owner[@]}" initdb --username postgres --auth trust --no-sync --encoding UTF8 --no-locale "$dir/data" >/dev/null
start 'ready to accept' "${owner[@]}" postgres -D "$dir/data" -h 127.0.0.1 -k '' -F -p
export TEST_POSTGRES_PORT=$port

"$@"
