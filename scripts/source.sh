# shellcheck shell=bash
# Builds a server with assertions from Debian's source package. Sourced by run.sh.

# Unpacks PostgreSQL $PG into $1, through package lists of our own.
fetch_source() {
    local suite mirror scratch options
    case $PG in
    15) suite=bookworm ;;
    17) suite=trixie ;;
    18) suite=forky ;;
    *) die "no Debian release has the source of PostgreSQL $PG; choose PG=15, 17 or 18" ;;
    esac
    need_packages debian-archive-keyring bzip2
    apt_update
    # shellcheck disable=SC2016 # The braces are apt's.
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
    [ -n "$mirror" ] || die "this machine uses no Debian mirror; name one with DEBIAN_MIRROR=URL"

    say "fetching the source of PostgreSQL $PG"
    scratch=$(mktemp -d -p "$BRISK_SCRATCH")
    mkdir -p "$scratch/lists/partial" "$1"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$scratch/list"
    options=(-qq -o "Dir::Etc::sourcelist=$scratch/list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch" -o APT::Sandbox::User="$(id -un)")
    apt-get "${options[@]}" update
    (cd "$scratch" && apt-get "${options[@]}" source --download-only "postgresql-$PG")
    tar -xf "$scratch"/postgresql-*.orig.tar.bz2 -C "$1" --strip-components=1 --no-same-owner
}

# Sets SERVER_CONFIG to its pg_config, and SERVER_SOURCE to the tree that it was built in.
need_assert_server() {
    local home=$CACHE/assert$PG flags=-Og checks=assertions
    if [ -n "${SANITIZE:-}" ]; then
        home=$CACHE/sanitized$PG checks="assertions and AddressSanitizer"
        flags+=" -g1 -fsanitize=address -DUSE_VALGRIND -I$home/sanitizer -include valgrind/memcheck.h"
    fi
    SERVER_SOURCE=$home/source SERVER_CONFIG=$home/server/bin/pg_config
    [ -z "${SANITIZE:-}" ] || diff -r scripts/sanitizer/valgrind "$home/sanitizer/valgrind" &>/dev/null || rm -f "$home/complete"
    if [ ! -e "$home/complete" ]; then
        need_packages bison flex perl zlib1g-dev
        rm -rf "$home"
        fetch_source "$SERVER_SOURCE"
        install -D -m 644 -t "$home/sanitizer/valgrind" scripts/sanitizer/valgrind/*
        say "building it with $checks, which takes several minutes; see $home/build.log"
        (
            cd "$SERVER_SOURCE" || exit
            unset MAKEFLAGS MAKELEVEL PG_CONFIG
            ./configure --prefix="$home/server" --enable-cassert --without-readline CFLAGS="$flags"
            make -j"$(nproc)" install-world-bin
            make -C src/test/regress
            make -C src/test/isolation
        ) >"$home/build.log" 2>&1
        touch "$home/complete"
    fi
    say "using $("$SERVER_CONFIG" --version) with $checks"
}
