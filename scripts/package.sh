# shellcheck shell=bash
# Packs the extension that is installed in the private server. Sourced by run.sh.

# Copies the library into the folder $1, and the control file and the scripts of $version into $2.
stage() {
    install -D -m 644 -t "$1" "$("$SERVER_CONFIG" --pkglibdir)/pg_brisk.so"
    strip --strip-unneeded "$1/pg_brisk.so"
    install -D -m 644 -t "$2" "$("$SERVER_CONFIG" --sharedir)"/extension/pg_brisk{.control,"--$version.sql",--*--*.sql}
}

make_packages() {
    local version architecture name root libc out=target/package
    version=$(cargo pkgid | sed 's/.*[#@]//')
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
