//! `brisk_gin`.

mod builds;
mod concurrency;
mod errors;
mod limits;
mod lists;
mod mergers;
mod opclasses;
mod searches;
mod statements;

use std::thread;

use postgres::error::SqlState;

use super::harness::{Server, Session};
use super::oracle::Plan;

const BITMAP: [Plan; 1] = [Plan::Bitmap];

/// The table `t(id, a)` and its index `ix`, whose comparator sleeps for `test.delay` seconds. Given a
/// key of the rarer kind, it also waits for the advisory lock `test.gate`.
const SLOW_INDEX: &str = "
    CREATE FUNCTION compare(a int, b int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
        IF current_setting('test.delay', true) > '0' THEN PERFORM pg_sleep(current_setting('test.delay')::float8); END IF;
        IF current_setting('test.gate', true) > '0' AND greatest(a, b) >= 100 THEN
            PERFORM pg_advisory_xact_lock_shared(current_setting('test.gate')::int);
        END IF;
        RETURN btint4cmp(a, b);
    END $$;
    CREATE OPERATOR CLASS slow_ops FOR TYPE anyarray USING brisk_gin AS
        OPERATOR 1 && (anyarray, anyarray), OPERATOR 2 @> (anyarray, anyarray), FUNCTION 1 compare(int, int),
        FUNCTION 2 ginarrayextract(anyarray, internal, internal),
        FUNCTION 3 ginqueryarrayextract(anyarray, internal, int2, internal, internal, internal, internal),
        FUNCTION 4 ginarrayconsistent(internal, int2, anyarray, int4, internal, internal, internal, internal),
        STORAGE anyelement;
    CREATE TABLE t (id int, a int[]); CREATE INDEX ix ON t USING brisk_gin (a slow_ops)";

/// A figure that the system keeps of a connection's memory.
fn kilobytes(session: &mut Session, figure: &str) -> u64 {
    session
        .number(&format!(r"substring(pg_read_file('/proc/self/status') FROM '{figure}:\s*(\d+)')"))
        as u64
}

/// Rows `(id, a)`. Each array has 0, one of seven frequent keys, and two rare ones.
fn generate(first: usize, last: usize) -> String {
    format!(
        "SELECT i AS id, ARRAY[0, 1 + i % 7, 100 + (hashint4(i) & 4095), 100 + (hashint4(-i) & 4095)] AS a
         FROM generate_series({first}, {last}) i"
    )
}

fn insert(first: usize, last: usize) -> String {
    format!("INSERT INTO t {}", generate(first, last))
}

/// A server with the table `t(id, a)` and its index `ix`.
fn indexed(settings: &[&str], options: &str) -> Server {
    let mut server = Server::with(settings);
    server.run(&format!(
        "CREATE TABLE t (id int, a int[]); CREATE INDEX ix ON t USING brisk_gin (a) {options}"
    ));
    server
}

/// Runs `sql` with no batch, so that its rows go to the durable list.
fn listed(sql: &str) -> String {
    format!("SET brisk.enable_batching = off; {sql}; RESET brisk.enable_batching")
}

/// Checks the index `ix` on `t(id, a)`.
#[track_caller]
fn check(session: &mut Session) {
    session.run("SELECT brisk.verify('ix')");
    for condition in
        ["@> '{0}'", "@> '{3, 777}'", "@> '{0, 5}'", "&& '{2, 200, 300}'", "<@ '{0, 1, 100}'"]
    {
        session.agrees(&format!("SELECT count(*), sum(id) FROM t WHERE a {condition}"), &BITMAP);
    }
}

/// Has a slow VACUUM merge the list of `ix`, and cancels it once about a third of `keys` are in the
/// tree, which had none.
fn merge_partly(server: &mut Server, keys: usize) {
    let mut merger = server.connect();
    let pid = merger.value("pg_backend_pid()");
    merger.run(&format!(
        "SET vacuum_cost_delay = 10; SET vacuum_cost_page_dirty = 0; SET vacuum_cost_page_miss = 0;
         SET vacuum_cost_limit = {}",
        keys.div_ceil(250)
    ));
    let vacuum = thread::spawn(move || merger.fails("VACUUM t", SqlState::QUERY_CANCELED));
    server.wait_until(&format!("(brisk.inspect('ix') -> 'entries')::int > {keys} / 3"));
    server.run(&format!("SELECT pg_cancel_backend({pid})"));
    vacuum.join().unwrap();
    assert!(
        server.inspect("ix", "pending_pages") > 0.0
            && server.inspect("ix", "entries") < keys as f64
    );
}
