//! An entry that waited fails as it would have at once, and its failure cannot be swallowed.

use std::time::{Duration, Instant};

use postgres::error::SqlState;

use super::{amcheck, export, rows, server};
use crate::server_tests::harness::Server;

fn prepared() -> Server {
    let mut server = server(&["brisk.eager = on"]);
    // Entries wait for no function that admits to reading tables, so an index's hides the call.
    server.run(
        "CREATE FUNCTION mislabelled(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
         'BEGIN IF $1 = -1 THEN RETURN 0 * public.f(); END IF; RETURN 0; END' SET search_path = public;
         CREATE TABLE t (id int, k int, t text); CREATE INDEX ON t (mislabelled(k));
         ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (k)",
    );
    server.run("INSERT INTO t VALUES (90, 0, 'first')");
    server
}

/// Row 90 is a duplicate, and row 95 calls `f`.
const INSERT: &str =
    "INSERT INTO t SELECT i, CASE i WHEN 95 THEN -1 END FROM generate_series(1, 200) i";

#[test]
fn copy_names_the_line() {
    let mut server = prepared();
    let file = export(&mut server, "SELECT i, i, repeat('é', i) FROM generate_series(1, 200) i");
    // With a volatile condition, COPY takes row after row, and also shows the line's text.
    for condition in ["", "WHERE random() < 2"] {
        let sql = format!("COPY t FROM {file} {condition}");
        let before = server.counter("rows_batched");
        let ours = server.fails(&sql, SqlState::UNIQUE_VIOLATION);
        assert!(server.counter("rows_batched") > before + 150);
        server.run("BEGIN; SET LOCAL brisk.enable_batching = off");
        let stock = server.fails(&sql, SqlState::UNIQUE_VIOLATION);
        server.run("ROLLBACK");
        assert!(ours.where_().unwrap().starts_with("COPY t, line 90"));
        assert_eq!(ours, stock);
    }
    amcheck(&mut server);
}

#[test]
fn no_exception_block_of_a_called_function_catches_the_statements_error() {
    let mut server = prepared();
    let bodies = [
        "PERFORM FROM t; RETURN 1; EXCEPTION WHEN OTHERS THEN RETURN 2;",
        "PERFORM FROM t; RETURN 1; EXCEPTION WHEN query_canceled THEN RETURN 2;",
        "PERFORM FROM t; RETURN 1; EXCEPTION WHEN query_canceled THEN RAISE EXCEPTION $$another$$;",
        "LOOP BEGIN PERFORM FROM t; RETURN 1; EXCEPTION WHEN unique_violation THEN END; END LOOP;",
    ];
    for body in bodies {
        server.run(&format!(
            "CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN {body} END'"
        ));
        let before = server.counter("rows_batched");
        let error = server.fails(INSERT, SqlState::UNIQUE_VIOLATION);
        assert!(server.counter("rows_batched") > before + 90);
        assert_eq!((error.constraint(), error.where_()), (Some("t_pkey"), None));
        assert_eq!(server.number("SELECT count(*) FROM t"), 1.0);
    }
    amcheck(&mut server);
}

#[test]
fn entries_flushed_in_a_subtransaction_outlive_its_abort() {
    let mut server = prepared();
    server.run(
        "DELETE FROM t; CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS
         'BEGIN PERFORM FROM t; RAISE EXCEPTION $$undo$$; EXCEPTION WHEN OTHERS THEN RETURN 2; END'",
    );
    assert!(server.counts("rows_batched", INSERT) >= 199);
    amcheck(&mut server);
}

#[test]
fn a_flush_under_another_user_shows_no_key_that_the_inserter_may_not_see() {
    let mut server = prepared();
    server.run(
        "CREATE FUNCTION f() RETURNS int SECURITY DEFINER LANGUAGE plpgsql AS 'BEGIN PERFORM FROM t; RETURN 1; END';
         CREATE ROLE writer; GRANT INSERT ON t TO writer; SET ROLE writer",
    );
    assert_eq!(server.fails(INSERT, SqlState::UNIQUE_VIOLATION).detail(), None);
    assert_eq!(server.value("current_user"), "writer");
    server.run("RESET ROLE");
    assert!(server.counter("rows_batched") > 90);
    amcheck(&mut server);
}

