#!/usr/bin/env bash
# Runs the tests of `load` and `follow` on conda-forge's newest MySQL and PostgreSQL, which are
# installed on first use.
set -euo pipefail
cd "$(dirname "$0")/.."

home=$PWD/target/servers
for package in mysql-server postgresql; do
    [[ -d $home/$package/bin ]] && continue
    if ! command -v micromamba >/dev/null; then
        echo "Installing $package needs micromamba: https://mamba.readthedocs.io" >&2
        exit 1
    fi
    echo "Installing $package from conda-forge into $home/$package" >&2
    micromamba create --quiet -y -p "$home/$package" -c conda-forge "$package" >&2
done

export MYSQL_SERVER=$home/mysql-server/bin/mysqld POSTGRES_BIN=$home/postgresql/bin
"$MYSQL_SERVER" --version
"$POSTGRES_BIN/postgres" --version
cargo test --locked --workspace --no-fail-fast --test load --test follow
