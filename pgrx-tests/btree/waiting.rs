//! Nothing can tell that an entry has waited, or that a row was read early.

use postgres::error::SqlState;

use super::{amcheck, export, rows, server, work};
use crate::server_tests::harness::Server;
use crate::server_tests::oracle::Plan;

fn eager(schema: &str) -> Server {
    let mut server = server(&["brisk.eager = on", "deadlock_timeout = 50ms"]);
    server.run(schema);
    server
}

#[test]
fn only_statements_whose_code_is_known_let_entries_wait() {
    let mut server = eager(
        r#"CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('a');
        CREATE FUNCTION opaque(int) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN true; END';
        CREATE FUNCTION pure(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN true; END';
        CREATE FUNCTION nextval(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
        CREATE FUNCTION step(int, int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE AGGREGATE fold(int) (SFUNC = step, STYPE = int);
        CREATE DOMAIN plain AS int CHECK (VALUE > 0); CREATE DOMAIN odd AS int CHECK (opaque(VALUE));
        CREATE TYPE pair AS (a int, b odd[]);
        CREATE TABLE t (k int); CREATE INDEX ON t (k)"#,
    );
    let copy = format!("COPY t (k) FROM {}", export(&mut server, "SELECT generate_series(1, 50)"));
    let insert =
        |value: &str| format!("INSERT INTO t (k) SELECT {value} FROM generate_series(1, 50) i");
    let column = |definition: &str| format!("ALTER TABLE t ADD x {definition}");
    let both = [
        (column("serial, ADD y uuid DEFAULT gen_random_uuid(), ADD z timestamptz DEFAULT now()"), true),
        (column("int GENERATED ALWAYS AS IDENTITY, ADD y int GENERATED ALWAYS AS (k + 1) STORED"), true),
        (column("plain DEFAULT 1, ADD y mood DEFAULT 'a', ADD z citext CHECK (z <> 'a')"), true),
        (column("int CHECK (pure(k))"), true),
        (column("int CHECK (opaque(k))"), false),
        (column("int DEFAULT public.nextval(1)"), false),
        (column("odd DEFAULT 1"), false),
        (column("odd GENERATED ALWAYS AS (k) STORED"), false),
        (column("int8 DEFAULT pg_relation_size('pg_class')"), false),
        ("CREATE TRIGGER x AFTER UPDATE ON t FOR EACH ROW WHEN (opaque(NEW.k)) EXECUTE FUNCTION pass()".into(), false),
        ("CREATE TRIGGER x BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION pass()".into(), true),
    ];
    let statements = [
        (insert("length(to_char(now(), 'YYYY') || i) + (SELECT max(k) FROM t)"), true),
        ("INSERT INTO t SELECT a FROM json_to_recordset('[{}, {}]') r(a plain)".into(), true),
        ("INSERT INTO t SELECT a FROM json_to_recordset('[{}, {}]') r(a odd)".into(), false),
        (insert("(json_populate_record(NULL::pair, json_build_object('a', i))).a"), false),
        (insert("fold(i) OVER (ORDER BY i)"), false),
        (insert("(SELECT opaque(i)::int)"), false),
        // A server without libxml could not run it.
        (
            insert("CASE WHEN i < 0 THEN length(table_to_xml('t', i > 0, true, '')::text) END"),
            false,
        ),
        (insert("i") + " RETURNING opaque(k)", false),
        (format!("{copy} WHERE k > 5"), true),
        (format!("{copy} WHERE opaque(k)"), false),
    ];
    let with_both = |(setup, waits): (String, bool)| {
        [insert("i"), copy.clone()].map(|sql| (setup.clone(), sql, waits))
    };
    let alone = statements.map(|(sql, waits)| (String::new(), sql, waits));
    for (setup, sql, waits) in both.into_iter().flat_map(with_both).chain(alone) {
        server.run(&format!("BEGIN; {setup}"));
        assert_eq!(server.counts("rows_batched", &sql) > 0, waits, "{setup}; {sql}");
        server.run("ROLLBACK");
    }
}

#[test]
fn a_nested_copy_leaves_no_entry_with_the_outer_one() {
    for (method, key, negative) in [
        ("btree", "k", "k > 100000"),
        ("brisk_gin", "(ARRAY[k])", "ARRAY[k] && ARRAY(SELECT generate_series(100001, 103000))"),
    ] {
        let mut server = server(&[]);
        server.run(&format!(
            "CREATE TABLE t (k int); CREATE INDEX ON t USING {method} ({key});
             CREATE FUNCTION nest(x int) RETURNS bool LANGUAGE plpgsql
             SET brisk.enable_batching = off SET brisk.enable_prefetch = off AS $$BEGIN
               IF x = 900 THEN BEGIN COPY t FROM PROGRAM 'seq 100001 103000; echo bad';
                               EXCEPTION WHEN OTHERS THEN NULL; END; END IF;
               IF x = 950 THEN IF pg_advisory_lock(1)::text = '' THEN END IF; END IF;
               RETURN true; END$$;
             SELECT pg_advisory_lock(1)"
        ));
        let copy = server
            .connect()
            .block_on("COPY t FROM PROGRAM 'seq 1 1000' WHERE nest(k)", &mut server);
        server.run("VACUUM t");
        server.run("SELECT pg_advisory_unlock(1)");
        copy.finish().0.unwrap();
        server.run("INSERT INTO t SELECT -generate_series(1, 5000)");
        assert_eq!(
            server.agrees(&format!("SELECT k FROM t WHERE {negative}"), &[Plan::Bitmap]),
            [""; 0]
        );
    }
}

#[test]
fn frozen_rows_are_found_by_the_copy_that_makes_them() {
    for (method, key, test) in
        [("btree", "k", "k = $1"), ("brisk_gin", "(ARRAY[k])", "ARRAY[k] @> ARRAY[$1]")]
    {
        let mut server = server(&[]);
        server.run(&format!(
            "CREATE TABLE t (k int, r float8 DEFAULT random()); CREATE INDEX ON t USING {method} ({key});
             CREATE FUNCTION seen(int) RETURNS bool STABLE LANGUAGE plpgsql AS
             'BEGIN RETURN EXISTS (SELECT FROM t WHERE {test}); END'"
        ));
        server.run("BEGIN; TRUNCATE t; COPY t (k) FROM PROGRAM 'seq 1 2000; seq 1 2000' FREEZE WHERE NOT seen(k); COMMIT");
        assert_eq!(server.number("SELECT count(*) FROM t"), 2000.0, "{method}");
    }
}

#[test]
fn a_sibling_partitions_trigger_does_not_fire_for_a_copy_that_fails() {
    let mut server = eager(
        "CREATE TABLE t (k int PRIMARY KEY) PARTITION BY RANGE (k); CREATE SEQUENCE fired;
         CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (100);
         CREATE TABLE b PARTITION OF t FOR VALUES FROM (100) TO (200);
         CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS
         'BEGIN IF nextval(''fired'') > 0 THEN END IF; RETURN NULL; END';
         CREATE TRIGGER x AFTER INSERT ON b FOR EACH ROW EXECUTE FUNCTION fire()",
    );
    server.fails("COPY t FROM PROGRAM 'seq 100 110; seq 1 50; echo 7'", SqlState::UNIQUE_VIOLATION);
    assert!(!server.holds("SELECT is_called FROM fired"));
}

#[test]
fn amcheck_in_an_expression_finds_every_entry() {
    let mut server = eager(
        "CREATE TABLE t (k int); CREATE INDEX ix ON t (k);
         CREATE FUNCTION checked(i int) RETURNS int LANGUAGE plpgsql AS
         $$BEGIN IF i % 100 = 0 AND bt_index_check('ix', true)::text = '' THEN END IF; RETURN i; END$$",
    );
    server.run("INSERT INTO t SELECT checked(i) FROM generate_series(1, 1000) i");
    assert_eq!(server.number("SELECT count(*) FROM t WHERE k > 0"), 1000.0);
}

#[test]
fn no_row_is_read_early_if_storing_one_looks_at_the_input() {
    let mut server = eager(
        "CREATE SEQUENCE s;
         CREATE FUNCTION last_id() RETURNS int8 STABLE LANGUAGE plpgsql AS 'BEGIN RETURN currval(''s''); END';
         CREATE FUNCTION rows() RETURNS int8 LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM t; END';
         CREATE FUNCTION in_sql(int8) RETURNS int8 IMMUTABLE LANGUAGE sql AS 'SELECT currval(''s'') + 0 * $1';
         CREATE TYPE mood AS ENUM ('a');
         CREATE FUNCTION shown(mood) RETURNS json LANGUAGE sql AS 'SELECT to_json(currval(''s''))';
         CREATE CAST (mood AS json) WITH FUNCTION shown;
         CREATE DOMAIN next AS int8 CHECK (VALUE = rows() + 1)",
    );
    for column in [
        "int8",
        "int8 CHECK (id = currval('s'))",
        "int8 CHECK (id = last_id())",
        "int8 CHECK (id = in_sql(id))",
        "int8 CHECK (id::text = to_json('a'::mood)::text)",
        "next",
    ] {
        for returned in ["last_id()", "id"] {
            server.run(&format!(
                "DROP TABLE IF EXISTS t; ALTER SEQUENCE s RESTART; CREATE TABLE t (id {column} PRIMARY KEY)"
            ));
            let rows = server.run(&format!(
                "INSERT INTO t SELECT nextval('s') FROM generate_series(1, 300) ON CONFLICT DO NOTHING RETURNING {returned}"
            ));
            assert!(
                rows.into_iter().eq((1..=300).map(|id| id.to_string())),
                "{column}, {returned}"
            );
        }
    }
}

#[test]
fn a_check_that_waits_holds_nothing_of_a_later_row() {
    let plain = "CREATE TABLE t (id int PRIMARY KEY, email text)";
    let cases = [
        (
            format!("{plain}; CREATE SEQUENCE s"),
            "WHERE CASE WHEN id > 55 THEN nextval('s') > 0 ELSE true END",
            "ALTER SEQUENCE s RESTART",
        ),
        (plain.into(), "FOR UPDATE", "UPDATE source SET email = '' WHERE id = 60"),
        (format!("{plain}; CREATE UNIQUE INDEX ON t (lower(email))"), "", "INSERT INTO t VALUES (60, 'other'); DELETE FROM t WHERE id = 60"),
        (
            format!(
                "{plain} PARTITION BY RANGE (id); CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (55);
                 CREATE TABLE b PARTITION OF t DEFAULT"
            ),
            "",
            "LOCK b",
        ),
    ];
    for (schema, locking, later) in cases {
        for conflict in ["", "ON CONFLICT DO NOTHING"] {
            let mut server = eager(&schema);
            server.run("CREATE TABLE source AS SELECT id, 'e' || id AS email FROM generate_series(1, 100) id");
            let key = if schema.contains("lower") { 1050 } else { 50 };
            server.run(&format!("INSERT INTO t VALUES ({key}, 'e50')"));
            let mut other = server.connect();
            other.run("BEGIN; DELETE FROM t WHERE email = 'e50'");
            let insert = format!("INSERT INTO t SELECT * FROM source {locking} {conflict}");
            let insert = server.connect().block_on(&insert, &mut server);
            other.run(&format!("{later}; COMMIT"));
            insert.finish().0.unwrap();
            assert_eq!(server.number("SELECT count(*) FROM t"), 100.0, "{schema}");
            amcheck(&mut server);
        }
    }
}

#[test]
fn prefetching_and_builds_do_without_shared_memory() {
    let mut server = server(&[
        "dynamic_shared_memory_type = mmap",
        "min_parallel_table_scan_size = 0",
        "maintenance_work_mem = 256MB",
    ]);
    server.run(&format!(
        "CREATE TABLE t AS {}; ALTER TABLE t ADD PRIMARY KEY (t); SET brisk.eager = on",
        rows(1, 100_000)
    ));
    // The server's statistics have taken their own by now.
    server.run("TABLE brisk.stats; SELECT FROM pg_stat_all_tables WHERE n_tup_ins > 0");
    server.run("SELECT pg_stat_force_next_flush()");
    let folder = server.cluster.data().join("pg_dynshmem");
    brisk_cluster::run(server.cluster.command("chmod").arg("u-w").arg(&folder)).unwrap();
    assert!(work(&mut server, &format!("INSERT INTO t {}", rows(200_000, 203_000))).1 > 1000);
    for method in ["btree (k)", "hash (k)", "brisk_gist (k)", "brisk_gin ((ARRAY[k]))"] {
        assert_eq!(server.counts("build_workers", &format!("CREATE INDEX ON t USING {method}")), 0);
    }
    brisk_cluster::run(server.cluster.command("chmod").arg("u+w").arg(&folder)).unwrap();
    assert!(server.counts("build_workers", "CREATE INDEX ON t (id)") > 0);
    assert_eq!(server.counter("leaves_delegated"), 0);
    amcheck(&mut server);
}

#[test]
fn workers_find_a_library_that_was_loaded_by_its_path() {
    let mut server = server(&["min_parallel_table_scan_size = 0", "maintenance_work_mem = 256MB"]);
    let folder = server.value("SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'");
    server.run(&format!("ALTER SYSTEM SET shared_preload_libraries = '{folder}/pg_brisk.so'"));
    server.run("ALTER SYSTEM SET dynamic_library_path = '/nowhere'");
    server.run("DROP EXTENSION pg_brisk");
    server.crash(|_| {});
    let mut session = server.connect();
    session.run(&format!(
        "CREATE TABLE t AS {}; ALTER TABLE t ADD PRIMARY KEY (t); SET brisk.eager = on; INSERT INTO t {}",
        rows(1, 100_000),
        rows(200_000, 220_000)
    ));
    session.run("SET dynamic_library_path = '$libdir'; CREATE EXTENSION pg_brisk");
    assert!(session.counter("build_workers") > 0 && session.counter("leaves_delegated") > 0);
}

#[test]
fn many_rows_for_one_leaf_leave_the_index_no_larger_than_stock() {
    let mut server = server(&["shared_buffers = 64MB"]);
    for (tenant, token) in [
        ("500", "md5(i::text)::uuid"),
        ("2000", "md5(i::text)::uuid"),
        ("500", "lpad(i::text, 32, '0')::uuid"),
        ("500", "md5((i % 400)::text)::uuid"),
    ] {
        let [ours, stock] = ["on", "off"].map(|switch| {
            server.run(&format!(
                "SET brisk.enable_batching = {switch}; DROP TABLE IF EXISTS t;
                 CREATE TABLE t AS SELECT i % 2 * 1000 AS tenant, md5(i::text)::uuid AS token FROM generate_series(1, 100000) i;
                 CREATE INDEX ix ON t (tenant, token)"
            ));
            let before = server.number("pg_relation_size('ix')");
            let insert = format!("INSERT INTO t SELECT {tenant}, {token} FROM generate_series(1, 40000) i");
            assert_eq!(server.counts("rows_batched", &insert) > 0, switch == "on");
            amcheck(&mut server);
            server.number("pg_relation_size('ix')") - before
        });
        assert!(ours < 1.1 * stock, "{ours} against {stock} for {tenant}, {token}");
    }
}

#[test]
fn partitions_that_are_being_dropped_elsewhere_fail_no_insert() {
    let mut server = eager(
        "CREATE TABLE t (p int, q int) PARTITION BY LIST (p); CREATE INDEX ON t (q);
         CREATE TABLE used PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE old PARTITION OF t FOR VALUES IN (2) PARTITION BY LIST (q);
         DO $$BEGIN FOR q IN 1..300 LOOP
             EXECUTE format('CREATE TABLE old%s PARTITION OF old FOR VALUES IN (%1$s)', q); END LOOP; END$$",
    );
    let (mut dropper, insert) =
        (server.connect(), "INSERT INTO t SELECT 1, generate_series(1, 20)");
    std::thread::scope(|scope| {
        let drops = scope.spawn(|| {
            (1..=300).rev().for_each(|q| drop(dropper.run(&format!("DROP TABLE old{q}"))))
        });
        while !drops.is_finished() {
            server.connect().run(insert);
        }
    });
    assert!(server.counts("rows_batched", insert) > 0);
    amcheck(&mut server);
}

#[test]
fn hundreds_of_indexes_and_huge_keys_take_no_unchecked_memory() {
    let mut server = eager(
        "CREATE TABLE t (k int); CREATE TABLE bits AS SELECT (repeat('0', 1500000) || i % 2)::varbit AS b FROM generate_series(1, 2) i;
         DO $$BEGIN FOR i IN 1..300 LOOP CREATE INDEX ON t (k); END LOOP; END$$",
    );
    assert!(server.counts("rows_batched", "INSERT INTO t SELECT generate_series(1, 50)") > 0);
    assert!(server.counts("btree_scans_spared", "REINDEX TABLE t") > 0);
    assert_eq!(server.counts("btree_builds", "CREATE INDEX ON bits (b)"), 1);
    amcheck(&mut server);
}

#[test]
fn a_copy_is_flushed_before_its_first_trigger() {
    let mut server = eager(
        "CREATE TABLE t (k int, u int UNIQUE); CREATE INDEX t_k ON t (k); CREATE SEQUENCE fired;
         CREATE EXTENSION pageinspect;
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE entries int; BEGIN
             -- These simple expressions run no query, and so call for no flush themselves.
             entries := (bt_page_stats('t_k', 1)).live_items;
             IF nextval('fired') > 0 AND entries <> 100 THEN RAISE 'found %', entries; END IF;
             RETURN NULL;
         END $$",
    );
    for each in ["ROW", "STATEMENT"] {
        server.run(&format!(
            "TRUNCATE t; CREATE OR REPLACE TRIGGER x AFTER INSERT ON t FOR EACH {each} EXECUTE FUNCTION look()"
        ));
        let fired = server.run("SELECT last_value, is_called FROM fired");
        server.fails("COPY t (u) FROM PROGRAM 'seq 1 99; echo 7'", SqlState::UNIQUE_VIOLATION);
        assert_eq!(server.run("SELECT last_value, is_called FROM fired"), fired);
        let copy = "COPY t (k) FROM PROGRAM 'seq 1 100'";
        for sql in [copy.to_owned(), format!("DO $$ BEGIN {copy}; END $$")] {
            server.run("TRUNCATE t");
            assert_eq!(server.counts("rows_batched", &sql), 100, "{each}: {sql}");
        }
    }
}
