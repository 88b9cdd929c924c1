# shellcheck shell=bash
# Builds the release, installs it and packs it. Sourced by run.sh.

installer=(install)

# Sets `version`, and leaves the extension's files under $BRISK_SCRATCH. All its SQL is written by hand, so this
# needs no cargo-pgrx, which takes longer to build than we do.
build_release() {
    local target=${CARGO_TARGET_DIR:-target} out=$BRISK_SCRATCH/release
    say "building pg_brisk"
    # shellcheck disable=SC2154 # use_server has set it.
    cargo build --release --lib --target-dir "$target" "${features[@]}"
    version=$(cargo pkgid | sed 's/.*[#@]//')
    mkdir -p "$out/extension"
    cp "$target/release/libpg_brisk.so" "$out/pg_brisk.so"
    cp sql/pg_brisk--*--*.sql "$out/extension"
    sed "s/@CARGO_VERSION@/$version/" pg_brisk.control >"$out/extension/pg_brisk.control"
    grep -oP '^extension_sql_file!\("\.\./\.\./\K[^"]+' src/api/mod.rs | xargs cat >"$out/extension/pg_brisk--$version.sql"
}

# Copies the library into the folder $1, and the control file and the scripts into $2.
stage() {
    "${installer[@]}" -D -m 644 -t "$1" "$BRISK_SCRATCH/release/pg_brisk.so"
    "${installer[@]}" -D -m 644 -t "$2" "$BRISK_SCRATCH"/release/extension/*
}

make_packages() {
    local architecture name root libc out=target/package
    strip --strip-unneeded "$BRISK_SCRATCH/release/pg_brisk.so"
    architecture=$(dpkg --print-architecture)
    mkdir -p $out

    name=pg_brisk-$version-pg$PG-$architecture
    root=$BRISK_SCRATCH/$name
    stage "$root/lib" "$root/extension"
    cp -r LICENSE README.md docs "$root"
    tar -C "$BRISK_SCRATCH" --owner=0 --group=0 -czf "$out/$name.tar.gz" "$name"
    say "made $out/$name.tar.gz"

    name=postgresql-$PG-brisk
    root=$BRISK_SCRATCH/$name
    stage "$root/usr/lib/postgresql/$PG/lib" "$root/usr/share/postgresql/$PG/extension"
    install -D -m 644 LICENSE "$root/usr/share/doc/$name/copyright"
    cp -r README.md docs "$root/usr/share/doc/$name"
    libc=$(getconf GNU_LIBC_VERSION)
    install -D -m 644 /dev/stdin "$root/DEBIAN/control" <<END
Package: $name
Version: $version
Architecture: $architecture
Maintainer: The pg_brisk project
Depends: postgresql-$PG, libc6 (>= ${libc#glibc }), libgcc-s1
Section: database
Priority: optional
Description: PostgreSQL indexes that are quick to build and cheap to keep current
 Sorted GiST, GIN and B-tree builds, batched inserts, and a column cache.
END
    dpkg-deb --root-owner-group --build "$root" "$out/${name}_${version}_$architecture.deb" >/dev/null
    say "made $out/${name}_${version}_$architecture.deb"
}
