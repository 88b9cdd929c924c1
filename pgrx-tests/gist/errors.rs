//! Bad input gets a clear error, and leaves nothing behind.

use std::thread;

use postgres::error::SqlState;

use super::{Plan, Server, check, load};

const CREATE: &str = "CREATE INDEX ix ON t USING brisk_gist (id, span)";

fn assert_nothing_is_left(server: &mut Server) {
    assert!(server.holds("to_regclass('ix') IS NULL"));
    server.wait_until(
        "NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'parallel worker')",
    );
    assert_eq!(server.run("SELECT name FROM pg_ls_tmpdir()"), [""; 0]);
}

#[test]
fn a_value_too_long_for_a_page() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t (x text, y text); INSERT INTO t SELECT i, i FROM generate_series(1, 3000) i;
         CREATE FUNCTION noise(n int) RETURNS text
             RETURN (SELECT left(string_agg(md5(i::text), ''), n) FROM generate_series(0, n / 32) i)",
    );
    let refuses = |server: &mut Server, sql: &str| {
        let error = server.fails(sql, SqlState::PROGRAM_LIMIT_EXCEEDED);
        assert_eq!(error.message(), "row is too long for index \"ix\"");
        assert!(error.hint().is_some());
    };
    for columns in ["(x)", "(y) INCLUDE (x)", "(point(1, 1), x)"] {
        for (length, workers) in [(8150, 0), (9000, 2), (3_000_000, 0)] {
            let create = format!("CREATE INDEX ix ON t USING brisk_gist {columns}");
            let insert = format!("INSERT INTO t VALUES (noise({length}), '')");
            server.run(&format!("ALTER TABLE t SET (parallel_workers = {workers})"));
            refuses(&mut server, &format!("{insert}; {create}"));
            assert_nothing_is_left(&mut server);

            server.run("VACUUM t");
            server.run(&create);
            refuses(&mut server, &insert);
            refuses(&mut server, &format!("SET LOCAL brisk.enable_gist_insert = off; {insert}"));
            server.run("SELECT brisk.verify('ix'); DROP INDEX ix");
            server.run("VACUUM t");
        }
    }
}

#[test]
fn values_that_just_fit_a_page() {
    let mut server = Server::new();
    server.define_collations();
    let rows = "SELECT (SELECT left(string_agg(md5((j + CASE WHEN j > 200 THEN i ELSE 0 END)::text), ''), 8131 - i % 3 * 3000)
                        FROM generate_series(1, 260) j) AS x FROM generate_series(1, 150) i";
    for collation in ["\"C\"", "english"] {
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (x text COLLATE {collation}); INSERT INTO t {rows};
             CREATE INDEX ix ON t USING brisk_gist (x); INSERT INTO t {rows};
             SET brisk.enable_gist_insert = off; INSERT INTO t {rows}; RESET brisk.enable_gist_insert;
             SELECT brisk.verify('ix')"
        ));
        let query = "SELECT md5(x) FROM t WHERE x >= (SELECT max(x) FROM t WHERE length(x) = 5131)";
        assert!(!server.agrees(query, &Plan::WITH_HEAP).is_empty());
    }
}

#[test]
fn bad_definitions() {
    let mut server = Server::new();
    server.run("CREATE TABLE t (id int, span int4range, doc json)");
    for (definition, code, named) in [
        ("(id) WITH (fillfactor = 5)", SqlState::INVALID_PARAMETER_VALUE, "fillfactor"),
        ("(id) WITH (buffering = maybe)", SqlState::INVALID_PARAMETER_VALUE, "buffering"),
        ("(id) WITH (speed = 11)", SqlState::INVALID_PARAMETER_VALUE, "speed"),
        ("(doc)", SqlState::UNDEFINED_OBJECT, "json"),
        ("(id brisk.text_ops)", SqlState::DATATYPE_MISMATCH, "integer"),
        ("(id brisk.int4_ops (size = 1))", SqlState::INVALID_PARAMETER_VALUE, "has no options"),
        ("(id DESC)", SqlState::FEATURE_NOT_SUPPORTED, "DESC"),
    ] {
        let error =
            server.fails(&format!("CREATE INDEX ix ON t USING brisk_gist {definition}"), code);
        assert!(error.message().contains(named), "{error}");
    }
    server.fails(
        "CREATE UNIQUE INDEX ix ON t USING brisk_gist (id)",
        SqlState::FEATURE_NOT_SUPPORTED,
    );
    server.fails("SET brisk.enable_gist_scans = off", SqlState::INVALID_NAME);
    assert_nothing_is_left(&mut server);
}

