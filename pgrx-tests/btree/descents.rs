//! Our descent for single entries. amcheck judges every place by the comparators.

use std::fs::File;
use std::os::unix::fs::FileExt;

use postgres::error::SqlState;

use super::{amcheck, server};
use crate::server_tests::harness::{Server, Session};

/// A statement for each row of `query`.
fn singly(query: &str) -> String {
    format!(
        "DO $$ DECLARE r t; BEGIN FOR r IN {query} LOOP INSERT INTO t VALUES (r.*); END LOOP; END $$"
    )
}

fn roomy(settings: &[&str]) -> Server {
    let mut server = server(&[&["shared_buffers = 32MB"], settings].concat());
    server.define_collations();
    server
}

/// The share of `t`'s entries that our descent places, singly and then in batches.
fn fill(session: &mut Session, columns: &str, values: &str) -> f64 {
    let rows = |first, last| {
        format!("SELECT {values} FROM generate_series({first}, {last}) i, hashint4(i) h")
    };
    session.run(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t AS {} LIMIT 0; CREATE INDEX ON t ({columns}) WITH (fillfactor = 10)",
        rows(1, 1)
    ));
    let placed = session.counts("btree_inserts", &singly(&rows(1, 3000)))
        + session.counts("btree_inserts", &format!("INSERT INTO t {}", rows(3001, 8000)));
    amcheck(session);
    placed as f64 / 8000.0
}

#[test]
fn each_type_finds_its_place_in_either_direction() {
    let mut server = roomy(&[]);
    server
        .run("CREATE TYPE mood AS ENUM ('a', 'c', 'e'); ALTER TYPE mood ADD VALUE 'b' BEFORE 'c'");
    let float = "(ARRAY['NaN', '-NaN', '-0', '0', 'Infinity', '-Infinity', (h / 1e5)::text])[least(7, 1 + i % 30)]";
    for value in [
        "h",
        "(h % 30000)::int2",
        "h::int8 * h * sign(h)::int",
        "h::oid",
        "h % 3 = 0",
        &format!("{float}::float4"),
        &format!("{float}::float8"),
        "h::money",
        "date '2000-01-01' + h % 90000",
        "to_timestamp(h)",
        "md5(i::text)::uuid",
        "lpad(to_hex(h), 32, '0')::uuid",
        "left(md5(i::text), 12)::macaddr",
        "(enum_range(NULL::mood))[1 + (h & 3)]",
        r#"left(md5(i::text), i % 9) COLLATE "C""#,
        "(left(md5(i::text), i % 9) || repeat(' ', i % 3))::bpchar COLLATE libc_english",
    ] {
        for columns in ["a, b", "a DESC, b NULLS FIRST", "b DESC NULLS LAST, a DESC"] {
            let values =
                format!("CASE WHEN i % 50 > 0 THEN {value} END AS a, nullif(h & 7, 0) AS b");
            let share = fill(&mut server, columns, &values);
            assert!(share > 0.8, "{share} for {value} in ({columns})");
        }
    }
}

#[test]
fn text_is_guessed_at_and_confirmed_in_any_collation() {
    let mut server = roomy(&[]);
    let words = "translate(left(md5(i::text), 3 + i % 9), '012345', 'éÉ-Дh ')";
    let address = "'https://shop.example/' || i % 50 || '/' || md5(i::text)";
    for (value, collation) in
        [(words, "libc_english"), (address, "libc_english"), (words, "english"), (words, "folding")]
    {
        let share = fill(&mut server, "a", &format!("{value} COLLATE {collation} AS a"));
        assert!(share > 0.7, "{share} for {value} in {collation}");
    }

    // No guess is of any use here.
    server.run("SET brisk.eager = on");
    if server.holds("EXISTS (SELECT FROM pg_collation WHERE collname = 'cs-x-icu')") {
        let czech = r#"translate(md5(i::text), '01234567', 'cchhcchh') COLLATE "cs-x-icu" AS a"#;
        assert!(fill(&mut server, "a", czech) > 0.0);
    }
    for value in
        [format!("{address} COLLATE counting"), "h / 7.0".into(), "md5(i::text)::name".into()]
    {
        assert!(fill(&mut server, "a", &format!("{value} AS a")) > 0.5, "{value}");
    }
    let mut spoilt = server.connect();
    spoilt.run("SET brisk.eager = on; SET brisk.spoil_guesses = on");
    let share = fill(&mut spoilt, "a, b", &format!("{words} COLLATE libc_english AS a, h AS b"));
    assert!(0.0 < share && share < 0.7, "{share}");
}

#[test]
fn a_descent_that_does_not_pay_is_seldom_tried() {
    let mut server = roomy(&[]);
    assert_eq!(fill(&mut server, "a", "h / 7.0 AS a"), 0.0);
    assert!(fill(&mut server, "b, a", "h / 7.0 AS a, 1 AS b") < 0.1);
}

#[test]
fn a_row_goes_into_the_middle_of_a_posting_list() {
    let mut server = roomy(&["wal_consistency_checking = btree"]);
    server.run(
        "CREATE TABLE t AS SELECT i % 5 AS k FROM generate_series(1, 6000) i; CREATE INDEX ON t (k) WITH (fillfactor = 30);
         DELETE FROM t WHERE (ctid::text::point)[1]::int % 3 = 0",
    );
    server.run("VACUUM t");
    assert!(
        server.counts("btree_inserts", &singly("SELECT i % 5 FROM generate_series(1, 1500) i"))
            > 1400
    );
    server.crash(|_| {});
    amcheck(&mut server);
}

