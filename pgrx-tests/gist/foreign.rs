//! Operator classes that are not ours: core's, and those that `brisk.mirror()` adds.

use brisk_cluster::run;
use postgres::error::SqlState;

use super::super::oracle::nodes;
use super::{Plan, Server, Session};

#[test]
fn core_classes_work_without_a_mirror() {
    let mut server = Server::new();
    let rows = "SELECT i % 50 AS id, p, box(p, p + point(9, 9)) AS b, circle(p, 7) AS c, polygon(box(p, p + point(5, 5))) AS g,
                       to_tsvector('simple', i % 70 || ' ' || i % 13) AS v, (inet '10.0.0.0' + i) AS n
                FROM (SELECT i, CASE WHEN i % 99 > 0 THEN point(random() * 900, random() * 900) END FROM generate_series(1, 8000) i) s(i, p)";
    server.run(&format!("CREATE TABLE t WITH (parallel_workers = 1) AS {rows}"));
    for (columns, counter, condition) in [
        ("p", "build_workers", "p <@ box '(100,100),(300,200)'"),
        ("id, p", "build_workers", "id IN (3, 4, 3) AND p <@ box '(100,100),(600,700)'"),
        ("b", "gist_builds", "b && ANY (ARRAY[box '(0,0),(90,90)', '(50,50),(200,200)'])"),
        (
            "c, id",
            "gist_core_builds",
            "c && circle '<(450,450),300>' AND id = ANY ('{1,2}') AND id = ANY ('{2,3,NULL}')",
        ),
        ("g", "gist_builds", "g && polygon '((0,0),(500,0),(0,500))'"),
        ("v tsvector_ops (siglen = 32)", "gist_core_builds", "v @@ '5 & !7'"),
        ("n inet_ops", "gist_core_builds", "n << '10.0.3.0/24'"),
    ] {
        server.run("BEGIN");
        assert_eq!(
            server.counts(counter, &format!("CREATE INDEX ix ON t USING brisk_gist ({columns})")),
            1,
            "{columns}"
        );
        server.run(&format!("INSERT INTO t {rows} LIMIT 2000; SELECT brisk.verify('ix')"));
        let before = server.counter("gist_core_scans");
        assert!(
            !server
                .agrees(&format!("SELECT ctid FROM t WHERE {condition}"), &Plan::WITH_HEAP)
                .is_empty(),
            "{condition}"
        );
        assert!(server.counter("gist_core_scans") > before);
        server.run("ROLLBACK");
    }
}

#[test]
fn nearest_first_but_never_index_only() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t AS SELECT i % 50 AS id, point(random(), random()) AS p, circle(point(random(), random()), 0.01) AS c
         FROM generate_series(1, 5000) i;
         CREATE INDEX ix ON t USING brisk_gist (id, p, c)",
    );
    server.run("VACUUM t");
    for column in ["p", "c"] {
        let query = format!(
            "SELECT {column} <-> point '(0.5,0.5)' FROM t WHERE id IN (1, 7, 9) ORDER BY 1 LIMIT 90"
        );
        assert_eq!(server.agrees(&query, &[Plan::Plain]).len(), 90);
    }
    server.prefer(Plan::IndexOnly);
    assert_eq!(
        nodes(&server.explain("", "SELECT id FROM t WHERE id = 3"))[0]["Node Type"],
        "Index Scan"
    );
}

const EXTENSIONS: &str =
    "CREATE SCHEMA \"Odd'; --\"; CREATE EXTENSION intarray SCHEMA \"Odd'; --\";
                          CREATE EXTENSION pg_trgm; CREATE EXTENSION btree_gist";

fn check_mirrored(session: &mut Session) {
    session.run("SELECT brisk.verify(indexrelid) FROM pg_index WHERE indrelid = 't'::regclass");
    assert!(
        !session.agrees("SELECT id FROM t WHERE word LIKE '%abc%'", &Plan::WITH_HEAP).is_empty()
    );
    assert!(
        !session
            .agrees("SELECT id FROM t WHERE list OPERATOR(\"Odd'; --\".@>) '{3}'", &Plan::WITH_HEAP)
            .is_empty()
    );
    session.with_both_scans(|session| {
        for distance in ["id <-> 700", "x <-> 0.5::float8"] {
            session.agrees(&format!("SELECT {distance} FROM t ORDER BY 1"), &[Plan::Plain]);
        }
    });
}

