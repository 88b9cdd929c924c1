#!/usr/bin/env bash
# The make targets. See the Makefile for their variables.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
# shellcheck source=scripts/provision.sh
source scripts/provision.sh

use_server() {
    export PGRX_PG_CONFIG_PATH=$1 PGRX_HOME=$CACHE/pgrx
    mkdir -p "$PGRX_HOME"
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
}

remove_scratch() {
    local file pid
    while read -r file; do
        pid=$(head -n 1 "$file")
        kill -QUIT "$pid" 2>/dev/null || continue
        timeout 30 tail --pid="$pid" -f /dev/null || true
    done < <(find "$BRISK_SCRATCH" -name postmaster.pid)
    rm -rf "$BRISK_SCRATCH"
}

install_release() {
    need_cargo_pgrx
    say "building pg_brisk"
    cargo pgrx install --release --pg-config "$PGRX_PG_CONFIG_PATH" "${features[@]}" "$@"
}

case ${1:-} in
demo | bench | psql)
    use_private_server
    install_release
    use_scratch
    cargo run --quiet --package brisk-bench -- "$1"
    ;;
test)
    use_private_server
    need_cargo_pgrx
    use_scratch
    options=(--pgdata "$BRISK_SCRATCH")
    [ "$EUID" != 0 ] || options+=(--runas postgres)
    say "running the tests"
    USER=$(id -un) cargo pgrx test "pg$PG" ${TEST:+"$TEST"} "${options[@]}"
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
    if [ -w "$("$config" --pkglibdir)" ]; then install_release; else install_release --sudo; fi
    ;;
lint)
    use_private_server
    need_packages shellcheck
    say "running rustfmt, clippy and shellcheck"
    cargo fmt --all --check
    cargo clippy --workspace --all-targets "${features[@]}" --features pg_test -- -D warnings
    shellcheck -x scripts/*.sh .ci/run
    ;;
*)
    die "usage: $0 demo|test|bench|psql|install|lint"
    ;;
esac