#[test]
fn a_unique_key_with_a_twin_is_left_to_core() {
    let mut server = roomy(&["brisk.eager = on"]);
    server.run(
        "CREATE TABLE t (a text COLLATE folding, b int, c float8, UNIQUE (a, b), UNIQUE NULLS NOT DISTINCT (c) INCLUDE (b))",
    );
    let rows = "SELECT 'k' || md5(i::text), nullif(i % 2, 0), i FROM generate_series(0, 2999) i";
    assert!(server.counts("btree_inserts", &singly(rows)) > 5700);
    server.run("INSERT INTO t VALUES ('k' || md5('2'), NULL, NULL)");
    // Each key is tried, so that some lie at either end of their leaves.
    server.run(
        "DO $$ DECLARE r t; BEGIN FOR r IN SELECT * FROM t LOOP
             BEGIN INSERT INTO t VALUES ('other', NULL, CASE r.c WHEN 0 THEN '-0' ELSE r.c END); RAISE 'took %', r;
             EXCEPTION WHEN unique_violation THEN END;
             CONTINUE WHEN r.b IS NULL;
             BEGIN INSERT INTO t VALUES (r.a, r.b, -1); RAISE 'took %', r; EXCEPTION WHEN unique_violation THEN END;
         END LOOP; END $$",
    );
    server.run(&format!("DELETE FROM t; {}", singly(rows)));
    server.fails(&singly(rows), SqlState::UNIQUE_VIOLATION);
    amcheck(&mut server);
}

#[test]
fn keys_that_ascend_within_a_prefix_start_from_their_last_leaf() {
    let mut server = roomy(&[]);
    server.run("CREATE TABLE t (tenant text, at int8); CREATE INDEX ON t (tenant, at)");
    let insert =
        singly("SELECT 'tenant ' || (hashint4(i) & 15), i FROM generate_series(1, 6000) i");
    // Each of these leaves the remembered blocks with other contents, or takes them away.
    for between in [
        "SELECT",
        "DELETE FROM t",
        "VACUUM t",
        "VACUUM t",
        "REINDEX TABLE t",
        "BEGIN; TRUNCATE t",
        "TRUNCATE t",
    ] {
        server.run(between);
        assert!(server.counts("btree_descents_spared", &insert) > 4500, "after {between}");
        amcheck(&mut server);
        if between == "VACUUM t" {
            server.run("DELETE FROM t");
        }
    }
    server.run("COMMIT; SET brisk.enable_btree_insert = off");
    assert_eq!(server.counts("btree_inserts", &insert), 0);
}

#[test]
fn a_page_that_a_failed_split_has_left_behind_takes_no_entry() {
    let mut server = server(&["shared_buffers = 1MB"]);
    server.run(
        "CREATE EXTENSION pg_prewarm; CREATE TABLE other WITH (fillfactor = 10) AS SELECT generate_series(1, 30000);
         CREATE TABLE t AS SELECT 1000 * i AS a FROM generate_series(1, 3000) i;
         CREATE UNIQUE INDEX ti ON t (a) WITH (fillfactor = 50)",
    );
    server.run("VACUUM t");
    let mut inserter = server.connect();
    assert_eq!(inserter.counts("btree_inserts", "INSERT INTO t VALUES (1500001)"), 1);

    // That leaf is freed. The count of rows stays, so no change to the catalog makes the inserter forget it.
    server.run(
        "WITH gone AS (DELETE FROM t WHERE a BETWEEN 1300000 AND 1700000 RETURNING 1)
         INSERT INTO t SELECT 1800001 + 2000 * generate_series(2, count(*)) FROM gone",
    );
    for step in
        ["VACUUM t", "SELECT txid_current()", "SELECT txid_current()", "VACUUM t", "CHECKPOINT"]
    {
        server.run(step);
    }
    server.run("SELECT pg_prewarm('other') FROM generate_series(1, 3)");

    // The first leaf splits into it, while the second is unreadable.
    let path =
        server.value("current_setting('data_directory') || '/' || pg_relation_filepath('ti')");
    let (file, mut header) = (File::options().read(true).write(true).open(path).unwrap(), [0; 24]);
    file.read_exact_at(&mut header, 2 * 8192).unwrap();
    file.write_all_at(&[0xFF; 24], 2 * 8192).unwrap();
    server.fails("INSERT INTO t SELECT generate_series(1, 300)", SqlState::DATA_CORRUPTED);
    file.write_all_at(&header, 2 * 8192).unwrap();

    inserter.run("INSERT INTO t VALUES (150001)");
    server.fails("INSERT INTO t VALUES (150001)", SqlState::UNIQUE_VIOLATION);
}

#[test]
fn serializable_sees_a_search_of_the_leaf() {
    let mut server = roomy(&[]);
    server.run(
        "CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE u (x int)",
    );
    let mut reader = server.connect();
    server.run("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE u");
    reader.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM t WHERE k = 2; INSERT INTO u VALUES (1); COMMIT");
    server.fails("INSERT INTO t VALUES (2); COMMIT", SqlState::T_R_SERIALIZATION_FAILURE);
    server.run("ROLLBACK");
    assert_eq!(server.counts("btree_inserts", "INSERT INTO t VALUES (2)"), 1);
}
