//! Keys and orders of arrival under which a tree could stop telling its subtrees apart.

use super::{Plan, Server};

const NOISE: &str = "
    CREATE FUNCTION noise(seed int, n int) RETURNS text IMMUTABLE
        RETURN (SELECT left(string_agg(md5(seed || ' ' || i), ''), n) FROM generate_series(0, n / 32) i)";

/// Makes the index `ix` on `t` by a build and by each kind of insert, and has `check` look at it.
fn however_made(server: &mut Server, rows: &str, columns: &str, check: impl Fn(&mut Server, &str)) {
    server.run(&format!("DROP TABLE IF EXISTS src; CREATE TABLE src AS {rows}"));
    let (index, insert) =
        (format!("CREATE INDEX ix ON t USING brisk_gist ({columns})"), "INSERT INTO t TABLE src");
    for (way, script) in [
        ("built", format!("{insert}; {index}")),
        ("inserted", format!("{index}; {insert}")),
        (
            "inserted by core",
            format!("SET LOCAL brisk.enable_gist_insert = off; {index}; {insert}"),
        ),
    ] {
        server.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (LIKE src); {script}"));
        server.run("SELECT brisk.verify('ix')");
        check(server, way);
    }
}

#[track_caller]
fn reads_little(server: &mut Server, query: &str, way: &str) {
    assert_eq!(server.agrees(query, &[Plan::Plain]).len(), 1);
    server.prefer(Plan::Plain);
    let (buffers, pages) = (server.buffers(query), server.inspect("ix", "pages") as u64);
    assert!(buffers < pages / 4, "{buffers} of {pages} pages, {way}, for {query:.60}");
}

#[test]
fn a_shared_prefix_is_not_cut_away() {
    let mut server = Server::new();
    server.define_collations();
    server.run(NOISE);
    for (prefix, collation, columns) in [
        ("noise(1, 300)", "\"C\"", "k, b, c, d"),
        ("noise(1, 300)", "english", "k, b, c, d, c, d, c, d"),
        ("repeat('path/', 600)", "\"C\"", "k"),
    ] {
        let prefix = server.value(prefix);
        let rows = format!(
            "SELECT '{prefix}' || md5(i::text) COLLATE {collation} AS k, i AS b, i::text AS c, md5(i::text) AS d
             FROM generate_series(1, 3000) i"
        );
        however_made(&mut server, &rows, columns, |server, way| {
            reads_little(
                server,
                &format!("SELECT b FROM t WHERE k = '{prefix}' || md5('77')"),
                way,
            );
        });
    }
}

#[test]
fn a_page_between_two_prefixes_covers_neither() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t (k text COLLATE \"C\"); CREATE INDEX ix ON t USING brisk_gist (k);
         INSERT INTO t SELECT repeat(md5((i % 20)::text), 6) || md5(i::text) FROM generate_series(1, 10000) i",
    );
    let overlap = server.inspect("ix", "overlap");
    assert!(overlap < 0.3, "{overlap}");
}

#[test]
fn long_columns_share_a_downlink() {
    let mut server = Server::new();
    server.run(NOISE);
    // Each row has one long column, so the hulls of a page are longer than any row.
    let column = |at: usize| {
        format!(
            "CASE i % 5 WHEN {at} THEN noise({at}, 1200) || i WHEN 4 THEN NULL ELSE noise({at}, 700) END AS c{at}"
        )
    };
    let columns = Vec::from_iter((0..4).map(column)).join(", ");
    let rows = format!("SELECT {columns} FROM generate_series(1, 300) i");
    however_made(&mut server, &rows, "c0, c1, c2, c3", |server, _| {
        assert_eq!(
            server.agrees("SELECT c2 FROM t WHERE c2 = noise(2, 1200) || 7", &Plan::ALL).len(),
            1
        );
    });

    // This reaches the index's column, whose keys are then not compressed.
    server.run(
        "DROP TABLE t; CREATE TABLE t (k text); CREATE INDEX ix ON t USING brisk_gist (k);
         ALTER TABLE t ALTER k SET STORAGE EXTERNAL;
         INSERT INTO t SELECT repeat('x', 3500) || md5(i::text) FROM generate_series(1, 200) i;
         SELECT brisk.verify('ix')",
    );
}

#[test]
fn ranges_that_all_overlap_leave_the_layout_to_the_next_column() {
    let mut server = Server::new();
    for range in
        ["int4range(i, NULL)", "int4range(NULL, -i)", "int4range(i, 1000000)", "int4range(-i, i)"]
    {
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (a int4range, b int8, CONSTRAINT ix EXCLUDE USING brisk_gist (a WITH &&, b WITH =));
             INSERT INTO t SELECT {range}, hashint8extended(i, 0) FROM generate_series(1, 15000) i;
             SELECT brisk.verify('ix')"
        ));
        let query = "SELECT * FROM t WHERE a && '(,)'::int4range AND b = hashint8extended(77, 0)";
        reads_little(&mut server, query, range);
    }
}

#[test]
fn open_ranges_stay_in_the_order_of_their_starts() {
    let mut server = Server::new();
    for start in ["i", "1 + i * 7919 % 30011"] {
        let rows = format!("SELECT int4range({start}, NULL) AS a FROM generate_series(1, 30010) i");
        however_made(&mut server, &rows, "a", |server, way| {
            let query = "SELECT count(*) FROM t WHERE a @> 500";
            server.run("VACUUM t");
            server.agrees(query, &[Plan::IndexOnly]);
            server.prefer(Plan::IndexOnly);
            assert!(way == "inserted by core" || server.buffers(query) < 15, "{start}, {way}");
        });
    }
}

#[test]
fn pages_that_hold_only_a_few_long_keys_still_make_a_shallow_tree() {
    let mut server = Server::new();
    server.run(NOISE);
    server.run(r#"CREATE TYPE texts AS RANGE (subtype = text, collation = "C")"#);
    let bound = |length: usize, number: &str| {
        format!("noise(1, {length}) || lpad(({number})::text, 5, '0')")
    };
    for (key, columns) in [
        ("noise(1, 1200)".to_owned(), "a, k"),
        (format!("texts({}, NULL)", bound(2200, "i")), "a, k"),
        (format!("texts({}, NULL)", bound(2200, "999 - i")), "a"),
        (format!("texts(NULL, {})", bound(2200, "i")), "a"),
        (format!("texts({}, {})", bound(1200, "999 - i"), bound(1200, "999 + i")), "a"),
        ("int4range(i, i + 10)".to_owned(), "a, k) INCLUDE (pad"),
    ] {
        let rows = format!(
            "SELECT {key} AS a, NULL::int AS k, noise(2, 3000) AS pad FROM generate_series(1, 400) i"
        );
        however_made(&mut server, &rows, columns, |server, way| {
            let (depth, pages) = (server.inspect("ix", "depth"), server.inspect("ix", "pages"));
            assert!(
                depth <= 12.0 && pages < 800.0,
                "{depth} levels and {pages} pages, {way}, for {key}"
            );
        });
    }
}

#[test]
fn a_downlink_leaves_room_for_another_class() {
    let mut server = Server::new();
    server.run(&format!("{NOISE}; CREATE EXTENSION pg_trgm; SELECT brisk.mirror()"));
    let rows = r#"SELECT noise(1, 1000) || noise(i, 30) COLLATE "C" AS a, noise(i, 600) AS c FROM generate_series(1, 200) i"#;
    however_made(&mut server, rows, "a, c gist_trgm_ops (siglen = 2024)", |server, _| {
        assert_eq!(server.inspect("ix", "entries"), 200.0);
    });
}
