//! Sorted builds of indexes on points and shapes.

use super::{Plan, Session, as_core, server};

/// Builds the index on `t(shape)` by both builds, and compares their answers and the pages that they read.
fn compare(session: &mut Session, name: &str, window: &str) {
    let searches = format!("SELECT sum((SELECT count(*) FROM t WHERE shape {window})) FROM probes");
    let read = |session: &mut Session, sql: &str| {
        session.run(sql);
        session.prefer(Plan::Bitmap);
        let plan = session.explain("ANALYZE, BUFFERS,", &searches);
        let scans = super::super::oracle::nodes(&plan).into_iter();
        let scan = scans.into_iter().find(|node| node["Node Type"] == "Bitmap Index Scan").unwrap();
        let pages =
            ["Shared Hit Blocks", "Shared Read Blocks"].map(|it| scan[it].as_f64().unwrap());
        let answer = session.run(&searches);
        session.run("DROP INDEX ix");
        (pages[0] + pages[1], answer)
    };
    let theirs =
        as_core(session, |session| read(session, "CREATE INDEX ix ON t USING gist (shape)"));
    for method in ["gist", "brisk_gist"] {
        let builds = session.counter("gist_builds");
        let ours = read(
            session,
            &format!("CREATE INDEX ix ON t USING {method} (shape); SELECT brisk.verify('ix')"),
        );
        assert_eq!(session.counter("gist_builds"), builds + 1);
        assert_eq!(ours.1, theirs.1, "{name}");
        assert!(ours.0 <= 1.1 * theirs.0, "{name}: {} pages against {}", ours.0, theirs.0);
    }
}

/// Places `(x, y)`, and sizes.
const SPREADS: [(&str, &str); 4] = [
    ("even", "random() * 1000, random() * 1000, random()"),
    (
        "towns",
        "hashint4(i % 30) % 180 + random() ^ 3, hashint4(-i % 30) % 90 - random() ^ 3, random() / 1000",
    ),
    ("a few giants", "random() * 1000, random() * 1000, least(500, 0.1 / random() ^ 1.2)"),
    ("far from the origin", "1.7e12 + random() * 100, -5e6 + random() * 100, random() / 10"),
];

/// Makes `t(shape)`, and `probes(x, y, s)` from the places of a few of its rows.
fn load(session: &mut Session, spread: &str, shape: &str) {
    session.run(&format!(
        "DROP TABLE IF EXISTS t, probes;
         CREATE TABLE t AS SELECT CASE WHEN i % 999 > 0 THEN {shape} END AS shape, i, x, y, s
         FROM (SELECT i, {spread} FROM generate_series(1, 50000) i) s(i, x, y, s);
         CREATE TABLE probes AS SELECT x AS px, y AS py, least(s, 1) AS ps FROM t WHERE i % 200 = 1; ANALYZE"
    ));
}

#[test]
fn a_sorted_build_makes_no_search_longer() {
    let mut server = server(&[]);
    let window = "box(point(px - ps, py - ps), point(px + ps, py + ps))";
    let shapes = [
        ("polygon(box(point(x, y), point(x + s, y + s / 2)))", format!("&& polygon({window})")),
        ("point(x, y)", format!("<@ {window}")),
        ("circle(point(x, y), s)", format!("&& circle({window})")),
    ];
    for (number, (name, spread)) in SPREADS.into_iter().enumerate() {
        for (shape, condition) in [&shapes[0], &shapes[1 + number % 2]] {
            load(&mut server, spread, shape);
            compare(&mut server, &format!("{name}, {shape}"), condition);
        }
    }
}

#[test]
fn nor_does_it_for_thin_boxes_or_axes_with_different_units() {
    let mut server = server(&[]);
    for (spread, shape, condition) in [
        (
            "random() * 1e6, random() * 100, random() * 1e6",
            "box(point(x, y), point(x + s, y + 0.001))",
            "&& box(point(px, py), point(px, py))",
        ),
        (
            "1.7e9 + i * 60, random() * 100, 0",
            "point(x, y)",
            "<@ box(point(px, py), point(px + 3e5, py + 5))",
        ),
        (
            "random() * 1e9, random(), 0",
            "point(x, y)",
            "<@ box(point(px, py), point(px + 1e8, py + 0.01))",
        ),
        (
            "5e5 + random() * 1e5, 5e6 + random() * 10, 0",
            "point(x, y)",
            "<@ box(point(px, py), point(px + 9, py + 9))",
        ),
    ] {
        load(&mut server, spread, shape);
        compare(&mut server, spread, condition);
    }
}

