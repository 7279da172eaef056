#!/usr/bin/env bash
# Prints a directory that has prometheus and promtool. If they aren't on PATH it
# unpacks Debian's packages, since installing them would start a service.
set -euo pipefail
cd "$(dirname "$0")/.."

if command -v prometheus >/dev/null && promtool=$(command -v promtool); then
    dirname "$promtool"
    exit
fi
prefix=$PWD/target/servers/prometheus
if [[ ! -x $prefix/usr/bin/promtool ]]; then
    if ! command -v apt-get >/dev/null; then
        echo "Please put prometheus and promtool on PATH: https://prometheus.io/download/" >&2
        exit 1
    fi
    echo "Unpacking Debian's Prometheus into $prefix" >&2
    mkdir -p "$prefix/lists/partial"
    cd "$prefix"
    # With lists of its own, apt needs no root.
    apt=(apt-get -qq -o "Dir::State::Lists=$prefix/lists" -o "Dir::Cache=$prefix" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update >&2
    # From Debian 13 on, promtool is a package of its own.
    for package in prometheus promtool; do
        [[ ! -x usr/bin/$package ]] || continue
        "${apt[@]}" download "$package" >&2
        dpkg-deb --extract "$package"_*.deb .
    done
    rm -rf lists ./*.deb ./*.bin
fi
echo "$prefix/usr/bin"
