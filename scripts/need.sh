#!/usr/bin/env bash
# Makes sure that the named tools are there. On Debian and Ubuntu it installs
# what is missing; elsewhere it says what to install.
set -euo pipefail

have() { command -v "$1" >/dev/null; }
exists() { compgen -G "$1" >/dev/null; }

have_libclang() {
    [[ -n ${LIBCLANG_PATH:-} || $(uname -s) == Darwin ]] ||
        exists '/usr/lib/llvm-*/lib/libclang.so' || exists '/usr/lib*/libclang.so*'
}

# Prints the Debian packages that a tool still needs. A name that isn't listed
# is both a program and its package.
missing_packages() {
    case $1 in
    compiler) have cc || echo build-essential ;;
    libclang) have_libclang || echo libclang-dev ;;
    redis-server) [[ -n ${REDIS_SERVER:-} ]] || have redis-server || echo redis-server ;;
    postgresql) have initdb || exists '/usr/lib/postgresql/*/bin/initdb' || echo postgresql ;;
    mariadb) have mariadb-install-db || echo mariadb-server ;;
    pgbouncer) have pgbouncer || exists /usr/sbin/pgbouncer || echo pgbouncer ;;
    words) exists /usr/share/dict/american-english-huge || echo wamerican-huge ;;
    setsid) have setsid || echo util-linux ;;
    script) have script || echo bsdutils ;;
    python) python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv ;;
    java)
        have javac || echo default-jdk-headless
        have mvn || echo maven
        ;;
    node) have npm || echo npm ;;
    go) have go || echo golang-go ;;
    php) php --ri redis &>/dev/null || echo php-cli php-redis ;;
    phpcs) have phpcs || echo php-codesniffer php-xml ;;
    *) have "$1" || echo "$1" ;;
    esac
}

install_packages() {
    if ! have apt-get; then
        echo "Please install these first (the names are Debian's): $*" >&2
        exit 1
    fi
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    [[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
    echo "Installing with apt-get: $*" >&2
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null
}

check_server_version() {
    local banner
    banner=$("${REDIS_SERVER:-redis-server}" --version)
    if [[ $banner =~ \ v=[0-6]\. ]]; then
        echo "cacheguard needs Redis 7.0 or later, or Valkey; set REDIS_SERVER to one. Found: $banner" >&2
        exit 1
    fi
}

packages=$(for tool in "$@"; do missing_packages "$tool"; done)
# shellcheck disable=SC2086 # one word a package
[[ -z $packages ]] || install_packages $packages
[[ " $* " != *" redis-server "* ]] || check_server_version