#[test]
fn odd_boxes_and_wide_rows_are_all_found() {
    let mut server = server(&["min_parallel_table_scan_size = 0", "maintenance_work_mem = 100MB"]);
    server.run(
        "CREATE TABLE t AS
         SELECT CASE WHEN i % 11 > 0 THEN box(point(odd[1 + i % 7], i % 50), point(odd[1 + i % 13], odd[1 + i % 17])) END AS b,
                (SELECT string_agg(md5((i + j)::text), '') FROM generate_series(1, (i % 400 = 0)::int * 220) j) AS note
         FROM generate_series(1, 20000) i, LATERAL (SELECT '{0, -0, 1, 1e308, -1e308, Infinity, -Infinity, 5e-324, 1, 1, 1, 1, 1}'::float8[]) s(odd);
         INSERT INTO t SELECT '(1,1),(1,1)' FROM generate_series(1, 3000)",
    );
    for options in ["", "WITH (fillfactor = 10)"] {
        let create = format!("CREATE INDEX ix ON t USING gist (b) INCLUDE (note) {options}");
        assert!(server.counts("build_workers", &create) > 0);
        server.run("SELECT brisk.verify('ix')");
        server.agrees("SELECT ctid FROM t WHERE b && '(0.5,0.5),(2,2)'", &Plan::WITH_HEAP);
        server.run("DROP INDEX ix");
    }
    server.run("DELETE FROM t; CREATE INDEX ix ON t USING gist (b); SELECT brisk.verify('ix')");
}

#[test]
fn nan_hides_no_other_row_from_a_search() {
    let mut server = server(&["maintenance_work_mem = 1MB"]);
    // One of these sizes leaves a single page for the last stretch of the curve.
    for rows in (10_600..11_000).step_by(100) {
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT point(-1 - i % 100, -1 - i / 100) AS p FROM generate_series(1, {rows}) i;
             INSERT INTO t VALUES ('(NaN,NaN)'), ('(NaN,-5)'), ('(-5,NaN)'), ('(Infinity,1)'), (NULL)"
        ));
        assert_eq!(server.counts("gist_builds", "CREATE INDEX ON t USING gist (p)"), 1);
        for condition in ["<@ box '(0,0),(-200,-200)'", ">> '(0,0)'"] {
            server.agrees(&format!("SELECT count(*) FROM t WHERE p {condition}"), &Plan::WITH_HEAP);
        }
    }
}

#[cfg(feature = "postgis")]
#[test]
fn postgis_geometry_is_sorted_and_keeps_its_planner_support() {
    let mut server = server(&["log_min_messages = error"]);
    server.run("CREATE EXTENSION postgis");
    let mirrored = server.psql(&[], "SELECT count(*) FROM brisk.mirror()").stderr;
    let warning = "cannot use a brisk_gist index with operator class public.gist_geometry_ops_2d";
    assert!(String::from_utf8_lossy(&mirrored).contains(warning));
    assert!(!String::from_utf8_lossy(&mirrored).contains("gist_int4_ops"));
    for (name, spread) in &SPREADS[..3] {
        let shape = "CASE WHEN i % 998 > 0 THEN ST_MakeEnvelope(x, y, x + s, y + s / 2) ELSE 'POINT EMPTY' END";
        load(&mut server, spread, shape);
        compare(&mut server, name, "&& ST_MakeEnvelope(px - ps, py - ps, px + ps, py + ps)");
    }
    assert_eq!(server.counts("gist_builds", "CREATE INDEX ON t USING gist (shape)"), 1);
    let near = "SELECT i FROM t WHERE ST_DWithin(shape, 'POINT(500 500)', 20)";
    assert!(!server.agrees(near, &Plan::WITH_HEAP).is_empty());
}
