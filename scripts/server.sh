#!/usr/bin/env bash
# Prints the path of a server: `system` is the redis-server on PATH, and
# `redis-8`, `valkey-9`, `mysql-9` or `postgresql-18` is installed from
# conda-forge on first use.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $1 == system ]]; then
    command -v redis-server
    exit
fi
if [[ ! $1 =~ ^(redis|valkey|mysql|postgresql)-([0-9.]+)$ ]]; then
    echo "Unknown server '$1': name system, or redis, valkey, mysql or postgresql with a -VERSION." >&2
    exit 1
fi

case ${BASH_REMATCH[1]} in
mysql) package=mysql-server program=mysqld ;;
postgresql) package=postgresql program=postgres ;;
*) package=${BASH_REMATCH[1]}-server program=$package ;;
esac
prefix=$PWD/target/servers/$1
if [[ ! -x $prefix/bin/$program ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "Installing $1 needs micromamba: https://mamba.readthedocs.io" >&2
        exit 1
    fi
    echo "Installing $1 from conda-forge into $prefix" >&2
    micromamba create --quiet -y -p "$prefix" -c conda-forge "$package=${BASH_REMATCH[2]}" >&2
fi
echo "$prefix/bin/$program"
