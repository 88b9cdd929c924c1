#!/usr/bin/env bash
# The make targets. See the Makefile for their variables.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
# shellcheck source=scripts/provision.sh
source scripts/provision.sh
# shellcheck source=scripts/source.sh
source scripts/source.sh
# shellcheck source=scripts/package.sh
source scripts/package.sh

use_server() {
    export PGRX_PG_CONFIG_PATH=$1 PGRX_HOME=$CACHE/pgrx
    mkdir -p "$PGRX_HOME"
    # Cargo generates the server bindings anew on every run while this file is missing.
    [ -e "$PGRX_HOME/config.toml" ] || echo '[configs]' >"$PGRX_HOME/config.toml"
    features=(--no-default-features --features "pg$(major_of "$1")")
}

use_private_server() {
    need_compilers
    choose_version
    need_server
    use_server "$SERVER_CONFIG"
}

# Servers keep their data under $BRISK_SCRATCH, so that none outlives us however we end.
use_scratch() {
    BRISK_SCRATCH=$(mktemp -d -t pg_brisk.XXXXXX)
    export BRISK_SCRATCH
    if [ "$EUID" = 0 ]; then
        id postgres >/dev/null 2>&1 || useradd --system postgres
        chown postgres "$BRISK_SCRATCH"
    fi
    trap remove_scratch EXIT
    # SIGKILL skips the trap, and a second SIGTERM, such as make passes on, cuts it short.
    (
        trap '' HUP INT TERM
        tail --pid=$$ -f /dev/null
        remove_scratch
    ) &>/dev/null &
}

remove_scratch() {
    local file pid
    while read -r file; do
        pid=$(head -n 1 "$file")
        kill -QUIT "$pid" 2>/dev/null || continue
        timeout 30 tail --pid="$pid" -f /dev/null || true
    done < <(find "$BRISK_SCRATCH" -name postmaster.pid)
    umount --quiet --lazy "$BRISK_SCRATCH"/*/disk 2>/dev/null || true
    rm -rf "$BRISK_SCRATCH"
}

# The tests aside, a private server's library is built against the server that it is a copy of. So one build serves both.
install_private_release() {
    use_private_server
    PGRX_PG_CONFIG_PATH=$ORIGINAL_CONFIG build_release
    stage "$("$SERVER_CONFIG" --pkglibdir)" "$("$SERVER_CONFIG" --sharedir)/extension"
}

run_tests() {
    local options=(--pgdata "$BRISK_SCRATCH")
    [ "$EUID" != 0 ] || options+=(--runas postgres)
    need_locales
    say "running the tests"
    USER=$(id -un) cargo pgrx test "pg$PG" ${TEST:+"$TEST"} "${options[@]}" "$@"
}

clippy() {
    cargo clippy --workspace --all-targets "${features[@]}" --features pg_test,core_suites,upgrade,released,postgis,neighbours,power_cuts "$@" -- -D warnings
}

# Compares the errors in pgrx-tests/misuses.rs with the comments there, as lists of line:kind.
check_misuses() {
    say "checking that misuses do not compile"
    diff <(grep -no '//~ .*' pgrx-tests/misuses.rs | sed 's|//~ ||') \
        <(clippy --features misuses --message-format short --color never 2>&1 |
            sed -nE 's/^.*misuses\.rs:([0-9]+):[0-9]+: error(\[|: )(E[0-9]+|lifetime).*/\1:\3/p' | sort -nu)
}

# Installs the test build into a private PostgreSQL $1, for pg_upgrade to start from.
prepare_old_server() {
    local PG=$1
    use_private_server
    cargo pgrx install --test --pg-config "$SERVER_CONFIG" "${features[@]}"
    export BRISK_OLD_PG_CONFIG=$SERVER_CONFIG
}

# Builds the library of release 0.1.1 from this repository's history, once for each version of the server.
prepare_released_library() {
    export BRISK_RELEASED_LIBRARY=$CACHE/released$PG
    [ ! -e "$BRISK_RELEASED_LIBRARY/pg_brisk.so" ] || return 0
    say "building release 0.1.1"
    git archive --prefix=released/ 8ff3dfc | tar -x -m -C "$BRISK_SCRATCH"
    (cd "$BRISK_SCRATCH/released" && cargo build --lib --target-dir target "${features[@]}")
    install -D "$BRISK_SCRATCH/released/target/debug/libpg_brisk.so" "$BRISK_RELEASED_LIBRARY/pg_brisk.so"
}

case ${1:-} in
demo | bench | psql)
    use_scratch
    install_private_release
    [ -z "${POSTGIS:-}" ] || need_postgis
    [ "$1" != bench ] || need_packages valgrind
    [[ $1 != bench || ${PART:-cache-tpch} != *cache-tpch* ]] || need_duckdb
    need_locales
    cargo run --quiet --release --package brisk-bench -- "$1"
    ;;
test)
    need_compilers
    need_cargo_pgrx
    [ -z "${UPGRADE_FROM:-}" ] || prepare_old_server "$UPGRADE_FROM"
    use_private_server
    [ -z "${POSTGIS:-}" ] || need_postgis
    [ -z "${NEIGHBOURS:-}" ] || need_neighbours
    [ -z "${POWER_CUTS:-}" ] || need_disks
    use_scratch
    [ -z "${RELEASED:-}" ] || prepare_released_library
    run_tests --features "${UPGRADE_FROM:+upgrade} ${POSTGIS:+postgis} ${RELEASED:+released} ${NEIGHBOURS:+neighbours} ${POWER_CUTS:+power_cuts}"
    ;;
test-core)
    need_compilers
    need_cargo_pgrx
    choose_version
    [ -z "${POWER_CUTS:-}" ] || need_disks
    use_scratch
    need_assert_server
    use_server "$SERVER_CONFIG"
    export BRISK_SERVER_SOURCE=$SERVER_SOURCE
    [ -z "${SANITIZE:-}" ] || export PGRX_BUILD_FLAGS="--config scripts/sanitizer/cargo.toml"
    run_tests --features "core_suites ${SANITIZE:+sanitized} ${POWER_CUTS:+power_cuts}"
    ;;
package)
    use_private_server
    use_scratch
    PGRX_PG_CONFIG_PATH=$ORIGINAL_CONFIG build_release
    make_packages
    ;;
install)
    need_compilers
    if [ -z "${PG_CONFIG:-}" ]; then
        choose_version
        PG_CONFIG=$(installed_server "$PG")
        [ -n "$PG_CONFIG" ] || die "no PostgreSQL $PG is installed; name a server with PG_CONFIG=..."
    fi
    config=$(command -v "$PG_CONFIG") || die "PG_CONFIG=$PG_CONFIG is not a program"
    config=$("$config" --bindir)/pg_config
    check_version "$(major_of "$config")"
    need_headers "$config"
    use_server "$config"
    use_scratch
    build_release
    [ -w "$("$config" --pkglibdir)" ] || installer=(as_root install)
    stage "$("$config" --pkglibdir)" "$("$config" --sharedir)/extension"
    say "installed pg_brisk $version for $("$config" --version)"
    ;;
check)
    use_private_server
    say "running clippy on the library"
    cargo clippy --lib "${features[@]}" -- -D warnings
    ;;
lint)
    use_private_server
    need_packages shellcheck
    say "running rustfmt, clippy and shellcheck"
    cargo fmt --all --check
    clippy
    check_misuses
    shellcheck -x scripts/*.sh scripts/*/*.sh .ci/run
    ;;
*)
    die "usage: $0 demo|test|test-core|bench|psql|install|package|check|lint"
    ;;
esac
