//! `brisk.cache()`, `brisk.uncache()` and `brisk.caches`.

use brisk_cluster::run;
use postgres::error::SqlState;

use super::{CACHE, Server, Session, TOTAL, cached, rows};

const LISTED: &str = "SELECT relation, columns FROM brisk.caches ORDER BY relation::text";

#[test]
fn the_view_shows_size_validity_and_hits() {
    let mut server = cached(&[], 20_000);
    let (all, figures) =
        (server.table_blocks("t"), "SELECT blocks, valid_blocks, hits, misses FROM brisk.caches");
    assert_eq!(server.run(figures), [format!("{all}|{all}|0|0")]);
    assert!(server.holds(
        "SELECT bytes BETWEEN 20000 * 6 AND 20000 * 8 AND valid_share = 1 FROM brisk.caches"
    ));
    server.run("DELETE FROM t WHERE id = 1");
    server.connect().run(TOTAL);
    assert_eq!(server.run(figures), [format!("{all}|{0}|{0}|1", all - 1)]);

    assert_eq!([(); 2].map(|()| server.holds("brisk.uncache('t')")), [true, false]);
    assert!(server.run(figures).is_empty());
    assert_eq!(server.counts("cache_blocks_filled", CACHE), all);
}

#[test]
fn definitions_follow_the_table_and_its_transactions() {
    let mut server = cached(&[], 20_000);
    let mut other = server.connect();
    let steps = [
        ("BEGIN; SELECT brisk.uncache('t'); ROLLBACK", "t|{id,category,amount,status}"),
        (
            r#"ALTER TABLE t RENAME amount TO "A.b""c"; ALTER TABLE t RENAME TO "T é""#,
            r#""T é"|{id,category,"A.b\"c",status}"#,
        ),
        (
            r#"ALTER TABLE "T é" DROP id, ALTER status TYPE jsonb USING '1'"#,
            r#""T é"|{category,"A.b\"c"}"#,
        ),
        (r#"SELECT brisk.cache('"T é"', ARRAY['A.b"c', 'A.b"c'])"#, r#""T é"|{"A.b\"c"}"#),
        (r#"DROP TABLE "T é"; CREATE TABLE "T é" ("A.b""c" int)"#, ""),
    ];
    for (sql, listed) in steps {
        server.run(sql);
        assert_eq!([server.run(LISTED).concat(), other.run(LISTED).concat()], [listed; 2], "{sql}");
    }
    server.run(r#"SELECT brisk.uncache('"T é"')"#);
    assert!(server.run("TABLE brisk.cached_columns").is_empty());
}

#[test]
fn definitions_survive_a_restart_and_a_restore() {
    let mut server = Server::new();
    server.run(&format!(
        r#"CREATE SCHEMA "Odd one"; CREATE TABLE "Odd one"."T.1" (gone int, "select" int, b text);
           ALTER TABLE "Odd one"."T.1" DROP gone; SELECT brisk.cache('"Odd one"."T.1"', '{{select}}');
           CREATE MATERIALIZED VIEW t AS {}; CREATE TABLE dropped (x int); CREATE TABLE skipped (x int);
           SELECT brisk.cache('dropped', '{{x}}'), brisk.cache('skipped', '{{x}}'); {CACHE}; DROP TABLE dropped"#,
        rows(1, 20_000)
    ));
    server.crash(|_| {});
    let mut listed = server.run(LISTED);
    assert_eq!(listed.remove(1), "skipped|{x}");

    server.run("CREATE DATABASE copy");
    let mut copy = Session::open(&server.cluster, "copy");
    copy.run("LOAD 'pg_brisk'");
    run(server.cluster.program("pg_dump").args(["-Fc", "-fdump", "-Tskipped"])).unwrap();
    run(server.cluster.program("pg_restore").args(["-j2", "-dcopy", "dump"])).unwrap();
    assert_eq!(copy.run(LISTED), listed);
    copy.run("VACUUM ANALYZE t");
    assert_eq!(copy.matches_heap(TOTAL), server.run(TOTAL));
    copy.wait_until("SELECT valid_share = 1 FROM brisk.caches WHERE relation = 't'::regclass");
    assert_eq!(copy.blocks(TOTAL)[1], 0);
}

#[test]
fn a_count_needs_no_column() {
    let mut server = cached(&[], 20_000);
    let (all, count) = (server.table_blocks("t"), "SELECT count(*) FROM t");
    assert_eq!(server.number("brisk.cache('t', '{}')") as u64, all);
    assert_eq!(server.run("SELECT columns, bytes < 20000 FROM brisk.caches"), ["{}|t"]);
    assert_eq!(server.run("TABLE brisk.cached_columns"), ["public.t.ctid"]);
    server.run("DELETE FROM t WHERE id = 1");
    assert_eq!(
        (server.matches_heap(count), server.blocks(count)),
        (vec!["19999".into()], [all - 1, 1, 0])
    );
    assert!(server.holds("brisk.uncache('t')"));
}

#[test]
fn what_cannot_be_cached_is_refused_with_a_hint() {
    let mut server = cached(&[], 100);
    server.run(
        "CREATE UNLOGGED TABLE u (x int); CREATE TEMP TABLE own (x int); CREATE VIEW v AS SELECT 1 AS x;
         CREATE SEQUENCE s; CREATE INDEX ix ON t (id); ALTER TABLE t ADD j jsonb, ADD a int[]",
    );
    let cases = [
        ("'u', '{x}'", "unlogged table \"u\""),
        ("'own', '{x}'", "temporary table"),
        ("'v', '{x}'", "relation \"v\""),
        ("'s', '{last_value}'", "relation \"s\""),
        ("'ix', '{id}'", "relation \"ix\""),
        ("'pg_class', '{oid}'", "relation \"pg_class\""),
        ("1, '{x}'", "no table has OID 1"),
        ("'t', '{id, j}'", "column \"j\""),
        ("'t', '{a}'", "column \"a\""),
        ("'t', '{ID}'", "no column \"ID\""),
        ("'t', '{ctid}'", "no column \"ctid\""),
        ("'t', '{id, NULL}'", "NULL"),
        ("'t', array_fill('id'::text, '{65}')", "65 columns"),
    ];
    let before = server.run(LISTED);
    for (arguments, words) in cases {
        let error = server.attempt(&format!("SELECT brisk.cache({arguments})")).unwrap_err();
        assert!(error.message().contains(words) && error.hint().is_some(), "{error}");
    }
    for relation in ["u", "own", "v", "s", "ix"] {
        assert!(server.holds(&format!(
            "NOT brisk.uncache('{relation}') AND brisk.cache_status('{relation}') = 'null'"
        )));
    }
    if server.major() >= 18 {
        server.run("ALTER TABLE t ADD g int GENERATED ALWAYS AS (amount + 1) VIRTUAL");
        server.fails("SELECT brisk.cache('t', '{g}')", SqlState::FEATURE_NOT_SUPPORTED);
    }
    assert_eq!(server.run(LISTED), before);
}

#[test]
fn only_the_owner_changes_a_definition() {
    let mut server = cached(&[], 100);
    server.run("CREATE ROLE other; SET ROLE other");
    for sql in [CACHE, "SELECT brisk.uncache('t')", "DELETE FROM brisk.cached_columns"] {
        server.fails(sql, SqlState::INSUFFICIENT_PRIVILEGE);
    }
    assert!(server.run(LISTED).is_empty());
    server.run(
        "RESET ROLE; ALTER TABLE t OWNER TO other; SET ROLE other; SELECT brisk.cache('t', '{id}')",
    );
    assert_eq!(server.run(LISTED), ["t|{id}"]);
}

#[test]
fn a_table_with_our_name_means_nothing_without_the_extension() {
    let mut server = cached(&["brisk.eager = on"], 100);
    server.run(
        "DROP EXTENSION pg_brisk; CREATE TABLE brisk.cached_columns AS SELECT 't'::regclass::oid::int8 << 16 | 1",
    );
    assert_eq!(server.explain("", "SELECT id FROM t")["Node Type"], "Seq Scan");
}