#[test]
fn a_query_that_a_builtin_function_runs_finds_the_entries() {
    let mut server = prepared();
    server.run(
        "DELETE FROM t;
         CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS
         'BEGIN RETURN 1 / count(*) FROM ts_stat($$SELECT id::text::tsvector FROM t WHERE id = 94$$); END'",
    );
    assert!(server.counts("rows_batched", INSERT) >= 199);
    amcheck(&mut server);
}

#[test]
fn a_cancel_in_mid_flush_is_prompt_and_loses_nothing() {
    let mut server = server(&["brisk.batch_mem = 1GB"]);
    server.run(&format!(
        "CREATE TABLE t AS {}; CREATE INDEX ix ON t (t) WITH (fillfactor = 10); CREATE INDEX ON t (t, k) WITH (fillfactor = 10)",
        rows(1, 60_000)
    ));
    let (mut writer, size) = (server.connect(), server.number("pg_relation_size('ix')"));
    let pid = writer.value("pg_backend_pid()");
    // Only the flush makes this index grow, and only entries with one key can, at that fillfactor.
    let sql = "INSERT INTO t SELECT i, i, CASE WHEN i % 20 = 0 THEN '00' ELSE md5(i::text) END
               FROM generate_series(1, 250000) i";
    let thread = std::thread::spawn(move || (writer.attempt(sql), writer));
    server.wait_until(&format!("pg_relation_size('ix') > {size}"));
    let start = Instant::now();
    server.run(&format!("SELECT pg_cancel_backend({pid})"));
    let (result, mut writer) = thread.join().unwrap();
    assert_eq!(*result.unwrap_err().code(), SqlState::QUERY_CANCELED);
    assert!(start.elapsed() < Duration::from_secs(10));
    assert!(writer.counter("rows_batched") > 200_000);

    assert!(writer.counts("rows_batched", &format!("INSERT INTO t {}", rows(1, 1000))) > 750);
    assert_eq!(server.number("SELECT count(*) FROM t WHERE t >= ''"), 61_000.0);
    amcheck(&mut server);
}

#[test]
fn a_cte_that_reads_the_target_is_not_run_ahead() {
    let mut server = prepared();
    server.run(
        "CREATE FUNCTION next_id() RETURNS int LANGUAGE sql AS 'SELECT max(id) + 1 FROM t';
         CREATE FUNCTION hidden(int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN next_id(); END';
         CREATE TABLE ids AS SELECT generate_series(1, 9000) AS id; CREATE INDEX ON ids (id)",
    );
    for source in [
        "WITH c AS (SELECT next_id() FROM generate_series(1, 500)) INSERT INTO t TABLE c",
        "INSERT INTO t SELECT (SELECT id FROM ids WHERE id = hidden(i)) FROM generate_series(1, 500) i",
    ] {
        assert_eq!(server.run(&format!("{source} ON CONFLICT DO NOTHING RETURNING id")).len(), 500);
    }
}

#[test]
fn a_backend_that_is_ended_in_mid_batch_drops_its_temporary_tables() {
    let mut server = prepared();
    server.run("CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN pg_terminate_backend(pg_backend_pid())::int; END'");
    let mut victim = server.connect();
    victim.run("CREATE TEMP TABLE own ()");
    assert!(victim.ends_during("INSERT INTO t SELECT i, 900 - i FROM generate_series(100, 999) i"));
    server.wait_until("NOT EXISTS (SELECT FROM pg_class WHERE relname = 'own')");
}

#[test]
fn frozen_rows_and_keys_stored_elsewhere_are_looked_ahead_at() {
    let mut server = prepared();
    let file = export(&mut server, "SELECT i, 1 FROM generate_series(1, 500) i");
    server.run(&format!(
        "CREATE TABLE f (id int PRIMARY KEY, p int REFERENCES f); COPY f FROM {file} FREEZE"
    ));
    server.run(
        "CREATE TABLE s (t text); ALTER TABLE s ALTER t SET STORAGE EXTERNAL; CREATE UNIQUE INDEX ON t (t);
         INSERT INTO s SELECT repeat(md5(i::text), 80) FROM generate_series(1, 200) i;
         INSERT INTO t SELECT 100 + row_number() OVER (), 0, t FROM s ON CONFLICT DO NOTHING",
    );
    assert_eq!(
        server.number("SELECT count(*) FROM (SELECT FROM f UNION ALL SELECT FROM t) all_rows"),
        701.0
    );
    amcheck(&mut server);
}
