# shellcheck shell=bash
# Finds or installs the tools and the server that the make targets need. Sourced by run.sh.

PGRX_VERSION=0.18.1

# The server will not run as root, and its user cannot enter root's home.
if [ "$EUID" = 0 ]; then
    CACHE=${BRISK_CACHE:-/var/cache/pg_brisk}
else
    CACHE=${BRISK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pg_brisk}
fi

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
as_root() { if [ "$EUID" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_update() {
    [ -n "${apt_updated:-}" ] || as_root apt-get update -qq || say "some package lists are stale"
    apt_updated=1
}

need_packages() {
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "installing ${missing[*]}"
    apt_update
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

need_compilers() {
    command -v cargo >/dev/null || die "cargo is not on PATH; install Rust from https://rustup.rs"
    need_packages build-essential clang libclang-dev libicu-dev libkrb5-dev libssl-dev pkg-config sudo
}

# Tests and benchmarks use collations of the C library, which the machine may not have generated.
need_locales() {
    local name
    need_packages locales
    mkdir -p "$CACHE/locales"
    for name in {en_US,cs_CZ,th_TH}.UTF-8 {en_US,da_DK}.ISO-8859-1 ja_JP.EUC-JP; do
        [ -e "$CACHE/locales/$name/LC_COLLATE" ] ||
            localedef -i "${name%.*}" -f "${name#*.}" "$CACHE/locales/$name"
    done
    export LOCPATH=$CACHE/locales
}

need_cargo_pgrx() {
    [ "$(cargo pgrx --version 2>/dev/null)" != "cargo-pgrx $PGRX_VERSION" ] || return 0
    say "building cargo-pgrx $PGRX_VERSION, which takes a few minutes"
    # It mostly waits for cargo, so optimising it would never pay.
    CARGO_PROFILE_DEV_DEBUG=false cargo install cargo-pgrx --debug --version "$PGRX_VERSION" --locked
}

major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

check_version() {
    [[ $1 =~ ^1[5-8]$ ]] || die "PostgreSQL $1 is not supported; choose PG=15, 16, 17 or 18"
}

# Prints the pg_config of an installed server whose major version matches the pattern $1.
installed_server() {
    local config
    for config in "$(command -v pg_config)" /usr/lib/postgresql/{18,17,16,15}/bin/pg_config; do
        if [ -x "$config" ] && [ -x "$("$config" --bindir 2>/dev/null)/postgres" ] &&
            [[ $(major_of "$config") =~ ^$1$ ]]; then
            echo "$("$config" --bindir)/pg_config"
            return
        fi
    done
}

# Sets PG, unless the user has.
choose_version() {
    if [ -z "${PG:-}" ]; then
        local config
        config=$(installed_server '1[5-8]')
        if [ -n "$config" ]; then
            PG=$(major_of "$config")
        else
            apt_update
            PG=$(apt-cache depends postgresql | sed -nE 's/.*Depends: postgresql-([0-9]+)$/\1/p')
        fi
    fi
    check_version "$PG"
}

need_headers() {
    case $1 in /usr/lib/postgresql/*) need_packages "postgresql-server-dev-$(major_of "$1")" ;; esac
}

install_distribution_server() {
    # The package would start a cluster of its own; policy-rc.d is Debian's way to decline.
    local policy=/usr/sbin/policy-rc.d status=0
    if [ -e $policy ]; then
        need_packages "postgresql-$PG"
    else
        printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
        need_packages "postgresql-$PG" || status=$?
        as_root rm $policy
    fi
    return $status
}

# PostgreSQL finds its files relative to its binaries, so a copy with the same layout is a
# server of our own: test builds never replace the library that a real cluster has loaded.
copy_server() {
    local config=$1 root=$CACHE/system$PG option directory
    for option in --bindir --pkglibdir --sharedir --includedir --includedir-server; do
        directory=$("$config" $option)
        mkdir -p "$root$directory"
        tar -C "$directory" --dereference --exclude='pg_brisk*' --exclude=bitcode \
            --ignore-failed-read --warning=none -c . | tar -C "$root$directory" -x
    done
    SERVER_CONFIG=$root$config
}

# Sets SERVER_CONFIG to the pg_config of a private PostgreSQL $PG, and ORIGINAL_CONFIG to that of its original.
need_server() {
    local config conda=$CACHE/conda$PG
    mkdir -p "$CACHE"
    config=$(installed_server "$PG")
    if [ -z "$config" ] && [ ! -x "$conda/bin/pg_config" ]; then
        apt_update
        if apt-cache show "postgresql-server-dev-$PG" 2>/dev/null | grep '^Version' >/dev/null; then
            install_distribution_server
            config=/usr/lib/postgresql/$PG/bin/pg_config
        elif command -v micromamba >/dev/null; then
            say "installing PostgreSQL $PG from conda-forge into $conda"
            micromamba create -y -q -p "$conda" -c conda-forge "postgresql=$PG"
        else
            die "this distribution has no PostgreSQL $PG. Add the PostgreSQL apt repository" \
                "(https://wiki.postgresql.org/wiki/Apt), or install micromamba" \
                "(https://mamba.readthedocs.io), and run this again"
        fi
    fi
    if [ -n "$config" ]; then
        need_headers "$config"
        copy_server "$config"
    else
        SERVER_CONFIG=$conda/bin/pg_config
    fi
    # shellcheck disable=SC2034 # run.sh reads it.
    ORIGINAL_CONFIG=${config:-$SERVER_CONFIG}
    say "using $("$SERVER_CONFIG" --version)"
}

# Adds PostGIS to the private server, from wherever that came.
need_postgis() {
    [ ! -e "$("$SERVER_CONFIG" --sharedir)/extension/postgis.control" ] || return 0
    if [ "$SERVER_CONFIG" = "$CACHE/conda$PG/bin/pg_config" ]; then
        say "installing PostGIS from conda-forge"
        micromamba install -y -q -p "$CACHE/conda$PG" -c conda-forge postgis "postgresql=$PG"
    else
        need_packages "postgresql-$PG-postgis-3"
        need_server
    fi
}

# Adds the other extensions beside which we are tested.
need_neighbours() {
    [ "$ORIGINAL_CONFIG" != "$SERVER_CONFIG" ] || die "NEIGHBOURS=1 needs a PostgreSQL $PG from the distribution"
    need_packages "postgresql-$PG"-{pgaudit,repack,partman}
    need_server
}

# Some tests make file systems in files, and stop them short.
need_disks() {
    [ "$EUID" = 0 ] || die "POWER_CUTS=1 mounts file systems, so it needs root"
    need_packages e2fsprogs mount xfsprogs
}

# Sets BRISK_DUCKDB to DuckDB's program, beside which the cache is measured.
need_duckdb() {
    BRISK_DUCKDB=$(command -v duckdb || echo "$CACHE/duckdb/bin/duckdb")
    export BRISK_DUCKDB
    [ ! -x "$BRISK_DUCKDB" ] || return 0
    command -v micromamba >/dev/null ||
        die "the part cache-tpch needs DuckDB; put duckdb or micromamba on PATH, or name other parts with PART=..."
    say "installing DuckDB from conda-forge"
    micromamba create -y -q -p "$CACHE/duckdb" -c conda-forge duckdb-cli
}