#[test]
fn a_cancel_at_any_point_of_a_build() {
    let mut server = Server::new();
    load(&mut server, 200_000);
    server.run("SET maintenance_work_mem = '2MB'");
    for workers in [0, 2] {
        server.run(&format!("ALTER TABLE t SET (parallel_workers = {workers})"));
        let mut milliseconds = 2;
        while let Err(error) = server
            .attempt(&format!("BEGIN; SET LOCAL statement_timeout = {milliseconds}; {CREATE}"))
        {
            assert_eq!(*error.code(), SqlState::QUERY_CANCELED, "{error}");
            server.run("ROLLBACK");
            assert_nothing_is_left(&mut server);
            milliseconds += milliseconds / 2;
        }
        assert!(milliseconds > 2, "no build was cancelled");
        server.run("RESET statement_timeout");
        check(&mut server);
        server.run("ROLLBACK");
    }
}

#[test]
fn a_worker_that_fails_or_is_terminated() {
    let mut server = Server::new();
    load(&mut server, 50_000);
    server.run(
        "ALTER TABLE t SET (parallel_workers = 2);
         CREATE FUNCTION slow(int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(0.01); RETURN $1; END'",
    );
    server.fails(
        "CREATE INDEX ix ON t USING brisk_gist ((1 / (lower(span) - 49000)))",
        SqlState::DIVISION_BY_ZERO,
    );
    assert_nothing_is_left(&mut server);

    let mut builder = server.connect();
    thread::scope(|scope| {
        scope.spawn(|| {
            builder
                .fails("CREATE INDEX ix ON t USING brisk_gist (slow(id))", SqlState::ADMIN_SHUTDOWN)
        });
        server.wait_until(
            "SELECT pg_terminate_backend(min(pid)) FROM pg_stat_activity
             WHERE backend_type = 'parallel worker' AND wait_event = 'PgSleep'",
        );
    });
    assert_nothing_is_left(&mut server);
}

#[test]
fn errors_inside_scans_and_inserts_can_be_caught() {
    let mut server = Server::new();
    load(&mut server, 5000);
    server.run(CREATE);
    server.with_both_scans(|session| {
        for plan in Plan::ALL {
            session.prefer(plan);
            session.run(
                "DO $$ BEGIN FOR i IN 1..20 LOOP BEGIN
                     INSERT INTO t SELECT id, int4range(0, 1 + 1 / abs(id - 40)) FROM t WHERE id < 50;
                     RAISE 'no error';
                 EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$",
            );
        }
    });
    check(&mut server);
}

#[test]
fn an_error_from_an_expression_keeps_all_its_fields() {
    let mut server = Server::new();
    load(&mut server, 5000);
    server.run(
        "CREATE FUNCTION picky(int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
             AS $$ BEGIN RAISE 'no' USING ERRCODE = 'ZZ123', CONSTRAINT = 'mine'; END $$",
    );
    for workers in [0, 2] {
        server.run(&format!("ALTER TABLE t SET (parallel_workers = {workers})"));
        let create = "CREATE INDEX ix ON t USING brisk_gist (picky(id))";
        let error = server.fails(create, SqlState::from_code("ZZ123"));
        assert_eq!(error.constraint(), Some("mine"));
        assert!(error.where_().is_some_and(|context| context.contains("picky(integer) line 1")));
    }
}

#[test]
fn a_distance_that_overflows() {
    let mut server = Server::new();
    server.run("SET search_path = brisk");
    for sum in [
        "32767::int2 <-> (-1)::int2",
        "2147483647 <-> -1",
        "1e308::float8 <-> '-1e308'",
        "interval '178000000 years' <-> '-178000000 years'",
    ] {
        assert!(
            server
                .fails(&format!("SELECT {sum}"), SqlState::NUMERIC_VALUE_OUT_OF_RANGE)
                .hint()
                .is_some()
        );
    }
    let distances = "SELECT 3 <-> 10, 1.5::float4 <-> '-1', date '2020-03-01' <-> '2020-02-01', time '1:00' <-> '3:30',
                     timestamp '2020-01-01' <-> '2020-01-03 1:00', interval '1 day' <-> '1 mon', 1::money <-> 3::money";
    assert_eq!(server.run(distances), ["7|2.5|29|02:30:00|2 days 01:00:00|1 mon -1 days|$2.00"]);
}