#[test]
fn mirrored_classes_work_and_survive_a_dump() {
    let mut server = Server::new();
    server.run(EXTENSIONS);
    let added = server.run("SELECT * FROM brisk.mirror()");
    assert!(added.contains(&"operator class|public.gist_trgm_ops|brisk_gist".into()), "{added:?}");
    assert_eq!(server.run("SELECT * FROM brisk.mirror()"), [""; 0]);
    assert!(server.holds("SELECT bool_and(amvalidate(c.oid)) FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod WHERE amname = 'brisk_gist'"));
    server.run(
        "CREATE TABLE t AS SELECT i AS id, md5(i::text) AS word, ARRAY[i % 9, i % 31] AS list,
             CASE i % 40 WHEN 0 THEN 'NaN' WHEN 1 THEN 'Infinity' ELSE random() END AS x FROM generate_series(1, 3000) i;
         CREATE INDEX ON t USING brisk_gist (word gist_trgm_ops);
         CREATE INDEX ON t USING brisk_gist (list);
         CREATE INDEX plain ON t USING brisk_gist (id, x)",
    );
    // Our classes are still the defaults.
    assert_eq!(server.counts("gist_builds", "REINDEX INDEX plain"), 1);
    check_mirrored(&mut server);

    server.run("CREATE DATABASE restored");
    run(server.cluster.program("pg_dump").args(["--format=custom", "--file=dump"])).unwrap();
    run(server.cluster.program("pg_restore").args([
        "--exit-on-error",
        "--dbname=restored",
        "dump",
    ]))
    .unwrap();
    let mut restored = Session::open(&server.cluster, "restored");
    assert!(restored.run("SELECT kind FROM brisk.mirror()").iter().all(|kind| kind == "operator"));
    check_mirrored(&mut restored);
}

#[test]
fn installs_after_btree_gist_and_drops_cleanly() {
    let mut server = Server::new();
    server.run(&format!(
        "DROP EXTENSION pg_brisk; {EXTENSIONS}; CREATE EXTENSION pg_brisk; SELECT brisk.mirror()"
    ));
    server.run("CREATE ROLE plain; SET ROLE plain");
    assert!(
        server.fails("SELECT brisk.mirror()", SqlState::INSUFFICIENT_PRIVILEGE).hint().is_some()
    );
    server.run("RESET ROLE");
    server.fails("DROP EXTENSION pg_trgm", SqlState::DEPENDENT_OBJECTS_STILL_EXIST);
    server.run("DROP EXTENSION pg_brisk CASCADE");
    assert!(server.holds(
        "NOT EXISTS (SELECT FROM pg_opfamily WHERE opfmethod NOT IN (SELECT oid FROM pg_am))"
    ));
    server.run("DROP EXTENSION pg_trgm, btree_gist");
}

#[test]
fn an_extension_that_is_installed_again_is_mirrored_again() {
    let mut server = Server::new();
    let mirror =
        "CREATE EXTENSION pg_trgm; CREATE EXTENSION btree_gin; SELECT * FROM brisk.mirror()";
    let first = server.run(mirror);
    server.run("DROP EXTENSION pg_trgm, btree_gin CASCADE");
    assert_eq!(server.run(mirror), first);
    server.run(
        "CREATE TABLE t AS SELECT md5(i::text) AS word FROM generate_series(1, 2000) i;
         CREATE INDEX ON t USING brisk_gin (word gin_trgm_ops)",
    );
    assert!(!server.agrees("SELECT * FROM t WHERE word LIKE '%abc%'", &[Plan::Bitmap]).is_empty());
}

#[test]
fn our_classes_give_stock_gist_a_sorted_build() {
    let mut server = Server::new();
    super::load(&mut server, 100_000);
    let create = "CREATE INDEX ix ON t USING gist (id brisk.int4_ops, span brisk.range_ops)";
    assert_eq!(server.counts("gist_builds", create), 1);
    super::check(&mut server);
    server.run(&format!("DROP INDEX ix; SET brisk.enable_stock_gist = off; {create}"));
    super::check(&mut server);
    // Only a sorted build leaves the leaves in the order of their keys.
    server.run("CREATE EXTENSION pageinspect");
    let order = "SELECT corr(block, id) FROM generate_series(1, (pg_relation_size('ix') / 8192)::int - 1) block,
                 LATERAL (SELECT ctid FROM gist_page_items_bytea(get_raw_page('ix', block)) LIMIT 1) item JOIN t ON t.ctid = item.ctid";
    assert!(server.number(order) > 0.99);
}

#[test]
fn an_opclass_states_its_own_limit() {
    let mut server = Server::new();
    server.run(
        "CREATE EXTENSION intarray; SELECT brisk.mirror();
         CREATE TABLE t (a int[]); CREATE INDEX ON t USING brisk_gist (a)",
    );
    let insert = "INSERT INTO t SELECT ARRAY(SELECT generate_series(1, 1001))";
    let error = server.fails(insert, SqlState::PROGRAM_LIMIT_EXCEEDED);
    assert!(error.message().contains("gist__intbig_ops"), "{error}");
}
