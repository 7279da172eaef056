#!/usr/bin/env bash
# Runs `cargo test` with the given arguments, with every server under valgrind.
# Fails on an invalid access, a use of uninitialised memory or a definite leak.
# Valgrind sees the heap only if the server links its allocator dynamically, as Debian's does.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The server's compressor reads its hash table uninitialised, on purpose.
for kind in Cond Value8; do
    printf '{\nlzf\nMemcheck:%s\nfun:lzf_compress\n}\n' "$kind"
done >"$work/suppressions"

cat >"$work/server" <<'END'
#!/bin/sh
# Valgrind really zeroes the table that a damaged payload claims, however large.
ulimit -v 3000000
exec valgrind --quiet --log-file="$MEMCHECK_REPORTS/%p.txt" --child-silent-after-fork=yes \
    --suppressions="$MEMCHECK_REPORTS/suppressions" \
    --leak-check=full --show-leak-kinds=definite --num-callers=30 "$MEMCHECK_SERVER" "$@"
END
chmod +x "$work/server"

export MEMCHECK_REPORTS=$work MEMCHECK_SERVER=${REDIS_SERVER:-redis-server}
status=0
REDIS_SERVER=$work/server cargo test --locked --no-fail-fast "$@" || status=$?

servers=$(find "$work" -name '*.txt' | wc -l)
faulty=$(find "$work" -name '*.txt' -size +0 | wc -l)
find "$work" -name '*.txt' -exec cat {} +
echo "memcheck: $servers servers ran, $faulty with reports"
[[ $status == 0 && $servers -gt 0 && $faulty == 0 ]]
